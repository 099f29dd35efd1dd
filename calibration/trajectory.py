"""The pose of a moving camera over time."""

import numpy as np

from .pose import Pose

MAX_GAP_SECONDS = 1.0  # between two poses that are interpolated
END_TOLERANCE_SECONDS = 0.02  # a frame this close to a pose takes it, even at either end or in a gap


class Trajectory:
    """Poses at increasing times. Calling it with a timestamp gives the pose then, or None if that is unknown.

    Args:
        timestamps: N seconds, on the clock of the frames.
        positions: Nx3 metres.
        quaternions: Nx4, of unit length, as x, y, z, w.
    """

    def __init__(self, timestamps: np.ndarray, positions: np.ndarray, quaternions: np.ndarray) -> None:
        self.timestamps, self._positions, self._quaternions = timestamps, positions, quaternions

    def __call__(self, timestamp: float) -> Pose | None:
        times = self.timestamps
        after = min(int(times.searchsorted(timestamp)), len(times) - 1)
        before = max(after - 1, 0)
        if times[before] < timestamp < times[after] <= times[before] + MAX_GAP_SECONDS:
            weight = (timestamp - times[before]) / (times[after] - times[before])
            position = self._positions[before] * (1 - weight) + self._positions[after] * weight
            quaternion = _interpolate_rotation(self._quaternions[before], self._quaternions[after], weight)
            return Pose.from_quaternion(position, quaternion)
        nearest = min(before, after, key=lambda index: abs(times[index] - timestamp))
        if abs(times[nearest] - timestamp) > END_TOLERANCE_SECONDS:
            return None
        return Pose.from_quaternion(self._positions[nearest], self._quaternions[nearest])


def _interpolate_rotation(first: np.ndarray, second: np.ndarray, weight: float) -> np.ndarray:
    """Spherical linear interpolation along the shorter arc. `sinc` keeps it finite for equal rotations."""
    cosine = float(first @ second)
    turns = np.arccos(min(abs(cosine), 1.0)) / np.pi
    first_gain, second_gain = (share * np.sinc(share * turns) / np.sinc(turns) for share in (1 - weight, weight))
    return first_gain * first + np.copysign(second_gain, cosine) * second
