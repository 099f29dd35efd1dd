"""Runs the jobs that read and decode a file ahead of their consumer."""

import threading
import time
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from queue import SimpleQueue
from typing import Any, TypeVar

import cv2

MAX_WORKERS = 8
SLOW_JOB_SECONDS = 300e-6  # below this, the hand-offs between threads cost more than a worker saves
SLOW_JOB_WEIGHT, MAX_SLOW_SCORE = 3, 6

Value = TypeVar("Value")


def prefetch(jobs: Iterable[Callable[[], Value]]) -> Generator[Value, None, None]:
    """Yields the values of `jobs` in order. An exception also keeps its position.

    Jobs run on the caller's thread until over a quarter of the recent ones are slow, and on worker threads after that.
    """
    jobs, slow_score = iter(jobs), 0
    for job in jobs:
        started = time.perf_counter()
        value = job()
        is_slow = time.perf_counter() - started > SLOW_JOB_SECONDS
        slow_score = slow_score + SLOW_JOB_WEIGHT if is_slow else max(0, slow_score - 1)
        yield value
        if slow_score > MAX_SLOW_SCORE:
            yield from _run_on_workers(jobs)


def _run_on_workers(jobs: Iterator[Callable[[], Value]]) -> Generator[Value, None, None]:
    """An executor would reject jobs once the main thread has ended, and a stream may outlive that."""
    queue: SimpleQueue[Any] = SimpleQueue()  # each job with the queue for its value and its exception
    pending: deque[SimpleQueue[tuple[Any, Exception | None]]] = deque()

    def run_jobs() -> None:
        for job, outcome in iter(queue.get, None):
            try:
                outcome.put((job(), None))
            except Exception as error:
                outcome.put((None, error))

    def submit_job() -> None:
        outcome = SimpleQueue()
        try:
            queue.put((next(jobs), outcome))
        except StopIteration:
            return
        except Exception as error:
            outcome.put((None, error))
        pending.append(outcome)

    worker_count = min(MAX_WORKERS, cv2.getNumberOfCPUs())
    workers = [threading.Thread(target=run_jobs, name="saliency-decoder", daemon=True) for _ in range(worker_count)]
    try:
        for worker in workers:
            worker.start()
            submit_job()
        while pending:
            submit_job()
            value, error = pending.popleft().get()
            if error:
                raise error
            yield value
    finally:
        for _ in workers:
            queue.put(None)
        for worker in workers:
            worker.join()
