"""Instance segmentation of synthetic masks, through the host's path."""

from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest

from rgbd_saliency.calibration import Intrinsics, deproject
from rgbd_saliency.stream.frame import Frame
from rgbd_saliency.stream.objects.geometry import measure_objects
from rgbd_saliency.stream.objects.options import ObjectOptions
from rgbd_saliency.stream.objects.segmentation import extraction
from rgbd_saliency.stream.steps.working_range import WorkingRange
from rgbd_saliency.support import warp_launch

CAMERA = Intrinsics(320, 240, 300.0, 310.0, 161.0, 118.0)


def render_boxes(*boxes, wall=3.0):
    """The mask and depth of flat objects in front of a wall. Each is x0, y0, x1, y1, z, and occludes earlier ones."""
    mask, depth = np.zeros((240, 320), np.uint8), np.full((240, 320), wall, np.float32)
    for x0, y0, x1, y1, z in boxes:
        mask[y0:y1, x0:x1], depth[y0:y1, x0:x1] = 255, z
    return mask, depth


def render_random_boxes(rng):
    corners, sides = rng.integers(0, 220, (8, 2)), rng.choice([1, 3, 20, 60, 150], (8, 2))
    mask, depth = render_boxes(
        *((*a, *(a + b), rng.choice([0, 1, 1.04, 1.1, 2, 3])) for a, b in zip(corners, sides, strict=True))
    )
    depth = cv2.blur(np.roll(depth, rng.integers(0, 5), axis=1), (rng.integers(1, 6),) * 2)
    depth[rng.random(depth.shape) < rng.choice([0, 0.3, 0.999])] = 0
    return mask, depth


def create_frame(mask, depth):
    camera = CAMERA if mask.shape == (240, 320) else None
    return Frame(np.full((*mask.shape, 3), 128, np.uint8), depth, intrinsics=camera)


def segment(mask, depth, threshold=0.5, boundaries=None):
    frame, pooled = create_frame(mask, depth), None if boundaries is None else cv2.resize(boundaries, (128, 128))
    record = extraction.segment_on_host(frame, mask, threshold, WorkingRange(), ObjectOptions(), pooled)
    return extraction.extract_instances(record, frame, boundaries is not None, WorkingRange())


def extract_objects(mask, depth):
    return measure_objects(segment(mask, depth), create_frame(mask, depth), lambda: depth)


def approximate_centre(x0, y0, x1, y1, z):
    return pytest.approx(deproject(CAMERA, ((x0 + x1 - 1) / 2, (y0 + y1 - 1) / 2), z).tolist(), abs=0.01)


def test_instances_have_full_resolution_fields():
    mask, depth = render_boxes((11, 21, 41, 51, 1.0), (200, 100, 320, 240, 2.0))
    mask[21:51, 11:41] = 204
    instances = segment(mask, depth)
    assert instances.boxes == [(200, 100, 320, 240), (11, 21, 41, 51)]
    assert (instances.areas, instances.scores) == ([16800, 900], [1.0, 0.8])
    np.testing.assert_array_equal(instances.labels, (mask == 255) + 2 * (mask == 204))


