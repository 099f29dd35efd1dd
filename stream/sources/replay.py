"""The base of file sources, with excerpts and loops, and the timing of replayed frames."""

import bisect
import copy
import itertools
import math
import re
import time
from abc import abstractmethod
from collections.abc import Callable, Container, Generator, Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

from ...support.errors import InputError
from ..frame import Frame
from .base import Source
from .prefetch import prefetch

MAX_PAUSE_SECONDS = 1.0
MAX_GAP_SECONDS = 10.0  # a longer gap, or a negative one, is a discontinuity of the camera's clock


def pace_frames(frames: Iterable[Frame], wait: Callable[[float], object] = time.sleep) -> Generator[Frame, None, None]:
    """Yields frames at the intervals of their timestamps. A delay is not followed by a burst."""
    previous, deadline = math.inf, 0.0
    for frame in frames:
        timestamp = frame.timestamp or 0.0
        now = time.perf_counter()
        deadline = max(deadline + min(timestamp - previous, MAX_PAUSE_SECONDS), now)
        previous = timestamp
        wait(deadline - now)
        yield frame


class Timeline:
    """Monotonic time for an output file, even if the source's clock is not."""

    def __init__(self, frame_period: float, min_gap_seconds: float) -> None:
        self._period, self._min_gap_seconds = frame_period, min_gap_seconds
        self._previous = math.inf

    def compute_gap(self, timestamp: float) -> float:
        """Seconds since the previous frame, or one frame period if the timestamps are implausible."""
        gap, self._previous = timestamp - self._previous, timestamp
        return gap if self._min_gap_seconds < gap < MAX_GAP_SECONDS else self._period


POSITION = re.compile(r"(?P<frame>\d+)|(?:(?P<minutes>\d+):)?(?P<seconds>\d*\.?\d+)(?(minutes)|s)")
TIME_TOLERANCE = 1e-4  # seconds; "2s" must select a frame whose timestamp was rounded to 1.99999
TIMESTAMP_SAMPLE_COUNT = 16


@dataclass(frozen=True)
class Excerpt:
    """The frames of a file source to replay. An invalid field raises InputError.

    Attributes:
        start: The first frame: an index, or a time since the first frame such as "2.5s" or "1:30".
        end: The exclusive end, in the same forms. None is the end of the file.
        stride: The step between frame indexes.
        loop: Whether the excerpt repeats indefinitely.
    """

    start: int | str = 0
    end: int | str | None = None
    stride: int = 1
    loop: bool = False

    def __post_init__(self) -> None:
        for name, position in (("start", self.start), ("end", self.end or 0)):
            if not POSITION.fullmatch(str(position)):
                raise InputError(f"{name} is {position}. Pass a frame index, or a time such as 2.5s or 1:30.")
        if self.stride < 1:
            raise InputError(f"stride is {self.stride}. Pass a positive integer: 1 selects every frame.")


class LazyFrame(NamedTuple):
    """A frame that is not decoded yet."""

    frame_index: int
    load: Callable[[], Frame]


class Replay(Source):
    """A file source. A frame's index is its index in the file, and keeps increasing across loops."""

    def __init__(self, frame_count: int, excerpt: Excerpt | None) -> None:
        excerpt = excerpt or Excerpt()
        self._frame_count, self._loop = frame_count, excerpt.loop
        end = frame_count if excerpt.end is None else min(frame_count, self._resolve_position(excerpt.end))
        self._indexes = range(self._resolve_position(excerpt.start), end, excerpt.stride)
        if not self._indexes:
            raise InputError(
                f"{self.name} has {frame_count} frames, and none from {excerpt.start} to "
                f"{'its end' if excerpt.end is None else excerpt.end}. Change `start` or `end`."
            )
        self.length = None if excerpt.loop else len(self._indexes)
        self._selected_indexes: Container[int] = self._indexes

    @property
    def indexes(self) -> range:
        """The frame indexes of the excerpt."""
        return self._indexes

    def get_frame_name(self, index: int) -> str | None:
        """The frame's `name`, without decoding it."""
        return None

    def select_frames(self, indexes: set[int]) -> "Replay":
        """A copy that yields only the subset `indexes` of the excerpt, once."""
        selection = copy.copy(self)
        selection._selected_indexes, selection._loop, selection.length = indexes, False, len(indexes)
        return selection

    @abstractmethod
    def _iterate_frames(self, first_index: int) -> Generator[LazyFrame, None, None]:
        """Yields the frames from `first_index` to the end of the file."""

    @abstractmethod
    def _get_timestamp(self, index: int) -> float: ...

    def frames(self) -> Generator[Frame, None, None]:
        with closing(self._iterate_loaders()) as loaders:
            yield from prefetch(loaders)

    def _iterate_loaders(self) -> Generator[Callable[[], Frame], None, None]:
        def load_frame(lazy_frame: LazyFrame, loop_index: int) -> Frame:
            frame = lazy_frame.load()
            frame.index = loop_index * self._frame_count + lazy_frame.frame_index
            return frame

        for loop_index in itertools.count() if self._loop else [0]:
            is_empty = True
            for lazy_frame in self._iterate_excerpt():
                is_empty = False
                yield partial(load_frame, lazy_frame, loop_index)
            if is_empty:  # every selected frame is a duplicate
                return

    def _iterate_excerpt(self) -> Iterator[LazyFrame]:
        with closing(self._iterate_frames(self._indexes.start)) as frames:
            for lazy_frame in frames:
                if lazy_frame.frame_index in self._selected_indexes:
                    yield lazy_frame
                # An excerpt that includes the last frame reads to the end of the file, which detects truncation.
                if lazy_frame.frame_index >= self._indexes[-1] and self._indexes.stop < self._frame_count:
                    return

    def _resolve_position(self, position: int | str) -> int:
        match = POSITION.fullmatch(str(position))
        assert match
        if match["frame"]:
            return int(match["frame"])
        timestamp = self._get_timestamp(0) + 60 * int(match["minutes"] or 0) + float(match["seconds"])
        frame_index = bisect.bisect_left(range(self._frame_count), timestamp - TIME_TOLERANCE, key=self._get_timestamp)
        # Bisection assumes monotonic timestamps. Checking all of them would read the entire file.
        samples = [
            self._get_timestamp(index) for index in range(0, frame_index, frame_index // TIMESTAMP_SAMPLE_COUNT + 1)
        ]
        if samples != sorted(samples):
            raise InputError(
                f"Cannot seek to {position}: the timestamps in {self.name} are not monotonic. Pass a frame index."
            )
        return frame_index
