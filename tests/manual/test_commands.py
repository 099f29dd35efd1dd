"""Runs every command in the manual, with the files and cameras that it names."""

import itertools
import os
import re
import shlex
import shutil
import subprocess
import sys
from functools import wraps
from pathlib import Path

import pyrealsense2
import pytest

from helpers.doc_fixtures import connect_cameras, write_input_files
from helpers.manual import find_code_blocks
from helpers.ros_client import run_documented_node
from helpers.served import RedSquare, ServedStream
from rgbd_saliency.cli import app, stream

pytestmark = pytest.mark.integration

PROGRAMS = {"rgbd-saliency": "", "python run_stream.py": "stream", "python build_engine.py": "build"}
# These create the environment that the tests run in, and tests/install covers them.
INSTALL_COMMAND = re.compile(r"make (demo|test)|sudo apt-get|pip |python[\d.]+ -m venv|\. \.venv")
# The last occurrence of an option takes precedence. These shorten a run, or avoid a fixed port.
EXTRA_OPTIONS = {
    "train": "--epochs 1 --batch-size 2 --workers 0 --set size=64",
    "adapt": "--minutes 0.1",
    "benchmark": "--frames 3 --paced-seconds 0.1",
    "rgbd_saliency.benchmarks.ros_node": "--frames 2",
    "--serve": "--port 0",
}
# Only their options are checked. The tests of these sources and sinks provide their own devices and servers.
EXTERNAL_COMMAND = re.compile(r"--camera \d|--virtual-camera|rtsp://")
SLOW_COMMAND = re.compile(r"train|saliency adapt|benchmark|build_engine|calibrate|evaluate|doctor|saliency ros")


def parse_commands(block):
    lines = block.replace("\\\n", " ").splitlines()
    parts = [" ".join(part.split()) for line in lines for part in line.partition(" #")[0].split("&&")]
    return [part for part in parts if part and not INSTALL_COMMAND.match(part)]


def parse_arguments(line):
    """The arguments of `rgbd-saliency` if `line` runs it, directly or through another tool, and otherwise None."""
    for program, subcommand in PROGRAMS.items():
        if program in line:
            return shlex.split(f"{subcommand} {line.partition(program)[2]}")
    return None


BLOCKS = {name: lines for name, block in find_code_blocks("sh").items() if (lines := parse_commands(block))}


def test_documented_commands_use_existing_options(command, monkeypatch):
    calls = []
    monkeypatch.setattr(app, "_handle_errors", lambda run: wraps(run)(lambda **_: calls.append(1)))
    lines = [line for line in itertools.chain(*BLOCKS.values()) if parse_arguments(line)]
    for line in filter(lambda line: "--config" in line, lines):  # the parser reads that file
        write_input_files(line)
    assert [line for line in lines if command(*parse_arguments(line))[0] != 0] == []
    assert len(calls) == sum("--version" not in line for line in lines) > 40


@pytest.mark.parametrize(
    "name",
    [pytest.param(name, marks=[pytest.mark.long] * bool(SLOW_COMMAND.search(str(BLOCKS[name])))) for name in BLOCKS],
)
def test_shell_block_succeeds(name, command, tiny_model_path, tmp_path, monkeypatch):
    if any(map(EXTERNAL_COMMAND.search, BLOCKS[name])):
        pytest.skip("needs a webcam, a loopback device or a media server")
    context = pyrealsense2.context()
    monkeypatch.setattr(pyrealsense2, "context", lambda: context)
    monkeypatch.setattr(stream, "track_progress", lambda results, *_: itertools.islice(results, 4))  # like Ctrl-C
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    for line in BLOCKS[name]:
        write_input_files(line)
        line = " ".join([line, *(EXTRA_OPTIONS[word] for word in line.split() if word in EXTRA_OPTIONS)])
        if line.startswith("curl"):
            with ServedStream(tiny_model_path, RedSquare()) as served:
                run_tool(line.replace("8080", str(served.view.port)) + " --fail")
                assert served.stream.look.style == "heat"
        elif line.startswith("torchrun"):
            run_tool(line.replace("node 4", "node 2") + " --overwrite")
        elif (arguments := parse_arguments(line)) is None:
            if "ros_node" in line:
                pytest.importorskip("rclpy")
            run_tool(line)
        elif arguments[0] == "ros":
            run_documented_node(arguments[1:], tiny_model_path, tmp_path)
        else:
            with connect_cameras(line, context):
                status, output = command(*arguments)
            assert status == 0, f"{line}\n{output}"
            assert output
        for output_path in re.findall(
            r"(?:--output|-o|--video|--record|--results|--profile|--masks|--curves|--worst) (\S+)", line
        ):
            assert list(tmp_path.glob(re.sub(r"(\.\w+)?$", r"*\1", output_path, count=1))), line


def run_tool(line):
    program, *arguments = shlex.split(line)
    if not shutil.which(program):
        pytest.skip(f"needs {program}")
    process = subprocess.run([program, *arguments], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
