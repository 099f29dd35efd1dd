"""Queues, ordering primitives and the retry backoff for the threads of a stream."""

import itertools
import logging
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from queue import Empty, SimpleQueue
from typing import Generic, TypeVar

logger = logging.getLogger(__name__)

INITIAL_BACKOFF_SECONDS = 0.25
MAX_BACKOFF_SECONDS = 4.0
POLL_SECONDS = 0.1  # a wait with no time limit would freeze the window, and hide Ctrl-C on Windows

Item = TypeVar("Item")


@contextmanager
def borrow_item(idle_items: deque[Item], create_item: Callable[[], Item]) -> Iterator[Item]:
    """An item that no other thread is using. It returns to `idle_items` unless the block raises."""
    try:
        item = idle_items.pop()
    except IndexError:
        item = create_item()
    yield item
    idle_items.append(item)


class BoundedQueue(Generic[Item]):
    """A queue that can be closed. When it is full, `put` waits, or with `drop_oldest` drops the oldest item.

    An item wakes the thread that began waiting last, so one thread takes every item for as long as it keeps up.
    """

    def __init__(self, capacity: int, drop_oldest: bool, notify: Callable[[], None] = lambda: None) -> None:
        """`notify` is called after each item and at the end, for a reader of several queues."""
        self._items: deque[Item] = deque()
        self._capacity, self._lossy, self._notify = capacity, drop_oldest, notify
        self._lock = threading.Lock()
        # One locked lock for each waiting thread. A `threading.Condition` does the same at several times the cost.
        self._getters: list[threading.Lock] = []
        self._putters: list[threading.Lock] = []
        self._indexes = itertools.count()
        self.closed = False
        self.dropped = 0

    @property
    def is_exhausted(self) -> bool:
        return self.closed and not self._items

    def put(self, item: Item, while_waiting: Callable[[], None] = lambda: None) -> bool:
        """False once the queue is closed. `while_waiting` may raise, to end a wait."""
        while True:
            with self._lock:
                if self.closed:
                    return False
                if self._lossy and len(self._items) >= self._capacity:
                    self._items.popleft()
                    self.dropped += 1
                if len(self._items) < self._capacity:
                    self._items.append(item)
                    if self._getters:
                        self._getters.pop().release()
                    break
                waiter = _add_waiter(self._putters)
            while not waiter.acquire(timeout=POLL_SECONDS):
                while_waiting()
        self._notify()
        return True

    def get(self, timeout: float | None = None) -> Item | None:
        """None after a time-out, or once the queue is closed and empty."""
        return self.get_indexed(timeout)[1]

    def get_indexed(self, timeout: float | None = None) -> tuple[int, Item | None]:
        """As `get`, with the call's index among those that took an item or reached the end. A time-out has -1."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            with self._lock:
                if self._items or self.closed:
                    _wake_waiters(self._putters)
                    return next(self._indexes), self._items.popleft() if self._items else None
                waiter = _add_waiter(self._getters)
            if not waiter.acquire(timeout=-1 if deadline is None else max(0, deadline - time.monotonic())):
                with self._lock:
                    if waiter in self._getters:  # otherwise it has just been woken
                        self._getters.remove(waiter)
                        return -1, None

    def poll(self) -> Item | None:
        return self.get(0) if self._items else None

    def __iter__(self) -> Iterator[Item]:
        while (item := self.get()) is not None:
            yield item

    def close(self, discard: bool = False) -> None:
        with self._lock:
            self.closed = True
            if discard:
                self._items.clear()
            _wake_waiters(self._getters)
            _wake_waiters(self._putters)
        self._notify()


def _add_waiter(waiters: "list[threading.Lock]") -> "threading.Lock":
    waiters.append(waiter := threading.Lock())
    waiter.acquire()
    return waiter


def _wake_waiters(waiters: "list[threading.Lock]") -> None:
    while waiters:
        waiters.pop().release()


class Notifier:
    """Wakes one waiter, now or at its next wait. It is much cheaper than a `threading.Event`."""

    def __init__(self) -> None:
        self._notifications: SimpleQueue[None] = SimpleQueue()

    def notify(self) -> None:
        if self._notifications.empty():
            self._notifications.put(None)

    def wait(self, timeout: float) -> None:
        with suppress(Empty):
            self._notifications.get(timeout=timeout)


class StopFlag:
    """It has no lock, unlike a `threading.Event`, so a signal handler may set it."""

    is_set = False


class SectionCancelledError(Exception):
    """The run ended while a thread was waiting to enter an ordered section."""


class OrderedSection:
    """One slot's entry to a `RingSequencer`: entering waits for the previous slot, and leaving admits the next."""

    def __init__(self, sequencer: "RingSequencer", slot_index: int) -> None:
        self._sequencer, self._slot_index = sequencer, slot_index

    def __enter__(self) -> None:
        self._sequencer.tokens[self._slot_index].get()
        if self._sequencer.is_cancelled:
            raise SectionCancelledError

    def __exit__(self, *_: object) -> None:
        tokens = self._sequencer.tokens
        tokens[(self._slot_index + 1) % len(tokens)].put(None)


class RingSequencer:
    """Lets threads enter a section in a fixed, circular order."""

    def __init__(self, slot_count: int) -> None:
        self.tokens: list[SimpleQueue[None]] = [SimpleQueue() for _ in range(slot_count)]
        self.tokens[0].put(None)
        self.is_cancelled = False

    def cancel(self) -> None:
        self.is_cancelled = True
        for token in self.tokens:
            token.put(None)


class Backoff:
    """The exponentially growing wait between connection attempts. `stop_event` ends it."""

    def __init__(self, stop_event: threading.Event) -> None:
        self._stop_event = stop_event
        self.reset()

    def reset(self) -> None:
        self._seconds, self._logged_failure = INITIAL_BACKOFF_SECONDS, ""

    def wait_for_retry(self, failure: str) -> bool:
        """Logs `failure` unless it is a repeat. Returns False if `stop_event` is set."""
        if failure != self._logged_failure and not self._stop_event.is_set():
            logger.warning("%s Still trying.", failure)
        self._logged_failure = failure
        seconds, self._seconds = self._seconds, min(2 * self._seconds, MAX_BACKOFF_SECONDS)
        return not self._stop_event.wait(seconds)
