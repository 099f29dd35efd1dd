import json
import math

import numpy as np
import pytest

from helpers.sprites import BLUE, ORANGE, Sprite, SpriteTracker, create_screen, list_times
from rgbd_saliency.calibration.pose import Pose
from rgbd_saliency.stream.objects import Target
from rgbd_saliency.stream.objects.target import validate_selector
from rgbd_saliency.support.errors import InputError


def track_states(tracker, times, get_sprites):
    """The target's distinct consecutive states. It asserts that only the first sprite is ever tracked."""
    states = []
    for t in times:
        ids = tracker.track_sprites(t, *get_sprites(t))
        assert tracker.target.state != "tracked" or ids[0] == tracker.target.id
        states += [tracker.target.state] * (states[-1:] != [tracker.target.state])
    return states


@pytest.mark.parametrize(
    ("selector", "expected"),
    [(None, None), ("nearest", "nearest"), (np.int64(3), 3), ([1, 2.5], (1.0, 2.5)), (np.array([4, 5]), (4.0, 5.0))],
)
def test_validate_selector_normalises_types(selector, expected):
    assert repr(validate_selector(selector)) == repr(expected)


@pytest.mark.parametrize(
    "selector",
    [
        0,
        -1,
        10**30,
        True,
        1.5,
        "3",
        "",
        (1,),
        (1, 2, 3),
        (1, "2"),
        (math.nan, 1),
        (-1, 1),
        (10**400, 1),
        {},
        np.ones(9),
    ],
    ids=lambda selector: repr(selector)[:12],
)
def test_follow_rejects_invalid_selector_and_keeps_target(selector):
    tracker = SpriteTracker(1)
    with pytest.raises(InputError, match="`follow`"):
        tracker.follow(selector)
    tracker.track_sprites(0, Sprite(50))
    assert tracker.target.id == 1


def test_follow_none_releases_target():
    tracker = SpriteTracker("nearest")
    tracker.follow(None)
    tracker.track_sprites(0, Sprite(50))
    assert (tracker.is_following, tracker.target) == (False, None)


@pytest.mark.parametrize(("selector", "expected_id"), [(2, 2), ((150, 50), None), ("nearest", None)])
def test_target_is_lost_until_selector_matches(selector, expected_id):
    tracker = SpriteTracker()
    tracker.track_sprites(0, Sprite(50, colour=BLUE))
    tracker.follow(selector)
    tracker.track_sprites(0.1)
    assert tracker.target == Target(expected_id, "lost")
    tracker.track_sprites(0.2, Sprite(150))
    assert (tracker.target.id, tracker.target.state) == (2, "tracked")


@pytest.mark.parametrize(("pixel", "expected_index"), [((50, 50), 0), ((61, 50), 0), ((75, 50), None), ((90, 50), 1)])
def test_pixel_selects_object_under_or_beside_it(pixel, expected_index):
    tracker = SpriteTracker(pixel)
    ids = tracker.track_sprites(0, Sprite(50), Sprite(100))
    assert tracker.target.id == (None if expected_index is None else ids[expected_index])


def test_pixel_selects_object_of_frame_that_user_saw():
    tracker = SpriteTracker()
    ids = tracker.track_sprites(0, Sprite(50), Sprite(30, colour=BLUE))
    tracker.follow((50, 50))
    tracker.track_sprites(0.1, Sprite(70), Sprite(50, colour=BLUE))
    assert tracker.target.id == ids[0]


def test_pixel_outside_image_warns_once(caplog):
    tracker = SpriteTracker((500, 50))
    for t in (0, 0.1):
        tracker.track_sprites(t, Sprite(50))
    assert caplog.messages == ["The pixel to `follow`, 500, 50, is outside the 200x100 image."]


def test_nearest_locks_once():
    tracker = SpriteTracker("nearest")
    ids = tracker.track_sprites(0, Sprite(100), Sprite(50, depth=2.0, width=30))
    tracker.track_sprites(0.1, Sprite(100), Sprite(50, depth=2.0, width=30), Sprite(150, depth=0.5))
    assert tracker.target.id == ids[0]


