"""How a run of the real program ends: by a signal at any moment, or on a full disk."""

import json
import os
import random
import re
import signal
import subprocess
import sys
import time
from pathlib import Path

import av
import cv2
import pytest

from helpers.waiting import wait_for_signal_handlers, wait_until
from rgbd_saliency.stream import Recording

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")]

OUTPUTS = {"--video": "out.mp4", "--masks": "masks", "--objects": "objects.jsonl", "--record": "out.db3"}
OUTPUT_ARGUMENTS = [part for option in OUTPUTS.items() for part in option]
STOP_SIGNALS = signal.SIGINT, signal.SIGTERM, signal.SIGHUP


def count_stored_frames(directory):
    """For each output that is there. Every frame of it must open."""

    def in_video(path):
        with av.open(path) as video:
            return len(list(video.decode()))

    readers = {
        "--video": in_video,
        "--masks": lambda path: len([cv2.imread(mask).shape for mask in path.iterdir()]),
        "--objects": lambda path: len([json.loads(line) for line in path.read_text().splitlines()]),
        "--record": lambda path: len(list(Recording(path).frames())),
    }
    return {
        option: readers[option](directory / name) for option, name in OUTPUTS.items() if (directory / name).exists()
    }


def signal_until_exit(process, stop):
    deadline = time.monotonic() + 60
    while process.poll() is None and time.monotonic() < deadline:
        process.send_signal(stop)
        time.sleep(0.005)
    output = process.stderr.read()
    assert process.poll() == 0, output
    assert not re.search("Traceback|Error|terminate|did not stop", output), output
    return output


@pytest.mark.parametrize("stop", STOP_SIGNALS)
def test_repeated_signals_leave_complete_files(stop, start, tiny_model_path, tmp_path):
    process = start(
        "run_stream.py", "--camera", "demo", "--model", tiny_model_path, *OUTPUT_ARGUMENTS, "--profile", "profile.json"
    )
    wait_until(lambda: len(list(tmp_path.glob("masks/0*.png"))) >= 10)
    frames = int(re.search(r"^(\d+) frames, ", signal_until_exit(process, stop), re.MULTILINE)[1])
    retained = count_stored_frames(tmp_path)
    assert retained.pop("--record") >= frames >= 10
    assert retained == dict.fromkeys(["--video", "--masks", "--objects"], frames)
    assert json.loads((tmp_path / "profile.json").read_text())["frames"] > 0
    assert len(list(tmp_path.iterdir())) == 5


@pytest.mark.parametrize(
    "seed", [pytest.param(seed, marks=[pytest.mark.long] * (seed % 20 > 0)) for seed in range(100)]
)
def test_signal_during_startup_leaves_no_partial_file(seed, start, tmp_path):
    process = start("run_stream.py", "--camera", "demo", *OUTPUT_ARGUMENTS)
    wait_for_signal_handlers(process)
    time.sleep((seed + random.Random(seed).random()) / 100 * 2.5)
    signal_until_exit(process, STOP_SIGNALS[seed % 3])
    assert all(count_stored_frames(tmp_path).values())
    assert {path.name for path in tmp_path.iterdir()} <= set(OUTPUTS.values())


@pytest.mark.parametrize(
    ("arguments", "stop", "delay"),
    [
        ("build --output a.plan", signal.SIGTERM, 0),
        ("build --output a.plan", signal.SIGINT, 1),
        ("calibrate refine --camera demo --frames 300", signal.SIGINT, 0),
        ("calibrate check --camera demo --frames 300", signal.SIGTERM, 3),
    ],
)
def test_interrupted_command_exits_with_signal_status(arguments, stop, delay, start, tmp_path):
    process = start(Path(sys.executable).with_name("rgbd-saliency"), *arguments.split())
    wait_for_signal_handlers(process)
    time.sleep(delay)
    process.send_signal(stop)
    assert process.communicate(timeout=60)[1].endswith("Stopped.\n")
    assert (process.returncode, list(tmp_path.iterdir())) == (128 + stop, [])


@pytest.mark.parametrize(
    ("arguments", "expected_status", "expected_message"),
    [
        ("stream --camera demo --objects - >&-", 1, "Standard output is closed"),
        ("calibrate show --camera demo >&-", 1, "Standard output is closed"),
        ("calibrate show --camera demo >/dev/full", 1, "Cannot write standard output: No space"),
        ("calibrate show --camera demo | true", 0, ""),
        ('stream --camera demo --model "$1" --frames 2 --objects a.jsonl <&- >&- 2>&-', 0, ""),
    ],
)
def test_command_handles_unwritable_standard_streams(
    arguments, expected_status, expected_message, tiny_model_path, tmp_path
):
    program = Path(sys.executable).with_name("rgbd-saliency")
    command = "bash", "-o", "pipefail", "-c", f'"$0" {arguments}', program, tiny_model_path
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert (process.returncode, expected_message in process.stderr) == (expected_status, True), process.stderr
    assert not re.search("Traceback|Exception", process.stderr)


def test_signal_ends_run_blocked_on_pipe(start, tiny_model_path, tmp_path):
    os.mkfifo(tmp_path / "pipe")
    process = start(
        "run_stream.py", "--camera", "demo", "--model", tiny_model_path, "--objects", "pipe", "--video", "out.mp4"
    )
    wait_until((tmp_path / "out.mp4").exists)
    process.terminate()
    assert "Error: Cannot finish the objects in pipe" in process.communicate(timeout=60)[1]
    assert process.returncode == 1
    assert count_stored_frames(tmp_path)["--video"] > 0


def test_signal_in_destructor_is_redelivered():
    program = """
import signal, time
from rgbd_saliency.cli import main, stream
class Unlucky:
    def __del__(self):
        signal.raise_signal(signal.SIGTERM)
stream.stream = lambda: Unlucky() is None or time.sleep(1) or print("went on")
main.main("stream")
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "", "Stopped.\n")


@pytest.mark.parametrize(
    ("option", "kilobytes"), [("--video", 100), ("--masks", 40), ("--objects", 8), ("--record", 3000)]
)
def test_full_disk_leaves_readable_output(option, kilobytes, tiny_model_path, root, tmp_path):
    """On a real file system of that size, which only this run can see."""
    script = f'mount -t tmpfs -o size={kilobytes}k disk disk || exit 9; "$@"; status=$?; cp -r disk/. .; exit $status'
    (tmp_path / "disk").mkdir()
    run = sys.executable, root / "run_stream.py", "--camera", "demo", "--resolution", "128x96", "--fps", "200"
    command = (
        "unshare",
        "-rm",
        "sh",
        "-c",
        script,
        "sh",
        *run,
        "--model",
        tiny_model_path,
        option,
        f"disk/{OUTPUTS[option]}",
    )
    done = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    if done.returncode == 9 or done.stderr.startswith("unshare:"):
        pytest.skip("may not mount a file system")
    assert done.returncode == 1
    assert re.search(rf"Error: Cannot write .*{OUTPUTS[option]}.*(No space left|disk is full)", done.stderr), (
        done.stderr
    )
    assert count_stored_frames(tmp_path)[option] > 3
