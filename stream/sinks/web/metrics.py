"""The stream's state as Prometheus metrics."""

import math
from collections.abc import Iterator

from prometheus_client import generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, HistogramMetricFamily, Metric
from prometheus_client.registry import Collector
from prometheus_client.utils import floatToGoString

from ...sources import State
from .status import WebState, build_status

CONTENT_TYPE = "text/plain; version=0.0.4; charset=utf-8"
PREFIX = "rgbd_saliency_"
LATENCY_BUCKETS = (0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.035, 0.05, 0.1, 0.2, 0.5, 1.0, math.inf)


def format_metrics(state: WebState, viewer_count: int) -> bytes:
    return generate_latest(_StreamCollector(state, viewer_count))


def _create_counter(name: str, description: str, *labels: str) -> CounterMetricFamily:
    return CounterMetricFamily(PREFIX + name, description, labels=["camera", *labels])


class _StreamCollector(Collector):
    def __init__(self, state: WebState, viewer_count: int) -> None:
        self._state, self._viewer_count = state, viewer_count

    def collect(self) -> Iterator[Metric]:
        frames = _create_counter("frames", "Results delivered.")
        drops = _create_counter("dropped_frames", "Frames dropped, by cause.", "cause")
        without_depth = _create_counter("frames_without_depth", "Frames that ran on colour alone.")
        reconnections = _create_counter("reconnections", "Camera reconnections.")
        stages = _create_counter("stage_seconds", "Latency spent in each stage.", "stage")
        encoded = _create_counter("encoded_pictures", "Live previews encoded for viewers.")
        states = GaugeMetricFamily(PREFIX + "camera_state", "1 for the current state.", labels=["camera", "state"])
        age = GaugeMetricFamily(PREFIX + "result_age_seconds", "Time since the latest result.", labels=["camera"])
        latency = HistogramMetricFamily(PREFIX + "latency_seconds", "From arrival to result.", labels=["camera"])

        reports = build_status(self._state, self._viewer_count)["cameras"]
        for report, camera in zip(reports, self._state.cameras.values(), strict=False):
            name, stage_seconds, bins = camera.name, dict(camera.stage_seconds), camera.latencies.list_bins()
            frames.add_metric([name], report["frames"])
            without_depth.add_metric([name], report["without_depth"])
            reconnections.add_metric([name], report["reconnections"])
            encoded.add_metric([name], camera.encoded_count)
            for cause, count in report["drops"].items():
                drops.add_metric([name, cause], count)
            for stage, seconds in stage_seconds.items():
                stages.add_metric([name, stage], seconds)
            for state in State:
                states.add_metric([name, str(state)], state == report["state"])
            if report["age_s"] is not None:
                age.add_metric([name], report["age_s"])
            buckets = [
                (floatToGoString(limit), sum(count for seconds, count in bins if seconds <= limit))
                for limit in LATENCY_BUCKETS
            ]
            latency.add_metric([name], buckets, sum(stage_seconds.values()))
        yield from (frames, drops, without_depth, reconnections, stages, encoded, states, age, latency)
        yield GaugeMetricFamily(PREFIX + "viewers", "Open pages and MJPEG clients.", self._viewer_count)
