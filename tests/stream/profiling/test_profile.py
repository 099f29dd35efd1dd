import json
import re
import time
import tracemalloc
from itertools import groupby, pairwise
from types import SimpleNamespace

import numpy as np
import pytest
import warp as wp

from helpers.frames import SMALL_RIG, CollectingSink, NumberedSource, create_numbered_pair
from rgbd_saliency.stream import DemoCamera, Detector, Frame, SaliencyStream, Source, Summary
from rgbd_saliency.stream.inference import processor, program, slots
from rgbd_saliency.stream.objects.segmentation import extraction
from rgbd_saliency.stream.profiling import Profile
from rgbd_saliency.stream.profiling.report import RunContext
from rgbd_saliency.stream.stage_timer import StageTimer
from rgbd_saliency.support.file_registry import FileRegistry
from rgbd_saliency.support.warp_launch import bind_kernel

DELAY_MS = 20
DEVICE_STAGES = ["upload", *program.STAGES, "download"]


@wp.func_native("""
#if defined(__CUDA_ARCH__)
for (int step = 0; step < milliseconds; ++step) __nanosleep(1000000);
#endif
""")
def sleep_on_gpu(milliseconds: int): ...


@wp.kernel
def sleep_kernel(milliseconds: wp.array[int]):
    sleep_on_gpu(milliseconds[0])


def create_delay_step(engine):
    if engine == "tensorrt":
        return bind_kernel(
            sleep_kernel, 1, wp.array([2 * DELAY_MS], dtype=int, device="cuda")
        )  # a sleep may be half as long
    return lambda stream: stream.enqueue(sleep_on_host) if stream else sleep_on_host()


def sleep_on_host():
    time.sleep(DELAY_MS / 1000)


def run_profile(source, model, engine="cpu", **options):
    stream = SaliencyStream(source, model, engine, profile=True, **options)
    stream.run()
    return stream.profile.report()


def find_slowest_stage(report):
    """It ignores waiting, since frames queue behind the slow stage."""
    stages = {name: statistics["p50_ms"] for name, statistics in report["stages"].items() if name != "waiting"}
    assert max(stages.values()) > 0.9 * DELAY_MS
    return max(stages, key=stages.get)


@pytest.mark.integration
def test_stages_sum_to_measured_latency(tiny_model_path, engine):
    detector = Detector(tiny_model_path, engine, outputs=["overlay", "stages"])
    rgb, depth = create_numbered_pair(0, 1920, 1080)
    fractions = []
    for _ in range(9):
        started = time.perf_counter()
        prediction = detector.predict(rgb, depth)
        fractions.append(sum(prediction.stages.values()) / (time.perf_counter() - started))
        assert [stage for stage in prediction.stages if stage in DEVICE_STAGES] == DEVICE_STAGES
        assert min(prediction.stages.values()) >= 0
    assert 0.95 < np.median(fractions) <= 1


@pytest.mark.integration
@pytest.mark.parametrize("stage", program.STAGES)
def test_profile_attributes_program_delay_to_its_stage(stage, tiny_model_path, engine, monkeypatch):
    section, step = program.Section, create_delay_step(engine)
    monkeypatch.setattr(
        program,
        "Section",
        lambda name, steps, *rest: section(name, steps + [step] * (name == stage and not rest), *rest),
    )
    assert find_slowest_stage(run_profile(NumberedSource(8), tiny_model_path, engine, slots=1)) == stage


@pytest.mark.integration
@pytest.mark.parametrize("stage", ["upload", "download"])
def test_profile_attributes_copy_delay_to_its_stage(stage, tiny_model_path, engine, monkeypatch):
    copy, step = getattr(slots.Slot, f"_{stage}"), create_delay_step(engine)

    def copy_slowly(slot, *arguments):
        step(slot.stream.warp if hasattr(slot, "stream") else None)
        return copy(slot, *arguments)

    monkeypatch.setattr(slots.Slot, f"_{stage}", copy_slowly)
    assert find_slowest_stage(run_profile(NumberedSource(8), tiny_model_path, engine, slots=1)) == stage


