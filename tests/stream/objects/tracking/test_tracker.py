import math
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers.sprites import BLUE, CAMERA, ORANGE, Sprite, SpriteTracker, create_screen, list_times
from rgbd_saliency.calibration.pose import Pose
from rgbd_saliency.calibration.rig import Intrinsics
from rgbd_saliency.stream.objects.tracking.tracker import HISTORY_LENGTH, MAX_MISSING_TRACKS

FRAME_KINDS = pytest.mark.parametrize(
    "frame_options", [{}, {"has_depth": False, "intrinsics": None}], ids=["metric", "colour only"]
)


def test_tracker_matches_by_position_not_order():
    tracker = SpriteTracker()
    first, second = tracker.track_sprites(0, Sprite(20), Sprite(100))
    assert tracker.track_sprites(0.03, Sprite(102), Sprite(180), Sprite(22)) == [second, 3, first]


def test_tracker_follows_fast_object_past_identical_static_one():
    tracker = SpriteTracker()
    assert len({tuple(tracker.track_sprites(n / 30, Sprite(10 + 24 * n), Sprite(130, 68))) for n in range(8)}) == 1


def test_tracker_keeps_id_through_bounce():
    tracker = SpriteTracker()
    assert {tracker.track_sprites(n / 30, Sprite(20 + 24 * abs(n - 6)))[0] for n in range(12)} == {1}


@FRAME_KINDS
@pytest.mark.parametrize("interval", [0.13, 0.5, 10, 60])
def test_tracker_keeps_ids_across_skipped_frames(interval, frame_options):
    tracker = SpriteTracker(**frame_options)
    frames = [(Sprite(20 + 36 * n), Sprite(180 - 36 * n, 75, BLUE, 2.0)) for n in range(5)]
    assert len({tuple(tracker.track_sprites(n * interval, *sprites)) for n, sprites in enumerate(frames)}) == 1


@FRAME_KINDS
@pytest.mark.parametrize("speed", [1, 3, 8])
@pytest.mark.parametrize("depth", [1.0, 1.1])
def test_tracker_keeps_ids_of_identical_objects_that_cross_merged(speed, depth, frame_options):
    tracker, history = SpriteTracker(**frame_options), []
    for frame, shift in enumerate(range(0, 65, speed)):
        group = 1 if abs(2 * shift - 64) <= 16 else None
        sprites = Sprite(68 + shift, group=group), Sprite(132 - shift, depth=depth, group=group)
        history.append(tracker.track_sprites(frame / 30, *sprites))
    assert any(first == second for first, second in history)
    assert history[-1] == history[0]


@FRAME_KINDS
@pytest.mark.parametrize("distance", [38, 78])
def test_tracker_keeps_ids_of_identical_objects_that_merge_and_return(distance, frame_options):
    tracker, history = SpriteTracker(**frame_options), []
    for t in list_times(0, 6):
        offset = np.interp(t, [0, 1, 5, 6], [distance, 8, 8, distance])
        group = 1 if offset < 12 else None
        history.append(tracker.track_sprites(t, Sprite(100 - offset, group=group), Sprite(100 + offset, group=group)))
    assert history[-1] == history[0]


@FRAME_KINDS
@pytest.mark.parametrize("screen_group", [0, 1])
@pytest.mark.parametrize("exit_x", [30, 170])
def test_tracker_keeps_id_of_object_that_moves_behind_occluder(exit_x, screen_group, frame_options):
    tracker, screen = SpriteTracker(**frame_options), create_screen(100, 80, screen_group)
    positions = ((t, np.interp(t, [0, 1.4, 8, 9], [30, 100, 100, exit_x])) for t in list_times(0, 9, 5))
    ids = [tracker.track_sprites(t, Sprite(x), screen)[0] for t, x in positions]
    assert ids.count(None) > 30
    assert set(ids) == {ids[0], None}


@pytest.mark.parametrize(("seconds", "expected_id"), [(20, 1), (40, 2)])
def test_tracker_remembers_missing_object_until_timeout(seconds, expected_id):
    tracker = SpriteTracker()
    for t in range(seconds):
        tracker.track_sprites(t, *[Sprite(100)] * (t < 2))
    assert tracker.track_sprites(seconds, Sprite(100)) == [expected_id]


