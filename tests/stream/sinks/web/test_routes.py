import json
from urllib.parse import quote, unquote

import cv2
import numpy as np
import pytest

from helpers.served import AWKWARD_NAME, RedSquare, Replay, ServedStream, create_frame
from helpers.waiting import wait_until
from rgbd_saliency.stream import SaliencyStream, State
from rgbd_saliency.stream.sinks.web import preview, routes
from rgbd_saliency.stream.sinks.web import status as web_status
from rgbd_saliency.stream.sinks.web.routes import MAX_MESSAGE_BYTES, MAX_VIEWERS

HEAT = '{"style": "heat"}'


pytestmark = pytest.mark.usefixtures("short_close_timeout")


def decode_image(data):
    return cv2.imdecode(np.frombuffer(data, np.uint8), cv2.IMREAD_UNCHANGED)


def test_routes_respond_before_model_and_first_frame(tiny_model_path):
    absent = RedSquare()
    absent.is_streaming.clear()
    absent.outage = State.WAITING
    with ServedStream(tiny_model_path) as served:
        assert (served.get_status()["engine"], served.get_status()["cameras"]) == (None, [])
        assert [served.send_request("/snapshot.png").status, served.send_request("/look", HEAT).status] == [503, 503]
        served.start_stream(absent)
        (camera,) = served.get_status()["cameras"]
        assert (camera["state"], camera["age_s"], camera["latency_ms"]["p50"]) == ("waiting", None, None)
        assert served.send_request("/snapshot.png").status == 503
        assert [sample.value for sample in served.get_samples("frames_total")] == [0]


def test_look_route_applies_cutout_to_snapshot_and_preview(served):
    expected = {"style": "cutout", "threshold": 0.4, "opacity": 1.0, "colour_map": "magma"}
    assert json.loads(served.send_request("/look", json.dumps(expected)).body) == expected | {"strength": 1.0}
    assert {name: getattr(served.stream.look, name) for name in expected} == expected
    served.wait_for_frames(6)
    snapshot = decode_image(served.send_request("/snapshot.png").body)
    assert snapshot.shape == (96, 128, 4)
    assert (snapshot[48, 64].tolist(), snapshot[2, 2, 3]) == ([0, 0, 255, 255], 0)
    assert decode_image(served.connect_viewer().request_preview()[1]).shape == (96, 128, 3)


def test_look_route_rejects_invalid_body_with_reason(served):
    before = served.stream.look
    for body, status, expected_text in [
        ('{"style": "sepia"}', 400, "Choose from tint"),
        ('{"style": "heat", "threshold": NaN}', 400, "between 0 and 1"),
        ('{"opacity": "1"}', 400, "from 0 to 1"),
        ('{"background": [0, 0, 0]}', 400, "any of style"),
        ("[]", 400, "JSON object"),
        ("[" * MAX_MESSAGE_BYTES, 400, "JSON object"),
        (b"\xff", 400, "JSON object"),
        (HEAT + " " * MAX_MESSAGE_BYTES, 413, str(MAX_MESSAGE_BYTES)),
    ]:
        response = served.send_request("/look", body)
        assert (response.status, expected_text in response.body.decode()) == (status, True), body
    assert served.stream.look is before


def test_routes_escape_camera_names(tiny_model_path):
    with ServedStream(tiny_model_path, RedSquare(AWKWARD_NAME), RedSquare("long \udcff" + "名" * 200)) as served:
        names = [camera["name"] for camera in served.get_status()["cameras"]]
        assert names == [AWKWARD_NAME, "long ?" + "名" * 200]
        assert [sample.labels["camera"] for sample in served.get_samples("frames_total")] == names
        for name in names:
            response = served.send_request(f"/snapshot.png?camera={quote(name)}")
            file_name = unquote(response.headers["Content-Disposition"].split("''")[1])
            assert "X-Evil" not in response.headers
            assert len(file_name.encode()) < 255
            assert not set(file_name.removesuffix(".png")) & set('./\\"<>\r\n')
        missing = served.send_request("/snapshot.png?camera=rear")
        assert (missing.status, missing.headers.get_content_type()) == (404, "text/plain")


