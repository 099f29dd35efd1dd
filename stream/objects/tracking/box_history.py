"""Filters oriented boxes over time: continuous axes, and a size and centre that survive partial occlusion.

It uses tuples, because NumPy's overhead on three values exceeds the arithmetic.
"""

import math
from collections.abc import Sequence
from typing import NamedTuple

from ....calibration.pose import Pose, Quaternion, convert_to_quaternion
from ....calibration.rig import Vector
from ..salient_object import BoxEvidence, SalientObject

SIZE_DRIFT = 0.015  # the standard deviation of a side's relative change in one second
MAX_SIGMAS = 3.0  # of a measurement that agrees with the remembered size
SIZE_TOLERANCE = 0.06  # relative, in addition
MAX_CONFLICT_SECONDS = 0.25  # after which a size that disagrees replaces the remembered one
MIN_UNOBSERVED_SIGMA = 1.0  # metres
ROUNDNESS_GAIN = 0.15
MAX_ROUND_ASPECT = 1.2
MAX_PREDICTION_SECONDS = 0.4
MAX_YAW_ERROR = math.radians(5)  # from the prediction, for an occluded box
YAW_RATE_SECONDS = 0.2  # a time constant
SPHERE = 3

Axes = tuple[Vector, Vector, Vector]


class SideLength(NamedTuple):
    """A Kalman filter of the length along one axis."""

    metres: float
    variance: float
    conflict_seconds: float = 0.0


class BoxHistory(NamedTuple):
    """One track's box as it was last reported."""

    timestamp: float
    pose: Pose
    axes: Axes
    lengths: Sequence[SideLength]
    roundness: float  # the moving average of whether the yaw was unobservable
    yaw_rate: float = 0.0  # radians per second about z
    measured_at: float = -math.inf  # the timestamp of the last box that was not a prediction


class _Axis(NamedTuple):
    """A measurement along one direction."""

    direction: Vector
    length: float
    low_sigma: float
    high_sigma: float

    def reverse(self) -> "_Axis":
        (x, y, z), length, low_sigma, high_sigma = self
        return _Axis((-x, -y, -z), length, high_sigma, low_sigma)


def stabilise_boxes(
    objects: Sequence[SalientObject], histories: Sequence[BoxHistory | None], timestamp: float
) -> tuple[list[SalientObject], list[BoxHistory | None]]:
    """The objects with filtered boxes, and their new histories. A history is None for a new track."""
    pairs = [_stabilise_box(item, history, timestamp) for item, history in zip(objects, histories, strict=True)]
    return [item for item, _ in pairs], [history for _, history in pairs]


def _stabilise_box(
    item: SalientObject, history: BoxHistory | None, timestamp: float
) -> tuple[SalientObject, BoxHistory | None]:
    pose, size, evidence = item.pose, item.size_m, item.evidence
    if pose is None or size is None or evidence is None:
        return item, history
    a, b, c, d, e, f, g, h, i = evidence.axes
    directions, sigmas = ((a, b, c), (d, e, f), (g, h, i)), evidence.sigmas
    measured = [_Axis(directions[axis], size[axis], sigmas[axis], sigmas[axis + 3]) for axis in range(3)]
    is_round = evidence.symmetry_axis >= 2
    if history is None:
        lengths = [SideLength(length, low * low + high * high) for _, length, low, high in measured]
        return item, BoxHistory(timestamp, pose, directions, lengths, float(is_round))
    interval = timestamp - history.timestamp
    seconds, roundness = abs(interval), history.roundness + ROUNDNESS_GAIN * (is_round - history.roundness)
    measured = _match_axes(measured, history.axes, evidence, item.height_m is not None, roundness)
    x_axis = measured[0].direction
    yaw = math.atan2(_dot(x_axis, history.axes[1]), _dot(x_axis, history.axes[0]))
    can_predict = evidence.is_occluded and abs(timestamp - history.measured_at) < MAX_PREDICTION_SECONDS
    has_yaw_error = not is_round and abs(yaw - history.yaw_rate * interval) > MAX_YAW_ERROR
    if can_predict and (has_yaw_error or is_round != (history.roundness > 0.5)):  # a small part fits any shape and yaw
        return _predict_box(item, history, timestamp)
    is_occluded, rows = evidence.is_occluded, zip(history.lengths, measured, strict=True)
    lengths = [_filter_length(previous, axis, seconds, is_occluded) for previous, axis in rows]
    centre = _anchor_centre(pose.position, measured, lengths, _predict_centre(item, history, timestamp))
    axes = x_axis, measured[1].direction, measured[2].direction
    yaw_error = (yaw if interval >= 0 else -yaw) - history.yaw_rate * seconds
    yaw_rate = 0.0 if is_round else history.yaw_rate + yaw_error / (YAW_RATE_SECONDS + seconds)
    measured_at = -math.inf if is_occluded and not can_predict else timestamp
    pose = Pose(centre, _compute_quaternion(axes, history.pose.quaternion))
    return _apply_history(item, BoxHistory(timestamp, pose, axes, lengths, roundness, yaw_rate, measured_at))


