"""The interface between a stream and its sinks."""

from abc import ABC, abstractmethod
from typing import Protocol

from ..look import Look
from ..objects.target import TargetSelector
from ..result import Result
from ..sources import Source, State
from ..stats import Summary


class StreamHandle(Protocol):
    """The part of a `SaliencyStream` that a sink uses. It raises ReferenceError once the stream has been collected."""

    engine: str
    sinks: list["Sink"]

    @property
    def look(self) -> Look: ...
    @look.setter
    def look(self, look: Look) -> None: ...
    @property
    def states(self) -> dict[str, State]: ...
    @property
    def errors(self) -> dict[str, BaseException]: ...
    @property
    def summaries(self) -> dict[str, Summary]: ...
    def follow(self, selector: TargetSelector | None, camera: str | None = None) -> None: ...


class Sink(ABC):
    """A consumer of results. It validates its arguments when constructed, but writes no file before its first result.

    Attributes:
        name: Its name in messages and profiles.
        drop_cause: Its key in `Summary.drops`.
        outputs: What the slots must compute for it, besides the mask.
        prefers_objects: Whether it shows objects, but not at the cost of delaying a live source while they compile.
        in_background: Whether `write` and `close` run on a dedicated thread instead of the reader's.
        finished: Set it to end the stream.
        dropped: The number of results that it has discarded. It is read only if `in_background` is False.
    """

    name = "a sink"
    drop_cause = "sink"
    outputs: tuple[str, ...] = ()
    prefers_objects = False
    in_background = True
    finished = False
    dropped = 0

    def for_source(self, source: Source, tag: str | None) -> "Sink":
        """Returns the sink for `source`; by default all sources share this one. `tag` is None for a single source."""
        return self

    def attach(self, stream: StreamHandle) -> None:  # noqa: B027
        """Called once, before any result, for a sink that shows the stream's statistics or sets its `look`."""

    @abstractmethod
    def write(self, result: Result) -> None:
        """Consumes one result. An exception ends the stream, and is raised to its reader."""

    def update_states(self, states: dict[str, State]) -> None:  # noqa: B027
        """Called at 10 Hz with each source's state, even without results, if `in_background` is False."""

    def close(self) -> None:  # noqa: B027
        """Called once, after the last result, to finish the output."""
