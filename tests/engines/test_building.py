"""Real builds and exports, in processes that are stopped, killed or run concurrently."""

import random
import signal
import sys
import time
from contextlib import suppress
from subprocess import TimeoutExpired

import numpy as np
import pytest

from helpers.waiting import wait_for_signal_handlers
from rgbd_saliency.engines.model_source import get_onnx_path
from rgbd_saliency.engines.tensorrt.plan_cache import get_cached_plan
from rgbd_saliency.engines.tensorrt.plans import Plan
from rgbd_saliency.engines.validation import compute_fp32_maps

pytestmark = [
    pytest.mark.integration,
    pytest.mark.usefixtures("empty_cache"),
    pytest.mark.skipif(sys.platform != "linux", reason="sends Linux's signals"),
]
TIMEOUT_SECONDS = 20
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM


def read_until(process, text):
    assert any(text in line for line in process.stderr)


def wait_for_success(process):
    output = process.communicate(timeout=600)[1]
    assert process.returncode == 0, output
    return output


def list_partial_files(directory):
    return [path.name for path in directory.rglob(".*")]


def stop_process(process, number):
    process.send_signal(number)
    output = process.communicate(timeout=TIMEOUT_SECONDS)[1]
    assert not any(word in output for word in ("Traceback", "Error", "Abort", "terminate", "Exception")), output
    return process.returncode


@pytest.mark.parametrize("number", STOP_SIGNALS)
def test_stopped_build_leaves_no_files(number, start, empty_cache, tmp_path):
    process = start("build_engine.py", "--output", "lite.plan")
    read_until(process, "Building an engine")
    assert stop_process(process, number) == 128 + number
    assert {path.suffix for path in tmp_path.rglob("*") if path.is_file()} <= {".lock"}


def test_killed_builder_releases_its_lock_to_one_waiter(start, tiny_model_path, empty_cache, tmp_path):
    path = get_cached_plan(tiny_model_path, "fp16").path
    path.unlink()
    (tmp_path / "lock_owner.py").write_text(
        "import sys, time, pathlib\nfrom rgbd_saliency.engines import cache\n"
        "def stall(*_):\n    print('writing', file=sys.stderr, flush=True)\n    time.sleep(600)\n"
        "pathlib.Path.replace = stall\n"
        "with cache.lock_entry(path := pathlib.Path(sys.argv[1])):\n    cache.write_files({path: b'half a plan'})"
    )
    lock_owner = start(tmp_path / "lock_owner.py", path)
    read_until(lock_owner, "writing")
    waiters = [
        start("build_engine.py", "--model", tiny_model_path, "--output", f"{number}.plan") for number in range(2)
    ]
    for waiter in waiters:
        read_until(waiter, "Waiting for another process")
    assert list_partial_files(empty_cache)
    lock_owner.kill()
    assert "".join(map(wait_for_success, waiters)).count("Building an engine") == 1
    assert Plan.read(tmp_path / "0.plan").data == Plan.read(tmp_path / "1.plan").data == Plan.read(path).data
    assert list_partial_files(tmp_path) == []


@pytest.mark.long
@pytest.mark.parametrize("count", [2, 4])
def test_concurrent_processes_export_and_build_once(count, start, fixture_directory, empty_cache, tmp_path):
    checkpoint = fixture_directory / "checkpoint-1.safetensors"
    processes = [start("build_engine.py", "--model", checkpoint, "--output", f"{index}.plan") for index in range(count)]
    assert "".join(map(wait_for_success, processes)).count("Building an engine") == 1
    assert len({Plan.read(tmp_path / f"{index}.plan").sha256 for index in range(count)}) == 1
    assert (len(list(empty_cache.glob("*.onnx"))), list_partial_files(tmp_path)) == (1, [])
    assert_reference_maps(get_onnx_path(checkpoint), fixture_directory)


def assert_reference_maps(model, fixture_directory):
    actual, expected = (
        np.stack(list(compute_fp32_maps(path).values())) for path in (model, fixture_directory / "model-1.onnx")
    )
    assert np.abs(actual - expected).max() < 0.01


def start_with_handlers(start, arguments):
    wait_for_signal_handlers(process := start(*arguments))
    return process


@pytest.mark.long
@pytest.mark.parametrize("task", ["build", "export", "stream"])
def test_signal_at_a_random_time_leaves_the_cache_usable(task, start, fixture_directory, tmp_path, monkeypatch):
    checkpoint = fixture_directory / "checkpoint-1.safetensors"
    arguments = {
        "build": ("build_engine.py", "--output", "out.plan", "--overwrite"),
        "export": ("build_engine.py", "--model", checkpoint, "--output", "out.onnx", "--overwrite"),
        "stream": ("run_stream.py", "--camera", "demo", "--model", checkpoint, "--frames", 1, "--objects", "/dev/null"),
    }[task]
    arguments += ("--overwrite",) * (task == "stream")
    monkeypatch.setenv("RGBD_SALIENCY_CACHE", str(tmp_path / "first"))
    process, start_time = start_with_handlers(start, arguments), time.monotonic()
    wait_for_success(process)
    seconds, rng = time.monotonic() - start_time, random.Random(0)

    monkeypatch.setenv("RGBD_SALIENCY_CACHE", str(cache := tmp_path / "cache"))
    for index, fraction in enumerate(sorted(rng.uniform(0, 0.9) for _ in range(9))):
        for output in tmp_path.glob("out.*"):
            output.unlink()
        process, number = start_with_handlers(start, arguments), (*STOP_SIGNALS, signal.SIGKILL)[index % 3]
        with suppress(TimeoutExpired):
            process.wait(fraction * seconds)  # once the cache is warm, it may finish first
        status = stop_process(process, number)
        assert status in (0, -number, 128 + number)
        assert number not in STOP_SIGNALS or list_partial_files(tmp_path) == []
    wait_for_success(start(*arguments))
    assert list_partial_files(cache) == []
    if task == "build":
        assert Plan.read(tmp_path / "out.plan").reference == Plan.read(next(tmp_path.glob("first/*.plan"))).reference
    else:
        assert_reference_maps(get_onnx_path(checkpoint), fixture_directory)
