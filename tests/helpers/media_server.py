"""MediaMTX on loopback, and a thread that publishes indexed frames."""

import itertools
import json
import os
import shutil
import socket
import subprocess
import sys
import threading
from contextlib import contextmanager
from pathlib import Path
from types import SimpleNamespace

import pytest

from helpers.videos import create_indexed_image
from helpers.waiting import wait_until
from rgbd_saliency.stream.sinks import VideoPublisher

PASSWORD = "s3cr3t-passw0rd"
LISTENERS = "api metrics pprof playback rtsp rtmp hls webrtc srt"


def find_free_port(kind=socket.SOCK_STREAM):
    with socket.socket(type=kind) as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


class MediaServer:
    """It has one listener, for `scheme`, and requires a password."""

    def __init__(self, directory, scheme="rtsp"):
        search_path = os.pathsep.join([str(Path(sys.prefix, "mediamtx/bin")), os.environ["PATH"]])
        self._program = shutil.which("mediamtx", path=search_path)
        if not self._program:
            pytest.skip("needs mediamtx, which `make test` installs with micromamba")
        self.port = find_free_port(socket.SOCK_DGRAM if scheme == "srt" else socket.SOCK_STREAM)
        self._scheme, self._directory = scheme, directory
        user = {"user": "user", "pass": PASSWORD, "permissions": [{"action": "publish"}, {"action": "read"}]}
        config = {name: name == scheme for name in LISTENERS.split()} | {
            f"{scheme}Address": f"127.0.0.1:{self.port}",
            "rtspTransports": ["tcp"],
            "authInternalUsers": [user],
            "paths": {"all_others": {"srtPublishPassphrase": PASSWORD, "srtReadPassphrase": PASSWORD}},
        }
        (directory / "mediamtx.yml").write_text(json.dumps(config))

    def get_url(self, action, password=PASSWORD):
        address = f"127.0.0.1:{self.port}"
        return {
            "rtsp": f"rtsp://user:{password}@{address}/live",
            "rtmp": f"rtmp://{address}/live?user=user&pass={password}",
            "srt": f"srt://{address}?streamid={action}:live:user:{password}&passphrase={PASSWORD}",
        }[self._scheme]

    def read_log(self):
        return (self._directory / "mediamtx.log").read_text()

    def wait_for_publisher(self):
        wait_until(lambda: "is publishing to path" in self.read_log())

    def start(self):
        with (self._directory / "mediamtx.log").open("w") as log:
            self.process = subprocess.Popen([self._program, "mediamtx.yml"], cwd=self._directory, stdout=log)
        wait_until(lambda: f"127.0.0.1:{self.port}" in self.read_log() or self.process.poll() is not None)
        assert self.process.poll() is None, self.read_log()

    def stop(self):
        self.process.kill()
        self.process.wait()

    def __enter__(self):
        self.start()
        return self

    def __exit__(self, *_):
        self.stop()


@contextmanager
def publish_frames(url, create_image=lambda index: create_indexed_image(index % 256)):
    """Yields a publisher that receives 50 frames a second."""
    publisher, stop_event = VideoPublisher(url), threading.Event()

    def write_frames():
        for index in itertools.count():
            publisher.write(SimpleNamespace(picture=create_image(index)))
            if stop_event.wait(0.02):
                return

    thread = threading.Thread(target=write_frames)
    thread.start()
    try:
        yield publisher
    finally:
        stop_event.set()
        thread.join()
        publisher.close()
