"""The state of one tracked object, and its motion model.

An object is a rectangle that faces the camera, with a constant velocity. Its size is remembered, so its centre can be
measured from whichever edge is visible: the centroid of a partly occluded object would move with the occluder.
"""

import math
from collections.abc import Mapping
from typing import Literal, NamedTuple

import numpy as np

from ....calibration.pose import Pose
from ....calibration.rig import Vector
from .box_history import BoxHistory
from .observation import (
    DEFAULT_DEPTH,
    MIN_DEPTH,
    Detection,
    Extent,
    Interval,
    Observation,
    blend_appearances,
    compute_colour_distance,
)

# The Kalman filter's variances are multiples of that of one measurement, so they suit objects of any size.
PROCESS_NOISE = 150.0
INITIAL_COVARIANCE = 1.0, 0.0, 1e5
MERGED_VARIANCE, MAX_MEASUREMENT_VARIANCE = 2.0, 25.0
MANOEUVRE_DISTANCE = 0.25  # in sizes; a larger residual is a change of velocity, not noise
SIZE_TOLERANCE = 0.08  # a smaller relative difference is noise, so both edges are used
EDGE_NOISE, EDGE_NOISE_ANGLE = 0.015, 0.004  # of the size, and in radians
MAX_DEVIATION = 3.0
AREA_NOISE = 0.05  # relative, between consecutive frames
DEPTH_SHIFT = 0.5  # the mean depth's largest change, in sizes, for a change of the whole visible area
ADAPTATION_SECONDS = 1.0  # the time constant of the size and appearance
SLOW_ADAPTATION_SECONDS = 20.0  # for a view that is truncated, or that probably includes another object
ADAPTATION_STEP_SECONDS = 0.125  # consecutive frames are too alike to be worth averaging
NEW_TRACK_SECONDS = 1.0
MAX_COLOUR_DISTANCE = 0.4  # between consecutive views of one object
MAX_LOOKALIKE_DISTANCE = 0.3
MAX_LOG_SIZE_RATIO = 0.2
MIN_CLEAR_FRACTION = 0.7  # of the area, for a view that updates the appearance
SLIVER_FRACTION, SLIVER_GROWTH = 0.2, 1.8  # of the area
MIN_GROWTH = 1.1  # of the area, for an object that is still emerging
MIN_SPEED = 0.3  # in sizes a second; a slower object is at rest
MAX_EXTRAPOLATION_SECONDS = 10.0
MIN_FRAME_SECONDS = 0.005
ZERO: Vector = (0.0, 0.0, 0.0)

# "merged" is a part of another track's detection. "retired" can no longer be told from another object.
TrackState = Literal["detected", "merged", "occluded", "lost", "retired"]


