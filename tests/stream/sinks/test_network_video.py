import itertools
import logging
import signal
import socket
import subprocess
import sys
import threading
import traceback
import urllib.request
from contextlib import closing

import av
import numpy as np
import pytest

from helpers.frames import NumberedSource
from helpers.media_server import PASSWORD, MediaServer, find_free_port, publish_frames
from helpers.videos import read_image_index
from helpers.waiting import wait_until
from rgbd_saliency.stream import NetworkCamera, SaliencyError, SaliencyStream, State
from rgbd_saliency.stream.media import srt, transport
from rgbd_saliency.stream.sinks import ObjectLines, VideoPublisher, WebView, network_video

pytestmark = pytest.mark.integration


@pytest.fixture(autouse=True)
def short_intervals(monkeypatch):
    monkeypatch.setattr(network_video, "KEY_FRAME_SECONDS", 0.1)
    monkeypatch.setattr(network_video, "CLOSE_TIMEOUT_SECONDS", 0.2)
    monkeypatch.setitem(transport.PROBE_OPTIONS, "analyzeduration", "100000")


@pytest.fixture
def verbose_log(caplog):
    caplog.set_level(logging.DEBUG, "libav")
    caplog.set_level(logging.DEBUG, "rgbd_saliency")
    av.logging.set_level(av.logging.TRACE)
    yield caplog
    av.logging.set_level(None)


def require_libsrt():
    try:
        srt.load_library()
    except SaliencyError:
        pytest.skip("needs libsrt")


def assert_consecutive_frames(url):
    with closing(NetworkCamera(url).frames()) as frames:
        pairs = [(frame.timestamp, read_image_index(frame.rgb)) for frame in itertools.islice(frames, 5)]
    for (previous_time, previous_index), (time, index) in itertools.pairwise(pairs):
        assert time > previous_time
        assert 0 < (index - previous_index) % 256 < 128


@pytest.mark.parametrize("scheme", ["rtsp", "srt", pytest.param("rtmp", marks=pytest.mark.long)])
def test_video_publisher_reaches_late_viewer_without_logging_secrets(scheme, tmp_path, verbose_log, capfd):
    if scheme == "srt":
        require_libsrt()
    with MediaServer(tmp_path, scheme) as server, publish_frames(server.get_url("publish")):
        server.wait_for_publisher()
        assert_consecutive_frames(server.get_url("read"))
    assert f"H.264 to {scheme}://127.0.0.1:{server.port} with" in verbose_log.text
    assert PASSWORD not in verbose_log.text + "".join(capfd.readouterr())


def test_video_publisher_sends_udp():
    url = f"udp://127.0.0.1:{find_free_port(socket.SOCK_DGRAM)}"
    with publish_frames(url):
        assert_consecutive_frames(url)


def test_publisher_and_camera_reconnect_after_server_restart(tmp_path):
    with MediaServer(tmp_path) as server, publish_frames(server.get_url("publish")) as publisher:
        server.wait_for_publisher()
        camera = NetworkCamera(server.get_url("read"))
        with closing(camera.frames()) as frames:
            first_frame = next(frames)
            server.stop()
            wait_until(lambda: camera.outage is State.RECONNECTING and publisher.dropped)
            server.start()
            wait_until(lambda: camera.reconnections == 1)
            assert next(frames).index > first_frame.index


