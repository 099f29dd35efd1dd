import numpy as np
import pytest

from rgbd_saliency.benchmarks.tabletop import (
    Room,
    Solid,
    create_camera_pose,
    create_intrinsics,
    create_upright_pose,
    generate_solids,
    render_solids,
)
from rgbd_saliency.calibration.rig import Intrinsics

OFF_CENTRE = Intrinsics(160, 120, 200.0, 210.0, 70.0, 66.0)
SMALL = create_intrinsics(160, 120)


def compute_points(rendering):
    camera, (rows, columns) = rendering.frame.intrinsics, np.indices(rendering.true_depth.shape)
    rays = np.dstack([(columns - camera.ppx) / camera.fx, (rows - camera.ppy) / camera.fy, np.ones(rows.shape)])
    points = rays * rendering.true_depth[..., None]
    return rendering.frame.camera_pose.transform_points(points) if rendering.frame.camera_pose else points


@pytest.mark.parametrize("has_camera_pose", [False, True])
@pytest.mark.parametrize("shape", ["box", "cylinder", "ball", "mug", "bowl"])
def test_rendered_points_fill_true_box_and_lie_on_true_plane(shape, has_camera_pose):
    size = 0.14 if shape in ("box", "mug") else 0.1, 0.1, 0.09
    solid = Solid(300, shape, create_upright_pose(0.01, 0.02, 0.045, 0.4), size)
    camera_pose = create_camera_pose((0.05, -0.15, 0.4))
    rendering = render_solids([solid], camera_pose, OFF_CENTRE, room=Room(None), has_camera_pose=has_camera_pose)
    points = compute_points(rendering)
    local = rendering.solids[300].pose.invert().transform_points(points[rendering.instance_ids == 300])
    np.testing.assert_allclose(2 * np.abs(local).max(0), size, atol=0.004)
    heights = points[rendering.instance_ids == 0] @ rendering.plane.normal + rendering.plane.offset_m
    assert np.abs(heights).max() < 1e-4


def test_depth_noise_depends_only_on_seed_and_timestamp():
    solids = generate_solids(0, 4)
    first, same, later, clean = (
        render_solids(solids, intrinsics=SMALL, timestamp=timestamp, noise_seed=seed)
        for seed, timestamp in ((1, 0.0), (1, 0.0), (1, 0.1), (None, 0.0))
    )
    np.testing.assert_array_equal(first.frame.depth, same.frame.depth)
    assert (first.frame.depth != later.frame.depth).mean() > 0.5
    np.testing.assert_allclose(clean.frame.depth, 1000 * clean.true_depth, atol=0.501)
    assert 0.002 < (first.frame.depth == 0).mean() < 0.05
    assert 0.5 < np.median(np.abs(first.frame.depth - 1000 * first.true_depth)) < 4


@pytest.mark.parametrize(("arrangement", "minimum", "maximum"), [("separate", 0.055, 0.08), ("touching", 0, 0.012)])
def test_generated_solids_have_gap_of_their_arrangement(arrangement, minimum, maximum):
    for seed in range(3):
        solids = generate_solids(seed, 2, arrangement)
        rendering = render_solids(solids, create_camera_pose((0.0, 0.0, 5.0)), Intrinsics(120, 120, 1e3, 1e3, 60, 60))
        first, second = (compute_points(rendering)[rendering.instance_ids == solid.id, :2] for solid in solids)
        assert minimum <= np.linalg.norm(first[:, None] - second, axis=2).min() <= maximum


def test_stacked_solid_rests_on_its_base():
    base, top = generate_solids(0, 2, "stacked")
    assert top.pose.position == pytest.approx((*base.pose.position[:2], base.size_m[2] + top.size_m[2] / 2))
