import errno
import socket
import threading

import pytest

from rgbd_saliency.stream import SaliencyError
from rgbd_saliency.stream.sinks import WebView

pytestmark = pytest.mark.usefixtures("short_close_timeout")


def list_web_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("saliency-web")]


def test_view_rejects_short_token(monkeypatch):
    monkeypatch.setenv("RGBD_SALIENCY_TOKEN", "short")
    with pytest.raises(SaliencyError, match="RGBD_SALIENCY_TOKEN must be 16 to"):
        WebView(port=0)


def test_view_rejects_busy_port_with_hint():
    with socket.create_server(("127.0.0.1", 0)) as busy, pytest.raises(SaliencyError, match=r"another program.*`port`"):
        WebView(port=busy.getsockname()[1])
    assert list_web_threads() == []


def test_view_rejects_invalid_host_or_port():
    for options, expected_text in [
        ({"port": 70000}, "1 to 65535"),
        ({"host": ""}, "`host`"),
        ({"host": "a..b"}, "`host`"),
    ]:
        with pytest.raises(SaliencyError, match=expected_text):
            WebView(**{"port": 0} | options)
    assert list_web_threads() == []


def test_view_explains_bind_errors(monkeypatch):
    for number, expected_text in [(errno.EADDRNOTAVAIL, "no such address.*`host`"), (errno.EACCES, "1024")]:

        def raise_error(*_, number=number, **__):
            raise OSError(number, "refused")

        monkeypatch.setattr(socket, "create_server", raise_error)
        with pytest.raises(SaliencyError, match=expected_text):
            WebView(port=0)
    assert list_web_threads() == []