def test_target_has_angles_and_range_relative_to_camera():
    tracker = SpriteTracker(1, camera_pose=Pose((1, 2, 3)))
    tracker.track_sprites(0, Sprite(150, 30, depth=2.0))
    assert json.loads(json.dumps(tracker.target.to_dict())) == {
        "id": 1,
        "state": "tracked",
        "bearing_deg": pytest.approx(math.degrees(math.atan(0.25)), abs=0.2),
        "elevation_deg": pytest.approx(math.degrees(math.atan(0.2 / math.hypot(0.5, 2))), abs=0.2),
        "range_m": pytest.approx(math.hypot(0.5, 0.2, 2), abs=0.01),
        "position_m": pytest.approx([1.5, 1.8, 5], abs=0.01),
        "unseen_seconds": 0,
    }


def test_target_omits_what_frame_cannot_measure():
    without_depth, without_intrinsics = SpriteTracker(1, has_depth=False), SpriteTracker(1, intrinsics=None)
    for tracker in without_depth, without_intrinsics:
        tracker.track_sprites(0, Sprite(150))
    assert without_depth.target == Target(1, "tracked", pytest.approx(14.04, abs=0.01), 0, None, None, 0)
    assert without_intrinsics.target == Target(1, "tracked", unseen_seconds=0)


@pytest.mark.parametrize("has_depth", [True, False])
def test_target_is_occluded_behind_screen(has_depth):
    def get_sprites(t):
        return Sprite(100), create_screen(np.interp(t, [0, 1, 7, 8], [140, 100, 100, 60]), 40)

    tracker = SpriteTracker((100, 50), has_depth=has_depth)
    assert track_states(tracker, list_times(0, 7), get_sprites) == ["tracked", "occluded"]
    assert tracker.target.unseen_seconds == pytest.approx(6.3, abs=0.15)
    assert tracker.target.bearing_deg == pytest.approx(0, abs=1)
    assert track_states(tracker, list_times(7, 8), get_sprites) == ["occluded", "tracked"]


def test_target_is_lost_outside_view_and_recovered_much_later():
    def get_sprites(t):
        return (Sprite(np.interp(t, [0, 1, 300, 301], [150, 220, -20, 50]) if not 1 < t < 300 else 400),)

    times = [*list_times(0, 1), *range(1, 300, 20), *list_times(300, 301)]
    assert track_states(SpriteTracker(1), times, get_sprites) == ["tracked", "lost", "tracked"]


@pytest.mark.parametrize(
    "other",
    [Sprite(0, colour=ORANGE), Sprite(0, width=22, height=22), Sprite(0, width=11, height=11), Sprite(0, height=32)],
)
def test_lock_ignores_similar_object_that_emerges_where_target_vanished(other):
    def get_sprites(t):
        target = Sprite(np.interp(t, [0, 1, 5, 6], [50, 110, 110, 170]))
        return target, other._replace(x=np.interp(t, [1.5, 3], [90, 40])), create_screen(100, 60)

    assert track_states(SpriteTracker((50, 50)), list_times(0, 6), get_sprites) == ["tracked", "occluded", "tracked"]


def test_lock_waits_until_emerging_object_shows_its_size():
    """The other object has the target's height, and is twice as wide."""

    def get_sprites(t):
        other = Sprite(np.interp(t, [1.5, 2.5], [90, 75]), width=32)
        return Sprite(np.interp(t, [0, 1], [50, 115])), other, create_screen(100, 60)

    assert track_states(SpriteTracker((50, 50)), list_times(0, 2.5), get_sprites) == ["tracked", "occluded"]


def test_lock_ignores_identical_object_away_from_occluder():
    def get_sprites(t):
        return Sprite(50), create_screen(50, 30 * (1 <= t < 7)), Sprite(150 if t > 5 else 400)

    states = track_states(SpriteTracker(1), list_times(0, 8, 5), get_sprites)
    assert states == ["tracked", "occluded", "tracked"]


