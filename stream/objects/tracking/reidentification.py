"""Missing tracks: where they may be, and whether a new detection continues one of them.

A new detection starts a provisional track, whose candidates are the missing tracks that could have reached it. It
borrows the best candidate's id, and replaces that track once enough of it is visible to verify its colours and size.
"""

import heapq
import math
from collections.abc import Iterable, Mapping
from typing import Literal, NamedTuple

from ....calibration.rig import Vector
from .association import AREA_WEIGHT, COLOUR_WEIGHT, Costs, match_greedily
from .observation import MIN_DEPTH, Detection, Observation, compute_colour_distance
from .track import MAX_LOG_SIZE_RATIO, MAX_LOOKALIKE_DISTANCE, MIN_CLEAR_FRACTION, MIN_SPEED, Track

MAX_OCCLUDED_SECONDS = 15.0  # the object is then lost, though something still covers its position
BRIEF_GAP_SECONDS = 0.5
SETTLING_SECONDS = 0.5  # without growth, after which an object has stopped emerging
# Distances are in object sizes.
REACH_DISTANCE, REACH_PER_SECOND, REACH_SPEED_FACTOR = 2.0, 2.0, 1.5
MAX_EXPOSED_DISTANCE, EXPOSED_PER_SECOND = 1.5, 5.0  # how far an object can cross open view without a detection
EXPOSED_WEIGHT = 2.0
PATH_SAMPLE_COUNT = 12
PROBE_OFFSETS = (0, 0), (-0.3, 0), (0.3, 0), (0, -0.3), (0, 0.3)
PROBE_DEPTH_OFFSET = 0.3  # the object's own front surface is no occluder
DRIFT_DISTANCE, DRIFT_PER_SECOND, DRIFT_SPEED_FACTOR = 0.5, 0.15, 0.2
STOP_COST, MIN_COST_MARGIN = 3.0, 1.5
MAX_CANDIDATE_COUNT = 16  # of the most similar colours; it bounds the time for a noisy segmentation
MAX_CANDIDATE_DISTANCE, MAX_PROVISIONAL_DISTANCE = 0.9, 0.4
SLIVER_COLOUR_TOLERANCE = 0.3  # a small part of an object has other colours than the whole
MIN_EMERGING_FRACTION, MIN_VERIFIED_FRACTION, MIN_SETTLED_FRACTION = 0.8, 0.6, 0.25  # of the area
EMERGING_TOLERANCE_FACTOR = 0.75
SCALE_CHANGE_PER_SECOND, MAX_SCALE_CHANGE = 0.05, 0.7  # of the log of the apparent size, without depth

Verdict = Literal["rejected", "provisional", "verified"]


class Reidentification(NamedTuple):
    """The keys are detection indices, and the values are ids of missing tracks."""

    verified: dict[int, int]
    provisional: dict[int, int]
    confused_ids: set[int]  # of the tracks for which a verified match was ambiguous


def update_missing_track(track: Track, observation: Observation) -> Track:
    """The object is occluded if something covers its predicted position, or else its previous estimate."""
    now = observation.timestamp
    unseen_seconds = abs(now - track.timestamp)
    if track.state != "occluded" and (track.state != "lost" or unseen_seconds > BRIEF_GAP_SECONDS):
        return track
    previous = track.hidden_position or track.position
    positions = (track.predict_position(now), previous) if track.is_moving else (previous,)
    for position in positions if unseen_seconds <= MAX_OCCLUDED_SECONDS else ():
        if _is_occluded(track, position, observation):
            return track._replace(state="occluded", hidden_position=position)
    return track._replace(state="lost")


def find_candidates(
    detection: Detection, missing: Iterable[Track], observation: Observation, frame_gap: float
) -> dict[int, float]:
    """The motion cost of each track that could have reached `detection` unseen, by id."""
    tracks = [track for track in missing if track.state != "retired"]
    distances = {track.id: compute_colour_distance(track.appearance, detection.appearance) for track in tracks}
    candidates = {}
    for track in heapq.nsmallest(MAX_CANDIDATE_COUNT, tracks, key=lambda track: distances[track.id]):
        if distances[track.id] > MAX_CANDIDATE_DISTANCE:
            break
        size, speed, elapsed = track.size, track.speed, abs(observation.timestamp - track.timestamp)
        last = observation.transform_to_camera(track.position)
        predicted = observation.transform_to_camera(track.predict_position(observation.timestamp))
        point = _match_depth(detection, track, last).compute_centre()
        residual, displacement = math.dist(point, predicted), math.dist(point, last)
        reach = size * (REACH_DISTANCE + REACH_PER_SECOND * elapsed) + REACH_SPEED_FACTOR * speed * elapsed
        if min(residual, displacement) > reach:  # before the costly test of the path
            continue
        start = observation.transform_to_camera(track.hidden_position or track.position)
        exposed = _measure_exposed_length(start, point, track.has_depth and bool(detection.depth), observation)
        max_exposed = size * (MAX_EXPOSED_DISTANCE + EXPOSED_PER_SECOND * frame_gap) + 2 * speed * frame_gap
        if track.state == "occluded" and exposed > max_exposed:
            continue
        if min(residual, displacement + EXPOSED_WEIGHT * max(exposed - max_exposed, 0)) > reach:
            continue
        drift = size * (DRIFT_DISTANCE + DRIFT_PER_SECOND * elapsed) + DRIFT_SPEED_FACTOR * speed * elapsed
        stop_cost = STOP_COST * track.is_moving
        costs = 2 * math.log1p((residual / drift) ** 2), 2 * math.log1p((displacement / drift) ** 2) + stop_cost
        candidates[track.id] = min(costs) + math.log(drift / size)
    return candidates


