import json
from urllib.request import urlopen

import cv2
import numpy as np
import pytest

from helpers.frames import (
    SMALL_RIG,
    create_numbered_pair,
    record_with_sdk,
    synchronise_pairs,
    write_image,
    write_labelled_scene,
)


@pytest.mark.integration
def test_stream_saves_snapshot_without_display(start, tmp_path):
    process = start("run_stream.py", "--camera", "demo")
    output = process.communicate(timeout=300)[1]
    assert process.returncode == 0
    assert list(tmp_path.iterdir()) == [tmp_path / "overlay.png"]
    for expected in (str(tmp_path / "overlay.png"), "90 frames", "dropped", "fps", "p50", "p95", "p99"):
        assert expected in output


@pytest.mark.integration
def test_stream_writes_one_mask_per_recorded_colour_frame(command, tmp_path):
    record_with_sdk(tmp_path / "walk.db3", SMALL_RIG, synchronise_pairs(map(create_numbered_pair, range(25))))
    assert command("stream", "--bag", "walk.db3", "--masks", "masks")[0] == 0
    assert sorted(path.name for path in (tmp_path / "masks").iterdir()) == [f"{n:06d}.png" for n in range(25)]


@pytest.mark.integration
def test_stream_names_masks_by_input_stems(command, tmp_path):
    write_labelled_scene(tmp_path / "set", 3)
    assert command("stream", "--images", "set", "--masks", "masks", "--frames", 2)[0] == 0
    assert sorted(path.name for path in (tmp_path / "masks").iterdir()) == ["0.png", "1.png"]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--bag missing.bag", "missing.bag does not exist"),
        ("--bag notes.txt", "not a recording"),
        ("--bag notes.bag", "not a readable recording"),
        ("--bag notes.db3", "not a readable recording"),
        ("--bag .", "several recordings"),
        ("--images missing", "not a directory"),
        ("--camera realsense", "--camera demo"),
        ("--bag notes.mcap", "not a readable recording"),
        ("--camera demo --record out.bag", ".db3"),
        ("--camera demo --record notes.db3", "--overwrite"),
        ("--camera demo --calibration notes.txt", "not a calibration file"),
        ("--camera webcam", "realsense:SERIAL"),
        ("--camera demo --model hct-huge", "hct-lite"),
        ("--camera demo --model notes.txt", "no checkpoint"),
        ("--camera demo --model notes.safetensors", "not a checkpoint"),
        ("--camera demo --model notes.plan --engine cpu", "no CPU can run"),
        ("--camera demo --show", "no display"),
        ("--camera demo --video out.gif", ".mp4"),
        ("--camera demo --masks notes.txt", "is a file"),
        pytest.param("--camera demo --engine tensorrt", "--engine cpu", marks=pytest.mark.no_gpu),
    ],
)
def test_stream_failure_prints_one_line_without_output_files(arguments, message, command, tmp_path):
    notes = {tmp_path / f"notes.{suffix}" for suffix in ("txt", "bag", "db3", "mcap", "safetensors", "plan")}
    for path in notes:
        path.write_text("Only some words.\n" * 50)
    status, output = command("stream", *arguments.split())
    assert status == 1
    assert output.startswith("Error: ")
    assert output.count("\n") == 1
    assert message in output
    assert set(tmp_path.iterdir()) == notes


@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        ("", "Name one source"),
        ("--camera demo --bag a.bag", "Name one source"),
        ("--camera demo --frames 0", "--frames"),
        ("--camera demo --engine gpu", "--engine"),
        ("--camera demo --loop", "--loop"),
        ("--camera demo --no-emitter", "--emitter"),
        ("--camera demo --resolution big", "big is not a size"),
        ("--camera demo --camera demo --calibration a.json", "--calibration"),
        ("--camera realsense --exposure long", "exposure"),
        ("--camera demo --port 80", "--port"),
        ("--camera demo --style sepia", "--style"),
        ("--camera demo --threshold 128", "--threshold"),
        ("--camera demo --colour red", "--colour"),
        ("--camera demo --background missing.png", "--background"),
        ("--bag a.bag --fps 30", "--fps"),
        ("--bag a.bag --start 2.5", "start"),
        ("--images . --depth-topic /depth", "--depth-topic"),
    ],
)
def test_stream_usage_error_names_option(arguments, expected, command):
    status, output = command("stream", *arguments.split())
    assert (status, expected in output) == (2, True), output


def test_stream_applies_look_options(command, tiny_model_path, tmp_path):
    write_image(tmp_path / "beach.png", np.full((9, 16, 3), (200, 100, 50), np.uint8))
    arguments = "stream", "--camera", "demo", "--resolution", "64x48", "--model", tiny_model_path, "--frames", 1
    assert command(*arguments, "--background", "beach.png", "--threshold", 0.99)[0] == 0
    assert command(*arguments, "--style", "cutout")[0] == 0
    replaced, cut_out = (cv2.imread(tmp_path / name, cv2.IMREAD_UNCHANGED) for name in ("overlay.png", "overlay-2.png"))
    assert np.median(replaced, axis=(0, 1)).tolist() == [50, 100, 200]
    assert cut_out.shape == (48, 64, 4)


@pytest.mark.integration
def test_stream_prints_objects_while_serving(start, tiny_model_path):
    process = start(
        "run_stream.py",
        "--camera",
        "demo",
        "--model",
        tiny_model_path,
        "--objects",
        "-",
        "--serve",
        "--port",
        0,
        output=True,
    )
    url = process.stderr.readline().split()[-1]
    line = json.loads(process.stdout.readline())
    assert (line["version"], line["camera"], line["clock"]) == (1, "demo", "scene")
    with urlopen(f"{url}status") as reply:
        assert json.load(reply)["version"] == 2
    process.stdout.close()
    assert process.wait(60) == 0
    assert "Latency" in process.stderr.read()
