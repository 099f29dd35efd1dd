import http.client
import socket
from contextlib import closing

import av
import cv2
import numpy as np
import pytest

from helpers.served import RedSquare, Replay, ServedStream, create_frame
from helpers.waiting import wait_until
from rgbd_saliency.stream.sinks.web import mjpeg, routes

pytestmark = pytest.mark.usefixtures("short_close_timeout")


def open_mjpeg(served, query=""):
    connection = served.enter_context(closing(http.client.HTTPConnection("127.0.0.1", served.view.port, timeout=30)))
    connection.request("GET", f"/video.mjpg{query}")
    return connection, served.enter_context(connection.getresponse())


def read_image(response):
    assert response.readline() == b"--frame\r\n"
    jpeg = response.read(int(http.client.parse_headers(response)["Content-Length"]))
    assert response.readline() == b"\r\n"
    return cv2.imdecode(np.frombuffer(jpeg, np.uint8), cv2.IMREAD_COLOR)


def test_mjpeg_of_named_camera_opens_in_ffmpeg(tiny_model_path):
    with ServedStream(tiny_model_path, RedSquare(), RedSquare("rear", (64, 48)), token="sixteen-letters_") as served:
        url = f"http://127.0.0.1:{served.view.port}/video.mjpg?camera=rear&token=sixteen-letters_"
        with av.open(url, options={"analyzeduration": "1", "fpsprobesize": "0"}, timeout=30) as container:
            frames = container.decode(video=0)
            images = [next(frames).to_ndarray(format="rgb24") for _ in range(3)]
        assert {image.shape for image in images} == {(48, 64, 3)}
        assert images[-1][24, 32, 0] > 200 > images[-1][24, 32, 2]


def test_mjpeg_computes_no_objects_and_ends_with_stream(served):
    _, response = open_mjpeg(served)
    assert read_image(response).shape == (96, 128, 3)
    (camera,) = served.view._state.cameras.values()
    served.wait_for_frames(1)
    assert "objects" not in vars(camera.latest)
    served.stream.stop()
    assert response.read().endswith(b"\r\n--frame\r\n")


def test_mjpeg_sends_last_frame_of_ended_source(tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        assert served.send_request("/video.mjpg").status == 503
        served.run_replay(Replay([create_frame()]))
        assert served.send_request("/video.mjpg").body.count(b"image/jpeg") == 1
        assert served.send_request("/video.mjpg?camera=rear").status == 404


def test_mjpeg_client_counts_as_viewer_until_it_leaves(served, monkeypatch):
    monkeypatch.setattr(routes, "MAX_VIEWERS", 1)
    connection, response = open_mjpeg(served)
    assert (served.get_status()["viewers"], served.send_request("/video.mjpg").status) == (1, 503)
    response.close()
    connection.close()
    wait_until(lambda: served.get_status()["viewers"] == 0)
    encoded_count = served.count_encoded_previews()
    served.wait_for_frames(3)
    assert served.count_encoded_previews() == encoded_count


@pytest.mark.integration
def test_stalled_mjpeg_client_blocks_nothing_and_is_disconnected(tiny_model_path, monkeypatch):
    monkeypatch.setattr(mjpeg, "WRITE_TIMEOUT_SECONDS", 0.5)
    with ServedStream(tiny_model_path, RedSquare(size=(640, 480), max_noise=255)) as served, socket.socket() as stalled:
        stalled.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        stalled.connect(("127.0.0.1", served.view.port))
        stalled.sendall(b"GET /video.mjpg HTTP/1.1\r\nHost: localhost\r\n\r\n")
        assert stalled.recv(12) == b"HTTP/1.1 200"
        served.wait_for_frames(10)
        wait_until(lambda: served.get_status()["viewers"] == 0)
        assert served.count_encoded_previews() < 8  # no backlog in the socket's buffer