def test_reports_omit_secrets_of_input_and_output(tiny_model_path, tmp_path, verbose_log):
    with MediaServer(tmp_path) as server, publish_frames(server.get_url("publish")):
        server.wait_for_publisher()
        view, output_directory = WebView(port=0), tmp_path / "out"
        rejected_publisher = VideoPublisher(server.get_url("publish").replace("user:", "other:"))
        sinks = [view, rejected_publisher, ObjectLines(output_directory / "a.jsonl")]
        with SaliencyStream([server.get_url("read")] * 2, tiny_model_path, sinks=sinks, profile=True) as stream:
            wait_until(lambda: stream.read() and all(summary.frames for summary in stream.summaries.values()))
            texts = [urllib.request.urlopen(view.url + route).read().decode() for route in ("status", "metrics")]
    for name in ("profile.json", "profile.html", "profile.trace.json"):
        stream.profile.save(output_directory / name)
    texts += [f"{path} {path.read_text()}" for path in output_directory.iterdir()]
    text = "".join([*texts, verbose_log.text, str(stream.summaries), str(stream.profile)])
    assert f"rtsp://127.0.0.1:{server.port}" in text
    assert PASSWORD not in text


@pytest.mark.parametrize("template", ["rtsp://user:{}@{}/a", "rtmp://{1}/live/{0}", "http://{1}/a?token={0}"])
def test_network_camera_error_omits_secrets(template, verbose_log):
    with socket.socket() as closed_port:
        closed_port.bind(("127.0.0.1", 0))
        with pytest.raises(SaliencyError, match="Connection refused") as raised:
            NetworkCamera(template.format(PASSWORD, f"127.0.0.1:{closed_port.getsockname()[1]}"))
    error, text = raised.value, verbose_log.text
    while error:
        error, text = error.__context__, text + "".join(traceback.format_exception(error))
    assert PASSWORD not in text


@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
def test_file_source_finishes_while_server_never_replies(scheme, tiny_model_path, caplog):
    with socket.create_server(("127.0.0.1", 0)) as server:
        publisher = VideoPublisher(f"{scheme}://127.0.0.1:{server.getsockname()[1]}/live")
        summary = SaliencyStream(NumberedSource(40), tiny_model_path, sinks=[publisher]).run()
    assert (summary.frames, summary.drops) == (40, {"video": 40})
    assert "No frame was published" in caplog.text


@pytest.mark.long
@pytest.mark.parametrize("scheme", ["rtsp", "rtmp"])
def test_video_publisher_times_out_on_suspended_server(scheme, tmp_path, caplog):
    noise = np.random.default_rng(0).integers(0, 256, (7, 720, 1280, 3), np.uint8)  # fills the socket's buffers
    server = MediaServer(tmp_path, scheme)
    with server, publish_frames(server.get_url("publish"), lambda index: noise[index % 7]) as publisher:
        server.wait_for_publisher()
        server.process.send_signal(signal.SIGSTOP)
        wait_until(lambda: "Still trying" in caplog.text, 60)
        sent_count = publisher.sent_count
        server.process.send_signal(signal.SIGCONT)
        wait_until(lambda: publisher.sent_count > sent_count + 10)
    assert publisher.dropped > 0


def test_network_camera_is_interrupted_while_server_never_replies():
    with socket.socket() as server:
        server.bind(("127.0.0.1", 0))
        camera = NetworkCamera(f"rtsp://127.0.0.1:{server.getsockname()[1]}/a", wait=True)
        server.listen()
        reader = threading.Thread(target=list, args=[camera.frames()], daemon=True)
        reader.start()
        connection, _ = server.accept()
        with connection:
            camera.interrupt()
            wait_until(lambda: not reader.is_alive(), transport.TIMEOUT_SECONDS - 1)


SRT_EXIT_SCRIPT = """
import socket, types, numpy
from rgbd_saliency.stream.sinks import VideoPublisher

server = socket.socket(type=socket.SOCK_DGRAM)
server.bind(("127.0.0.1", 0))
publisher = VideoPublisher(f"srt://127.0.0.1:{server.getsockname()[1]}")
publisher.write(types.SimpleNamespace(picture=numpy.zeros((48, 64, 3), numpy.uint8)))
server.recv(2000)
"""


@pytest.mark.long
def test_process_exits_cleanly_during_srt_handshake():
    require_libsrt()
    assert subprocess.run([sys.executable, "-c", SRT_EXIT_SCRIPT], timeout=60).returncode == 0
