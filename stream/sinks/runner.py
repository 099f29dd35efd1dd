"""Delivery of results to a sink: directly, or through a bounded queue and a writer thread."""

import math
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Generic, TypeVar

from ...support.concurrency import POLL_SECONDS, BoundedQueue, StopFlag
from ...support.errors import SaliencyError
from ..sources import State
from .base import Sink

if TYPE_CHECKING:
    from ..profiling import Profile

QUEUE_CAPACITY = 16
WRITE_TIMEOUT_SECONDS = 5.0  # the timeout of one write, once the stream has been stopped

Item = TypeVar("Item")


class SinkRunner:
    """With a live source, a sink that falls behind drops and counts results. Otherwise the stream waits for it."""

    def __init__(self, sink: Sink, is_live: bool, profile: "Profile | None", stop_flag: StopFlag) -> None:
        self.sink, self._writer = sink, None
        self.write = profile.time_sink(sink.name, sink.write) if profile else sink.write
        self.close = sink.close
        if sink.in_background:
            self._writer = BackgroundWriter(sink.name, self.write, sink.close, QUEUE_CAPACITY, is_live, stop_flag)
            self.write, self.close = self._writer.put, self._writer.close

    @property
    def dropped(self) -> int:
        return (self._writer or self.sink).dropped

    def update_states(self, states: dict[str, State]) -> None:
        if self._writer is None:
            self.sink.update_states(states)
        elif self._writer.error is not None:  # it must not wait for the next frame, which may never come
            self._writer.close()


class BackgroundWriter(Generic[Item]):
    """A thread that calls `write` for each queued item, and then `finish`. `put` or `close` raises its error, once.

    Until `stop_flag` is set, a write has no timeout, as the reader of a pipe may be slow.
    """

    def __init__(
        self,
        name: str,
        write: Callable[[Item], None],
        finish: Callable[[], None],
        capacity: int,
        drop_oldest: bool,
        stop_flag: StopFlag,
    ) -> None:
        self._name, self._write, self._finish, self._stop_flag = name, write, finish, stop_flag
        self._queue: BoundedQueue[Item] = BoundedQueue(capacity, drop_oldest)
        self.error: BaseException | None = None
        self._busy_since, self._has_timed_out = math.inf, False
        self._thread = threading.Thread(target=self._drain_queue, name="saliency-writer", daemon=True)
        self._thread.start()

    @property
    def dropped(self) -> int:
        return self._queue.dropped

    def put(self, item: Item) -> None:
        if not self._queue.put(item, self._check_timeout):
            self.close()

    def close(self) -> None:
        self._queue.close()
        while self._thread.is_alive() and not self._has_timed_out:
            self._thread.join(POLL_SECONDS)
            self._check_timeout()
        error, self.error = self.error, None
        if isinstance(error, OSError):
            reason = error.strerror or error
            raise SaliencyError(f"Cannot write {self._name}: {reason}. Check the path and the free space.") from error
        if error is not None:
            raise error

    def _check_timeout(self) -> None:
        if self._stop_flag.is_set and time.monotonic() - self._busy_since > WRITE_TIMEOUT_SECONDS:
            self._has_timed_out = True
            raise SaliencyError(
                f"Cannot finish {self._name}: a write has been blocked for {WRITE_TIMEOUT_SECONDS:.0f} s. "
                "Check the disk, or the program that reads the output."
            )

    def _drain_queue(self) -> None:
        for item in self._queue:
            self._run_step(self._write, item)
        self._run_step(self._finish)

    def _run_step(self, step: Callable[..., None], *arguments: Item) -> None:
        self._busy_since = time.monotonic()
        try:
            step(*arguments)
        except BaseException as error:  # even SystemExit, or the stream would wait for this thread indefinitely
            self.error = self.error or error
            self._queue.close(discard=True)
        self._busy_since = math.inf
