import socket

import pytest
import websocket
from aiohttp.test_utils import make_mocked_request

from helpers.served import RedSquare, ServedStream
from rgbd_saliency.stream.sinks.web import auth

DATA_PATHS = "/", "/status", "/metrics", "/snapshot.png", "/cutout"
STREAM_PATHS = "/live", "/video.mjpg"
RELEASE = '{"target": null}'
HEAT = '{"style": "heat"}'


pytestmark = pytest.mark.usefixtures("short_close_timeout")


@pytest.mark.parametrize(
    "headers",
    [
        {"Host": "elsewhere.example"},
        {"Host": "localhost.elsewhere.example", "Origin": "http://localhost.elsewhere.example"},
        {"Host": "["},
        {"Origin": "http://elsewhere.example"},
        {"Origin": "http://127.0.0.1:1"},
        {"Origin": "null"},
        {"Sec-Fetch-Site": "same-site", "Sec-Fetch-Dest": "image"},
    ],
)
def test_auth_rejects_other_origins_and_hosts(headers, tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        paths = *DATA_PATHS, *STREAM_PATHS, "/healthz"
        assert {served.send_request(path, headers=headers).status for path in paths} == {403}
        assert served.send_request("/follow", RELEASE, headers).status == 403
        assert served.send_request("/look", HEAT, headers).status == 403


def test_auth_accepts_tunnel_and_link_to_page(tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        assert (served.view.url, served.view.token) == (f"http://127.0.0.1:{served.view.port}/", None)
        for host in ("localhost:9000", "[::1]:9000"):
            assert served.send_request("/status", headers={"Host": host, "Origin": f"http://{host}"}).status == 200
        link = {"Sec-Fetch-Site": "cross-site", "Sec-Fetch-Dest": "document"}
        assert [served.send_request(path, headers=link).status for path in ("/", "/snapshot.png")] == [200, 403]
        assert served.send_request("/page/..%2Fview.py").status == 404


def test_auth_requires_generated_token_off_loopback(tiny_model_path):
    with ServedStream(tiny_model_path, RedSquare(), host="0.0.0.0") as served:
        token = served.view.token
        assert len(token) >= 22
        assert served.view.url == f"http://{socket.gethostname()}:{served.view.port}/?token={token}"
        for query in ("", "?token=", f"?token={token[:-1]}", "?token=%C3%A9"):
            assert {served.send_request(path + query).status for path in (*DATA_PATHS, *STREAM_PATHS)} == {401}
            assert served.send_request("/follow" + query, RELEASE).status == 401
            assert served.send_request("/look" + query, HEAT).status == 401
            with pytest.raises(websocket.WebSocketBadStatusException, match="401"):
                served.connect_viewer(query)
        bearer = {"Authorization": f"Bearer {token}", "Host": "robot.example"}
        assert {served.send_request(path, headers=bearer).status for path in DATA_PATHS} == {200}
        assert served.connect_viewer(f"?token={token}").request_preview()[0]["width"] == 128
        with pytest.raises(websocket.WebSocketBadStatusException, match="403"):
            served.connect_viewer(f"?token={token}", origin="http://elsewhere.example")


def test_auth_requires_user_token_on_loopback(tiny_model_path, monkeypatch):
    monkeypatch.setenv("RGBD_SALIENCY_TOKEN", "sixteen-letters_")
    with ServedStream(tiny_model_path) as served:
        assert [served.send_request(path).status for path in ("/", "/?token=sixteen-letters_")] == [401, 200]


def test_auth_exempts_only_local_health_check_from_token(tiny_model_path):
    with ServedStream(tiny_model_path, token="sixteen-letters_") as served:
        proxied = {"Host": "robot.example"}
        assert served.send_request("/healthz").status == 503
        assert served.send_request("/healthz", headers=proxied).status == 401
        assert served.send_request("/healthz?token=sixteen-letters_", headers=proxied).status == 503
    request = make_mocked_request("GET", "/healthz", {"Host": "localhost"})
    peers = "127.0.0.1", "::1", "::ffff:127.0.0.1", "192.0.2.1", "::ffff:192.0.2.1"
    assert [auth._needs_token(request.clone(remote=peer)) for peer in peers] == [False] * 3 + [True] * 2
