import sys
from pathlib import Path

import pytest

from helpers.v4l2 import connect_webcam, run_with_device
from rgbd_saliency.stream import SaliencyError, State, Webcam
from rgbd_saliency.stream.sources import open_cameras, open_sources

pytestmark = pytest.mark.skipif(sys.platform != "linux" or Path("/dev/video987").exists(), reason="needs Linux")

SCRIPT = """
import os, sys
from helpers.v4l2 import connect_webcam
from helpers.waiting import wait_until
from rgbd_saliency.stream import SaliencyError, Webcam

path = sys.argv[1]
try:
    Webcam(path, (800, 600))
except SaliencyError as error:
    print(str(error).partition(" does ")[2])
webcam = Webcam(path, (1920, 1080), 60)
print(next(webcam.frames()).rgb.shape, 1 / webcam.frame_period)

webcam = Webcam(path)
frames = webcam.frames()
first = next(frames)
print(first.rgb.shape, (first.rgb[240, 320] > 127).tolist(), first.depth)
os.unlink(path)
wait_until(lambda: webcam.outage == "reconnecting")
connect_webcam(path)
wait_until(lambda: webcam.reconnections == 1)
print(next(frames).index > first.index, webcam.outage)
webcam.interrupt()
print(list(frames))
"""


@pytest.mark.integration
def test_webcam_selects_mode_and_reconnects(tmp_path):
    connect_webcam(tmp_path / "video0")
    assert run_with_device(tmp_path / "video0", SCRIPT).splitlines() == [
        "not support 800x600. Its nearest mode is `resolution=640x480`.",
        "(1080, 1920, 3) 60.0",
        "(480, 640, 3) [True, False, False] None",
        "True None",
        "[]",
    ]


@pytest.mark.parametrize("source", [987, "987", "/dev/video987", Path("/dev/video987")])
def test_open_sources_reports_missing_webcam(source):
    with pytest.raises(SaliencyError, match=r"/dev/video987 is not connected .*`wait=True`"):
        open_sources(source)


def test_webcam_rejects_file_that_is_not_a_device(tmp_path):
    (tmp_path / "notes").touch()
    with pytest.raises(SaliencyError, match="not a video capture device"):
        Webcam(tmp_path / "notes")


def test_webcam_waits_until_give_up():
    webcam = Webcam(987, wait=True, give_up=0)
    assert (webcam.name, webcam.outage) == ("video987", State.WAITING)
    with pytest.raises(SaliencyError, match="is not connected"):
        next(webcam.frames())


@pytest.mark.parametrize(
    ("names", "message"), [(["987", "/dev/video987"], "named twice"), (["012345678901"], "realsense:SERIAL")]
)
def test_open_cameras_rejects_invalid_names(names, message):
    with pytest.raises(SaliencyError, match=message):
        open_cameras(names)
