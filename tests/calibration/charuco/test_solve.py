from dataclasses import replace

import numpy as np
import pytest

from helpers.board_scene import TRUE_RIG, render_board_view
from helpers.frames import compute_angle_degrees
from rgbd_saliency.calibration import Board, BoardViews, Intrinsics, solve_rig
from rgbd_saliency.calibration.targetless.edge_fit import rotate_rig
from rgbd_saliency.stream import SaliencyError

pytestmark = pytest.mark.integration

INITIAL_RIG = replace(
    rotate_rig(TRUE_RIG, (1, -1, 1)), colour=Intrinsics.create_nominal(640, 480), translation=(0.025, 0.005, 0)
)


def render_frames(count, seed=0, **options):
    rng = np.random.default_rng(seed)
    return [replace(render_board_view(rng, **options), rig=INITIAL_RIG) for _ in range(count)]


def collect_views(frames, board=Board(), **options):  # noqa: B008
    views = BoardViews(board, **options)
    for frame in frames:
        views.add(frame)
    return views


@pytest.fixture(scope="module")
def board_frames():
    return render_frames(20, seed=100)


def assert_matches_true_rig(rig):
    assert (rig.colour.fx, rig.colour.fy) == pytest.approx((TRUE_RIG.colour.fx, TRUE_RIG.colour.fy), rel=0.005)
    assert compute_angle_degrees(rig, TRUE_RIG) < 0.2
    assert np.linalg.norm(np.subtract(rig.translation, TRUE_RIG.translation)) < 0.002


def test_solve_rig_recovers_known_rig(board_frames):
    solution = solve_rig(collect_views(board_frames))
    assert_matches_true_rig(solution.geometry)
    assert solution.reprojection_px < 0.2
    assert solution.coverage > 0.7


def test_solve_rig_tolerates_depth_bias_and_outlier_views(board_frames):
    frames = [replace(frame, depth_scale=0.00102) for frame in board_frames]
    for index in (3, 11):
        frames[index] = replace(frames[index], depth_scale=0.00106)
    solution = solve_rig(collect_views(frames))
    assert_matches_true_rig(solution.geometry)
    assert solution.depth_ratio == pytest.approx(1.02, abs=0.005)


def test_solve_rig_solves_only_colour_without_raw_depth(board_frames):
    solution = solve_rig(collect_views(replace(frame, rig=None) for frame in board_frames))
    assert solution.geometry.fx == pytest.approx(TRUE_RIG.colour.fx, rel=0.005)
    assert "only the colour camera" in str(solution)


def test_solve_rig_rejects_insufficient_views(board_frames):
    cases = {
        "too few: of 5 frames": collect_views(board_frames[:5]),
        "too similar: of 20 frames": collect_views(board_frames[:2] * 10),
        "too similar": collect_views(render_frames(12, tilt=3)),
        "None of 1 frames shows a board": collect_views([replace(board_frames[0], rgb=board_frames[0].rgb * 0)]),
        "Depth shows the board in too few": collect_views(
            replace(frame, depth=frame.depth * 0) for frame in board_frames
        ),
        "`square_mm`": collect_views(board_frames, Board(square_mm=25)),
    }
    for message, views in cases.items():
        with pytest.raises(SaliencyError, match=message):
            solve_rig(views)


def test_board_views_rejects_moving_board_if_only_still(board_frames):
    assert (
        len(
            collect_views([*board_frames[:4], board_frames[3], board_frames[3], board_frames[5]], only_still=True).views
        )
        == 1
    )
