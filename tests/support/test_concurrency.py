"""Every frame is delivered or counted as dropped, in whatever way the threads meet."""

import random
import threading
import time
from collections import deque

import pytest

from helpers.frames import CollectingSink, NumberedSource
from helpers.waiting import wait_until
from rgbd_saliency.stream import Recording, SaliencyStream
from rgbd_saliency.support.concurrency import BoundedQueue


def sleep_randomly(rng):
    if rng.random() < 0.2:
        time.sleep(rng.uniform(0, 0.002))


@pytest.mark.parametrize("seed", range(20))
def test_bounded_queue_counts_dropped_oldest_items(seed):
    rng = random.Random(seed)
    capacity, put_fraction = rng.randint(1, 6), rng.random()
    queue, ring, dropped = BoundedQueue(capacity, drop_oldest=True), deque(maxlen=capacity), 0
    for item in range(300):
        if rng.random() < put_fraction:
            dropped += len(ring) == capacity
            ring.append(item)
            assert queue.put(item)
        else:
            assert queue.poll() == (ring.popleft() if ring else None)
    queue.close()
    assert (queue.put(-1), list(queue), queue.dropped, queue.is_exhausted) == (False, list(ring), dropped, True)


@pytest.mark.parametrize("drop_oldest", [True, False])
@pytest.mark.parametrize("seed", range(5))
def test_bounded_queue_preserves_order_and_count_across_threads(seed, drop_oldest):
    queue, writers = BoundedQueue(1 + seed % 3, drop_oldest), range(3)

    def write(writer):
        rng = random.Random(10 * seed + writer)
        for number in range(100):
            queue.put((writer, number))
            sleep_randomly(rng)

    def write_all():
        threads = [threading.Thread(target=write, args=[writer]) for writer in writers]
        for step in (threading.Thread.start, threading.Thread.join):
            list(map(step, threads))
        queue.close()

    threading.Thread(target=write_all).start()
    rng = random.Random(seed)
    items = [sleep_randomly(rng) or item for item in queue]
    assert len(items) + queue.dropped == 300
    assert drop_oldest or queue.dropped == 0
    for writer in writers:
        numbers = [number for who, number in items if who == writer]
        assert numbers == sorted(set(numbers))


@pytest.mark.parametrize("seed", range(8))
@pytest.mark.integration
def test_stream_drop_counts_sum_to_missing_frames(seed, tiny_model_path, engine, tmp_path):
    rng = random.Random(seed)

    class Uneven(NumberedSource):
        live = seed % 4 > 0

        def frames(self):
            source_rng = random.Random(seed)
            return (sleep_randomly(source_rng) or frame for frame in super().frames())

    sink, path = CollectingSink(delay=rng.choice([0, 0.003])), tmp_path / "all.db3"
    stream = SaliencyStream(Uneven(150), tiny_model_path, engine, slots=rng.randint(1, 4), sinks=[sink], record=path)
    frames = [sleep_randomly(rng) or result.frame for result in stream]
    drops = dict(stream.summary.drops)
    assert frames == sorted(set(frames))
    assert frames[-1] == sink.frames[-1] == 149
    assert len(sink.frames) + drops.pop("sink", 0) == len(frames) == stream.summary.frames
    assert Recording(path).length + drops.pop("recording", 0) == 150
    assert len(frames) + sum(drops.values()) == 150
    assert Uneven.live or stream.summary.drops == {}


def test_bounded_queue_wakes_the_thread_that_waited_last():
    queue, takers = BoundedQueue(1, drop_oldest=False), []

    def take_items(name):
        while (indexed := queue.get_indexed())[1] is not None:
            takers.append((name, *indexed))

    threads = [threading.Thread(target=take_items, args=[name], daemon=True) for name in ("first", "last")]
    for count, thread in enumerate(threads, 1):
        thread.start()
        wait_until(lambda count=count: len(queue._getters) == count)
    for item in "abc":
        queue.put(item)
        wait_until(lambda: len(queue._getters) == 2)
    queue.close()
    wait_until(lambda: not any(thread.is_alive() for thread in threads))
    assert takers == [("last", 0, "a"), ("last", 1, "b"), ("last", 2, "c")]
