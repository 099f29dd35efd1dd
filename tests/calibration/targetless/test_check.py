from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.frames import compute_angle_degrees, read_bottle_rig
from helpers.shelf_scene import SHELF_RIG, render_shelf
from rgbd_saliency.calibration import check_alignment, refine_rotation
from rgbd_saliency.calibration.targetless.edge_fit import rotate_rig
from rgbd_saliency.stream import Frame, ImageFolder, Recording, SaliencyError
from rgbd_saliency.stream.sources.demo.scene import Scene

pytestmark = pytest.mark.integration


@pytest.fixture(scope="module")
def demo_frames():
    scene = Scene()
    return [Frame(*scene.render(seconds)[:2], rig=scene.rig) for seconds in (4.0, 4.3, 4.6, 4.9)]


@pytest.fixture(scope="module", params=["office", "bottle"])
def real_frames(request, recordings, office_bag):
    bottle = ImageFolder(recordings / "bottle", calibration=read_bottle_rig(recordings / "bottle"))
    return list((Recording(office_bag) if request.param == "office" else bottle).frames())


@pytest.fixture(scope="module")
def shelf_frames():
    return [Frame(rgb, depth, rig=SHELF_RIG) for rgb, depth in render_shelf(seed=0, frame_count=2)]


def rotate_frames(frames, degrees):
    return [replace(frame, rig=rotate_rig(frame.rig, degrees)) for frame in frames]


def test_check_passes_real_frames_without_refinement(real_frames):
    check = check_alignment(real_frames)
    assert check.verdict == "aligned"
    assert check.offset_px < 4
    assert 0.5 < check.fill_rate < 1
    with pytest.raises(SaliencyError, match="too weak"):
        refine_rotation(real_frames)


@pytest.mark.parametrize("degrees", [(1, 0, 0), (0, -1, 0), (-0.58, 0.58, 0.58)])
def test_refine_corrects_one_degree_in_real_frames(degrees, real_frames):
    rig, check = refine_rotation(rotate_frames(real_frames, degrees))
    assert check.verdict == "misaligned"
    assert check.offset_px > 8
    assert compute_angle_degrees(rig, real_frames[0].rig) < (0.8 if degrees[2] else 0.35)


@pytest.mark.parametrize("degrees", [(0, 1, 0), (0, 0, -1), (0.58, -0.58, 0.58), (2.5, 1, 0)])
def test_refine_corrects_demo_scene(degrees, demo_frames):
    rig, check = refine_rotation(rotate_frames(demo_frames, degrees))
    assert check.verdict == "misaligned"
    assert compute_angle_degrees(rig, demo_frames[0].rig) < 0.15
    assert rig.translation == demo_frames[0].rig.translation


def test_check_reports_offset_in_colour_pixels():
    scene = Scene(1280, 960)
    frames = [Frame(*scene.render(1)[:2], rig=scene.rig)]
    assert check_alignment(frames).offset_px < 1
    assert check_alignment(rotate_frames(frames, (0, 1, 0))).offset_px == pytest.approx(1232 * np.radians(1), rel=0.05)


def test_check_measures_offset_of_aligned_depth():
    view = Scene().render(2)
    assert check_alignment([Frame(view.rgb, view.true_depth)]).verdict == "aligned"
    shifted = [Frame(view.rgb, np.roll(view.true_depth, 9, axis=1))]
    assert check_alignment(shifted).offset_px == pytest.approx(9, abs=0.5)


def test_refine_rejects_aligned_depth(demo_frames):
    with pytest.raises(SaliencyError, match="aligned already"):
        refine_rotation([replace(demo_frames[0], rig=None)])


@pytest.mark.parametrize("degrees", [(0, 0, 1), (0, 0, -1)])
def test_check_does_not_pass_a_roll_of_real_frames(degrees, real_frames):
    assert check_alignment(rotate_frames(real_frames, degrees)).verdict != "aligned"


def test_check_passes_a_calibrated_camera_with_half_of_its_depth_missing(shelf_frames):
    check = check_alignment(shelf_frames)
    assert check.fill_rate < 0.5
    assert check.verdict == "aligned"
    assert max(check.offset_px, check.corner_offset_px) < 1


