"""The benchmark's tables must be complete and consistent. Speed itself is not tested."""

import json
import re

import pytest

from helpers.frames import write_labelled_scene
from helpers.tiny_model import create_tiny_model, save_model
from rgbd_saliency.benchmarks.replay import FORMATS
from rgbd_saliency.stream.look import STYLES
from rgbd_saliency.support.defaults import DEFAULT_MODEL


@pytest.fixture
def run_benchmark(command, tiny_model_path, monkeypatch):
    monkeypatch.setattr("rgbd_saliency.benchmarks.comparison.ROUNDS", 2)

    def run_benchmark(options, model=tiny_model_path):
        status, output = command("benchmark", "--model", model, "--size", "64x48", "--frames", 5, *options.split())
        assert status == 0, output
        return output

    return run_benchmark


def parse_rows(output):
    """The numbers in each table row, by the row's name."""
    rows = re.findall(r"^ +(\S.*?) {2,}([-+]?\d[-+\d./ ]*)$", output, re.MULTILINE)
    return {name: [float(cell) for cell in cells.replace("/", " ").split()] for name, cells in rows}


@pytest.mark.integration
def test_benchmark_compares_every_candidate_with_baseline(run_benchmark):
    output = run_benchmark("--engine cpu --paced-seconds 0.02 --fps 500")
    assert "64x48, " in output
    rows, paced_rows = map(parse_rows, output.split("At 500 fps"))
    (baseline_name, baseline), *others = rows.items()
    assert baseline_name.startswith("baseline, ONNX Runtime")
    # A stream has no back-to-back latency, and the lower bound has no paced one.
    assert {name: len(cells) for name, cells in others} == {
        "baseline, without spinning": 6,
        "baseline, on our engine": 6,
        "Detector.predict": 6,
        "SaliencyStream, 1 slot": 2,
        "SaliencyStream, 2 slots": 2,
        "lower bound: the engine": 6,
    }
    for fps, ratio, *_ in rows.values():
        assert ratio == pytest.approx(fps / baseline[0], rel=0.01, abs=0.01)
    assert list(paced_rows) == list(rows)[:-1]
    baseline_p50, baseline_p99, _, _, baseline_cpu, _ = paced_rows[baseline_name]
    for p50, p99, p50_ratio, p99_ratio, cpu_ms, cpu_ratio in paced_rows.values():
        expected = [baseline_p50 / p50, baseline_p99 / p99, baseline_cpu / cpu_ms]
        assert [p50_ratio, p99_ratio, cpu_ratio] == pytest.approx(expected, rel=0.1, abs=0.01)


@pytest.mark.integration
def test_benchmark_json_reports_each_setup_with_accuracy(run_benchmark, command, tiny_model_path, tmp_path):
    write_labelled_scene(tmp_path / "scene", 2)
    options = "--engine cpu --precision fp32 --data scene --json"
    _, evaluation = command("evaluate", "--model", tiny_model_path, *options.split())
    expected = json.loads(evaluation.splitlines()[0])["sets"]["scene"]["s_measure"]
    fp16, fp32 = json.loads(run_benchmark(f"--precision fp16 {options} --slots 3 --paced-seconds 0"))["comparisons"]
    assert "FP32" in fp32["engine"]
    assert fp32["accuracy"]["scene"]["s_measure"] == expected
    assert [row["name"] for row in fp16["rows"][1:]] == [
        "usual script, without spinning",
        "usual script, on our engine",
        "Detector.predict",
        "SaliencyStream, 3 slots",
        "floor: the engine",
    ]


@pytest.mark.long
def test_benchmark_adds_fp32_rows_for_an_int8_engine(run_benchmark):
    output = run_benchmark("--engine cpu --slots 2 --paced-seconds 0 --json", DEFAULT_MODEL)
    (comparison,) = json.loads(output)["comparisons"]
    expected = ["Detector.predict, FP32", "SaliencyStream, 2 slots, FP32"] if "INT8" in comparison["engine"] else []
    assert [row["name"] for row in comparison["rows"][1:] if row["name"].endswith("FP32")] == expected


@pytest.mark.integration
def test_benchmark_does_not_score_unregistered_onnx_file(run_benchmark, tmp_path):
    model = create_tiny_model()
    model.ClearField("metadata_props")
    write_labelled_scene(tmp_path / "set", 1)
    output = run_benchmark("--paced-seconds 0 --data set", save_model(model, tmp_path / "external.onnx").name)
    assert "MAE" not in output
    assert "only timed" in output
    assert "64x48, external.onnx" in output
    assert parse_rows(output)["SaliencyStream, 2 slots"][0] > 0


@pytest.mark.integration
def test_benchmark_overhead_times_detector_and_stream(run_benchmark):
    rows = parse_rows(run_benchmark("--overhead"))
    assert [name.split(",")[0] for name in rows] == ["Detector.predict", "SaliencyStream", "SaliencyStream"]
    assert all(0 < p50 <= p99 for p50, p99 in rows.values())