@pytest.mark.parametrize("shape", [(1, 1), (5, 7), (1, 900), (700, 1), (61, 333), (1081, 1923)])
def test_instances_cover_the_mask_at_any_size(shape):
    mask = np.zeros(shape, np.uint8)
    mask[shape[0] // 3 :, shape[1] // 2 :] = 255
    instances = segment(np.asfortranarray(mask), None)
    assert instances.boxes == [(shape[1] // 2, shape[0] // 3, shape[1], shape[0])]
    np.testing.assert_array_equal(instances.labels, mask // 255)


def test_instances_include_nested_object_and_thin_line():
    mask, depth = render_boxes((50, 50, 150, 150, 1.0), (200, 4, 300, 5, 1.0))
    mask[60:140, 60:140], mask[90:110, 90:110] = 0, 255
    assert segment(mask, depth).areas == [3600, 400, 100]


def test_instances_respect_threshold_and_min_area():
    mask, depth = render_boxes((50, 50, 150, 150, 1.0))
    mask //= 2
    mask[200:204, 200:219] = 255
    assert segment(mask, depth).areas == []
    mask[204, 200] = 255
    assert segment(mask, depth, threshold=0.49).areas == [10000, 77]


def test_instances_are_the_largest_32():
    corners = [(x, y) for x in range(0, 320, 40) for y in range(0, 240, 40)]
    boxes = [(x, y, x + 10 + index % 8, y + 10 + index // 8, 1.0) for index, (x, y) in enumerate(corners)]
    expected = sorted(((x1 - x0) * (y1 - y0) for x0, y0, x1, y1, _ in boxes), reverse=True)[:32]
    assert segment(*render_boxes(*boxes)).areas == expected


@pytest.mark.parametrize("cell_size", [1, 5, 10])
def test_instances_are_consistent_on_noise(cell_size):
    rng = np.random.default_rng(cell_size)
    mask = (
        rng.integers(0, 180, (240 // cell_size, 320 // cell_size), np.uint8).repeat(cell_size, 0).repeat(cell_size, 1)
    )
    instances = segment(mask, rng.uniform(0, 8, mask.shape).astype(np.float32))
    assert 0 < len(instances.areas) <= 32
    assert np.bincount(instances.labels.ravel())[1:].tolist() == instances.areas
    assert mask[instances.labels > 0].min() > 127


def test_instances_partition_random_masks():
    rng = np.random.default_rng(0)
    for _ in range(30):
        mask, depth = render_random_boxes(rng)
        instances = segment(mask, depth)
        areas = cv2.connectedComponentsWithStats(mask)[2][1:, cv2.CC_STAT_AREA]
        assert areas[areas > 76].sum() <= sum(instances.areas) <= areas.sum()
        for label, (x0, y0, x1, y1) in enumerate(instances.boxes, 1):
            assert cv2.boundingRect((instances.labels == label).view(np.uint8)) == (x0, y0, x1 - x0, y1 - y0)


def test_segmentation_is_independent_of_threads_and_earlier_frames(monkeypatch):
    scenes = [render_random_boxes(np.random.default_rng(seed)) for seed in range(12)]
    expected = [segment(*scene) for scene in scenes]
    with ThreadPoolExecutor(3) as executor:
        concurrent = list(executor.map(lambda scene: segment(*scene), scenes[::-1]))[::-1]
    monkeypatch.setattr(warp_launch, "get_pixels_per_thread", lambda image: 1)
    monkeypatch.setattr(extraction, "_get_idle_segmenters", lambda key: [])
    by_pixels = [segment(*scene) for scene in scenes[:2]]
    for first, second in zip([*expected, *expected[:2]], [*concurrent, *by_pixels], strict=True):
        np.testing.assert_equal(first._replace(plane=None), second._replace(plane=None))


@pytest.mark.parametrize(
    ("box", "mask_slice"),
    [
        ((100, 60, 200, 160), np.s_[54:166, 94:206]),
        ((100, 60, 200, 160), np.s_[60:160, 100:240]),
        ((100, 20, 106, 220), np.s_[16:224, 96:110]),
    ],
    ids=["rim", "one side", "mostly wall"],
)
def test_measures_exclude_background_in_mask(box, mask_slice):
    mask, depth = render_boxes((*box, 1.0))
    mask[mask_slice] = 255
    (salient_object,) = extract_objects(mask, depth)
    assert salient_object.area == np.count_nonzero(mask)
    assert salient_object.position_m == approximate_centre(*box, 1.0)
    assert salient_object.extent_m == pytest.approx(((box[2] - box[0]) / 300, (box[3] - box[1]) / 310, 0), abs=0.015)
    assert salient_object.points()[:, 2].tolist() == [1.0] * np.count_nonzero(depth == 1)


def test_segmentation_ignores_wall_seen_through_object():
    (frame,) = extract_objects(*render_boxes((50, 50, 200, 200, 1.0), (65, 65, 185, 185, 3.0)))
    assert frame.position_m == approximate_centre(50, 50, 200, 200, 1.0)


@pytest.mark.parametrize("blur", [1, 3])
def test_segmentation_splits_touching_objects_at_two_depths(blur):
    mask, depth = render_boxes((40, 60, 150, 160, 1.6), (130, 40, 250, 200, 1.2))
    near, far = extract_objects(mask, cv2.blur(depth, (blur, blur)))
    assert near.area + far.area == np.count_nonzero(mask)
    assert [*near.box, *far.box] == pytest.approx([130, 40, 250, 200, 40, 60, 130, 160], abs=2 if blur == 1 else 5)
    assert near.position_m == approximate_centre(130, 40, 250, 200, 1.2)
    assert far.position_m == approximate_centre(40, 60, 130, 160, 1.6)


def test_segmentation_splits_slopes_with_adjacent_depth_ranges():
    mask, depth = render_boxes((40, 60, 250, 160, 0.0))
    ramp = np.linspace(0, 1, 100)[:, None] ** 8
    depth[60:160, 40:150], depth[60:160, 150:250] = 1.2 + 0.2 * ramp, 1.6 - 0.19 * ramp[::-1]
    assert segment(mask, depth).areas == pytest.approx([11000, 10000], abs=300)


def test_segmentation_assigns_stereo_shadow_to_farther_object():
    mask, depth = render_boxes((40, 60, 150, 160, 1.6), (130, 40, 250, 200, 1.2))
    depth[60:160, 116:130] = 0
    assert segment(mask, depth).areas == pytest.approx([120 * 160, 90 * 100], abs=300)


def test_segmentation_separates_poster_from_object_in_front():
    poster, hand = extract_objects(*render_boxes((40, 40, 240, 200, 3.0), (200, 100, 280, 160, 1.0)))
    assert (poster.depth_m, hand.depth_m) == pytest.approx((3.0, 1.0))


def test_segmentation_keeps_extended_arm_with_body():
    mask, depth = render_boxes((40, 20, 160, 220, 2.0), (160, 100, 220, 108, 0.0), (220, 90, 245, 118, 1.0))
    depth[100:108, 160:220] = np.geomspace(2, 1, 60)
    (body,) = extract_objects(mask, depth)
    assert body.extent_m[2] == pytest.approx(1.0, abs=0.02)


@pytest.mark.parametrize(("slope", "expected_areas"), [(-1, [6000, 6000]), (1, [12000])], ids=["concave", "convex"])
def test_segmentation_splits_only_concave_creases(slope, expected_areas):
    mask, depth = render_boxes((100, 70, 220, 170, 0.0))
    depth[70:170, 100:220] = 0.6 + slope * 0.002 * np.abs(np.arange(120) - 59.5)
    assert segment(mask, depth).areas == pytest.approx(expected_areas, abs=200)


@pytest.mark.parametrize(("length", "expected_areas"), [(95, [7000, 5000]), (25, [12000])])
def test_segmentation_follows_the_mean_boundary_along_a_border(length, expected_areas):
    mask, depth = render_boxes((100, 70, 220, 170, 0.6))
    boundaries = np.zeros(mask.shape, np.float32)
    boundaries[70 : 70 + length, 167:173] = 1
    assert segment(mask, depth, boundaries=boundaries).areas == pytest.approx(expected_areas, abs=600)


def test_segmentation_ignores_a_boundary_on_a_convex_surface():
    mask, depth = render_boxes((110, 70, 210, 170, 0.8))
    boundaries = np.zeros(mask.shape, np.float32)
    boundaries[70:170, 157:163] = 1
    assert len(segment(mask, depth, boundaries=boundaries).areas) == 2
    depth[70:170, 110:210] += 0.0001 * (np.arange(100) - 49.5) ** 2
    assert len(segment(mask, depth, boundaries=boundaries).areas) == 1


def test_segmentation_separates_objects_that_touch_at_a_corner():
    assert len(segment(*render_boxes((40, 20, 142, 122, 2.0), (140, 120, 240, 220, 2.0))).areas) == 2
