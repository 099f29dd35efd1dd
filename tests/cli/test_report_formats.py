"""Users' programs read these reports, so a format keeps every field of the fixtures of all its versions."""

import json
from pathlib import Path

import pyrealsense2
import pytest

from helpers.frames import write_labelled_scene
from helpers.plugged_camera import PluggedCamera
from helpers.served import RedSquare, ServedStream
from helpers.training_sets import write_instance_set

SCENE = "--camera demo --resolution 128x96 --model tiny.onnx"
COMMANDS = {
    "objects": f"stream {SCENE} --frames 1 --objects report.json",
    "profile": f"stream {SCENE} --frames 7 --profile report.json",
    "check": "calibrate check --camera demo --frames 2 --json",
    "devices": "devices --json",
    "doctor": "doctor --model tiny.onnx --json",
    "evaluate": "evaluate --data set --model tiny.onnx --json",
    "evaluate-instances": "evaluate --instances --data tables --model tiny.onnx --json",
    "benchmark": "benchmark --model tiny.onnx --size 64x48 --slots 1 --frames 2 --paced-seconds 0.01 --json",
}
# Their keys are names that depend on the run.
TABLES = {"stages", "stages_ms", "around", "workers", "libraries"}


def list_fields(value, path=""):
    """The path of every value in it."""
    if isinstance(value, dict):
        if path.endswith(".drops"):  # a run may have none
            return {path}
        is_table = path.rpartition(".")[2] in TABLES
        return {path}.union(*(list_fields(value[key], f"{path}.{'*' if is_table else key}") for key in value))
    if isinstance(value, list):
        return {path}.union(*(list_fields(item, f"{path}[]") for item in value))
    return {path}


def create_report(name, command, tiny_model_path):
    if name == "status":
        with ServedStream(tiny_model_path, RedSquare()) as served:
            return served.get_status()
    Path("tiny.onnx").write_bytes(tiny_model_path.read_bytes())
    write_labelled_scene(Path("set"), 1)
    write_instance_set(Path("tables"), ["0"])
    output = command(*COMMANDS[name].split())[1]
    text = Path("report.json").read_text() if Path("report.json").exists() else output
    return json.JSONDecoder().raw_decode(text, text.index("{"))[0]


@pytest.mark.integration
@pytest.mark.parametrize("name", [*COMMANDS, "status"])
def test_report_keeps_its_fields(name, command, tiny_model_path, root, monkeypatch):
    with PluggedCamera() as plugged:
        monkeypatch.setattr(pyrealsense2, "context", lambda: plugged.context)
        report = create_report(name, command, tiny_model_path)
    directory = root / "tests/fixtures/reports"
    for version in range(1, report["version"] + 1):
        stored = list_fields(json.loads((directory / f"{name}-{version}.json").read_text()))
        assert len(stored) > 5
        assert stored - list_fields(report) == set(), f"version {version}"


def test_check_report_keeps_fields_of_version_1(root):
    first, second = (
        json.loads((root / f"tests/fixtures/reports/check-{version}.json").read_text()) for version in (1, 2)
    )
    assert list_fields(first) < list_fields(second)