class Track(NamedTuple):
    """Immutable, so that snapshots can share it. Lengths are metres, or are scaled to `DEFAULT_DEPTH`."""

    id: int  # 0 while it has only borrowed a candidate's id
    state: TrackState
    has_depth: bool
    position: Vector  # in the world, at `timestamp`
    velocity: Vector
    covariance: Vector  # of the position, of both, and of the velocity; the same on each axis
    timestamp: float
    width: float
    height: float
    area: float
    visible_fraction: float  # of `area`, when it was last seen
    typical_extent: Extent  # like `appearance`, averaged over clear views
    appearance: np.ndarray
    last_appearance: np.ndarray
    created_at: float
    seen_at: float
    grown_at: float
    hidden_position: Vector | None = None  # the estimate while it is occluded or lost
    parent_id: int = 0  # the track of which it may be only a fragment
    candidates: Mapping[int, float] = {}  # the missing tracks that it may continue: motion costs by id
    history: BoxHistory | None = None
    merged_offset: float | None = None  # its depth minus that of its last detection, if that included other objects

    @classmethod
    def from_detection(cls, detection: Detection, observation: Observation, track_id: int = 0) -> "Track":
        now, extent = observation.timestamp, detection.compute_extent(detection.depth or DEFAULT_DEPTH)
        motion = observation.transform_to_world(detection.compute_centre()), ZERO, INITIAL_COVARIANCE, now
        looks = extent, detection.appearance, detection.appearance
        return cls(track_id, "detected", detection.depth is not None, *motion, *extent, 1.0, *looks, now, now, now)

    @property
    def size(self) -> float:
        return (self.width + self.height) / 2

    @property
    def speed(self) -> float:
        return math.hypot(*self.velocity)

    @property
    def is_moving(self) -> bool:
        return self.speed > MIN_SPEED * self.size

    @property
    def is_active(self) -> bool:
        return self.state in ("detected", "merged")

    @property
    def has_velocity(self) -> bool:
        """False until it has been located at two times."""
        return self.has_depth and self.covariance[2] != INITIAL_COVARIANCE[2]

    def transform(self, pose: Pose) -> "Track":
        """The same track in the parent frame of `pose`."""
        points = pose.transform_points([self.position, self.hidden_position or self.position]).tolist()
        velocity = tuple((pose.rotation @ self.velocity).tolist())
        return self._replace(
            position=tuple(points[0]), hidden_position=tuple(points[1]), velocity=velocity, history=None
        )

    def is_lookalike(self, other: "Track") -> bool:
        is_same_size = abs(math.log(self.typical_extent.area / other.typical_extent.area)) < 2 * MAX_LOG_SIZE_RATIO
        return is_same_size and compute_colour_distance(self.appearance, other.appearance) < MAX_LOOKALIKE_DISTANCE

    def predict_position(self, timestamp: float) -> Vector:
        (x, y, z), (vx, vy, vz), elapsed = self.position, self.velocity, timestamp - self.timestamp
        if abs(elapsed) > MAX_EXTRAPOLATION_SECONDS:
            return self.position
        return x + vx * elapsed, y + vy * elapsed, z + vz * elapsed

    def select_depth(self, detection: Detection, predicted_depth: float) -> float:
        """That of `detection`, unless either is only a sliver, whose readings are often those of its occluder."""
        depth, predicted_depth = detection.depth, max(predicted_depth, MIN_DEPTH)
        if (
            not (depth and self.has_depth)
            or detection.area * max(depth, predicted_depth) ** 2 < SLIVER_FRACTION * self.area
        ):
            return predicted_depth
        return predicted_depth if self._is_sliver_of(detection, predicted_depth) else depth

    def _is_sliver_of(self, detection: Detection, depth: float) -> bool:
        """Whether this track is new, and has seen only a small part of `detection`."""
        is_new = self.seen_at - self.created_at < NEW_TRACK_SECONDS / 2
        return self.state == "detected" and is_new and detection.area * depth * depth > SLIVER_GROWTH * self.area

    def locate_centre(self, detection: Detection, prediction: Vector) -> Vector:
        """The centre that `detection` implies for an object of this size. `prediction` is in the camera's frame."""
        z = self.select_depth(detection, prediction[2])
        x = _locate_on_axis(detection.x, z, prediction[0], self.width)
        return x, _locate_on_axis(detection.y, z, prediction[1], self.height), z

    def update_from(self, detection: Detection, observation: Observation) -> "Track":
        """With a detection of this object alone."""
        now = observation.timestamp
        prediction = observation.transform_to_camera(self.predict_position(now))
        if detection.depth and (not self.has_depth or self._is_sliver_of(detection, prediction[2])):
            restarted = Track.from_detection(detection, observation, self.id)
            return restarted._replace(created_at=self.created_at, parent_id=self.parent_id, candidates=self.candidates)
        x, y, z = centre = self.locate_centre(detection, prediction)
        elapsed, visible = abs(now - self.timestamp), detection.compute_extent(z)
        decay = math.exp(-elapsed / (SLOW_ADAPTATION_SECONDS if detection.is_truncated else ADAPTATION_SECONDS))
        width, height = _adapt_size(self.width, visible.width, decay), _adapt_size(self.height, visible.height, decay)
        area = _adapt_size(self.area, visible.area, decay)
        fraction, area_change = visible.area / area, abs(visible.area - self.visible_fraction * self.area) / area
        measurement = self._limit_residual(detection, prediction, centre, area_change, observation)
        # A change of the size or of the visible part moves the centre, but is not motion.
        shift = (
            _locate_on_axis(detection.x, z, x, width) - measurement[0],
            _locate_on_axis(detection.y, z, y, height) - measurement[1],
            z - measurement[2],
        )
        variance = min(fraction**-2, MAX_MEASUREMENT_VARIANCE)
        motion = self._correct_motion(observation, prediction, measurement, variance, shift)
        grown_at = now if area > self.area * MIN_GROWTH ** min(3 * elapsed, 1) else self.grown_at
        return Track(
            *(self.id, "detected", self.has_depth, *motion, now, width, height, area, fraction),
            *(*self._adapt_appearance(detection, visible, now), detection.appearance),
            *(self.created_at, now, grown_at, None, self.parent_id, self.candidates, self.history),
        )

    def _limit_residual(
        self, detection: Detection, prediction: Vector, centre: Vector, area_change: float, observation: Observation
    ) -> Vector:
        """The part of `centre` that is motion. A jump of a single edge is more likely a change of the segmentation."""
        if not detection.is_truncated and area_change <= AREA_NOISE:
            return centre
        (x, y, z), elapsed = centre, observation.timestamp - self.timestamp
        deviation = math.sqrt(1 + self.covariance[0] + self.covariance[2] * elapsed * elapsed)
        limit = max(EDGE_NOISE * self.size * min(deviation, MAX_DEVIATION), EDGE_NOISE_ANGLE * z * deviation)
        # Being at rest is always plausible, or a wrong velocity would never be corrected.
        last = observation.transform_to_camera(self.position)
        bounds = [(min(pair) - limit, max(pair) + limit) for pair in zip(prediction, last, strict=True)]
        x = _clamp(x, *bounds[0]) if any(detection.x[2:]) else x
        y = _clamp(y, *bounds[1]) if any(detection.y[2:]) else y
        if area_change > AREA_NOISE:
            depth_shift = DEPTH_SHIFT * self.size * area_change
            expected = min(prediction[2], last[2], key=lambda depth: abs(depth - centre[2]))
            z = _clamp(z - _clamp(z - expected, -depth_shift, depth_shift), *bounds[2])
        return x, y, z

    def _adapt_appearance(self, detection: Detection, visible: Extent, now: float) -> tuple[Extent, np.ndarray]:
        """The typical extent and appearance after `detection`."""
        typical = self.typical_extent
        if self.seen_at - self.created_at < NEW_TRACK_SECONDS and visible.area > MIN_GROWTH * typical.area:
            return visible, detection.appearance
        step_count = abs(now // ADAPTATION_STEP_SECONDS - self.timestamp // ADAPTATION_STEP_SECONDS)
        if not step_count or visible.area < MIN_CLEAR_FRACTION * min(typical.area, self.area):
            return typical, self.appearance
        is_consistent = compute_colour_distance(self.appearance, detection.appearance) < MAX_COLOUR_DISTANCE
        time_constant = ADAPTATION_SECONDS if is_consistent else SLOW_ADAPTATION_SECONDS
        weight = min(step_count * ADAPTATION_STEP_SECONDS / time_constant, 0.5)
        observed = map(max, visible, typical) if detection.is_truncated else visible
        extent = Extent(*[old + weight * (new - old) for old, new in zip(typical, observed, strict=True)])
        return extent, blend_appearances(self.appearance, detection.appearance, weight)

    def update_from_merged(self, detection: Detection, observation: Observation, state: TrackState) -> "Track":
        """With a detection of several objects, in which the edges of the others are marked as truncated."""
        now = observation.timestamp
        prediction = observation.transform_to_camera(self.predict_position(now))
        offset, depth = self.merged_offset or 0.0, None
        if detection.depth and self.has_depth:
            offset = offset or prediction[2] - detection.depth
            depth = max(detection.depth + offset, MIN_DEPTH)
        centre = self.locate_centre(detection._replace(depth=depth), prediction)
        # The filter must not lag so far that the members of the detection change order.
        limit = MANOEUVRE_DISTANCE * self.size
        x, y, z = (_clamp(value, p - limit, p + limit) for value, p in zip(centre, prediction, strict=True))
        shift = centre[0] - x, centre[1] - y, centre[2] - z
        motion = self._correct_motion(observation, prediction, (x, y, z), MERGED_VARIANCE, shift)
        position, velocity, covariance = motion
        seen_at = now if state == "detected" else self.seen_at
        return self._replace(
            state=state,
            position=position,
            velocity=velocity,
            covariance=covariance,
            timestamp=now,
            seen_at=seen_at,
            hidden_position=None,
            merged_offset=offset,
        )

    def _correct_motion(
        self, observation: Observation, prediction: Vector, centre: Vector, variance: float, shift: Vector
    ) -> tuple[Vector, Vector, Vector]:
        """One step of the Kalman filter. It returns the position, velocity and covariance."""
        dt, (pp, pv, vv) = observation.timestamp - self.timestamp, self.covariance
        noise = PROCESS_NOISE * abs(dt)
        residual = math.dist(prediction, centre) / (MANOEUVRE_DISTANCE * self.size * variance)
        if residual > 1:
            vv += (residual * residual - 1) / max(abs(dt), MIN_FRAME_SECONDS) ** 2
        pp, pv, vv = pp + dt * (2 * pv + dt * (vv + noise / 3)), pv + dt * (vv + noise / 2), vv + noise
        gain, velocity_gain = pp / (pp + variance), pv / (pp + variance)
        (px, py, pz), (x, y, z) = prediction, centre
        corrected = px + gain * (x - px) + shift[0], py + gain * (y - py) + shift[1], pz + gain * (z - pz) + shift[2]
        (px, py, pz), (x, y, z) = self.predict_position(observation.timestamp), observation.transform_to_world(centre)
        vx, vy, vz = self.velocity
        velocity = vx + velocity_gain * (x - px), vy + velocity_gain * (y - py), vz + velocity_gain * (z - pz)
        covariance = (1 - gain) * pp, (1 - gain) * pv, vv - velocity_gain * pv
        return observation.transform_to_world(corrected), velocity, covariance


def _adapt_size(size: float, visible_size: float, decay: float) -> float:
    """Occlusion only shrinks an object, so growth is accepted at once."""
    return visible_size + decay * (size - visible_size) if visible_size < size else visible_size


def _locate_on_axis(interval: Interval, z: float, prediction: float, size: float) -> float:
    low, high, is_low_truncated, is_high_truncated = interval
    from_low, from_high = low * z + size / 2, high * z - size / 2
    if is_low_truncated != is_high_truncated:
        return from_high if is_low_truncated else from_low
    if not is_low_truncated and abs(from_low - from_high) < SIZE_TOLERANCE * size:
        return (from_low + from_high) / 2
    return _clamp(prediction, from_low, from_high) if from_low < from_high else _clamp(prediction, from_high, from_low)


def _clamp(value: float, low: float, high: float) -> float:
    return low if value < low else high if value > high else value
