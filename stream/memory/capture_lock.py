"""Keeps the capture of a CUDA graph apart from the GPU work of other threads."""

import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager

POLL_SECONDS = 0.0002


class CaptureLock:
    """Many threads may be inside `with lock`, or one inside `with lock.exclusive()`.

    Warp cannot wait for any stream while one is capturing, and an allocation can invalidate a capture.
    """

    def __init__(self) -> None:
        self._entry_lock = threading.Lock()
        self._holders: list[None] = []  # append and pop are atomic, so leaving needs no lock

    def __enter__(self) -> None:
        with self._entry_lock:
            self._holders.append(None)

    def __exit__(self, *_: object) -> None:
        self._holders.pop()

    @contextmanager
    def exclusive(self) -> Iterator[None]:
        with self._entry_lock:
            while self._holders:  # captures are rare, so they poll, and frames need not notify
                time.sleep(POLL_SECONDS)
            yield


CAPTURE_LOCK = CaptureLock()
