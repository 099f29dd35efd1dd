"""No output replaces an input or another output."""

import shutil

import pytest

from helpers.frames import SMALL_RIG, NumberedSource, create_numbered_pair, write_image, write_labelled_scene
from rgbd_saliency.calibration.files import write_calibration
from rgbd_saliency.stream import DemoCamera, Recorder, SaliencyError, SaliencyStream, read_calibration
from rgbd_saliency.stream.sinks import MaskFolder, ObjectLines, VideoFile


@pytest.fixture
def inputs(tiny_model_path, root, tmp_path):
    """Fills the working directory with inputs and links to them."""
    for index in range(2):
        for directory, image in zip(("color", "depth"), create_numbered_pair(index), strict=True):
            write_image(tmp_path / f"P/{directory}/{index}.png", image)
    write_calibration(tmp_path / "c.json", SMALL_RIG)
    write_image(tmp_path / "backgrounds/0.png", create_numbered_pair(5)[0])
    write_labelled_scene(tmp_path / "set", 1)
    shutil.copy(tiny_model_path, tmp_path / "model.onnx")
    shutil.copy(root / "tests/fixtures/recording-1.db3", tmp_path / "walk.db3")
    (tmp_path / "start.safetensors").write_bytes(b"weights")
    (tmp_path / "depth-link").symlink_to("P/depth")
    (tmp_path / "symbolic.mp4").symlink_to("c.json")
    (tmp_path / "hard.jsonl").hardlink_to(tmp_path / "P/depth/1.png")
    (tmp_path / "dangling.jsonl").symlink_to("new.mp4")
    for directory in ("color", "depth"):  # a dataset that consists of links
        (tmp_path / "L" / directory).mkdir(parents=True)
        (tmp_path / "L" / directory / "0.png").symlink_to(tmp_path / f"P/{directory}/0.png")


def read_tree(directory):
    return {path: path.is_file() and path.read_bytes() for path in directory.rglob("*")}


STREAM = "stream --model model.onnx --images P"


@pytest.mark.usefixtures("inputs")
@pytest.mark.parametrize(
    ("arguments", "expected"),
    [
        (f"{STREAM} --masks P/depth", "would replace the input P/depth"),
        (f"{STREAM} --masks P/color", "would replace the input P/color"),
        (f"{STREAM} --masks depth-link", "would replace the input P/depth"),
        (f"{STREAM} --objects P/color/new.png", "would add files to the input"),
        (f"{STREAM} --objects hard.jsonl", "would replace the input P/depth/1.png"),
        (f"{STREAM} --objects model.onnx", "would replace the input model.onnx"),
        (f"{STREAM} --calibration c.json --objects c.json", "would replace the input c.json"),
        (f"{STREAM} --calibration c.json --profile P/../c.json", "would replace the input c.json"),
        (f"{STREAM} --calibration c.json --video symbolic.mp4", "would replace the input c.json"),
        (f"{STREAM} --background backgrounds/0.png --masks backgrounds", "would replace the input backgrounds/0.png"),
        (f"{STREAM} --objects a.json --profile a.json", "its own name"),
        (f"{STREAM} --objects dangling.jsonl --video new.mp4", "its own name"),
        (f"{STREAM} --masks out --objects out/0.png", "its own name"),
        (f"{STREAM} --objects out --masks out/masks", "its own name"),
        (f"{STREAM} --record a.db3 --objects a.db3-wal", "its own name"),
        (f"{STREAM} --masks rtsp://host/x", "is a URL"),
        (f"{STREAM} --objects rtsp://host/x.jsonl", "is a URL"),
        (f"{STREAM} --masks s3://bucket/masks", "is a URL"),
        (f"{STREAM} --record ftp://host/x.db3", "is a URL"),
        (f"{STREAM} --profile http://host/x.html", "is a URL"),
        (f"{STREAM} --video=~/x.mp4", "unexpanded ~"),
        ("stream --model model.onnx --images L --masks P/depth", "would replace the input L/depth/0.png"),
        ("stream --model model.onnx --bag walk.db3 --record walk.db3", "would replace the input walk.db3"),
        ("stream --model model.onnx --camera demo --camera demo --objects a.json --profile a-demo.json", "own name"),
        ("calibrate export --bag walk.db3 -o walk.db3", "would replace the input walk.db3"),
        ("calibrate refine --images P --calibration c.json -o c.json", "would replace the input c.json"),
        ("calibrate check --images P --picture P/color/0.png", "would replace the input P/color/0.png"),
        ("calibrate solve --images P -o a.png --picture a.png", "its own name"),
        ("calibrate board -o http://host/board.pdf", "is a URL"),
        ("build --model model.onnx --output model.onnx", "would replace the input model.onnx"),
        ("build --model model.onnx --int8 P --output model.onnx", "would replace the input model.onnx"),
        ("evaluate --model model.onnx --data set --worst set/GT/0.png", "would replace the input set/GT/0.png"),
        ("train --data set --from start.safetensors --output start.safetensors", "would replace the input start"),
    ],
)
def test_command_rejects_conflicting_output_and_changes_nothing(arguments, expected, command, tmp_path):
    before = read_tree(tmp_path)
    status, output = command(*arguments.split(), "--overwrite")
    assert (status, expected in output) == (1, True), output
    assert read_tree(tmp_path) == before


@pytest.mark.usefixtures("inputs")
def test_command_accepts_outputs_beside_inputs_repeatedly(command, tmp_path):
    arguments = f"{STREAM} --masks P/masks --video P/masks/a.mp4 --objects P/objects.json --profile P/profile.json"
    for _ in range(2):
        status, output = command(*arguments.split(), "--overwrite")
        assert status == 0, output
    assert sorted(path.name for path in (tmp_path / "P/masks").iterdir()) == ["0.png", "1.png", "a.mp4"]


def test_stream_protects_calibration_of_camera_from_sinks_and_profile(tiny_model_path, tmp_path):
    write_calibration(path := tmp_path / "c.json", SMALL_RIG)
    camera = DemoCamera((64, 48), calibration=read_calibration(path))
    with pytest.raises(SaliencyError, match="would replace the input"):
        SaliencyStream(camera, tiny_model_path, sinks=[ObjectLines(path, overwrite=True)])
    with pytest.raises(SaliencyError, match="would replace the input"):
        SaliencyStream(camera, tiny_model_path, profile=True).profile.save(path, overwrite=True)


@pytest.mark.parametrize("overwrite", [False, True])
def test_stream_rejects_two_outputs_with_one_path(overwrite, tiny_model_path, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for options in (
        {"sinks": [VideoFile("a.mp4", overwrite), ObjectLines(tmp_path / "a.mp4", overwrite)]},
        {"sinks": [MaskFolder("a", overwrite), ObjectLines("b/../a", overwrite)]},
        {"sinks": [MaskFolder("a", overwrite), MaskFolder("a", overwrite)]},
        {"sinks": [ObjectLines("a.db3", overwrite)], "record": Recorder("a.db3", overwrite)},
    ):
        with pytest.raises(SaliencyError, match="its own name"):
            SaliencyStream(NumberedSource(3), tiny_model_path, **options)
    assert list(tmp_path.iterdir()) == []
