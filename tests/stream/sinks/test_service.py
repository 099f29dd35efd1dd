import socket
import sys
import uuid

import pytest

from rgbd_saliency.stream import State
from rgbd_saliency.stream.sinks import service

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs abstract sockets")


@pytest.fixture
def receive(monkeypatch):
    """Returns the fields of the next notification."""
    name = uuid.uuid4().hex
    monkeypatch.setenv("NOTIFY_SOCKET", f"@{name}")
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as receiver:
        receiver.bind(f"\0{name}")
        receiver.settimeout(60)
        yield lambda: receiver.recv(4096).decode().split("\n")


@pytest.mark.parametrize(
    ("has_result", "states", "is_healthy"),
    [
        (True, [State.STREAMING], True),
        (False, [State.STREAMING], False),
        (False, [State.STARTING], False),
        (False, [State.WAITING], True),
        (False, [State.RECONNECTING], True),
        (True, [State.STREAMING, State.STALLED], False),
    ],
)
def test_notifier_feeds_watchdog_only_while_healthy(has_result, states, is_healthy, receive, monkeypatch):
    monkeypatch.setattr(service, "NOTIFICATION_SECONDS", 0)
    notifier = service.ServiceNotifier.from_environment()
    notifier.write(None)
    notifier.update_states({"a\nMAINPID=1": State.STREAMING})
    assert receive() == ["STATUS=a MAINPID=1: streaming", "READY=1", "WATCHDOG=1"]
    if has_result:
        notifier.write(None)
    notifier.update_states(dict(zip("ab", states, strict=False)))
    assert receive()[1:] == ["WATCHDOG=1"] * is_healthy


@pytest.mark.integration
def test_stream_command_notifies_systemd(receive, start, tiny_model_path):
    process = start("run_stream.py", "--camera", "demo", "--model", tiny_model_path, "--objects", "o.jsonl")
    assert "READY=1" in receive()
    while "WATCHDOG=1" not in (fields := receive()):
        pass
    assert fields[0] == "STATUS=demo: streaming"
    process.terminate()
    while receive() != ["STOPPING=1"]:
        pass
    assert process.wait(60) == 0
