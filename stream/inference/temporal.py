"""How much each frame inherits from the previous frames of its source."""

import math
from typing import NamedTuple

RANGE_TIME_CONSTANT_SECONDS = 0.3
CUT_SECONDS = 1.0  # a longer gap resets the moving averages
CUT_INTERVALS = 4  # it also resets object ids if it is this many times the previous gap: a slow source has no cuts


class EmaWeights(NamedTuple):
    """A frame's weight in each exponential moving average. 1 discards the history."""

    depth_range: float = 1.0
    saliency: float = 1.0


class SequenceTracker:
    """Follows one source's timestamps. `sequence_id` increases at each cut, loop and reconnection."""

    def __init__(self, is_continuous: bool, smooth_seconds: float) -> None:
        self.is_continuous = is_continuous or smooth_seconds > 0  # smoothing implies that the frames are a sequence
        self._time_constants = RANGE_TIME_CONSTANT_SECONDS, smooth_seconds
        self._previous_timestamp, self._previous_gap = -math.inf, math.inf
        self.sequence_id = self._reconnections = 0

    def advance(self, timestamp: float, reconnections: int) -> EmaWeights:
        gap, self._previous_timestamp = timestamp - self._previous_timestamp, timestamp
        has_reconnected, self._reconnections = reconnections != self._reconnections, reconnections
        is_cut = not 0 < gap < max(CUT_SECONDS, CUT_INTERVALS * self._previous_gap)
        if 0 < gap < math.inf:
            self._previous_gap = gap
        if has_reconnected or is_cut or not self.is_continuous:
            self.sequence_id += 1
        elif gap < CUT_SECONDS:
            return EmaWeights(*(1 - math.exp(-gap / seconds) if seconds else 1.0 for seconds in self._time_constants))
        return EmaWeights()
