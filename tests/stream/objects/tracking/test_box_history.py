import math
from dataclasses import replace
from itertools import pairwise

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
from rgbd_saliency.stream.objects import SalientObject
from rgbd_saliency.stream.objects.tracking.box_history import stabilise_boxes

CAMERA_POSE = create_camera_pose((0, -0.5, 0.35))
BOX = Solid(1, "box", create_upright_pose(0, 0, 0.05, 0.3), (0.16, 0.08, 0.1))


def track_first_solid(scenes, has_plane=True):
    """Its filtered object, its unfiltered object and its true solid, in each scene at 30 fps."""
    histories, rows = [None], []
    for index, solids in enumerate(scenes):
        view = render_solids(solids, CAMERA_POSE, create_intrinsics(192, 144), index / 30)
        objects = measure_labels(view.frame, view.instance_ids, view.plane if has_plane else None)
        measured = next(item for item in objects if item.label == 1)
        (filtered,), histories = stabilise_boxes([measured], histories, index / 30)
        rows.append((filtered, measured, view.solids[1]))
    return rows


def compute_rotation_degrees(first, second):
    """A quaternion that changes its sign gives about 360."""
    return math.degrees(2 * math.acos(np.clip(np.dot(first.pose.quaternion, second.pose.quaternion), -1, 1)))


@pytest.mark.integration
@pytest.mark.parametrize("has_plane", [True, False])
@pytest.mark.parametrize("size", [(0.1, 0.1, 0.1), (0.16, 0.08, 0.1)])
def test_axes_follow_full_rotation_without_flipping(size, has_plane):
    scenes = ([Solid(1, "box", create_upright_pose(0, 0, 0.05, math.radians(yaw)), size)] for yaw in range(0, 400, 20))
    objects = [filtered for filtered, *_ in track_first_solid(scenes, has_plane)]
    assert [compute_rotation_degrees(*pair) for pair in pairwise(objects)] == pytest.approx([20] * 19, abs=6)
    assert objects[-1].size_m == pytest.approx(size, rel=0.1)


@pytest.mark.parametrize("has_plane", [True, False])
@pytest.mark.parametrize("shape", ["cylinder", "ball"])
def test_axes_of_round_object_stay_still(shape, has_plane):
    scenes = ([Solid(1, shape, create_upright_pose(0.02 * step, 0, 0.05), (0.1, 0.1, 0.1))] for step in range(6))
    objects = [filtered for filtered, *_ in track_first_solid(scenes, has_plane)]
    assert max(compute_rotation_degrees(objects[0], item) for item in objects) < (0.5 if has_plane else 6)


@pytest.mark.integration
@pytest.mark.parametrize("cause", ["occluder", "image edge"])
def test_box_survives_partial_view(cause):
    if cause == "occluder":
        poses = (create_upright_pose(max(0.2 - 0.02 * step, 0.06), -0.15, 0.1) for step in range(22))
        scenes = [[BOX, Solid(2, "box", pose, (0.14, 0.02, 0.2))] for pose in poses]
    else:
        scenes = [[replace(BOX, pose=create_upright_pose(0.12 + 0.01 * step, 0, 0.05, 0.3))] for step in range(20)]
    rows = track_first_solid(scenes)
    assert rows[-1][1].size_m[0] < 0.75 * BOX.size_m[0]
    for filtered, _, solid in rows:
        assert filtered.size_m == pytest.approx(BOX.size_m, rel=0.1)
        assert math.dist(filtered.pose.position, solid.pose.position) < 0.01


def test_size_ignores_brief_change_and_adopts_lasting_change():
    small, large = [BOX], [replace(BOX, size_m=(0.26, 0.08, 0.1))]
    lengths = [row[0].size_m[0] for row in track_first_solid([small, small, large, small, *[large] * 10])]
    assert [*lengths[:4], lengths[-1]] == pytest.approx([0.16] * 4 + [0.26], rel=0.05)


def test_history_passes_through_object_without_box():
    ((_, measured, _),) = track_first_solid([[BOX]])
    _, histories = stabilise_boxes([measured], [None], 0.0)
    without_depth = [SalientObject(1, (0, 0, 4, 4), 16, 1.0)]
    assert stabilise_boxes(without_depth, histories, 0.1) == (without_depth, histories)
