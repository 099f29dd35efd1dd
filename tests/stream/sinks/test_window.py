"""A real window, on a virtual X server."""

import json
import os
import subprocess
import sys
import time
from types import SimpleNamespace

import pytest

from helpers.frames import SMALL_RIG, create_numbered_pair, record_with_sdk, synchronise_pairs
from helpers.waiting import wait_until
from rgbd_saliency.stream.sinks import has_display, window

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform != "linux", reason="needs Xvfb")]


@pytest.fixture
def display(monkeypatch):
    reader, writer = os.pipe()
    server = subprocess.Popen(["Xvfb", "-displayfd", str(writer)], pass_fds=[writer])
    os.close(writer)
    with os.fdopen(reader) as display_pipe:
        monkeypatch.setenv("DISPLAY", f":{display_pipe.readline().strip()}")
    yield server
    server.terminate()
    server.wait()


def connect_keyboard(title):
    search = ["xdotool", "search", "--sync", "--onlyvisible", "--name", f"^{title}$"]
    window_id = subprocess.check_output(search, text=True, timeout=120).split()[0]
    time.sleep(0.5)  # no event tells when Qt accepts keys
    return lambda key: subprocess.run(["xdotool", "windowfocus", "--sync", window_id, "key", key], check=True)


@pytest.mark.parametrize(
    ("key", "cameras", "title"), [("q", 1, "rgbd-saliency"), ("Escape", 2, "rgbd-saliency demo-2")]
)
def test_window_quit_key_ends_stream(key, cameras, title, display, start, tmp_path):
    process = start("run_stream.py", *["--camera", "demo"] * cameras)
    press_key = connect_keyboard(title)
    assert process.poll() is None
    press_key(key)
    output = process.communicate(timeout=60)[1]
    assert process.returncode == 0
    assert output.count("Latency") == cameras
    assert list(tmp_path.iterdir()) == []


def wait_for_stable_count(directory):
    counts = [-1]
    while len(counts) < 4 or len(set(counts[-4:])) > 1:
        assert len(counts) < 200
        time.sleep(0.15)
        counts.append(len(list(directory.glob("0*.png"))))
    return counts[-1]


def test_window_pauses_and_steps_file_source(display, start, tiny_model_path, tmp_path):
    record_with_sdk(tmp_path / "walk.db3", SMALL_RIG, synchronise_pairs(map(create_numbered_pair, range(20))))
    process = start(
        "run_stream.py", "--bag", "walk.db3", "--loop", "--show", "--masks", "masks", "--model", tiny_model_path
    )
    press_key = connect_keyboard("rgbd-saliency")
    press_key("space")
    paused_at = wait_for_stable_count(tmp_path / "masks")
    press_key("n")
    stepped_to = wait_for_stable_count(tmp_path / "masks")
    assert stepped_to - paused_at in (0, 1)  # the masks may have had the next frame already
    press_key("n")
    assert wait_for_stable_count(tmp_path / "masks") == stepped_to + 1
    press_key("space")
    wait_until(lambda: len(list(tmp_path.glob("masks/0*"))) > stepped_to + 10)
    press_key("space")
    process.terminate()
    assert "0 dropped" in process.communicate(timeout=60)[1]
    assert process.returncode == 0


def test_window_changes_style_of_paused_camera_that_keeps_streaming(display, start, tiny_model_path, tmp_path):
    start("run_stream.py", "--camera", "demo", "--masks", "masks", "--model", tiny_model_path)
    press_key = connect_keyboard("rgbd-saliency")
    press_key("space")
    press_key("8")  # redraws the frozen frame as a panel
    geometry = ["xdotool", "search", "--onlyvisible", "--name", "^rgbd-saliency$", "getwindowgeometry"]
    wait_until(lambda: "1280x320" in subprocess.check_output(geometry, text=True))
    before = len(list(tmp_path.glob("masks/0*")))
    wait_until(lambda: len(list(tmp_path.glob("masks/0*"))) > before + 20)


def test_has_display_is_false_after_server_exit(display):
    assert has_display()
    display.terminate()
    display.wait()
    assert not has_display()


def test_window_names_missing_qt_library(display, start, tmp_path, monkeypatch):
    (tmp_path / "libSM.so.6").touch()
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path))
    process = start("run_stream.py", "--camera", "demo")
    output = process.communicate(timeout=120)[1]
    assert (process.returncode, "sudo apt install libsm6`" in output) == (1, True), output


def test_status_overlay_shows_rate_and_median_latency_of_last_half_second(monkeypatch):
    overlay, clock, labels = window.StatusOverlay(), SimpleNamespace(now=0.0), []
    monkeypatch.setattr(window, "time", SimpleNamespace(perf_counter=lambda: clock.now))
    monkeypatch.setattr(window, "draw_label", lambda image, text, x, y: labels.append(text))
    for index, latency in enumerate([9, 0.002, 0.002, 0.002, 9, 0.004, 0.004, 0.004, 0.004]):
        clock.now, result = index / 8, SimpleNamespace(latency=latency)
        overlay.add_result(result, None)
        overlay.draw([], [], "")
    assert labels == ["8 fps   2.0 ms   0 dropped"] * 4 + ["8 fps   4.0 ms   0 dropped"]


FOLLOWING_PROGRAM = """
import itertools, sys
sys.path.insert(0, sys.argv[2])
from helpers.served import Replay, create_frame
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.sinks import ObjectLines, Window
boxes = (16, 64, 136, 184), (200, 80, 280, 160)
sources = [
    Replay(create_frame(*boxes, size=(320, 240), timestamp=index / 20) for index in itertools.count()) for _ in "ab"
]
sources[0].name, sources[1].name = "front", "rear"
SaliencyStream(sources, sys.argv[1], "cpu", sinks=[Window(), ObjectLines("objects.jsonl")], paced=True).run()
"""


def test_window_follows_object_by_click_and_key(display, start, tiny_model_path, root, tmp_path):
    def wait_for_targets(*expected_ids):
        def get_target_id(camera):
            line = (tmp_path / f"objects-{camera}.jsonl").read_text().rpartition("\n")[0].rpartition("\n")[2]
            return (json.loads(line)["target"] or {}).get("id")

        wait_until(lambda: (get_target_id("front"), get_target_id("rear")) == expected_ids)

    def run_xdotool(*arguments):
        search = "xdotool", "search", "--onlyvisible", "--name", "^rgbd-saliency rear$"
        return subprocess.check_output([*search, *map(str, arguments)], text=True)

    def click_at(x, y):
        run_xdotool("windowraise", "%1", "mousemove", "--window", "%1", x, y, "click", 1)

    (tmp_path / "program.py").write_text(FOLLOWING_PROGRAM)
    start(tmp_path / "program.py", tiny_model_path, root / "tests")
    press_key = connect_keyboard("rgbd-saliency rear")
    run_xdotool("windowsize", "--sync", "%1", 640, 480)
    click_at(480, 240)
    wait_for_targets(None, 2)
    press_key("f")
    wait_for_targets(None, 1)
    click_at(340, 40)
    wait_for_targets(None, None)
    press_key("8")
    wait_until(lambda: "960x240" in run_xdotool("getwindowgeometry"))
    press_key("space")
    click_at(320 + 76, 120)  # in the panel's second image
    press_key("space")
    wait_for_targets(None, 1)
    press_key("r")
    wait_for_targets(None, None)