def test_snapshot_route_returns_recently_sent_frame_by_index(tiny_model_path):
    frames = [create_frame((8 * index, 24, 8 * index + 32, 72)) for index in range(preview.RETAINED_RESULTS + 1)]
    with (
        ServedStream(tiny_model_path) as served,
        SaliencyStream(Replay(frames), tiny_model_path, "cpu", sinks=[served.view]) as stream,
    ):
        viewer, overlays = served.connect_viewer(), []
        for _ in frames:
            overlays.append(stream.read().overlay)
            viewer.request_preview()
        assert np.array_equal(decode_image(served.send_request("/snapshot.png?frame=1").body)[..., ::-1], overlays[1])
        assert {served.send_request(f"/snapshot.png?frame={frame}").status for frame in ("0", "99", "x", "")} == {410}
        viewer.shutdown()


def test_viewer_over_limit_is_rejected_until_another_leaves(served):
    viewers = [served.connect_viewer() for _ in range(MAX_VIEWERS)]
    assert served.connect_viewer().read_close_frame() == (
        1013,
        "8 viewers are watching, which is the limit. Close another page.",
    )
    viewers[0].shutdown()
    wait_until(lambda: served.get_status()["viewers"] == MAX_VIEWERS - 1)
    assert served.connect_viewer().request_preview()[0]["camera"] == 0


@pytest.mark.integration
def test_unresponsive_viewer_is_disconnected(served, monkeypatch):
    monkeypatch.setattr(routes, "HEARTBEAT_SECONDS", 0.4)
    silent = served.connect_viewer()
    assert json.loads(silent.recv())["viewers"] == 1
    wait_until(lambda: served.get_status()["viewers"] == 0)


def test_follow_sets_and_releases_target_of_named_camera(tiny_model_path):
    def get_targets():
        targets = [camera["target"] for camera in served.get_status()["cameras"]]
        return [target and (target["id"], target["state"]) for target in targets]

    with ServedStream(tiny_model_path, RedSquare(), RedSquare(AWKWARD_NAME)) as served:
        path = f"/follow?camera={quote(AWKWARD_NAME)}"
        assert get_targets() == [None, None]
        for selector in (1, None, [64, 48], None, "nearest"):
            assert served.send_request(path, json.dumps({"target": selector})).status == 204
            wait_until(lambda selector=selector: get_targets() == [None, selector and (1, "tracked")])


def test_follow_rejects_invalid_request(served):
    selectors = "true", '"left"', "[1]", "[NaN, 1]", "{}", "-1", "1.5", '[[1], "a"]'
    for body in ("", "3", "{}", '{"target": 1, "camera": 0}', *(f'{{"target": {text}}}' for text in selectors)):
        assert served.send_request("/follow", body).status == 400, body
    assert served.send_request("/follow?camera=rear", '{"target": 1}').status == 404
    assert served.get_status()["cameras"][0]["target"] is None


def test_follow_is_rejected_before_and_after_stream(tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        assert served.send_request("/follow", '{"target": 1}').status == 503
        served.run_replay(Replay([create_frame()]))
        assert [served.send_request("/follow", '{"target": 1}').status, served.send_request("/healthz").status] == [
            409,
            503,
        ]


@pytest.mark.integration
def test_health_is_ok_only_while_every_camera_delivers(tiny_model_path, monkeypatch):
    monkeypatch.setattr(web_status, "MIN_HEALTH_TIMEOUT_SECONDS", 0.2)
    camera = RedSquare("rear")

    def wait_for_health(*expected):
        wait_until(lambda: ((response := served.send_request("/healthz")).status, response.body) == expected)

    with ServedStream(tiny_model_path, RedSquare(), camera) as served:
        wait_for_health(200, b"ok")
        camera.is_streaming.clear()
        wait_for_health(503, b"no frames")
        camera.is_streaming.set()
        wait_for_health(200, b"ok")