@pytest.mark.parametrize(
    ("stage", "owner", "name"),
    [("staging", processor.Processor, "stage"), ("objects", extraction, "extract_instances")],
)
def test_profile_attributes_host_delay_to_its_stage(stage, owner, name, tiny_model_path, monkeypatch):
    original = getattr(owner, name)
    monkeypatch.setattr(owner, name, lambda *arguments: sleep_on_host() or original(*arguments))
    frames = [Frame(np.zeros((48, 64, 3), np.uint8), None) for _ in range(8)]  # tracking noise would be slower still
    assert find_slowest_stage(run_profile(iter(frames), tiny_model_path, slots=1, outputs="objects")) == stage


@pytest.mark.integration
@pytest.mark.parametrize("bottleneck", ["a sink", "reading source", "the reader's own code"])
def test_profile_names_slow_worker_as_bottleneck(bottleneck, tiny_model_path):
    def generate_frames():
        for frame in NumberedSource(50).frames():
            time.sleep(0.01 * (bottleneck == "reading source"))
            yield frame

    stream = SaliencyStream(
        generate_frames(), tiny_model_path, "cpu", sinks=[CollectingSink(0.01 * (bottleneck == "a sink"))], profile=True
    )
    for _ in stream:
        time.sleep(0.01 * (bottleneck == "the reader's own code"))
    report = stream.profile.report()
    assert f"{bottleneck}, busy" in report["bottleneck"]
    assert "inference" not in report["bottleneck"]
    assert report["workers"][bottleneck]["p50_ms"] >= 9.9


@pytest.mark.integration
@pytest.mark.parametrize(("rate", "reader_delay", "expected"), [(10, 0, "the source"), (100, 0.1, "the reader's own")])
def test_profile_does_not_name_inference_when_slots_are_idle(rate, reader_delay, expected, tiny_model_path):
    stream = SaliencyStream(DemoCamera((64, 48), rate), tiny_model_path, "cpu", frames=12, profile=True)
    for _ in stream:
        time.sleep(reader_delay)
    verdict = stream.profile.report()["bottleneck"]
    assert verdict.startswith(f"The rate is limited by {expected}")
    assert "inference" not in verdict


@pytest.mark.integration
def test_profile_finds_slowest_frame_after_warm_up(tiny_model_path, monkeypatch):
    stage = processor.Processor.stage

    def stage_slowly(self, frame):
        time.sleep({0: 0.5, 17: 0.25}.get(frame.index, 0))
        return stage(self, frame)

    monkeypatch.setattr(processor.Processor, "stage", stage_slowly)
    report = run_profile([Frame(*create_numbered_pair(n), index=n) for n in range(30)], tiny_model_path)
    assert (report["frames"], report["slowest"][0]["frame"], report["slowest"][0]["cause"]) == (25, 17, "staging")
    assert report["warm_up"]["latencies_ms"][0] > 500 > report["latency"]["max_ms"] > 250
    assert sum(statistics["share"] for statistics in report["stages"].values()) == pytest.approx(1, abs=1e-3)


@pytest.mark.parametrize(
    ("clock", "live", "clock_offset", "is_known"),
    [
        ("global_time", True, -0.04, True),
        ("global_time", True, 9, False),
        ("global_time", False, -0.04, False),
        ("hardware_clock", True, -0.04, False),
    ],
)
def test_profile_reports_sensor_delay_only_for_live_global_clock(clock, live, clock_offset, is_known, tiny_model_path):
    class Camera(Source):
        def frames(self):
            while not time.sleep(0.003):
                yield Frame(*create_numbered_pair(0), timestamp=time.time() + clock_offset, clock=clock)

    Camera.live = live
    delay = run_profile(Camera(), tiny_model_path, frames=10)["around"].get("sensor to host")
    assert 39 < delay["p50_ms"] < 80 if is_known else delay is None


