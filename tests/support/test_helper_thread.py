import threading
from concurrent.futures import ThreadPoolExecutor

import pytest

from rgbd_saliency.support import helper_thread
from rgbd_saliency.support.helper_thread import SharedTask, has_idle_core, mark_thread_busy, run_concurrently

TIMEOUT_SECONDS = 30


@pytest.fixture(autouse=True)
def ignore_slots_of_other_tests(monkeypatch):
    monkeypatch.setattr(helper_thread, "_busy_thread_ids", set())


def test_run_concurrently_runs_both_calls_at_once():
    barrier, thread_ids = threading.Barrier(2, timeout=TIMEOUT_SECONDS), set()

    def wait_for_other_call():
        barrier.wait()
        thread_ids.add(threading.get_ident())

    run_concurrently(wait_for_other_call, wait_for_other_call)
    assert len(thread_ids) == 2


def test_run_concurrently_raises_the_error_of_the_helper_thread():
    started = threading.Event()

    def raise_error():
        started.set()
        raise ValueError("shared")

    with pytest.raises(ValueError, match="shared"):
        run_concurrently(lambda: started.wait(TIMEOUT_SECONDS), raise_error)


def test_shared_task_does_not_wait_for_a_blocked_helper_thread():
    started, released, drained, thread_ids = threading.Event(), threading.Event(), threading.Event(), []
    with SharedTask(lambda: (started.set(), released.wait(TIMEOUT_SECONDS))):
        assert started.wait(TIMEOUT_SECONDS)
        with SharedTask(lambda: thread_ids.append(threading.get_ident())) as finished_task:
            finished_task.finish()
        with SharedTask(lambda: thread_ids.append("abandoned")):
            pass
        released.set()
    with SharedTask(drained.set):
        assert drained.wait(TIMEOUT_SECONDS)
    assert thread_ids == [threading.get_ident()]


def test_has_idle_core_ignores_only_the_calling_thread():
    with ThreadPoolExecutor(1) as other_thread:
        with mark_thread_busy():
            assert has_idle_core()
            assert not other_thread.submit(has_idle_core).result()
        assert other_thread.submit(has_idle_core).result()