def _predict_box(item: SalientObject, history: BoxHistory, timestamp: float) -> tuple[SalientObject, BoxHistory]:
    axes = _rotate_axes(history.axes, 2, history.yaw_rate * (timestamp - history.timestamp))
    pose = Pose(_predict_centre(item, history, timestamp), _compute_quaternion(axes, history.pose.quaternion))
    return _apply_history(item, history._replace(timestamp=timestamp, pose=pose, axes=axes))


def _apply_history(item: SalientObject, history: BoxHistory) -> tuple[SalientObject, BoxHistory]:
    (x, y, z), up, height = history.lengths, history.axes[2], item.height_m
    if height is not None and item.pose and item.size_m:
        height += _dot(history.pose.position, up) - _dot(item.pose.position, up) + (z.metres - item.size_m[2]) / 2
    return item.replace_fields(pose=history.pose, size_m=(x.metres, y.metres, z.metres), height_m=height), history


def _anchor_centre(centre: Vector, measured: list[_Axis], lengths: list[SideLength], predicted: Vector) -> Vector:
    """The centre of a box of `lengths`, whose less certain side on each axis moves further from its measurement."""
    x, y, z = centre
    for (direction, measured_length, low_sigma, high_sigma), length in zip(measured, lengths, strict=True):
        slack = (length.metres - measured_length) / 2
        if low_sigma < MIN_UNOBSERVED_SIGMA or high_sigma < MIN_UNOBSERVED_SIGMA:
            shift = slack * (high_sigma**2 - low_sigma**2) / (high_sigma**2 + low_sigma**2)
        else:
            shift = max(-abs(slack), min(_dot(predicted, direction) - _dot(centre, direction), abs(slack)))
        x, y, z = x + direction[0] * shift, y + direction[1] * shift, z + direction[2] * shift
    return x, y, z


def _match_axes(
    measured: list[_Axis], previous: Axes, evidence: BoxEvidence, is_upright: bool, roundness: float
) -> list[_Axis]:
    """The description of the same box whose axes are nearest to `previous`."""
    if evidence.symmetry_axis == SPHERE and not is_upright:
        return _redirect_axes(measured, previous)
    order = [0, 1, 2]
    if not is_upright:
        z_index = max(order, key=lambda index: abs(_dot(measured[index].direction, previous[2])))
        order = [(z_index + 1) % 3, (z_index + 2) % 3, z_index]
    x, y, z = measured[order[0]], measured[order[1]], measured[order[2]]
    if not is_upright and _dot(z.direction, previous[2]) < 0:
        y, z = y.reverse(), z.reverse()
    cos, sin = _dot(x.direction, previous[0]), _dot(y.direction, previous[0])
    if abs(sin) > abs(cos):
        x, y, cos, order = y, x.reverse(), sin, [order[1], order[0], order[2]]
    axes = [x, y, z] if cos >= 0 else [x.reverse(), y.reverse(), z]
    # A noisy frame may fit a round object as a square, and a square one as round.
    is_yaw_free = roundness > 0.5 and max(x.length, y.length) < MAX_ROUND_ASPECT * min(x.length, y.length)
    if is_yaw_free or (evidence.symmetry_axis in order[:2]):
        fixed_index = 2 if is_yaw_free else order.index(evidence.symmetry_axis)
        directions, target = (axes[0].direction, axes[1].direction, axes[2].direction), previous[fixed_index - 2]
        angle = math.atan2(_dot(directions[fixed_index - 1], target), _dot(directions[fixed_index - 2], target))
        return _redirect_axes(axes, _rotate_axes(directions, fixed_index, angle))
    return axes


