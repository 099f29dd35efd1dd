from types import SimpleNamespace

import pytest

from rgbd_saliency.stream.stats import SourceStats


def create_result(started_at, latency=0.01, has_depth=True, skew=0.0):
    timer = SimpleNamespace(processing_started_at=started_at)
    return SimpleNamespace(latency=latency, has_depth=has_depth, skew=skew, timer=timer)


@pytest.mark.parametrize(
    ("delivery_times", "expected_rate"),
    [([1.05], 20), ([1.05, 1.0501], 40), ([1.01, 1.11], 10)],  # one frame; two slots together; a slow camera
)
def test_summary_rate_of_short_run(delivery_times, expected_rate, monkeypatch):
    clock = SimpleNamespace(perf_counter=iter(delivery_times).__next__)
    monkeypatch.setattr("rgbd_saliency.stream.stats.time", clock)
    stats = SourceStats()
    for _ in delivery_times:
        stats.add(create_result(started_at=1.0), 1 / 30)
    assert stats.summarise({}).frames_per_second == pytest.approx(expected_rate, rel=0.01)


def test_summary_reports_rate_percentiles_and_drop_causes(monkeypatch):
    clock = iter(range(1, 101))
    monkeypatch.setattr("rgbd_saliency.stream.stats.time", SimpleNamespace(perf_counter=lambda: next(clock) / 25))
    stats = SourceStats()
    for number in range(1, 101):
        stats.add(create_result(0.03, number / 1000, number > 2, 0.1 if number < 6 else 0.0), 1 / 30)
    summary = stats.summarise({"camera": 4, "slot_queue": 0})
    assert (summary.p50_ms, summary.p95_ms, summary.p99_ms) == pytest.approx((50, 95, 99), rel=0.003)
    assert (summary.without_depth, summary.skewed) == (2, 3)
    assert str(summary).startswith("100 frames, 4 dropped (camera 4), 25.0 fps\nLatency: p50 ")


def test_summary_of_empty_run_has_no_rate():
    assert str(SourceStats().summarise({})) == "0 frames, 0 dropped"