def reidentify_tracks(
    tracks: Mapping[int, Track], missing: Mapping[int, Track], observation: Observation
) -> Reidentification:
    """`tracks` are by detection index, and `missing` by id."""
    costs: Costs = {}
    verified_pairs = set()
    for index, track in tracks.items():
        detection = observation.detections[index]
        for track_id in track.candidates.keys() & missing.keys():
            if missing[track_id].state == "retired" or _is_resting_elsewhere(missing[track_id], track, observation):
                continue
            verdict, appearance_cost = _compare_appearance(missing[track_id], track, detection, observation)
            if verdict != "rejected":
                costs[track_id, index] = track.candidates[track_id] + appearance_cost
            if verdict == "verified":
                verified_pairs.add((track_id, index))
    matches, result = match_greedily(costs), Reidentification({}, {}, set())
    for track_id, index in matches.items():
        if (track_id, index) not in verified_pairs:
            result.provisional[index] = track_id
            continue
        result.verified[index] = track_id
        for pair in costs.keys() - {(track_id, index)}:
            if pair[0] == track_id:
                is_alternative = pair in verified_pairs
            else:
                rival = missing[pair[0]]
                is_alternative = pair[1] == index and _is_twin(rival, missing[track_id], pair in verified_pairs)
            if is_alternative and _is_rival(pair, (track_id, index), costs, matches):
                result.confused_ids.update((pair[0], track_id))
    return result


def restore_track(old: Track, new: Track, detection: Detection, observation: Observation) -> Track:
    """`old`, continued with the motion of `new`, whose detection is `detection`."""
    now = observation.timestamp
    if abs(now - old.timestamp) <= BRIEF_GAP_SECONDS or old.has_depth < new.has_depth:
        return old.update_from(detection, observation)
    old, point = old._replace(**old.typical_extent._asdict()), observation.transform_to_camera(new.position)
    scale = 1.0 if new.has_depth else max(observation.transform_to_camera(old.position)[2], old.size) / point[2]
    centre = old.locate_centre(detection, (scale * point[0], scale * point[1], scale * point[2]))
    velocity = scale * new.velocity[0], scale * new.velocity[1], scale * new.velocity[2]
    moved = old._replace(position=observation.transform_to_world(centre), velocity=velocity, timestamp=now)
    return moved.update_from(detection, observation)._replace(velocity=velocity, covariance=new.covariance)


def _is_occluded(track: Track, position: Vector, observation: Observation) -> bool:
    x, y, z = observation.transform_to_camera(position)
    scale = max(1 - PROBE_DEPTH_OFFSET * track.size / max(z, MIN_DEPTH), 0.5)
    points = [((x + i * track.width) * scale, (y + j * track.height) * scale, z * scale) for i, j in PROBE_OFFSETS]
    occluded, exposed, outside = observation.measure_visibility(points, track.has_depth)
    # Without readings, an occluder that is no object shows only in how the visible area shrank.
    return outside < 0.5 and (occluded > exposed or (not exposed and track.visible_fraction < MIN_CLEAR_FRACTION))


def _is_resting_elsewhere(old: Track, new: Track, observation: Observation) -> bool:
    """Whether `old` is presumably still where it rested when the camera turned away, and `new` is another object."""
    if old.is_moving or not (old.has_depth and new.has_depth) or new.speed > 2 * MIN_SPEED * old.size:
        return False
    is_far = math.dist(old.position, new.position) > REACH_DISTANCE * old.size
    return is_far and observation.measure_visibility([observation.transform_to_camera(old.position)], True).outside > 0


