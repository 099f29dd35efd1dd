import json
import select
import socket
import threading

import cv2
import numpy as np
import pytest

from helpers.served import RedSquare, Replay, ServedStream, create_frame
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.sinks.web import routes
from rgbd_saliency.stream.sinks.web.routes import MAX_MESSAGE_BYTES

pytestmark = pytest.mark.usefixtures("short_close_timeout")


def decode_image(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)


def list_web_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("saliency-web")]


def test_preview_is_encoded_only_on_request(tiny_model_path):
    with (
        ServedStream(tiny_model_path) as served,
        SaliencyStream(RedSquare(), tiny_model_path, "cpu", outputs=(), sinks=[served.view]) as stream,
    ):
        viewer = served.connect_viewer()  # like a hidden page, it requests nothing
        results = [stream.read() for _ in range(5)]
        assert served.count_encoded_previews() == 0
        assert not any({"overlay", "picture", "objects"} & vars(result).keys() for result in results)
        assert viewer.request_preview()[0]["frame"] == results[-1].frame
        assert served.connect_viewer().request_preview()[0]["frame"] == results[-1].frame
        assert served.count_encoded_previews() == 1


def test_preview_has_requested_camera_and_size(tiny_model_path):
    with ServedStream(tiny_model_path, RedSquare(), RedSquare("rear", (64, 48))) as served:
        viewer = served.connect_viewer()
        for options, shape in [({}, (96, 128)), ({"height": 50}, (48, 64)), ({"camera": 1, "height": 1}, (12, 16))]:
            header, jpeg = viewer.request_preview(**options)
            assert (header["camera"], decode_image(jpeg).shape[:2]) == (options.get("camera", 0), shape)
        blue, _, red = decode_image(jpeg)[6, 8]
        assert red > 200 > blue


def test_preview_header_has_objects_of_its_frame(tiny_model_path):
    lefts = 8, 72, 40
    frames = [create_frame((left, 24, left + 32, 72)) for left in lefts]
    with (
        ServedStream(tiny_model_path) as served,
        SaliencyStream(Replay(frames), tiny_model_path, "cpu", sinks=[served.view], smooth=0) as stream,
    ):
        viewer = served.connect_viewer()
        for left in lefts:
            stream.read()
            assert [salient_object["box"][0] for salient_object in viewer.request_preview()[0]["objects"]] == [
                pytest.approx(left, abs=4)
            ]
        viewer.shutdown()


@pytest.mark.integration
def test_viewer_stays_connected_until_it_acknowledges_close(tiny_model_path, monkeypatch):
    monkeypatch.setattr(routes, "CLOSE_TIMEOUT_SECONDS", 60)
    with ServedStream(tiny_model_path, RedSquare()) as served:
        viewer = served.connect_viewer()
        viewer.request_preview()
        served.stream.stop()
        assert viewer.read_close_frame() == (1001, "The stream has ended.")
        viewer.send_preview_request()  # a busy page has not read the close frame yet
        assert select.select([viewer.sock], [], [], 0.3)[0] == []
        viewer.send_close()
        assert viewer.sock.recv(1) == b""


def test_close_reason_reports_stream_that_never_started(tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        viewer = served.connect_viewer()
        viewer.recv()
        served.view.close()
        assert viewer.read_close_frame() == (1001, "The stream did not start. See the terminal for the cause.")


@pytest.mark.integration
def test_stalled_viewer_blocks_no_stream_viewer_or_shutdown(tiny_model_path):
    with ServedStream(tiny_model_path, RedSquare(size=(1280, 720), max_noise=255)) as served:
        stalled = served.connect_viewer(sockopt=[(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)])
        encoded = [-1]
        while len(encoded) < 8 or len(set(encoded[-8:])) > 1:  # until every buffer on the connection is full
            assert len(encoded) < 500
            stalled.send_preview_request()
            served.wait_for_frames(1)
            encoded.append(served.count_encoded_previews())
        other = served.connect_viewer()
        frames = [other.request_preview()[0]["frame"] for _ in range(5)]
        assert frames == sorted(set(frames))
        assert served.get_status()["viewers"] == 2
        served.view.close()
        assert list_web_threads() == []


def test_invalid_message_disconnects_only_its_viewer(served):
    valid_viewer = served.connect_viewer()
    requests = ({"camera": camera, "height": height} for camera, height in [(1, 9), (-1, 9), (0, 0), (0, "9"), ([], 9)])
    for message in (*map(json.dumps, requests), "{}", "7", "[" * 1000, " " * (MAX_MESSAGE_BYTES + 1)):
        invalid_viewer = served.connect_viewer()
        invalid_viewer.send(message)
        assert invalid_viewer.read_close_frame()[0] == (1009 if len(message) > MAX_MESSAGE_BYTES else 1003), message
        invalid_viewer.shutdown()
    assert valid_viewer.request_preview()[0]["camera"] == 0
