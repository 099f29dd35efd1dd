from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers.frames import SMALL_RIG, compute_iou, create_numbered_pair
from rgbd_saliency.stream import Detector, Frame, Intrinsics, Look
from rgbd_saliency.stream.memory.pools import POOLED_BUFFERS
from rgbd_saliency.stream.sources.demo.scene import Scene

RGB, DEPTH = create_numbered_pair(0)


@pytest.fixture
def detector(tiny_model_path, engine):
    return Detector(tiny_model_path, engine)


@pytest.mark.parametrize("size", [(640, 480), (1280, 720)])
@pytest.mark.integration
def test_detector_finds_scene_objects_with_shipped_model(size):
    detector, scene = Detector(), Scene(*size)
    views = [scene.render(seconds) for seconds in range(8)]
    masks = [detector.predict(view.rgb, view.depth, rig=scene.rig).saliency for view in views]
    assert np.mean([compute_iou(mask, view.true_mask) for mask, view in zip(masks, views, strict=True)]) > 0.8


def test_detector_normalises_network_inputs(detector):
    rgb, depth = np.zeros((48, 96, 3), np.uint8), np.full((48, 96), 3000, np.uint16)
    rgb[24:, :, 0] = 255
    depth[:, :32], depth[:, 64:] = 1000, 0
    red, nearness = np.array([[-2], [2]]), np.array([1, 0, -0.5])
    expected = 255 / (1 + np.exp(-(red + 4 * nearness - 2)))
    np.testing.assert_allclose(detector.predict(rgb, depth).saliency[12::24, 16::32], expected, atol=3)


def test_detector_result_is_independent_of_depth_type(detector):
    expected = detector.predict(RGB, DEPTH)
    for depth, scale in [(DEPTH / 1000, 1.0), (DEPTH * 10, 0.0001), (DEPTH[..., None], 0.001)]:
        result = detector.predict(np.asfortranarray(RGB), np.asfortranarray(depth), depth_scale=scale)
        np.testing.assert_allclose(result.saliency, expected.saliency, atol=2)
        np.testing.assert_allclose(result.depth, DEPTH / 1000, rtol=1e-6)


def test_detector_resizes_aligned_depth_to_colour_size(detector):
    depth = detector.predict(RGB, DEPTH[::2, ::2]).depth
    np.testing.assert_allclose(depth, DEPTH[::2, ::2].repeat(2, 0).repeat(2, 1) / 1000, rtol=1e-6)


@pytest.mark.parametrize("depth", [None, (DEPTH // 16).astype(np.uint8)])
def test_detector_has_no_distances_without_metric_depth(depth, tiny_model_path, engine):
    result = Detector(tiny_model_path, engine, outputs=["depth"]).predict(RGB, depth)
    assert result.depth.shape == result.saliency.shape == (48, 64)
    assert not result.depth.any()


def test_detector_lazy_outputs_equal_eager_outputs(tiny_model_path, engine):
    late, early = (
        Detector(tiny_model_path, engine, outputs=o).predict(RGB, DEPTH, rig=SMALL_RIG)
        for o in ([], ["overlay", "depth"])
    )
    assert "overlay" not in late._outputs
    np.testing.assert_allclose(late.overlay, early.overlay, atol=1)
    assert (late.depth == early.depth).mean() > 0.999


def test_detector_retained_results_and_views_stay_valid(detector):
    rgb, depth = RGB.copy(), DEPTH.copy()
    retained, corner = detector.predict(rgb, depth), detector.predict(rgb, depth).saliency[:9, :9]
    rgb[:], depth[:] = 0, 0
    others = [detector.predict(*create_numbered_pair(number)) for number in range(1, 2 * POOLED_BUFFERS)]
    again = detector.predict(RGB, DEPTH)
    for name in ("rgb", "saliency", "overlay", "depth"):
        np.testing.assert_array_equal(getattr(retained, name), getattr(again, name))
    np.testing.assert_array_equal(corner, again.saliency[:9, :9])
    assert len({result.saliency.tobytes() for result in others}) == len(others)


def test_detector_reuses_released_buffers(detector):
    assert len({detector.predict(RGB, DEPTH).saliency.ctypes.data for _ in range(20)}) == 1


@pytest.mark.integration
def test_detector_is_thread_safe_with_changing_sizes(tiny_model_path, engine):
    detectors = [Detector(tiny_model_path, engine) for _ in range(2)]

    def mask(number):
        return detectors[number % 2].predict(*create_numbered_pair(number, 40 + number % 7, 30)).saliency.tobytes()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(mask, range(60))) == [mask(number) for number in range(60)]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"rgb": RGB[..., 0]}, "rgb has shape"),
        ({"rgb": RGB / 255}, "rgb has shape"),
        ({"rgb": RGB[:0]}, "rgb is 64x0"),
        ({"depth": DEPTH.astype(np.int32)}, "depth has shape"),
        ({"depth": DEPTH[:, :40]}, "same view"),
        ({"depth": DEPTH[:, :40], "rig": SMALL_RIG}, "intrinsics are for 64x48"),
        ({"depth": DEPTH.astype(np.uint8), "rig": SMALL_RIG}, "no distances"),
        ({"depth_scale": 0}, "depth_scale"),
        ({"depth_scale": 1000}, "depth_scale is 1000"),
        ({"depth": DEPTH.astype(float)}, "depth is float, which means metres"),
        ({"rgb": [[1, 2], [3]]}, "rgb cannot be read"),
        ({"intrinsics": Intrinsics(640, 480, 600, 600, 320, 240)}, "intrinsics are for 640x480"),
    ],
)
def test_detector_error_names_invalid_argument(arguments, message, tiny_model_path):
    with pytest.raises(ValueError, match=message):
        Detector(tiny_model_path, "cpu").predict(**{"rgb": RGB, "depth": DEPTH, **arguments})


def test_detector_rejects_oversized_image_before_copying():
    """Each would take terabytes."""
    rgb, depth = np.broadcast_to(np.uint8(0), (10**6, 10**6, 3)), np.broadcast_to(1.0, (10**6, 10**6))
    for make in (lambda: Frame(rgb, None), lambda: Frame(RGB, depth), lambda: Look("replace", background=rgb)):
        with pytest.raises(ValueError, match="from 1 to 8192 pixels"):
            make()


def test_detector_ignores_earlier_depth_for_a_frame_without_depth(tiny_model_path):
    rgb, detector = create_numbered_pair(0)[0][:48, :48], Detector(tiny_model_path, "cpu")
    expected = detector.predict(rgb, None).saliency
    assert (detector.predict(rgb, np.uint16([[1000]])).saliency != expected).any()
    np.testing.assert_array_equal(detector.predict(rgb, None).saliency, expected)