def _match_depth(detection: Detection, track: Track, centre: Vector) -> Detection:
    """`detection` at a depth that is comparable with `centre`, the position of `track` in the camera's frame."""
    return detection._replace(depth=track.select_depth(detection, max(centre[2], track.size)))


def _measure_exposed_length(start: Vector, end: Vector, has_depth: bool, observation: Observation) -> float:
    """The length of the straight path along which an object would have been visible."""
    fractions = ((index + 0.5) / PATH_SAMPLE_COUNT for index in range(PATH_SAMPLE_COUNT))
    (x, y, z), (dx, dy, dz) = start, (b - a for a, b in zip(start, end, strict=True))
    points = [(x + t * dx, y + t * dy, z + t * dz) for t in fractions]
    occluded, exposed, outside = observation.measure_visibility(points, has_depth)
    if not has_depth and observation.measure_visibility([start], has_depth).occluded:
        exposed = 1 - occluded - outside  # the occluder is an object, so its outline is known
    return exposed * math.dist(start, end)


def _compare_appearance(
    old: Track, new: Track, detection: Detection, observation: Observation
) -> tuple[Verdict, float]:
    """Also returns a cost. An object that turns changes its width or its height, but seldom both."""
    elapsed, has_scale = abs(new.created_at - old.timestamp), old.has_depth and bool(detection.depth)
    distance = compute_colour_distance(old.appearance, detection.appearance)
    z = _match_depth(detection, old, observation.transform_to_camera(old.position)).compute_centre()[2]
    visible, typical = detection.compute_extent(z), old.typical_extent
    fraction = visible.area / typical.area
    cost = COLOUR_WEIGHT * distance + AREA_WEIGHT * abs(math.log(fraction))
    if new.parent_id and fraction < MIN_VERIFIED_FRACTION:
        return "rejected", cost
    if fraction > MIN_SETTLED_FRACTION and _is_as_last_seen(old, detection, z, observation.timestamp):
        return "verified", cost
    tolerance = MAX_LOG_SIZE_RATIO + (0 if has_scale else min(SCALE_CHANGE_PER_SECOND * elapsed, MAX_SCALE_CHANGE))
    ratios = math.log(visible.width / typical.width), math.log(visible.height / typical.height)
    is_smaller = has_scale and not detection.is_truncated and max(ratios) < -tolerance
    max_distance = MAX_PROVISIONAL_DISTANCE + SLIVER_COLOUR_TOLERANCE * max(1 - fraction, 0)
    is_larger = min(ratios) > tolerance or (has_scale and fraction > 1 / MIN_VERIFIED_FRACTION)
    if distance > max_distance or is_larger or is_smaller:
        return "rejected", cost
    is_settled = observation.timestamp - new.grown_at >= SETTLING_SECONDS
    is_emerging = detection.is_truncated and not is_settled  # it may yet turn out to be a larger object
    is_within_size = max(ratios) < tolerance * (EMERGING_TOLERANCE_FACTOR if is_emerging else 1)
    has_equal_side = min(map(abs, ratios)) < tolerance and (is_within_size or not is_emerging)
    is_clear = has_equal_side and fraction > (MIN_EMERGING_FRACTION if is_emerging else MIN_VERIFIED_FRACTION)
    is_best_view = is_settled and detection.is_truncated and is_within_size and fraction > MIN_SETTLED_FRACTION
    if distance < MAX_LOOKALIKE_DISTANCE and (is_clear or is_best_view):
        return "verified", cost
    return "rejected" if is_settled and fraction > MIN_VERIFIED_FRACTION else "provisional", cost


def _is_as_last_seen(old: Track, detection: Detection, z: float, timestamp: float) -> bool:
    """Whether `old` only flickered, perhaps in a partial view."""
    return (
        abs(timestamp - old.seen_at) <= BRIEF_GAP_SECONDS
        and abs(math.log(detection.area * z * z / (old.visible_fraction * old.area))) < MAX_LOG_SIZE_RATIO
        and compute_colour_distance(old.last_appearance, detection.appearance) < MAX_LOOKALIKE_DISTANCE
    )


def _is_twin(first: Track, second: Track, is_verified: bool) -> bool:
    """Whether they are alike, but are two objects: they were seen during the same period."""
    is_concurrent = first.created_at <= second.seen_at and second.created_at <= first.seen_at
    return is_concurrent and (is_verified or first.is_lookalike(second))


def _is_rival(pair: tuple[int, int], match: tuple[int, int], costs: Costs, matches: dict[int, int]) -> bool:
    """Whether `pair` is nearly as good as `match`, and neither of its sides has a clearly better match."""
    conflicts = (other for other in matches.items() if other[0] == pair[0] or other[1] == pair[1])
    return all(costs[pair] < costs[other] + MIN_COST_MARGIN for other in (match, *conflicts))