@pytest.mark.long
def test_benchmark_startup_times_each_command_warm_and_cold(run_benchmark, monkeypatch):
    monkeypatch.setattr("rgbd_saliency.benchmarks.startup.ROUNDS", 1)
    rows = parse_rows(run_benchmark("--startup --engine cpu"))
    assert list(rows) == ["baseline, a bag", "stream, the demo camera", "stream, a bag", "Detector"]
    for warm_overlay, warm_exit, cold_overlay, cold_exit in rows.values():
        assert 0 < warm_overlay <= warm_exit
        assert 0 < cold_overlay <= cold_exit


@pytest.mark.integration
def test_benchmark_replay_reports_rates_of_each_format(run_benchmark, monkeypatch):
    formats = dict(list(FORMATS.items())[-4:-1])
    monkeypatch.setattr("rgbd_saliency.benchmarks.replay.FORMATS", formats)
    rows = parse_rows(run_benchmark("--replay"))
    assert list(rows) == list(formats)
    for reader_fps, source_fps, source_ratio, script_fps, stream_fps, stream_ratio, *lower_bound in rows.values():
        assert min(reader_fps, source_fps, script_fps, stream_fps, *lower_bound) > 0
        assert source_ratio == pytest.approx(source_fps / reader_fps, rel=0.05, abs=0.06)
        assert stream_ratio == pytest.approx(stream_fps / script_fps, rel=0.05, abs=0.06)
    assert len(rows["ROS 2 .mcap, zstd"]) == 7


@pytest.mark.integration
def test_benchmark_align_reports_speedup_over_sdk(run_benchmark):
    rows = parse_rows(run_benchmark("--align"))
    assert list(rows)[:3] == ["rs.align", "align_depth, pinhole", "align_depth, with a colour lens"]
    for milliseconds, ratio in list(rows.values())[:3]:
        assert ratio == pytest.approx(rows["rs.align"][0] / milliseconds, rel=0.2, abs=0.06)


@pytest.mark.integration
def test_benchmark_outputs_reports_each_style_and_sink(run_benchmark):
    rows = parse_rows(run_benchmark("--outputs"))
    outputs = ["the mask alone", "the mask, not guided", "objects, not drawn", *STYLES]
    assert list(rows) == [*outputs, "--video", "--masks", "--labels", "--objects"]
    assert all(cells[0] > 0 for cells in rows.values())
    for milliseconds, added in map(rows.get, outputs):
        assert added == pytest.approx(milliseconds - rows["the mask alone"][0], abs=0.002)


@pytest.mark.integration
def test_benchmark_objects_compares_each_scene_with_baseline(run_benchmark):
    rows = parse_rows(run_benchmark("--objects --seeds 0 --size 160x120").partition("160x120")[2])
    assert list(rows) == ["salient, baseline", "salient", "table, baseline", "table"]
    for objects_ms, head_ms, total_ms, *_ in rows.values():
        assert total_ms == pytest.approx(objects_ms + head_ms, abs=0.02)
    assert rows["table, baseline"][3] == 1
    assert rows["table, baseline"][5] > 0.5


@pytest.mark.long
def test_benchmark_objects_scores_tracking(run_benchmark, monkeypatch):
    monkeypatch.setattr("rgbd_saliency.benchmarks.tracking.SCENARIOS", ["crossing"])
    rows = parse_rows(run_benchmark("--objects").partition("Tracking")[2])
    assert list(rows) == ["crossing, true labels", "crossing, no depth", "crossing, pipeline"]
    for idf1, _, followed_count, target_count, _ in rows.values():
        assert 0 <= idf1 <= 1
        assert followed_count <= target_count
    assert rows["crossing, true labels"][0] > 0.9


@pytest.mark.integration
def test_benchmark_cameras_processes_frames_of_each_source(run_benchmark):
    output = run_benchmark("--cameras 3 --fps 90")
    assert "3 sources at 90 fps" in output
    assert re.search(r"\b15 frames\b", output)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ("--engine gpu", "--engine: Choose from auto, tensorrt, cpu."),
        ("--precision int4", "--precision: Choose from fp16, fp32."),
        ("--slots 9", "--slots: Choose from 1 to 8."),
        ("--fps 0", "--fps: Choose from 1 to 1000."),
        ("--size 66x48", "--size: The SDK's alignment needs sides that are multiples of 4."),
        ("--align --replay", "Pass one of --replay, --align"),
        ("--align --json", "and no --json or --data"),
    ],
)
def test_benchmark_rejects_invalid_options(options, message, command):
    status, output = command("benchmark", *options.split())
    assert status == 2
    assert message in " ".join(output.replace("│", " ").split())