def test_lock_ignores_identical_object_that_turning_camera_reveals():
    tracker, states = SpriteTracker(1), []
    for t, camera_x in [(0, 0), (0.1, 0), (1, 1), (9, 2), (9.1, 2), (10, 1), (11, 0)]:
        sprites = (Sprite(100 + 200 * (x - camera_x)) for x in (0, 2))
        tracker.track_sprites(t, *sprites, camera_pose=Pose((camera_x, 0, 0)))
        states.append(tracker.target.state)
    assert states == ["tracked"] * 2 + ["lost"] * 4 + ["tracked"]


@pytest.mark.parametrize("wait_seconds", [3, 100])
def test_lock_is_lost_when_one_of_two_identical_objects_returns(wait_seconds):
    def get_sprites(t):
        second = Sprite(np.interp(t, [0, 2, wait_seconds, wait_seconds + 1], [120, 260, 220, 150]))
        return Sprite(np.interp(t, [0, 2], [160, 300])), second

    times = [*list_times(0, 2), wait_seconds - 0.5, *list_times(wait_seconds, wait_seconds + 3)]
    assert track_states(SpriteTracker((160, 50)), times, get_sprites) == ["tracked", "lost"]


def test_lock_is_lost_when_either_of_two_similar_objects_emerges():
    tracker = SpriteTracker((100, 35))
    tracker.track_sprites(0, Sprite(100, 35), Sprite(100, 65, width=18, height=18))
    tracker.track_sprites(0.1)
    for t in list_times(3, 5):
        tracker.track_sprites(t, Sprite(96, width=16, height=17), create_screen(100 + 20 * (t - 3), 20))
        assert tracker.target.state != "tracked"


def test_lock_is_lost_when_two_identical_objects_return():
    tracker = SpriteTracker(1)
    for t, positions in [(0, [100]), (1, []), (3, [70, 130]), (3.1, [70]), (6, [70])]:
        tracker.track_sprites(t, *map(Sprite, positions))
        assert tracker.target.state == ("lost" if t else "tracked")


def test_lock_is_lost_when_identical_objects_rest_at_one_position():
    def get_sprites(t):
        offset = np.interp(t, [0, 1, 3, 4], [30, 0, 0, 30])
        return [Sprite(100 + sign * offset, group=1 if offset <= 8 else None) for sign in (-1, 1)]

    tracker = SpriteTracker((70, 50), has_depth=False)
    assert track_states(tracker, list_times(0, 4), get_sprites)[-1] == "lost"


def test_lock_stays_on_target_when_larger_object_merges_and_leaves():
    def get_sprites(t):
        x = np.interp(t, [3, 4], [120, 160])
        other = Sprite(x if t > 1.5 else 400, colour=BLUE, width=24, group=1 if x < 124 else None)
        return Sprite(100, group=1), other

    tracker = SpriteTracker(1)
    assert track_states(tracker, list_times(0, 4), get_sprites) == ["tracked"]


def test_target_is_recovered_though_it_merged_with_its_occluder():
    tracker = SpriteTracker(1)
    for t in list_times(0, 2):
        tracker.track_sprites(t, Sprite(100, group=1), Sprite(120 if t > 1.6 else 400, 50, BLUE, 1.0, 24, 24, 1))
    tracker.track_sprites(2)
    assert tracker.track_sprites(7, Sprite(100)) == [1]
    assert tracker.target.state == "tracked"


def test_lock_is_lost_after_cut():
    tracker = SpriteTracker("nearest")
    tracker.track_sprites(0, Sprite(100))
    assert tracker.track_sprites(0, Sprite(100), sequence_id=1) == [2]
    assert tracker.target == Target(1, "lost")
    tracker.follow("nearest")
    tracker.track_sprites(0.1, Sprite(100), sequence_id=1)
    assert (tracker.target.id, tracker.target.state) == (2, "tracked")
