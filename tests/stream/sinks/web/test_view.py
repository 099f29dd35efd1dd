"""How `--serve` ends, with and without a terminal."""

import json
import os
import re
import signal
import subprocess
import sys
from urllib.request import urlopen

import pytest

from helpers.served import Replay, ServedStream, create_frame
from rgbd_saliency.stream import SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import Sink
from rgbd_saliency.stream.sinks.web import view


class NullSink(Sink):
    def write(self, result):
        pass


@pytest.fixture
def interactive(monkeypatch):
    monkeypatch.setattr(view, "is_interactive", lambda: True)
    monkeypatch.setattr(view, "close_standard_output", lambda: None)


@pytest.mark.integration
def test_serve_finishes_outputs_before_waiting_for_ctrl_c_on_terminal(root, tiny_model_path, tmp_path):
    controller, device = os.openpty()
    options = f"--camera demo --model {tiny_model_path} --frames 3 --serve --port 0 --objects - --profile profile.json"
    command = [sys.executable, root / "run_stream.py", *options.split()]
    process = subprocess.Popen(command, cwd=tmp_path, stdin=device, stdout=subprocess.PIPE, stderr=device)
    os.close(device)
    with process, os.fdopen(controller) as screen:
        try:
            output = ""
            while "until Ctrl-C" not in output:
                output += screen.readline()
            assert "3 frames, " in output
            assert json.loads((tmp_path / "profile.json").read_text())
            assert len(process.stdout.readlines()) == 3  # the pipe has reached its end of file
            with urlopen(re.search(r"http://[\d.:]+/", output)[0] + "status") as response:
                status = json.load(response)
            assert (status["ended"], status["error"], status["cameras"][0]["frames"]) == (True, None, 3)
            process.send_signal(signal.SIGINT)
            assert process.wait(60) == 0
        finally:
            process.kill()


@pytest.mark.integration
def test_serve_exits_without_terminal(command, tiny_model_path):
    status, output = command(
        "stream", "--camera=demo", f"--model={tiny_model_path}", "--frames=2", "--serve", "--port=0"
    )
    assert (status, "2 frames, " in output, "until Ctrl-C" in output) == (0, True, False)


@pytest.mark.parametrize(
    ("terminals", "is_foreground", "expected"),
    [({0, 2}, True, True), ({0, 1, 2}, False, False), ({0, 1}, True, False), ({1, 2}, True, False)],
)
def test_is_interactive_needs_terminal_and_foreground(terminals, is_foreground, expected, monkeypatch):
    monkeypatch.setattr(os, "isatty", terminals.__contains__)
    monkeypatch.setattr(os, "tcgetpgrp", lambda _: os.getpgrp() + (not is_foreground))
    assert view.is_interactive() == expected


@pytest.mark.parametrize("stopped_by", ["signal", "sink"])
def test_keep_serving_does_not_wait_after_user_stops_stream(stopped_by, interactive, tiny_model_path, monkeypatch):
    monkeypatch.setattr(view.logger, "info", lambda message, *_: pytest.fail(message))
    sink = NullSink()
    with ServedStream(tiny_model_path) as served, served.view.keep_serving():
        stream = SaliencyStream("demo", tiny_model_path, "cpu", sinks=[served.view, sink])
        if stopped_by == "signal":
            stream.stop()
        else:
            sink.finished = True
        assert stream.run().frames == 0


def test_keep_serving_shows_output_error_before_raising_it(interactive, tiny_model_path, monkeypatch):
    class FailingSink(NullSink):
        def close(self):
            raise SaliencyError("The disk is full.")

    def record_and_stop(message, *arguments):
        reports.extend([message % arguments, served.get_status()["error"]])
        stream.stop()

    reports = []
    monkeypatch.setattr(view.logger, "info", record_and_stop)
    with ServedStream(tiny_model_path) as served:
        stream = SaliencyStream(Replay([create_frame()]), tiny_model_path, "cpu", sinks=[FailingSink(), served.view])
        with pytest.raises(SaliencyError, match="disk is full"), served.view.keep_serving():
            stream.run()
    assert reports[0].startswith("The stream has ended with an error: The disk is full.\n")
    assert reports[1] == "The disk is full."
