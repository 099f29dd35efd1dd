"""Multi-object tracking: persistent ids and velocities, and the lock on a followed object."""

import itertools
import logging
import threading
from collections import deque
from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

from ....calibration.pose import Pose
from ...frame import Frame
from ..instances import Instances
from ..salient_object import SalientObject
from ..target import Target, TargetSelector, validate_selector
from .association import associate_detections, is_fragment
from .box_history import stabilise_boxes
from .following import IdMap, describe_target, select_id
from .observation import Observation
from .reidentification import find_candidates, reidentify_tracks, restore_track, update_missing_track
from .track import Track

if TYPE_CHECKING:
    from .appearance import AppearanceExtractor

logger = logging.getLogger(__name__)

MISSING_TIMEOUT_SECONDS = 30.0  # the target and its lookalikes have none
CANDIDATE_TIMEOUT_SECONDS = 2.0  # of a clear view that matches no candidate
MAX_SELECTION_AGE_SECONDS = 1.0  # of the frame in which a pixel is looked up
MAX_MISSING_TRACKS = 64
HISTORY_LENGTH = 64


class Tracking(NamedTuple):
    objects: list[SalientObject]
    target: Target | None


class _Snapshot(NamedTuple):
    sequence_id: int
    timestamp: float
    camera_pose: Pose | None
    tracks: list[Track]


