import itertools
from dataclasses import replace

import numpy as np
import pytest

from rgbd_saliency.stream.sources.pairing import Capture, pair_by_time

PERIOD = 1 / 30


def create_capture(is_depth, timestamp, clock="hardware_clock", arrival=0.0):
    return Capture(None, is_depth, 0, timestamp, clock, arrival)


@pytest.mark.parametrize("seed", range(40))
def test_pair_by_time_selects_the_nearest_depth_in_any_arrival_order(seed):
    rng = np.random.default_rng(seed)

    def create_times(period):
        ticks = np.flatnonzero(rng.random(int(3 / period)) > 0.2)
        return (ticks + rng.random() + rng.uniform(-0.05, 0.05, len(ticks))) * period

    depth_period = float(rng.choice([1 / 15, 1 / 30, 1 / 90]))
    colours, depths, lag = create_times(PERIOD), create_times(depth_period), rng.uniform(-0.3, 0.3)
    captures = [create_capture(False, time) for time in colours] + [create_capture(True, time) for time in depths]
    captures.sort(key=lambda item: item.timestamp + lag * item.is_depth)
    pairs = [(colour.timestamp, depth.timestamp) for colour, depth in pair_by_time(captures, depth_period, 1.0)]
    assert pairs == [(time, depths[np.abs(depths - time).argmin()]) for time in colours]


@pytest.mark.parametrize("first_is_depth", [False, True])
def test_pair_by_time_yields_a_close_pair_immediately(first_is_depth):
    def iterate_captures():
        yield create_capture(first_is_depth, 1.0)
        yield create_capture(not first_is_depth, 1.001)
        raise AssertionError("read too far")

    assert next(pair_by_time(iterate_captures(), PERIOD, 0.15))[1] is not None


def test_pair_by_time_yields_colour_after_the_timeout():
    captures = iter([create_capture(False, tick * PERIOD) for tick in range(30)])
    assert next(pair_by_time(captures, PERIOD, 0.15))[1] is None
    assert len(list(captures)) == 24


def test_pair_by_time_uses_arrival_for_different_clocks():
    captures = [
        create_capture(
            is_depth, tick * PERIOD + 1e9 * is_depth, "system_time" if is_depth else "hardware_clock", tick * PERIOD
        )
        for tick in range(5)
        for is_depth in (False, True)
    ]
    assert [depth.get_offset(colour) for colour, depth in pair_by_time(captures, PERIOD, 0.15)] == [0.0] * 5


def simulate_recording(rng, runs):
    """Both streams in a recorder's arrival order, with a lag between them. Each run is a list of ticks of a new clock.

    Ticks are jittered, dropped and duplicated. An image's number is its run.
    """
    captures, lag, offset, elapsed = [], rng.uniform(-0.3, 0.3), rng.uniform(0, PERIOD), 0.0
    for run, ticks in enumerate(runs):
        for is_depth, tick in itertools.product((False, True), ticks):
            time = tick * PERIOD + offset * is_depth + rng.uniform(-0.2, 0.2) * PERIOD
            arrival = elapsed + (tick - ticks[0]) * PERIOD + lag * is_depth
            copies = rng.choice([0, 1, 2], p=[0.1, 0.8, 0.1]) if ticks[0] < tick < ticks[-1] else 1
            captures += [Capture(None, is_depth, run, time, "hardware_clock", arrival)] * copies
        elapsed += len(ticks) * PERIOD
    return sorted(captures, key=lambda capture: capture.arrival)


def pair_by_brute_force(captures):
    def find_nearest(colour):
        depths = [capture for capture in captures if capture.is_depth and capture.number == colour.number]
        return min(depths, key=lambda depth: abs(depth.timestamp - colour.timestamp))

    return [(colour, find_nearest(colour)) for colour in captures if not colour.is_depth]


@pytest.mark.parametrize("seed", range(60))
def test_pair_by_time_does_not_span_a_clock_restart(seed):
    rng, runs, end = np.random.default_rng(seed), [], 10_000
    for _ in range(3):
        start = end - int(rng.choice([3, 10, 30, 1000]))
        runs.append(range(start, end := start + int(rng.integers(15, 50))))
    captures = simulate_recording(rng, runs)
    assert list(pair_by_time(captures, 0, 1.15)) == pair_by_brute_force(captures)


@pytest.mark.parametrize("seed", range(60))
def test_pair_by_time_confines_a_wrong_timestamp_to_nearby_pairs(seed):
    rng = np.random.default_rng(seed)
    captures = simulate_recording(rng, [range(150)])
    index = rng.integers(40, 100)
    true_time = captures[index].timestamp
    outlier = captures[index] = replace(captures[index], timestamp=true_time - rng.choice([0.1, 9]))
    for pair, expected in zip(pair_by_time(captures, 0, 1.15), pair_by_brute_force(captures), strict=True):
        assert pair[0] is expected[0]
        assert pair == expected or min(abs(pair[0].timestamp - time) for time in (outlier.timestamp, true_time)) < 0.15


def test_pair_by_time_uses_arrival_for_equal_timestamps():
    captures = [
        create_capture(is_depth, 5.0, arrival=tick * PERIOD) for tick in range(10) for is_depth in (True, False)
    ]
    assert [depth.arrival - colour.arrival for colour, depth in pair_by_time(captures, 0, 1.15)] == [0] * 10


def test_pair_by_time_continues_after_a_live_clock_restart():
    times = [start + tick * PERIOD for start in (100, 0) for tick in range(10)]
    captures = [create_capture(is_depth, time) for time in times for is_depth in (False, True)]
    assert [depth.timestamp for _, depth in pair_by_time(captures, PERIOD, 0.15)] == times
