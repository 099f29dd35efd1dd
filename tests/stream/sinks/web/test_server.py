import gc
import socket
import subprocess
import sys
import threading
from contextlib import ExitStack, closing, suppress
from http.client import HTTPConnection

import pytest

from helpers.served import RedSquare, ServedStream
from helpers.waiting import wait_until
from rgbd_saliency.stream import SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import WebView
from rgbd_saliency.stream.sinks.web import server

pytestmark = pytest.mark.usefixtures("short_close_timeout")


def list_web_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("saliency-web")]


def test_server_rejects_malformed_request_without_traceback(tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        assert served.send_request("/status", headers={"Cookie": "a" * 10_000}).status == 400


@pytest.mark.integration
def test_server_rejects_connections_over_limit(served):
    with ExitStack() as idle:
        for _ in range(server.MAX_CONNECTIONS):
            connection = idle.enter_context(closing(HTTPConnection("127.0.0.1", served.view.port, timeout=30)))
            connection.request("GET", "/page/icon.svg")
            assert connection.getresponse().read()
        with socket.create_connection(("127.0.0.1", served.view.port), 30) as late, late.makefile() as response:
            assert "128 connections are open" in response.read()
        served.wait_for_frames(2)
        idle.close()

    def is_accepting():
        with suppress(ConnectionError):
            return served.send_request("/status").status == 200

    wait_until(is_accepting)


def test_server_releases_threads_and_port_at_stream_end(tiny_model_path):
    with ServedStream(tiny_model_path) as served:
        with SaliencyStream(RedSquare(), tiny_model_path, "cpu", sinks=[served.view]) as stream:
            stream.read()
            viewer = served.connect_viewer()
            viewer.request_preview()
        assert list_web_threads() == []
        assert viewer.read_close_frame() == (1001, "The stream has ended.")
        WebView(port=served.view.port).close()
        with pytest.raises(SaliencyError, match="new one for each stream"):
            SaliencyStream(RedSquare(), tiny_model_path, "cpu", sinks=[served.view])


def test_server_closes_when_view_is_collected():
    port = WebView(port=0).port
    gc.collect()
    assert list_web_threads() == []
    WebView(port=port).close()


@pytest.mark.integration
def test_server_is_imported_lazily_and_does_not_block_exit():
    program = """
import sys
from rgbd_saliency.stream.sinks import WebView
print({"aiohttp", "prometheus_client"} & sys.modules.keys())
view = WebView(port=0)
"""
    process = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True, timeout=120)
    assert (process.stdout, process.stderr) == ("set()\n", "")