@pytest.mark.integration
def test_profile_memory_is_bounded():
    profile = Profile()
    profile.run = RunContext({}, 1, False, 0.0, lambda: Summary(0, {}, 0, 0, 0, 0, 0, 0), FileRegistry())

    def add_frames(numbers):
        for number in numbers:
            timer = StageTimer()
            timer.add_stages(["inference"], [timer.timestamps[0] + 1e-5 * (number % 50), timer.timestamps[0] + 0.002])
            profile.add_result(SimpleNamespace(camera="a", frame=number, timer=timer))
            profile.add_span("sink", timer.timestamps[0])
        return tracemalloc.get_traced_memory()[0]

    tracemalloc.start()
    try:
        assert add_frames(range(9000)) > add_frames(range(9000, 27_000)) - 200_000
    finally:
        tracemalloc.stop()
    assert profile.report()["frames"] == 26_995


def test_profile_marks_every_host_stage_as_nvtx_range(tiny_model_path, monkeypatch):
    ended = []
    domain = SimpleNamespace(get_event_attributes=str, start_range=str, end_range=ended.append)
    monkeypatch.setattr("nvtx.get_domain", lambda name: domain)
    monkeypatch.setattr("nvtx.Domain", SimpleNamespace)
    (prediction,) = SaliencyStream(NumberedSource(1, SMALL_RIG), tiny_model_path, "cpu", profile=True)
    assert ended == prediction.timer.stages


@pytest.mark.integration
def test_profile_option_writes_every_format(command, tiny_model_path, tmp_path):
    names = "a.html", "a.json", "a.trace.json"
    arguments = [
        "stream",
        "--camera",
        "demo",
        "--camera",
        "demo",
        "--resolution",
        "64x48",
        "--fps",
        "200",
        "--frames",
        "30",
        "--objects",
        "<b>.jsonl",
    ]
    status, output = command(*arguments, f"--model={tiny_model_path}", *(f"--profile={name}" for name in names))
    page, report, trace = ((tmp_path / name).read_text("utf-8") for name in names)
    report, events = json.loads(report), [event for event in json.loads(trace)["traceEvents"] if event["ph"] == "X"]
    assert (status, report["version"], report["frames"]) == (0, 2, 50)
    assert report["bottleneck"] in output
    assert {"cpu", "gpu"} <= report["hardware"].keys()
    assert report["libraries"]["warp-lang"] == wp.__version__
    assert "&lt;b&gt;" in page
    assert "demo-2, slot 1" in page
    assert not re.search(r"<b>|<script|src=|href=|url\(", page)
    assert sum(event["name"] == "inference" for event in events) == 60
    for _, track in groupby(sorted(events, key=lambda event: (event["tid"], event["ts"])), lambda event: event["tid"]):
        assert all(first["ts"] + first["dur"] <= second["ts"] + 1e-4 for first, second in pairwise(track))


@pytest.mark.parametrize(
    ("options", "expected"),
    [
        ("--profile b.json --objects b.json", "b.json is used by the objects in b.json and the profile b.json"),
        ("--profile existing.json", "already exists"),
        ("--profile a.txt", "Cannot save a profile as a.txt"),
    ],
)
def test_profile_option_rejects_invalid_path(options, expected, command, tiny_model_path, tmp_path):
    (tmp_path / "existing.json").touch()
    status, output = command("stream", "--camera=demo", f"--model={tiny_model_path}", *options.split())
    assert status != 0
    assert expected in output


def test_profile_identifies_drop_causes(tmp_path):
    profile, summary = Profile(), Summary(0, {"camera": 3, "slot_queue": 2}, 0, 0, 0, 0, 0, 0)
    profile.run = RunContext({"engine": "none"}, 1, False, 0.0, lambda: summary, FileRegistry())
    profile.save(tmp_path / "drops.html")
    assert profile.report()["drops"] == {"camera": 3, "slot_queue": 2}
    assert "dropped by the slot queue<dd>2" in (tmp_path / "drops.html").read_text("utf-8")


def test_profile_reports_run_that_ends_in_warm_up(tiny_model_path, tmp_path):
    stream = SaliencyStream(NumberedSource(2), tiny_model_path, profile=True)
    stream.run()
    stream.profile.save(tmp_path / "short.html")
    assert "ended during its warm-up" in str(stream.profile)
    assert "ended during its warm-up" in (tmp_path / "short.html").read_text("utf-8")