def test_tracker_recognises_objects_that_return_exchanged():
    tracker = SpriteTracker()
    ids = tracker.track_sprites(0, Sprite(70), Sprite(130, colour=BLUE))
    tracker.track_sprites(0.1)
    assert tracker.track_sprites(3, Sprite(130), Sprite(70, colour=BLUE)) == ids


def test_tracker_recognises_object_that_returns_at_other_distance():
    tracker = SpriteTracker()
    tracker.track_sprites(0, Sprite(100, width=48, height=48))
    tracker.track_sprites(0.1)
    assert tracker.track_sprites(10, Sprite(100, depth=3.0)) == [1]


@pytest.mark.parametrize("other", [Sprite(100, colour=ORANGE), Sprite(100, colour=BLUE), Sprite(100, depth=2.0)])
def test_tracker_gives_replacement_new_id(other):
    tracker = SpriteTracker()
    assert [tracker.track_sprites(t, sprite) for t, sprite in ((0, Sprite(100)), (0.03, other))] == [[1], [2]]


@pytest.mark.parametrize("gain", [0.7, 1.25])
def test_tracker_keeps_id_through_exposure_change(gain):
    tracker, colour = SpriteTracker(), tuple(round(gain * channel) for channel in ORANGE)
    tracker.track_sprites(0, Sprite(100, colour=ORANGE))
    tracker.track_sprites(0.1)
    assert tracker.track_sprites(3, Sprite(100, colour=colour)) == [1]


def test_tracker_keeps_id_on_larger_part_of_split():
    tracker, ids = SpriteTracker(), []
    for n, pole_x in enumerate(range(70, 132, 2)):
        split_x = min(max(pole_x, 80), 120)
        parts = [Sprite((80 + split_x) / 2, width=split_x - 80), Sprite((split_x + 120) / 2, width=120 - split_x)]
        part_ids = tracker.track_sprites(n / 10, *parts, create_screen(pole_x, 4))
        ids += [part_ids[pole_x < 100]] * (abs(pole_x - 100) > 4)
    assert set(ids) == {1}


def test_tracker_measures_velocity():
    tracker, velocities = SpriteTracker(), []
    for t in list_times(0, 1, 30):
        z = 1 + 0.2 * t
        side = round(30 / z)
        tracker.track_sprites(
            t, Sprite(100 + 200 * 0.3 * t / z, 50 - 200 * 0.1 * t / z, depth=z, width=side, height=side)
        )
        velocities.append(tracker.objects[0].velocity_mps)
    assert velocities[0] is None
    assert np.abs(np.subtract(velocities[10:], (0.3, -0.1, 0.2))).max() < 0.03


@pytest.mark.parametrize(("object_speed", "screen_speed"), [(0, -20), (20, 0), (10, -10)])
def test_tracker_velocity_is_unbiased_by_partial_occlusion(object_speed, screen_speed):
    tracker, speeds = SpriteTracker(), []
    for t in list_times(0, 2.2):
        tracker.track_sprites(t, Sprite(60 + object_speed * t, width=32), create_screen(120 + screen_speed * t, 48))
        speeds.append(tracker.objects[0].velocity_mps)
    assert tracker.objects[0].area < 0.4 * 32 * 16
    assert np.abs(np.subtract(speeds[2:], (object_speed / 200, 0, 0))).max() < 0.005


def test_tracker_velocity_ignores_part_that_segmentation_drops():
    tracker, velocities = SpriteTracker(), []
    for n in range(30):
        height = 50 if n in (15, 16, 22) else 80
        tracker.track_sprites(n / 10, Sprite(100, height / 2, width=40, height=height))
        velocities.append(tracker.objects[0].velocity_mps)
    assert np.abs(velocities[1:]).max() < 0.05  # the only visible edge jumps at 1.5 m/s


def test_tracker_velocity_recovers_from_wrong_first_mask():
    tracker = SpriteTracker()
    for n in range(20):
        height = 60 if n else 90
        tracker.track_sprites(n / 30, Sprite(100, height / 2, width=40, height=height))
    assert math.hypot(*tracker.objects[0].velocity_mps) < 0.03


@pytest.mark.parametrize("frame_options", [{"has_depth": False}, {"intrinsics": None}])
def test_tracker_reports_no_velocity_without_position(frame_options):
    tracker = SpriteTracker(**frame_options)
    assert [tracker.track_sprites(t, Sprite(50 + 20 * t)) for t in list_times(0, 0.3)] == [[1]] * 3
    assert tracker.objects[0].velocity_mps is None


