import json
import os
import subprocess
import sys
import threading
from unittest.mock import ANY

import pytest

from helpers.frames import NumberedSource
from rgbd_saliency.calibration.pose import Pose
from rgbd_saliency.stream import DemoCamera, Frame, SaliencyStream
from rgbd_saliency.stream.sinks.object_lines import ObjectLines
from rgbd_saliency.stream.sources.demo.scene import Scene

ENDLESS_PROGRAM = """
import sys
from rgbd_saliency.stream import DemoCamera, SaliencyStream
from rgbd_saliency.stream.sinks.object_lines import ObjectLines
{}
SaliencyStream(DemoCamera((64, 48)), sys.argv[1], "cpu", sinks=[ObjectLines(sys.argv[2])]).run()
"""


def parse_lines(text):
    assert text.endswith("\n")
    return [json.loads(line) for line in text.splitlines()]


def test_object_lines_writes_one_line_per_frame(tiny_model_path, tmp_path):
    path = tmp_path / "new directory/out.jsonl"
    results = list(SaliencyStream(NumberedSource(4), tiny_model_path, sinks=[ObjectLines(path)]))
    assert any(salient_object.distance_m for result in results for salient_object in result.objects)
    assert parse_lines(path.read_text()) == [
        {
            "version": 1,
            "camera": result.camera,
            "frame": number,
            "timestamp": round(number / 30, 6),
            "clock": "source",
            "objects": [salient_object.to_dict() for salient_object in result.objects],
            "coordinate_frame": "camera",
            "target": None,
            "plane": ANY,
        }
        for number, result in enumerate(results)
    ]


@pytest.mark.integration
def test_object_lines_has_target_and_plane_in_robot_frame(capsys):
    options = {"scene": "table", "camera_pose": Pose((0, 0, 2)), "follow": "nearest", "frames": 1}
    (result,) = SaliencyStream(DemoCamera((320, 240)), sinks=[ObjectLines("-")], **options)
    (line,) = parse_lines(capsys.readouterr().out)
    assert (line["coordinate_frame"], line["target"]["state"]) == ("robot", "tracked")
    assert line["target"] == result.target.to_dict()
    assert line["plane"] == {
        "normal": pytest.approx(result.plane.normal, abs=1e-4),
        "offset_m": pytest.approx(result.plane.offset_m, abs=1e-4),
    }


@pytest.mark.integration
def test_object_lines_has_null_distances_without_depth(capsys):
    SaliencyStream([Frame(Scene(320, 240).render(0).rgb, None)], sinks=[ObjectLines("-")]).run()
    objects = [salient_object for line in parse_lines(capsys.readouterr().out) for salient_object in line["objects"]]
    assert {(salient_object["distance_m"], salient_object["position_m"]) for salient_object in objects} == {
        (None, None)
    }


def test_object_lines_splits_files_by_source_but_shares_stdout(tiny_model_path, tmp_path, capsys):
    sinks = [ObjectLines(tmp_path / "out.jsonl"), ObjectLines("-")]
    SaliencyStream([NumberedSource(3), NumberedSource(2)], tiny_model_path, sinks=sinks).run()
    files = [parse_lines(path.read_text()) for path in sorted(tmp_path.glob("out-*.jsonl"))]
    stdout_lines = parse_lines(capsys.readouterr().out)
    assert sorted(map(len, files)) == [2, 3]
    assert [[line for line in stdout_lines if line["camera"] == lines[0]["camera"]] for lines in files] == files


@pytest.mark.integration
def test_object_lines_ends_run_without_error_on_closed_pipe(tiny_model_path):
    command = [sys.executable, "-c", ENDLESS_PROGRAM.format(""), tiny_model_path, "-"]
    with subprocess.Popen(command, stdout=subprocess.PIPE, stderr=subprocess.PIPE, bufsize=0) as process:
        try:
            first = process.stdout.read(1 << 16)
            process.stdout.close()
            assert (process.wait(30), process.stderr.read()) == (0, b"")
        finally:
            process.kill()
    assert parse_lines(first.decode())[0]["version"] == 1


@pytest.mark.integration
def test_object_lines_leaves_complete_lines_on_full_disk(tiny_model_path, tmp_path):
    pytest.importorskip("resource")
    limit = "SaliencyStream(DemoCamera((64, 48)), sys.argv[1], 'cpu', outputs='objects', frames=1).run()\n"
    limit += "import resource; resource.setrlimit(resource.RLIMIT_FSIZE, (20000, 20000))"  # once kernels are cached
    command = [sys.executable, "-c", ENDLESS_PROGRAM.format(limit), tiny_model_path, tmp_path / "out.jsonl"]
    assert "Cannot write the objects in" in subprocess.run(command, capture_output=True, text=True, timeout=90).stderr
    assert parse_lines((tmp_path / "out.jsonl").read_text())


@pytest.mark.skipif(not hasattr(os, "mkfifo"), reason="needs named pipes")
def test_object_lines_opens_named_pipe_without_overwrite(tiny_model_path, tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    received = []
    reader = threading.Thread(target=lambda: received.append(pipe.read_text()), daemon=True)
    reader.start()
    SaliencyStream(NumberedSource(3), tiny_model_path, sinks=[ObjectLines(pipe)]).run()
    reader.join(10)
    assert [line["frame"] for line in parse_lines(received[0])] == [0, 1, 2]