def _redirect_axes(axes: list[_Axis], directions: Axes) -> list[_Axis]:
    return [_Axis(direction, *axis[1:]) for axis, direction in zip(axes, directions, strict=True)]


def _rotate_axes(axes: Axes, fixed_index: int, angle: float) -> Axes:
    """By `angle` radians about the axis at `fixed_index`."""
    (a, b, c), (d, e, f), rotated = axes[fixed_index - 2], axes[fixed_index - 1], list(axes)
    cos, sin = math.cos(angle), math.sin(angle)
    rotated[fixed_index - 2] = cos * a + sin * d, cos * b + sin * e, cos * c + sin * f
    rotated[fixed_index - 1] = cos * d - sin * a, cos * e - sin * b, cos * f - sin * c
    return rotated[0], rotated[1], rotated[2]


def _filter_length(previous: SideLength, axis: _Axis, seconds: float, is_occluded: bool) -> SideLength:
    (metres, variance, conflict_seconds), (_, measured, low_sigma, high_sigma) = previous, axis
    noise, change = low_sigma * low_sigma + high_sigma * high_sigma, measured - metres
    variance += (SIZE_DRIFT * metres) ** 2 * seconds
    is_lower_bound = noise > MIN_UNOBSERVED_SIGMA
    if is_lower_bound and variance > MIN_UNOBSERVED_SIGMA:
        return SideLength(max(metres, measured), variance)
    if is_lower_bound and change < SIZE_TOLERANCE * metres:
        return SideLength(metres, variance)
    if is_lower_bound or abs(change) > MAX_SIGMAS * math.sqrt(variance + noise) + SIZE_TOLERANCE * metres:
        if is_occluded and change < 0:
            return SideLength(metres, previous.variance)
        # A brief conflict is a segmentation error, and a lasting one is a change of shape.
        if conflict_seconds + seconds < MAX_CONFLICT_SECONDS:
            return SideLength(metres, variance, conflict_seconds + seconds)
        return SideLength(measured, noise)
    if is_occluded and change < 0 and variance < MIN_UNOBSERVED_SIGMA:
        noise += (MAX_SIGMAS * change) ** 2
    gain = variance / (variance + noise)
    return SideLength(metres + gain * change, variance * (1 - gain))


def _predict_centre(item: SalientObject, history: BoxHistory, timestamp: float) -> Vector:
    seconds = max(-MAX_PREDICTION_SECONDS, min(timestamp - history.timestamp, MAX_PREDICTION_SECONDS))
    (x, y, z), (dx, dy, dz) = history.pose.position, item.velocity_mps or (0.0, 0.0, 0.0)
    return x + dx * seconds, y + dy * seconds, z + dz * seconds


def _compute_quaternion(axes: Axes, previous: Quaternion) -> Quaternion:
    """With the sign that is nearer to `previous`."""
    x, y, z, w = convert_to_quaternion(axes)  # the inverse, as `axes` are rows
    sign = math.copysign(1.0, w * previous[3] - x * previous[0] - y * previous[1] - z * previous[2])
    return -sign * x, -sign * y, -sign * z, sign * w


def _dot(first: Vector, second: Vector) -> float:
    return first[0] * second[0] + first[1] * second[1] + first[2] * second[2]
