"""Pairs each colour image with the depth image nearest in time."""

import itertools
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np

from ...calibration.files import Geometry
from ..frame import Frame, split_geometry

MAX_BUFFERED = 128  # images of one stream that are buffered while the other stalls


@dataclass(frozen=True)
class Capture:
    """One image of one stream. Times are in seconds."""

    read: Callable[[], np.ndarray]  # lazy, so that a skipped image is not decoded
    is_depth: bool
    number: int
    timestamp: float
    clock: str
    arrival: float  # on the host's clock
    depth_scale: float = 0.001

    def get_offset(self, other: "Capture") -> float:
        """Seconds since `other`: by timestamp, or by arrival time if their clocks differ."""
        return self.timestamp - other.timestamp if self.clock == other.clock else self.arrival - other.arrival

    def get_distance(self, other: "Capture") -> tuple[float, float]:
        """A sort key. Arrival time breaks ties between the equal timestamps of a coarse clock."""
        return abs(self.get_offset(other)), abs(self.arrival - other.arrival)


Pair = tuple[Capture, Capture | None]


def pair_by_time(captures: Iterable[Capture], depth_period: float, timeout_seconds: float) -> Iterator[Pair]:
    """Yields every colour image once and in order, as soon as no nearer depth image can arrive.

    After `timeout_seconds` of newer colour, an image is paired with the nearest depth so far, or with None.
    A `depth_period` of 0 assumes nothing about when the next depth image arrives.
    No pair spans a restart of the clock.
    """
    colours: deque[Capture] = deque()
    depths: deque[Capture] = deque(maxlen=MAX_BUFFERED)

    def is_ready(colour: Capture) -> bool:
        # The next depth image is a period later, so it cannot be nearer. The margin allows for jitter.
        # Depth from further ahead than the streams can drift has a wrong timestamp.
        if any(-0.4 * depth_period <= depth.get_offset(colour) <= timeout_seconds for depth in depths):
            return True
        offset = colours[-1].get_offset(colour)
        elapsed = offset if offset >= 0 else colours[-1].arrival - colour.arrival
        return elapsed > timeout_seconds or len(colours) > MAX_BUFFERED

    def pop_oldest_pair() -> Pair:
        colour = colours.popleft()
        nearest = min(depths, key=colour.get_distance, default=None)
        while depths and depths[0] is not nearest:
            depths.popleft()
        return colour, nearest

    for capture in itertools.chain(_split_at_restarts(captures, timeout_seconds), [None]):
        if capture:
            (depths if capture.is_depth else colours).append(capture)
        while colours and (capture is None or is_ready(colours[0])):
            yield pop_oldest_pair()
        if capture is None:
            depths.clear()


def _split_at_restarts(captures: Iterable[Capture], timeout_seconds: float) -> Iterator[Capture | None]:
    """Where both streams' timestamps decrease, yields the earlier captures, then None, then the later ones.

    One stream runs ahead of the other, so captures are buffered from its restart until the other's, or the timeout.
    """
    latest: dict[bool, Capture] = {}
    buffered: list[Capture] = []
    for capture in captures:
        has_restarted = capture.get_offset(latest.get(capture.is_depth, capture)) < 0
        latest[capture.is_depth] = capture
        if not (buffered or has_restarted):
            yield capture
            continue
        buffered.append(capture)
        if capture.is_depth != buffered[0].is_depth and has_restarted:
            yield from (other for other in buffered[:-1] if other.is_depth == capture.is_depth)
            yield None
            yield from (other for other in buffered if other.is_depth != capture.is_depth or other is capture)
            buffered = []
        elif capture.arrival - buffered[0].arrival > timeout_seconds or len(buffered) > MAX_BUFFERED:
            yield from buffered
            buffered = []
    yield from buffered


def pair_in_order(captures: Iterable[Capture]) -> Iterator[Pair]:
    """For images that were paired before they were stored, each depth image directly before its colour image."""
    depth = None
    for capture in captures:
        if not capture.is_depth:
            yield capture, depth
        depth = capture if capture.is_depth else None


def decode_pair(pair: Pair, index: int, max_skew: float, geometry: Geometry) -> Frame:
    """The frame has no depth if the pair's skew exceeds `max_skew` seconds."""
    colour, depth = pair
    skew = None if depth is None else abs(depth.get_offset(colour))
    if skew is not None and skew > max_skew:
        depth = None
    return Frame(
        colour.read(),
        depth and depth.read(),
        (depth or colour).depth_scale,
        *split_geometry(geometry),
        index=index,
        timestamp=colour.timestamp,
        clock=colour.clock,
        skew=skew,
    )
