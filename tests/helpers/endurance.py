"""A program that repeats one job and prints what it holds at each tenth of the way: `JOB MODEL COUNT`.

It has a process of its own, where memory that other tests have freed cannot hide a leak. It never collects garbage by
hand, as a user's program does not.
"""

import itertools
import json
import re
import sys
import threading
from contextlib import suppress
from pathlib import Path
from urllib.request import urlopen

import numpy as np
import pyrealsense2

from helpers.plugged_camera import PluggedCamera, create_steady_frames
from helpers.served import Viewer
from helpers.waiting import wait_until
from rgbd_saliency.stream import CameraSettings, Frame, RealSenseCamera, Recorder, SaliencyStream
from rgbd_saliency.stream.look import STYLES
from rgbd_saliency.stream.sinks import MaskFolder, ObjectLines, VideoFile, WebView
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig
from rgbd_saliency.stream.sources.realsense import connection
from rgbd_saliency.support import concurrency


def measure_resources():
    """Libraries' pages are left out, as the system takes those back at will."""
    kilobytes = int(re.search(r"RssAnon:\s*(\d+)", Path("/proc/self/status").read_text())[1])
    threads, descriptors = (len(list(Path(f"/proc/self/{name}").iterdir())) for name in ("task", "fd"))
    return {"megabytes": round(kilobytes / 1000, 1), "threads": threads, "descriptors": descriptors}


def create_all_outputs():
    sinks = [WebView(port=0), VideoFile("out.mkv", True), MaskFolder("masks", True), ObjectLines("objects.jsonl", True)]
    return {"sinks": sinks, "record": Recorder("out.db3", True), "profile": True, "outputs": ["depth"]}


def frames(model, count):
    """One stream with every output, a viewer and a style that keeps changing."""
    rig, outputs, pairs = (
        create_d435_like_rig(32, 24),
        create_all_outputs(),
        [render_square(index) for index in range(32)],
    )
    source = (Frame(*pairs[n // 3 % 32], rig=rig, timestamp=n / 30, name=str(n % 100)) for n in itertools.count())
    view, styles = outputs["sinks"][0], itertools.cycle(STYLES)
    with SaliencyStream(source, model, "cpu", **outputs) as stream:
        threading.Thread(target=watch, args=[view], daemon=True).start()
        for number in range(count):
            assert next(stream).frame == number
            if number % 500 == 0:
                stream.look = next(styles)
                urlopen(f"{view.url}metrics").close()
            yield
        assert stream.summary.drops == {}


def render_square(left):
    """It crosses the view and leaves, so ids keep coming and going."""
    rgb, depth = np.zeros((24, 32, 3), np.uint8), np.full((24, 32), 3000, np.uint16)
    rgb[8:16, left : left + 8], depth[9:15, left : left + 6] = (255, 0, 0), 1000
    return rgb, depth


def watch(view):
    viewer = Viewer()
    viewer.connect(f"ws://127.0.0.1:{view.port}/live")
    with suppress(Exception):  # until the stream ends
        while True:
            viewer.request_preview()


def cycles(model, count):
    """A camera, an engine and every output, opened and closed."""
    with PluggedCamera() as plugged:
        for _ in range(count):
            assert SaliencyStream(create_camera(), model, "cpu", frames=3, **create_all_outputs()).run().frames == 3
            assert not plugged.is_open
            yield


def stalls(model, count):
    """A camera that falls silent and comes back. Every other time it is unplugged too."""
    connection.STREAM_TIMEOUT_SECONDS, concurrency.INITIAL_BACKOFF_SECONDS = 0.3, 0.02
    plugged = PluggedCamera().__enter__()
    with SaliencyStream(create_camera(), model, "cpu", **create_all_outputs()) as stream:
        for number in range(count):
            plugged.create_pushes = create_steady_frames
            wait_until(lambda: stream.read(0.02) and stream.state == "streaming")
            assert stream.summary.reconnections >= number
            yield
            plugged.create_pushes = lambda tick: []
            wait_until(lambda: not stream.read(0.02) and stream.state == "reconnecting")
            if number % 2:
                plugged.__exit__()
                plugged = PluggedCamera().__enter__()
    plugged.__exit__()


def create_camera():
    return RealSenseCamera("012345", settings=CameraSettings(warm_up=0))


if __name__ == "__main__":
    context = pyrealsense2.context()
    pyrealsense2.context = lambda: context
    job, count = globals()[sys.argv[1]], int(sys.argv[3])
    print(
        json.dumps(
            [measure_resources() for done, _ in enumerate(job(sys.argv[2], count), 1) if done % (count // 10) == 0]
        )
    )
