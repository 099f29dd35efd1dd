"""The association of one frame's detections with the tracks of the previous frame, including merges and splits."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ....calibration.rig import Vector
from .observation import MIN_DEPTH, Detection, Interval, Observation, compute_colour_distance
from .track import MAX_COLOUR_DISTANCE, MIN_CLEAR_FRACTION, Track

# Distances are in object sizes.
GATE_DISTANCE, GATE_PER_SECOND = 1.5, 45.0
DEPTH_GATE_DISTANCE, DEPTH_GATE_PER_SECOND = 1.0, 10.0
POSITION_SCALE = 0.4
MAX_MERGED_DEPTH_DISTANCE = 1.5
MIN_SEPARATION, MIN_RELATIVE_SPEED = 0.3, 0.5  # lookalikes that are nearer and slower cannot be told apart
# Costs are roughly negative log likelihoods.
COLOUR_WEIGHT, AREA_WEIGHT, STOP_COST, MERGED_COST, FRAGMENT_COST = 6.0, 0.7, 1.5, 0.7, 4.0
MIN_SWAP_COST = 0.5
MAX_PART_COLOUR_DISTANCE = 0.85  # between a part and the whole
MIN_MERGED_SIMILARITY = 0.7  # of that which a part of this area has with the whole
MIN_OVERLAP = 0.7  # of a part's box
MIN_MERGED_FRACTION = 0.1  # of an object's area; a smaller part hardly changes its box
COINCIDENCE_DISTANCE = 0.2  # in sizes, for the error of the remembered sizes

Costs = dict[tuple[int, int], float]  # by the indices of a track and a detection


class Association(NamedTuple):
    tracks: dict[int, Track]  # updated, by the index of their detection
    unmatched: list[Track]  # in the state "merged" only if they still are
    confused_ids: set[int]  # of the tracks that may have swapped with a lookalike


def match_greedily(costs: Costs) -> dict[int, int]:
    """The detection index of each track index that has one. The lowest costs are matched first."""
    matches: dict[int, int] = {}
    for track_index, detection_index in sorted(costs, key=costs.__getitem__):
        if track_index not in matches and detection_index not in matches.values():
            matches[track_index] = detection_index
    return matches


def associate_detections(tracks: Sequence[Track], observation: Observation) -> Association:
    """`tracks` are those that were detected or merged in the previous frame."""
    detections = observation.detections
    predictions = [observation.transform_to_camera(track.predict_position(observation.timestamp)) for track in tracks]
    costs = _compute_costs(tracks, predictions, observation) if tracks and detections else {}
    matches = match_greedily(costs)
    confused_ids, unmatched, groups = set(_find_swappable_ids(tracks, costs, matches)), [], {}
    for index, track in enumerate(tracks):
        if index in matches or track.parent_id or not track.id:  # a fragment or a provisional track just ends
            continue
        centres = predictions[index], observation.transform_to_camera(track.position)  # it may have stopped
        containers = (i for centre in centres for i, whole in enumerate(detections) if _is_merged(track, centre, whole))
        if (container := next(containers, None)) is None:
            unmatched.append(track._replace(state="occluded"))
        else:
            groups.setdefault(container, []).append(track)
    updated = {}
    for index, detection_index in matches.items():
        track, detection = tracks[index], detections[detection_index]
        members = groups.pop(detection_index, [])
        if members:
            confused_ids.update(_find_coincident_ids([track, *members]))
            views = _assign_edges([track, *members], detection, observation)
            pairs = zip(members, views[1:], strict=True)
            unmatched += (member.update_from_merged(view, observation, "merged") for member, view in pairs)
            if any(member.area > MIN_MERGED_FRACTION * track.area for member in members):
                updated[detection_index] = track.update_from_merged(views[0], observation, "detected")
                continue
        updated[detection_index] = track.update_from(detection, observation)
    unmatched += (track._replace(state="occluded") for members in groups.values() for track in members)
    return Association(updated, unmatched, confused_ids)


def is_fragment(detection: Detection, parent: Track, observation: Observation) -> bool:
    """Whether `detection` lies within the whole extent of `parent`, as when a pole in front of it splits it."""
    x, y, z = observation.transform_to_camera(parent.position)
    if z < MIN_DEPTH or (detection.depth and parent.has_depth and abs(detection.depth - z) > parent.size / 2):
        return False
    box_area = (detection.x.high - detection.x.low) * (detection.y.high - detection.y.low) * z * z
    return (
        _compute_overlap(parent, (x, y, z), detection) > MIN_OVERLAP * box_area
        and detection.area * z * z < (1.2 - parent.visible_fraction) * parent.area
        and compute_colour_distance(parent.appearance, detection.appearance) < MAX_PART_COLOUR_DISTANCE
    )


def _compute_costs(tracks: Sequence[Track], predictions: list[Vector], observation: Observation) -> Costs:
    """Of the pairs within the gates."""
    detections, costs = observation.detections, {}
    similarities = np.array([track.appearance for track in tracks]) @ observation.appearances.T
    min_similarity = 1 - MAX_PART_COLOUR_DISTANCE**2
    for index, (track, prediction, row) in enumerate(zip(tracks, predictions, similarities.tolist(), strict=True)):
        for detection_index, similarity in enumerate(row if prediction[2] >= MIN_DEPTH else ()):
            if similarity < min_similarity:
                continue
            detection, distance = detections[detection_index], math.sqrt(1 - similarity) if similarity < 1 else 0.0
            if distance <= MAX_COLOUR_DISTANCE or _is_partial_view(track, prediction, detection, distance):
                cost = _compute_geometric_cost(track, prediction, detection, observation)
                if cost < math.inf:
                    costs[index, detection_index] = cost + COLOUR_WEIGHT * distance
    return costs


def _compute_geometric_cost(track: Track, prediction: Vector, detection: Detection, observation: Observation) -> float:
    """Infinite outside the gates."""
    size, elapsed = track.size, abs(observation.timestamp - track.timestamp)
    depth = track.select_depth(detection, prediction[2])
    residual = _compute_residual(track, prediction, detection, depth) / size
    cost = _compute_motion_cost(residual)
    if residual > POSITION_SCALE:  # it may have stopped or rebounded
        last = observation.transform_to_camera(track.position)
        displacement = _compute_residual(track, last, detection, depth) / size
        # A mostly occluded object is more likely to vanish than to jump.
        gate = GATE_DISTANCE + GATE_PER_SECOND * elapsed * track.visible_fraction**2
        depth_change = min(abs(depth - prediction[2]), abs(depth - last[2])) / size
        if min(residual, displacement) > gate or depth_change > DEPTH_GATE_DISTANCE + DEPTH_GATE_PER_SECOND * elapsed:
            return math.inf
        cost = min(cost, _compute_motion_cost(displacement) + STOP_COST)
    cost += AREA_WEIGHT * abs(math.log(detection.area * depth * depth / track.area))
    return cost + FRAGMENT_COST * bool(track.parent_id) + MERGED_COST * (track.state == "merged")


def _compute_motion_cost(residual: float) -> float:
    """Heavy-tailed, because objects rebound and cameras shake."""
    return 2 * math.log1p((residual / POSITION_SCALE) ** 2)


def _compute_residual(track: Track, centre: Vector, detection: Detection, z: float) -> float:
    """In metres. An offset that the difference in size explains counts only a quarter."""
    (left, right, _, _), (top, bottom, _, _) = detection.x, detection.y
    x, y = abs((left + right) * z / 2 - centre[0]), abs((top + bottom) * z / 2 - centre[1])
    x_slack, y_slack = abs((right - left) * z - track.width) / 2, abs((bottom - top) * z - track.height) / 2
    return math.hypot(max(x - x_slack, x / 4), max(y - y_slack, y / 4), z - centre[2])


def _is_partial_view(track: Track, prediction: Vector, detection: Detection, distance: float) -> bool:
    """Whether `detection` overlaps the track and has its colours, except for what the change of area explains."""
    if track.state == "merged" or not _compute_overlap(track, prediction, detection):
        return False
    last_distance = compute_colour_distance(track.last_appearance, detection.appearance)
    ratio = detection.area * prediction[2] ** 2 / (track.visible_fraction * track.area)
    shared_fraction = min(ratio, 1 / ratio)
    limit = math.sqrt(1 - (1 - MAX_COLOUR_DISTANCE**2) * math.sqrt(shared_fraction))
    return min(distance, last_distance) < limit


def _compute_overlap(track: Track, centre: Vector, detection: Detection) -> float:
    """The area that both boxes cover, at the depth of `centre`."""
    (x, y, z), (left, right, _, _), (top, bottom, _, _) = centre, detection.x, detection.y
    half_width, half_height = track.width / 2, track.height / 2
    if x + half_width <= left * z or x - half_width >= right * z:  # most pairs end here
        return 0.0
    width = min(x + half_width, right * z) - max(x - half_width, left * z)
    height = min(y + half_height, bottom * z) - max(y - half_height, top * z)
    return width * max(height, 0)


def _is_merged(track: Track, centre: Vector, whole: Detection) -> bool:
    z = centre[2]
    if z < MIN_DEPTH or _compute_overlap(track, centre, whole) < MIN_OVERLAP * track.width * track.height:
        return False
    gap = abs(whole.depth - z) / track.size if whole.depth and track.has_depth else MAX_MERGED_DEPTH_DISTANCE / 2
    # An object that had begun to disappear is probably behind `whole`.
    if gap > MAX_MERGED_DEPTH_DISTANCE / (1 if track.visible_fraction > MIN_CLEAR_FRACTION else 3):
        return False
    expected_similarity = math.sqrt(min(track.visible_fraction * track.area / (whole.area * z * z), 1))
    return float(track.appearance.dot(whole.appearance)) > MIN_MERGED_SIMILARITY * expected_similarity


def _assign_edges(members: list[Track], detection: Detection, observation: Observation) -> list[Detection]:
    """`detection` for each member. An edge is truncated, except for the outermost member.

    The members can change order only while the box is hardly larger than one of them. No edge is assigned then.
    """
    times, x_spans, y_spans = (members[0].timestamp, observation.timestamp), [], []
    for member in members:
        last, predicted = (observation.transform_to_camera(member.predict_position(time)) for time in times)
        last_z, z = max(last[2], MIN_DEPTH), max(predicted[2], MIN_DEPTH)
        x_spans.append((last[0] / last_z, predicted[0] / z - last[0] / last_z, member.width / last_z))
        y_spans.append((last[1] / last_z, predicted[1] / z - last[1] / last_z, member.height / last_z))
    intervals = zip(_mark_edges(detection.x, x_spans), _mark_edges(detection.y, y_spans), strict=True)
    return [detection._replace(x=x, y=y) for x, y in intervals]


def _mark_edges(interval: Interval, spans: list[tuple[float, float, float]]) -> list[Interval]:
    """`interval` for each member. A span is a member's last centre, predicted motion and size along that axis."""
    (low, high, is_low_truncated, is_high_truncated), (_, motions, sizes) = interval, zip(*spans, strict=True)
    if high - low - max(sizes) <= max(COINCIDENCE_DISTANCE * min(sizes), max(motions) - min(motions)):
        return [Interval(low, high, True, True)] * len(spans)
    # The motion orders members that coincided in the previous frame.
    ends = [(centre + motion / 4 - size / 2, centre + motion / 4 + size / 2) for centre, motion, size in spans]
    lowest, highest = min(start for start, _ in ends), max(end for _, end in ends)
    return [
        Interval(low, high, is_low_truncated or start > lowest, is_high_truncated or end < highest)
        for start, end in ends
    ]


def _find_coincident_ids(members: list[Track]) -> Iterable[int]:
    for track in members:
        for other in members:
            is_near = other is not track and math.dist(track.position, other.position) < MIN_SEPARATION * track.size
            is_slow = math.dist(track.velocity, other.velocity) < MIN_RELATIVE_SPEED * track.size
            if is_near and is_slow and track.is_lookalike(other):
                yield track.id


def _find_swappable_ids(tracks: Sequence[Track], costs: Costs, matches: dict[int, int]) -> Iterable[int]:
    """Of the lookalikes whose detections could be exchanged at nearly the same cost."""
    owners = {detection_index: index for index, detection_index in matches.items()}
    for (index, detection_index), cost in costs.items():
        other = owners.get(detection_index, index)
        if other != index and index in matches and not (tracks[index].parent_id or tracks[other].parent_id):
            swapped_cost = cost + costs.get((other, matches[index]), math.inf)
            is_close = swapped_cost < costs[index, matches[index]] + costs[other, detection_index] + MIN_SWAP_COST
            if is_close and tracks[index].is_lookalike(tracks[other]):
                yield tracks[index].id
