import numpy as np
import pytest

from helpers.frames import SMALL_RIG, compute_iou, create_numbered_pair
from rgbd_saliency.stream import Detector, Frame, ImageFolder, SaliencyStream
from rgbd_saliency.stream.sources.demo.scene import Scene


@pytest.mark.parametrize("outputs", [(), ("depth", "overlay")])
@pytest.mark.parametrize("rig", [None, SMALL_RIG])
@pytest.mark.integration
def test_working_range_clears_saliency_and_depth_outside_it(rig, outputs, tiny_model_path, engine):
    rgb, depth = create_numbered_pair(3)
    unlimited = Detector(tiny_model_path, engine).predict(rgb, depth, rig=rig)
    (limited,) = SaliencyStream([Frame(rgb, depth, rig=rig)], tiny_model_path, engine, outputs=outputs, near=1.5, far=3)
    outside = (unlimited.depth > 0) & ((unlimited.depth < 1.5) | (unlimited.depth > 3))
    assert unlimited.saliency[outside].any()
    assert limited.saliency[~outside].any()
    assert not limited.saliency[outside].any()
    np.testing.assert_array_equal(limited.depth, np.where(outside, 0, unlimited.depth))


@pytest.mark.integration
def test_working_range_makes_the_result_independent_of_outside_pixels():
    view, detector = Scene().render(1), Detector(engine="cpu", far=2.5)
    rgb, depth = view.rgb.copy(), view.true_depth.copy()
    rgb[20:120, 100:500], depth[20:120, 100:500] = (255, 0, 0), 2.7
    expected = detector.predict(view.rgb, view.true_depth).saliency
    assert compute_iou(expected, view.true_mask) > 0.85
    np.testing.assert_array_equal(detector.predict(rgb, depth).saliency, expected)


@pytest.mark.integration
def test_working_range_removes_a_near_object_without_marking_the_floor():
    scene = Scene()
    view = scene.render(1)
    mask = Detector(near=1.45).predict(view.rgb, view.depth, rig=scene.rig).saliency
    assert compute_iou(mask, np.where(view.true_depth > 1.45, view.true_mask, 0)) > 0.8
    assert (Detector(far=1.1).predict(view.rgb, view.depth, rig=scene.rig).saliency > 127).mean() < 0.005


@pytest.mark.integration
def test_working_range_removes_a_real_person_beyond_far(recordings):
    frame = list(ImageFolder(recordings / "pointing").frames())[10]
    laptop, bowl, chest = (420, 170), (332, 505), (110, 300)
    unlimited, limited = (Detector(far=far).predict(frame.rgb, frame.depth).saliency > 127 for far in (None, 2.05))
    assert [unlimited[laptop], unlimited[chest]] == [True, True]
    assert [limited[laptop], limited[bowl], limited[chest]] == [True, True, False]


def test_working_range_rejects_relative_depth(tiny_model_path):
    rgb, depth = create_numbered_pair(0)
    with pytest.raises(ValueError, match="8-bit depth"):
        Detector(tiny_model_path, far=2).predict(rgb, depth.astype(np.uint8))


def test_working_range_rejects_near_beyond_far(tiny_model_path):
    with pytest.raises(ValueError, match="near below far"):
        Detector(tiny_model_path, near=2, far=1)


def test_working_range_accepts_a_frame_without_depth(tiny_model_path):
    assert Detector(tiny_model_path, far=2).predict(create_numbered_pair(0)[0], None).saliency.any()


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--near 300 --far 3000", "pass --near 0.3"),
        ("--far 3000", "pass --far 3"),
        ("--near 30 --far 90", "near is 30 m"),
    ],
)
def test_working_range_rejects_other_units(options, expected, command):
    status, output = command("stream", "--camera", "demo", *options.split())
    assert (status, expected in output) == (1, True), output
