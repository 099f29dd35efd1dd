"""Downloads from a mock hub on loopback. The library reads its environment on import, so each runs in a subprocess."""

import os
import re
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, HTTPServer
from pathlib import Path

import pytest

pytestmark = pytest.mark.integration

CONTENT = b"weights" * 1000
SCRIPT = """
from rgbd_saliency.models.hub import SaliencyError, download_dino_weights
try:
    print(download_dino_weights(), download_dino_weights())
except SaliencyError as error:
    raise SystemExit(str(error))
"""


class HubHandler(BaseHTTPRequestHandler):
    def do_HEAD(self):
        self.server.requests.append((self.command, self.path))
        self.send_response(self.server.status)
        for name, value in (("X-Repo-Commit", "a" * 40), ("ETag", "b" * 64), ("Content-Length", len(CONTENT))):
            self.send_header(name, value)
        self.end_headers()

    def do_GET(self):
        self.do_HEAD()
        self.wfile.write(CONTENT)

    def log_message(self, *_):
        pass


@pytest.fixture
def hub():
    with HTTPServer(("127.0.0.1", 0), HubHandler) as server:
        server.requests, server.status = [], 200
        threading.Thread(target=server.serve_forever, args=(0.01,)).start()
        yield server
        server.shutdown()


@pytest.fixture
def run_download(hub, tmp_path):
    def run_download(prefix="", **variables):
        environment = {name: value for name, value in os.environ.items() if not name.startswith("HF_")}
        environment |= {"HF_HOME": str(tmp_path), "HF_ENDPOINT": f"http://127.0.0.1:{hub.server_port}", **variables}
        environment["no_proxy"] = "127.0.0.1"
        return subprocess.run([sys.executable, "-c", prefix + SCRIPT], env=environment, capture_output=True, text=True)

    return run_download


def test_download_is_announced_and_happens_once(run_download, hub, tmp_path):
    process = run_download()
    first_path, second_path = map(Path, process.stdout.split())
    assert (first_path.read_bytes(), first_path) == (CONTENT, second_path)
    notice = f"Downloading timm/vit_small_patch14_dinov2.lvd142m (88 MB) from 127.0.0.1 into {tmp_path / 'hub'}."
    assert process.stderr.count(notice) == 1
    path = "/timm/vit_small_patch14_dinov2.lvd142m/resolve/main/model.safetensors"
    assert hub.requests == [("HEAD", path), ("GET", path)]


def test_download_accepts_a_timeout_of_years(run_download):
    process = run_download(HF_HUB_ETAG_TIMEOUT="1500000000")
    assert process.returncode == 0, process.stderr


def test_download_in_offline_mode_names_the_variable_and_sends_no_request(run_download, hub):
    assert "HF_HUB_OFFLINE is set. Unset it, or copy" in run_download(HF_HUB_OFFLINE="1").stderr
    assert hub.requests == []


def test_download_reports_an_http_error(run_download, hub):
    hub.status = 403
    assert re.search(r"403.*Check the connection and try again", run_download().stderr)


def test_download_reports_a_full_disk(run_download):
    prefix = """
import errno, os
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"
import huggingface_hub.file_download
def raise_no_space(*_, **__):
    raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))
huggingface_hub.file_download.http_get = raise_no_space
"""
    assert "free space, or set HF_HOME" in run_download(prefix).stderr
