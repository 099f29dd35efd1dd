"""The `Source` interface, and the sources of frames that the caller supplies."""

from abc import ABC, abstractmethod
from collections.abc import Generator, Iterable, Sequence
from enum import Enum
from pathlib import Path

import numpy as np

from ...support.concurrency import BoundedQueue
from ...support.errors import InputError
from ..frame import Frame


class State(str, Enum):
    """A source's state, from worst to best. Each member equals its name in lower case."""

    FAILED = "failed"
    RECONNECTING = "reconnecting"
    WAITING = "waiting"  # for a camera that has not been connected yet
    STALLED = "stalled"
    STARTING = "starting"
    STREAMING = "streaming"
    ENDED = "ended"

    def __str__(self) -> str:
        return self.value


class Source(ABC):
    """The base class of sources. A constructor validates its input; a device is open only while `frames` runs.

    Attributes:
        name: Identifies the source in messages and results.
        live: Whether it cannot block, so that its oldest frames are dropped when the consumer is slow.
        continuous: Whether the frames are a sequence of one scene, and so have a common depth range.
        has_depth: False if none of its frames can have depth.
        frame_period: The nominal seconds between frames.
        length: The frame count, if known.
        dropped: The count of frames that the camera or its connection lost.
        overflow_count: The count of frames discarded because the stream had not read earlier ones.
        repeated: The count of duplicate colour frames that were skipped.
        reconnections: The count of reconnections to the device.
        outage: The state while the device is unavailable, otherwise None.
        notices: Its choices and assumptions, for the user to read.
        input_files: Every file that it reads, calibration included. No output may overwrite one.
    """

    name = "source"
    live = False
    continuous = True
    has_depth = True
    frame_period = 1 / 30
    length: int | None = None
    dropped = 0
    overflow_count = 0
    repeated = 0
    reconnections = 0
    outage: State | None = None
    notices: tuple[str, ...] = ()
    input_files: Sequence[Path] = ()

    @abstractmethod
    def frames(self) -> Generator[Frame, None, None]:
        """Yields frames on the stream's source thread. Each is copied before the next is requested."""

    def would_read(self, path: Path) -> bool:
        """Whether a new file at the resolved `path` would be an input of this source in a later run."""
        return False

    def interrupt(self) -> None:  # noqa: B027  only a source that blocks needs it
        """Unblocks `frames`. It is called from another thread."""


class FrameIterable(Source):
    """Adapts an iterable of frames."""

    def __init__(self, frames: Iterable[Frame]) -> None:
        self._frames = frames

    def frames(self) -> Generator[Frame, None, None]:
        return (frame for frame in self._frames)  # `yield from` would close the caller's generator


class PushedFrames(Source):
    """A source that the caller feeds with `push`, from any thread, and closes with `end`.

    Args:
        name: Identifies the source in messages and results.
        live: If the stream is behind, True drops the older frame, and False blocks in `push`.
        frame_period: The nominal seconds between frames.
    """

    def __init__(self, name: str = "pushed", live: bool = True, frame_period: float = 1 / 30) -> None:
        self.name, self.live, self.frame_period = name, live, frame_period
        self._frames: BoundedQueue[Frame] = BoundedQueue(1, drop_oldest=live)
        self._push_count = 0

    def push(self, frame: Frame) -> bool:
        """Queues a copy of `frame`. Returns False once the stream has ended; raises InputError for a non-Frame."""
        if not isinstance(frame, Frame):
            raise InputError(f"frame is a {type(frame).__name__}. Push Frame(rgb, depth) instead.")
        frame = frame.map_images(np.array)
        frame.index = self._push_count if frame.index is None else frame.index
        self._push_count += 1
        is_accepted = self._frames.put(frame)
        self.overflow_count = self._frames.dropped
        return is_accepted

    def end(self) -> None:
        """Ends the source after the queued frame."""
        self._frames.close()

    def frames(self) -> Generator[Frame, None, None]:
        yield from self._frames

    def interrupt(self) -> None:
        self._frames.close(discard=True)