def test_refine_uses_hole_borders_when_no_background_is_in_range(shelf_frames):
    flat = [
        replace(frame, depth=np.where((frame.depth > 0) & (frame.depth < 520), frame.depth, 0))
        for frame in shelf_frames
    ]
    rig, check = refine_rotation(rotate_frames(flat, (0, 1.5, 0)))
    assert (check.verdict, check.offset_px) == ("misaligned", pytest.approx(17, abs=1))
    assert compute_angle_degrees(rig, SHELF_RIG) < 0.15


def test_check_reads_depth_with_a_grid_of_one_pixel_holes():
    view = Scene().render(2)
    depth = np.roll(view.true_depth, 9, axis=1)
    depth[::4] = depth[:, ::4] = 0
    check = check_alignment([Frame(view.rgb, depth)])
    assert (check.verdict, check.offset_px) == ("misaligned", pytest.approx(9, abs=0.5))


@pytest.mark.parametrize(("roll_degrees", "verdict"), [(0.5, "aligned"), (1, "misaligned")])
def test_check_judges_roll_by_the_offset_at_the_corners(roll_degrees, verdict, shelf_frames):
    check = check_alignment(rotate_frames(shelf_frames[:1], (0, 0, roll_degrees)))
    assert check.offset_px < check.tolerance_px
    assert (check.verdict, check.corner_offset_px) == (verdict, pytest.approx(404 * np.radians(roll_degrees), abs=0.6))
    assert f"corners by {check.corner_offset_px:.1f} px" in str(check)


def test_check_pools_frames_that_each_have_too_few_edges():
    frames = []
    for column, row in [(60, 60), (500, 70), (80, 350), (480, 340)]:
        mask = cv2.circle(np.zeros((480, 640), np.uint8), (column, row), 25, 1, cv2.FILLED)
        frames.append(Frame(np.dstack([60 + 120 * mask] * 3), np.roll(mask, 10, axis=1) * np.uint16(500)))
    assert check_alignment(frames[:1] * 4).verdict == "unknown"
    check = check_alignment(frames)
    assert (check.verdict, check.offset_px) == ("misaligned", pytest.approx(10, abs=1))


def test_check_gains_no_evidence_from_repeated_frames_of_unrelated_depth(shelf_frames):
    unrelated = render_shelf(seed=1, frame_count=4, camera_motion_m=0)
    assert check_alignment([replace(shelf_frames[0], depth=depth) for _, depth in unrelated]).verdict == "unknown"


def generate_featureless_frames(frame):
    rng, bars = np.random.default_rng(0), np.broadcast_to(np.arange(640) // 60 % 2, (480, 640))
    yield replace(frame, depth=rng.normal(1500, 4, (480, 640)).astype(np.uint16))
    yield replace(frame, depth=np.zeros((480, 640), np.uint16))
    yield replace(frame, depth=(1000 + 500 * bars).astype(np.uint16))
    yield replace(frame, rgb=rng.integers(0, 6, (480, 640, 3), np.uint8))
    yield replace(frame, rgb=np.zeros((480, 640, 3), np.uint8))
    yield Frame(frame.rgb[:2, :2], frame.depth[:2, :2], rig=replace(frame.rig, **create_tiny_cameras(frame.rig)))


def create_tiny_cameras(rig):
    return {"colour": rig.colour.resize(2, 2), "depth": rig.depth.resize(2, 2)}


def test_check_is_unknown_with_too_few_edges(demo_frames):
    for frame in generate_featureless_frames(demo_frames[0]):
        check = check_alignment([frame])
        assert (check.verdict, check.offset_px) == ("unknown", None)
        assert "too few edges" in str(check)
        with pytest.raises(SaliencyError, match="too weak"):
            refine_rotation([frame])


def test_check_measures_fill_rate_and_temporal_noise(demo_frames):
    rng, holes = np.random.default_rng(1), np.arange(640) < 160
    depths = [np.where(holes, 0, rng.normal(2, 0.006, (480, 640))) for _ in range(5)]
    check = check_alignment([Frame(demo_frames[0].rgb, depth) for depth in depths])
    assert (check.fill_rate, check.median_distance_m, check.temporal_noise_mm) == pytest.approx((0.75, 2, 6), rel=0.03)
    assert (
        check_alignment([demo_frames[0], replace(demo_frames[1], rgb=255 - demo_frames[1].rgb)]).temporal_noise_mm
        is None
    )
