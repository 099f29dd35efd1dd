from types import SimpleNamespace

import pytest
from prometheus_client.parser import text_string_to_metric_families

from helpers.served import RedSquare, ServedStream
from helpers.waiting import wait_until
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.sinks.web.metrics import format_metrics
from rgbd_saliency.stream.sinks.web.status import WebState

pytestmark = pytest.mark.usefixtures("short_close_timeout")


@pytest.mark.integration
def test_metrics_agree_with_stream(tiny_model_path):
    camera = RedSquare()
    with ServedStream(tiny_model_path, camera) as served:
        served.wait_for_frames(5)
        camera.is_streaming.clear()
        wait_until(lambda: served.get_status()["cameras"][0]["age_s"] > 0.4)
        frames = served.stream.summary.frames
        assert [sample.value for sample in served.get_samples("frames_total")] == [frames]
        buckets = [sample.value for sample in served.get_samples("latency_seconds_bucket")]
        assert (buckets, buckets[-1]) == (sorted(buckets), frames)
        stages = sum(sample.value for sample in served.get_samples("stage_seconds_total"))
        assert [sample.value for sample in served.get_samples("latency_seconds_sum")] == [pytest.approx(stages)]
        assert [sample.labels["state"] for sample in served.get_samples("camera_state") if sample.value] == ["stalled"]


def test_metrics_count_latencies_in_cumulative_buckets(tiny_model_path):
    state = WebState()
    state.attach(SaliencyStream(RedSquare(), tiny_model_path, "cpu"))
    for seconds in (0.0004, 0.00099, 0.00101, 0.03, 7.0):
        state.add_result(SimpleNamespace(camera="front", latency=seconds, stages={"inference": seconds}))
    families = text_string_to_metric_families(format_metrics(state, 0).decode())
    samples = [sample for family in families for sample in family.samples if "le" in sample.labels]
    counts = {sample.labels["le"]: sample.value for sample in samples}
    assert [counts[limit] for limit in ("0.0005", "0.001", "0.002", "0.02", "0.035", "1.0", "+Inf")] == [
        1,
        2,
        3,
        3,
        4,
        4,
        5,
    ]


def test_metrics_and_status_identify_drop_causes(tiny_model_path):
    camera = RedSquare()
    camera.dropped, camera.overflow_count = 3, 2
    with ServedStream(tiny_model_path, camera) as served:
        expected = {"camera": 3, "source_queue": 2}
        counts = {sample.labels["cause"]: sample.value for sample in served.get_samples("dropped_frames_total")}
        assert counts.items() >= expected.items()
        assert served.get_status()["cameras"][0]["drops"].items() >= expected.items()