def test_tracker_keeps_id_when_depth_comes_and_goes():
    tracker = SpriteTracker()
    assert {tracker.track_sprites(n / 10, Sprite(50 + 2 * n), has_depth=n % 4 > 1)[0] for n in range(12)} == {1}
    assert tracker.objects[0].velocity_mps == pytest.approx((0.1, 0, 0), abs=0.01)


def test_tracker_uses_camera_pose():
    """The camera jumps by the spacing of identical objects, which looks like no motion at all."""
    tracker, seen = SpriteTracker(), {}
    for n, camera_x in enumerate([0, 0, 0.2, 0.2, 0.4, 0, 0.2]):
        sprites = [Sprite(100 + 200 * (x - camera_x)) for x in (0, 0.2, 0.4)]
        ids = tracker.track_sprites(n / 30, *sprites, camera_pose=Pose((camera_x, 0, 0)))
        assert seen.setdefault("ids", ids) == ids
    assert np.abs([item.velocity_mps for item in tracker.objects]).max() < 0.001


def test_tracker_reports_velocity_in_robot_frame():
    tracker = SpriteTracker(camera_pose=Pose((1, 2, 3), (0, 0, math.sqrt(0.5), math.sqrt(0.5))))
    for t in list_times(0, 1):
        tracker.track_sprites(t, Sprite(50 + 40 * t))
    assert tracker.objects[0].velocity_mps == pytest.approx((0, 0.2, 0), abs=0.005)


def test_tracker_keeps_ids_when_camera_pose_comes_and_goes():
    tracker, pose = SpriteTracker(), Pose((5, 0, 0), (0, 1, 0, 0))
    poses = [None, pose, pose, None, pose]
    ids = {tuple(tracker.track_sprites(n / 30, Sprite(50), Sprite(90), camera_pose=p)) for n, p in enumerate(poses)}
    assert len(ids) == 1


def test_tracker_corrects_lens_distortion():
    camera = Intrinsics(*CAMERA.size, 100, 100, CAMERA.ppx, CAMERA.ppy, "kannala_brandt4")  # the radius is the angle
    tracker = SpriteTracker(intrinsics=camera)
    for t in list_times(0, 2):
        tracker.track_sprites(t, Sprite(100 + 100 * math.atan(0.4 * t), width=4, height=12))
    assert tracker.objects[0].velocity_mps[0] == pytest.approx(0.4, abs=0.04)
    assert tracker.track_sprites(2) == []


def test_tracker_starts_new_sequence_with_unused_ids():
    tracker = SpriteTracker()
    assert tracker.track_sprites(5, Sprite(50)) == [1]
    assert tracker.track_sprites(0, Sprite(50), sequence_id=1) == [2]
    assert tracker.track_sprites(5.1, Sprite(50)) == [1]  # read late
    assert tracker.track_sprites(0.1, Sprite(50), sequence_id=1) == [2]


def test_tracker_identifies_older_frames_without_changing_tracks():
    tracker = SpriteTracker()
    for n in [*range(30, 40), *reversed(range(30))]:
        assert tracker.track_sprites(n / 30, Sprite(20 + 4 * n)) == [1]
    assert tracker.track_sprites(38.5 / 30, Sprite(20), Sprite(174)) == [2, 1]
    assert tracker.track_sprites(40 / 30, Sprite(20), Sprite(180)) == [3, 1]


def test_tracker_is_consistent_across_out_of_order_threads():
    tracker, frames = SpriteTracker(), np.argsort(np.arange(150) + np.random.default_rng(0).uniform(0, 12, 150))
    with ThreadPoolExecutor(4) as pool:
        ids = pool.map(
            lambda n: tracker.track_sprites(n / 30, Sprite(20 + n, 25), Sprite(180 - n, 75)), frames.tolist()
        )
    assert len(set(map(tuple, ids))) == 1


def test_tracker_memory_is_bounded():
    tracker, rng = SpriteTracker(), np.random.default_rng(0)
    for t in list_times(0, 7):
        colours, depths = rng.integers(0, 256, (4, 3)).tolist(), rng.uniform(0.5, 3, 4)
        tracker.track_sprites(t, *(Sprite(25 + 50 * i, 50, colours[i], depths[i]) for i in range(4)))
    assert len(tracker._history) == HISTORY_LENGTH
    assert MAX_MISSING_TRACKS <= max(len(snapshot.tracks) for snapshot in tracker._history) <= MAX_MISSING_TRACKS + 4
