import itertools
import threading
import time
from contextlib import closing
from functools import partial

import pytest

from rgbd_saliency.stream.sources.prefetch import MAX_WORKERS, SLOW_JOB_SECONDS, prefetch


def run_slow_job(number):
    time.sleep(SLOW_JOB_SECONDS * (2 + number % 3))
    return number, threading.current_thread().name


@pytest.mark.parametrize("job_count", [2, 20])
@pytest.mark.parametrize("fails_in_job", [False, True])
def test_prefetch_yields_values_in_order_before_an_error(job_count, fails_in_job):
    def raise_error():
        raise OSError("unreadable")

    def iterate_jobs():
        yield from (partial(run_slow_job, number) for number in range(job_count))
        yield raise_error if fails_in_job else raise_error()

    values = []
    with pytest.raises(OSError, match="unreadable"):
        values.extend(prefetch(iterate_jobs()))
    assert [number for number, _ in values] == list(range(job_count))


def test_prefetch_moves_slow_jobs_to_workers():
    names = [name for _, name in prefetch(partial(run_slow_job, number) for number in range(10))]
    assert names == [threading.current_thread().name] * 3 + ["saliency-decoder"] * 7


def test_prefetch_runs_fast_jobs_on_the_calling_thread(monkeypatch):
    monkeypatch.setattr("rgbd_saliency.stream.sources.prefetch.SLOW_JOB_SECONDS", 60)
    assert set(prefetch([threading.current_thread] * 50)) == {threading.current_thread()}


def test_prefetch_is_bounded():
    request_count = itertools.count()
    with closing(prefetch(partial(run_slow_job, next(request_count)) for _ in range(10**6))) as values:
        assert len(list(itertools.islice(values, 10))) == 10
    assert next(request_count) <= 10 + MAX_WORKERS
