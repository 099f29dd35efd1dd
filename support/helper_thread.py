"""One thread per process that takes over a part of a frame while a core would otherwise be idle."""

import os
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from queue import SimpleQueue

_busy_thread_ids: set[int] = set()


@contextmanager
def mark_thread_busy() -> Iterator[None]:
    """For a thread that processes a frame. Meanwhile, other threads expect no idle core."""
    _busy_thread_ids.add(thread_id := threading.get_ident())
    try:
        yield
    finally:
        _busy_thread_ids.discard(thread_id)


def has_idle_core() -> bool:
    """Whether no other thread of this process is marked busy."""
    return len(_busy_thread_ids) == (threading.get_ident() in _busy_thread_ids)


def run_concurrently(own_work: Callable[[], None], shared_work: Callable[[], None]) -> None:
    with SharedTask(shared_work) as task:
        own_work()
        task.finish()


class SharedTask:
    """Work that runs once, on the helper thread or in `finish`, whichever reaches it first.

    The owner therefore never waits for a helper that has not been scheduled yet. On leaving its context, the task has
    either completed or will never start.
    """

    def __init__(self, work: Callable[[], None]) -> None:
        self._work: Callable[[], None] | None = work
        self._error: Exception | None = None
        self._lock = threading.Lock()
        if has_idle_core():
            _get_queue(os.getpid()).put(self._run_once)

    def finish(self) -> None:
        """Runs the work or waits for it, and raises its error."""
        self._run_once()
        if self._error:
            raise self._error

    def __enter__(self) -> "SharedTask":
        return self

    def __exit__(self, *_: object) -> None:
        with self._lock:
            self._work = None

    def _run_once(self) -> None:
        with self._lock:
            work, self._work = self._work, None
            try:
                if work:
                    work()
            except Exception as error:
                self._error = error


@cache
def _get_queue(_process_id: int) -> SimpleQueue[Callable[[], None]]:
    """A fork needs its own thread."""
    calls: SimpleQueue[Callable[[], None]] = SimpleQueue()

    def run_calls() -> None:
        while True:
            calls.get()()

    threading.Thread(target=run_calls, name="frame-helper", daemon=True).start()
    return calls
