import math

import cv2
import numpy as np
import pytest

from helpers.true_instances import measure_labels
from rgbd_saliency.benchmarks.tabletop import (
    Solid,
    create_camera_pose,
    create_intrinsics,
    create_upright_pose,
    render_solids,
)
from rgbd_saliency.calibration.pose import Pose

OBLIQUE, LEVEL, OVERHEAD = (0, -0.5, 0.45), (0.1, -0.6, 0.1), (0.02, -0.03, 0.7)
BOX_SIZE = 0.16, 0.09, 0.12


def create_solid(shape, size, yaw=0.6, bottom=0.0, solid_id=1):
    return Solid(solid_id, shape, create_upright_pose(0, 0, bottom + size[2] / 2, yaw), size)


def render_view(solids, position=OBLIQUE):
    return render_solids(solids, create_camera_pose(position), create_intrinsics(320, 240), has_camera_pose=True)


def measure_view(view, labels=None, has_plane=True):
    plane = view.plane.transform(view.frame.camera_pose.invert()) if has_plane else None
    objects = measure_labels(view.frame, view.instance_ids if labels is None else labels, plane)
    return sorted(objects, key=lambda item: item.label)


def assert_box_matches(item, solid):
    assert math.dist(item.pose.position, solid.pose.position) < 0.01
    assert item.size_m == pytest.approx(solid.size_m, rel=0.1, abs=0.003)
    if solid.shape in ("box", "mug"):
        assert np.abs(np.diag(item.pose.rotation.T @ solid.pose.rotation)).min() > math.cos(math.radians(5))


@pytest.mark.parametrize("position", [OBLIQUE, LEVEL, OVERHEAD])
@pytest.mark.parametrize(
    ("shape", "size"), [("box", BOX_SIZE), ("cylinder", (0.08, 0.08, 0.17)), ("ball", (0.13, 0.13, 0.13))]
)
def test_box_includes_hidden_side(shape, size, position):
    solid = create_solid(shape, size)
    (item,) = measure_view(render_view([solid], position))
    assert_box_matches(item, solid)
    assert item.height_m == pytest.approx(size[2], abs=0.005)
    assert item.pose.rotation[:, 2] == pytest.approx((0, 0, 1), abs=1e-5)


@pytest.mark.parametrize(
    ("shape", "size", "yaw"),
    [("box", (0.15, 0.07, 0.008), 0.6), ("bowl", (0.16, 0.16, 0.06), 0), ("mug", (0.135, 0.1, 0.11), 0.1)],
)
def test_box_encloses_flat_and_hollow_items(shape, size, yaw):
    solid = create_solid(shape, size, yaw)
    assert_box_matches(measure_view(render_view([solid]))[0], solid)


@pytest.mark.parametrize(("shape", "size"), [("box", BOX_SIZE), ("ball", (0.1, 0.1, 0.1))])
def test_box_of_airborne_object_does_not_reach_plane(shape, size):
    solid = create_solid(shape, size, bottom=0.05)
    (item,) = measure_view(render_view([solid]))
    assert_box_matches(item, solid)
    assert item.height_m == pytest.approx(0.05 + size[2], abs=0.005)


@pytest.mark.parametrize("position", [OBLIQUE, OVERHEAD])
def test_box_of_stacked_object_ends_at_its_support(position):
    solids = [create_solid("box", (0.24, 0.18, 0.06)), create_solid("box", (0.09, 0.06, 0.05), 0.2, 0.06, 2)]
    for item, solid in zip(measure_view(render_view(solids, position)), solids, strict=True):
        assert_box_matches(item, solid)


def test_box_ignores_table_at_rim_of_mask():
    view = render_view([solid := create_solid("box", BOX_SIZE)])
    assert_box_matches(measure_view(view, cv2.dilate(view.instance_ids, np.ones((7, 7))))[0], solid)


def test_box_ignores_smeared_top_edge():
    view = render_view([solid := create_solid("box", (0.16, 0.03, 0.1), yaw=0)], (0, -0.7, 0.295))
    view.frame.depth[:] = cv2.blur((1000 * view.true_depth).astype(np.uint16), (1, 7))
    (item,) = measure_view(view)
    assert np.ptp(item.points()[:, 1]) > 2 * solid.size_m[1]
    assert item.size_m[1] < 1.1 * solid.size_m[1]
    assert item.pose.position[1] - item.size_m[1] / 2 == pytest.approx(-solid.size_m[1] / 2, abs=0.003)


@pytest.mark.parametrize(("shape", "size"), [("box", BOX_SIZE), ("cylinder", (0.08, 0.08, 0.17))])
def test_box_follows_tilted_object_without_plane(shape, size):
    solid = Solid(1, shape, Pose((0, 0, 0.12), (0.1, 0.15, 0.3, math.sqrt(0.8775))), size)
    (item,) = measure_view(render_view([solid]), has_plane=False)
    assert_box_matches(item, solid)
    assert item.height_m is None