class Tracker:
    """Tracks one source's objects. An id is never reused, not even in another sequence.

    Frames may be skipped, and may come in any order from any thread. Each one continues from the nearest in time of
    those before, and changes none of them, so a late frame has no effect on what follows the newest.
    """

    def __init__(self) -> None:
        self._newest: _Snapshot | None = None
        self._id_map: IdMap | None = None  # of the newest frame
        self._history: deque[_Snapshot] = deque(maxlen=HISTORY_LENGTH)
        self._ids = itertools.count(1)
        self._mutex = threading.Lock()
        self._selector: TargetSelector | None = None
        self._target_id: int | None = None
        self._has_warned = False
        self._extractor: AppearanceExtractor | None = None

    @property
    def is_following(self) -> bool:
        return self._selector is not None

    def follow(self, selector: TargetSelector | None) -> None:
        """Replaces the target of later frames. It raises InputError for an invalid selector."""
        selector = validate_selector(selector)
        with self._mutex:
            self._selector, self._has_warned = selector, False
            self._target_id = selector if isinstance(selector, int) else None

    def load_kernel(self) -> "AppearanceExtractor":
        """The first call starts compiling it, which takes seconds."""
        if self._extractor is None:
            from .appearance import AppearanceExtractor

            self._extractor = AppearanceExtractor()
        return self._extractor

    def track(self, objects: Sequence[SalientObject], instances: Instances, frame: Frame, sequence_id: int) -> Tracking:
        """The same objects in the same order, with ids and velocities. No track continues into another sequence."""
        with self._mutex:
            observation = Observation(objects, instances, frame, *self.load_kernel().extract(objects, instances))
            start = self._find_snapshot(observation, sequence_id)
            detected, missing, ids = self._advance_tracks(start, observation)
            tracked, detected = _describe_objects(objects, detected, ids, observation.timestamp)
            snapshot = _Snapshot(sequence_id, observation.timestamp, observation.pose, detected + missing)
            self._history.appendleft(snapshot)
            if self._newest is None or snapshot[:2] >= self._newest[:2]:
                id_map = IdMap.from_objects(tracked, instances)
                self._select_target(tracked, id_map, snapshot)
                self._newest, self._id_map = snapshot, id_map
            if self._selector is None:
                return Tracking(tracked, None)
            target_id = self._target_id
        if (track := next((track for track in snapshot.tracks if track.id == target_id), None)) is None:
            return Tracking(tracked, Target(target_id, "lost"))
        salient_object = next((item for item in tracked if item.id == target_id), None)
        return Tracking(tracked, describe_target(track, salient_object, observation))

    def _find_snapshot(self, observation: Observation, sequence_id: int) -> _Snapshot:
        """The one that `observation` continues, with its tracks in the observation's world."""
        now, pose, nearest = observation.timestamp, observation.pose, self._newest
        if not (nearest and nearest.sequence_id == sequence_id and nearest.timestamp <= now):
            snapshots = (other for other in (nearest, *self._history) if other and other.sequence_id == sequence_id)
            nearest = min(snapshots, key=lambda other: abs(other.timestamp - now), default=None)
        if nearest is None:
            return _Snapshot(sequence_id, now, pose, [])
        if (nearest.camera_pose is None) == (pose is None):
            return nearest
        # The poses have started or stopped, so the camera is assumed not to have moved.
        transform = (pose or Pose()) @ (nearest.camera_pose or Pose()).invert()
        return nearest._replace(tracks=[track.transform(transform) for track in nearest.tracks])

    def _advance_tracks(self, start: _Snapshot, observation: Observation) -> tuple[list[Track], list[Track], list[int]]:
        """The track of each detection, the other tracks, and each detection's id."""
        detections, now, target_id = observation.detections, observation.timestamp, self._target_id
        # A followed object is an object in its own right, whatever it was suspected to be.
        tracks = [t._replace(parent_id=0, candidates={}) if t.id == target_id else t for t in start.tracks]
        detected, unmatched, confused_ids = associate_detections([t for t in tracks if t.is_active], observation)
        others = self._prune_tracks(unmatched + [t for t in tracks if not t.is_active], tracks, now)
        missing = {track.id: update_missing_track(track, observation) for track in others}
        frame_gap, parents = abs(now - start.timestamp), {t.id: t for t in detected.values() if t.id}
        for index, detection in enumerate(detections):
            if (track := detected.get(index)) is None:
                candidates = find_candidates(detection, missing.values(), observation, frame_gap)
                parent_id = next((key for key in parents if is_fragment(detection, parents[key], observation)), 0)
                track = Track.from_detection(detection, observation)
                detected[index] = track._replace(candidates=candidates, parent_id=parent_id)
            elif track.parent_id:
                if not (track.parent_id in parents and is_fragment(detection, parents[track.parent_id], observation)):
                    detected[index] = track._replace(parent_id=0)
            elif track.candidates and not detection.is_truncated and now - track.grown_at > CANDIDATE_TIMEOUT_SECONDS:
                detected[index] = track._replace(candidates={})
        verified, provisional, ambiguous_ids = reidentify_tracks(detected, missing, observation)
        if target_id in confused_ids | ambiguous_ids:
            verified = {index: track_id for index, track_id in verified.items() if track_id != target_id}
            provisional = {index: track_id for index, track_id in provisional.items() if track_id != target_id}
            _retire_track(target_id, detected, missing)
        # An object that is emerging is not lost, though nothing covers it any more.
        missing |= {track.id: track for track in others if track.id in provisional.values()}
        for index, track_id in verified.items():
            detected[index] = restore_track(missing.pop(track_id), detected[index], detections[index], observation)
        ordered, ids = [detected[index] for index in range(len(detections))], []
        for index, track in enumerate(ordered):
            if not track.id and index not in provisional:
                ordered[index] = track = track._replace(id=next(self._ids))
            ids.append(track.id or provisional[index])
        return ordered, list(missing.values()), ids

    def _prune_tracks(self, missing: list[Track], tracks: list[Track], now: float) -> list[Track]:
        """The target's lookalikes are kept with it, or one that returned would be taken for the target."""
        if len(missing) <= MAX_MISSING_TRACKS and all(now - t.timestamp <= MISSING_TIMEOUT_SECONDS for t in missing):
            return missing
        target = next((track for track in tracks if track.id == self._target_id), None)
        ranked = [(bool(target and track.is_lookalike(target)), track) for track in missing]
        ranked.sort(key=lambda row: (row[1].id == self._target_id, row[0], row[1].timestamp), reverse=True)
        kept = (t for is_protected, t in ranked if is_protected or now - t.timestamp <= MISSING_TIMEOUT_SECONDS)
        return list(itertools.islice(kept, MAX_MISSING_TRACKS))

    def _select_target(self, objects: list[SalientObject], id_map: IdMap, snapshot: _Snapshot) -> None:
        selector, previous = self._selector, self._newest
        if selector is None or self._target_id is not None:
            return
        id_maps = [id_map]
        # The user chose the pixel in a frame before this one.
        if self._id_map and previous and previous.sequence_id == snapshot.sequence_id:
            id_maps[:0] = [self._id_map] * (snapshot.timestamp - previous.timestamp <= MAX_SELECTION_AGE_SECONDS)
        self._target_id = select_id(selector, objects, id_maps)
        if isinstance(selector, tuple) and not self._has_warned and not id_map.contains(selector):
            self._has_warned = True
            size = f"{id_map.width}x{id_map.height}"
            logger.warning(f"The pixel to `follow`, {selector[0]:g}, {selector[1]:g}, is outside the {size} image.")


def _retire_track(track_id: int, detected: dict[int, Track], missing: dict[int, Track]) -> None:
    """Ends the track for good. Its object continues under a new id."""
    for index, track in detected.items():
        if track.id == track_id:
            missing[track_id], detected[index] = track, track._replace(id=0)
    if track_id in missing:
        missing[track_id] = missing[track_id]._replace(state="retired")


def _describe_objects(
    objects: Sequence[SalientObject], tracks: list[Track], ids: list[int], timestamp: float
) -> tuple[list[SalientObject], list[Track]]:
    """The objects with their ids, velocities and filtered boxes, and the tracks with the histories of those boxes."""
    identified = [
        item.replace_fields(
            id=object_id, velocity_mps=track.velocity if item.position_m and track.has_velocity else None
        )
        for item, track, object_id in zip(objects, tracks, ids, strict=True)
    ]
    identified, histories = stabilise_boxes(identified, [track.history for track in tracks], timestamp)
    return identified, [track._replace(history=history) for track, history in zip(tracks, histories, strict=True)]
