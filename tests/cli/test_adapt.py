import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from helpers.frames import write_image, write_labelled_scene
from helpers.waiting import wait_until
from rgbd_saliency.stream import Detector, ImageFolder
from rgbd_saliency.support.defaults import DEFAULT_MODEL


@pytest.fixture(scope="module")
def images(tmp_path_factory):
    return write_labelled_scene(tmp_path_factory.mktemp("images"), 12)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (["--output", "model.pt"], "--output is model.pt. Pass a path that ends in .safetensors or .onnx"),
        (["--output", "old.safetensors"], "old.html already exists.* --overwrite"),
        (["--output", "old.html/new.onnx"], "Cannot write old.html/new.onnx"),
        (["--output", "directory.safetensors", "--overwrite"], "directory.onnx is a directory"),
        (["--model", "start.safetensors", "--output", "start.onnx", "--overwrite"], "would replace the input"),
        (["--model", "old.html"], "old.html cannot be trained"),
        (["--model", "missing"], "neither a shipped model nor a file"),
        (["--masks-from", "missing"], "missing is not a directory"),
        (["--minutes", "0"], "--minutes is 0.0"),
        (["--minutes", "nan"], "--minutes is nan"),
    ],
)
def test_adapt_rejects_arguments_before_any_work(options, message, images, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    Path("old.html").write_text("kept")
    Path("start.safetensors").touch()
    Path("directory.onnx").mkdir()
    status, output = command("adapt", "--images", images, *options)
    assert status == 1
    assert re.search(message, output), output
    assert (len(list(Path().iterdir())), Path("old.html").read_text()) == (3, "kept")


def test_adapt_names_missing_extra(images, command, monkeypatch):
    monkeypatch.setitem(sys.modules, "onnxscript", None)
    status, output = command("adapt", "--images", images)
    assert status == 1
    assert re.search(r"Adapting needs onnxscript.*\[train\]", output)


@pytest.mark.integration
def test_adapt_rejects_short_recording(images, command):
    status, output = command("adapt", "--images", images, "--end", 5)
    assert (status, list(Path().iterdir())) == (1, [])
    assert "at least 8 frames, and the source gave 5" in output


@pytest.mark.long
def test_adapt_learns_mask_files_and_exports_boundaries(images, command, monkeypatch):
    monkeypatch.setattr("rgbd_saliency.training.adaptation.fine_tuning.MIN_STEP_COUNT", 30)  # on any machine
    for path in (images / "GT").iterdir():
        write_image(Path("masks", path.name), np.zeros((72, 96), np.uint8))  # the scene's objects are to be ignored
    status, output = command("adapt", "--images", images, "--masks-from=masks", "--minutes=0.01", "--output=a.onnx")
    assert status == 0, output
    assert "longer than --minutes, for 30 training steps" in output
    assert "The adapted model is better: on 2 held-out frames" in output
    assert "0 model-labelled by hct-dino, 8 with your mask files" in Path("a.html").read_text("utf-8")
    frame = next(ImageFolder(images).frames())
    before, after, checkpoint = (
        Detector(model, "cpu", precision="fp32", outputs=["boundaries"]).predict(frame.rgb, frame.depth)
        for model in (DEFAULT_MODEL, "a.onnx", "a.safetensors")
    )
    assert after.saliency.mean() < 0.9 * before.saliency.mean()
    np.testing.assert_allclose(after.boundaries, before.boundaries, atol=1)
    np.testing.assert_array_equal(after.saliency, checkpoint.saliency)


@pytest.mark.long
def test_adapt_leaves_no_file_after_interrupt(images, tmp_path):
    (temporary_directory := tmp_path / "temporary").mkdir()
    arguments = "adapt", "--images", images, "--masks-from", images / "GT"
    program = "from rgbd_saliency.cli.main import main; main()"
    environment = os.environ | {"TMPDIR": str(temporary_directory)}
    with subprocess.Popen([sys.executable, "-c", program, *arguments], cwd=tmp_path, env=environment) as process:
        try:
            wait_until(lambda: list(temporary_directory.glob("rgbd-saliency-*/0.png")), 120)
        finally:
            process.send_signal(signal.SIGINT)
    assert process.returncode == 130
    assert list(tmp_path.iterdir()) == [temporary_directory]
    assert list(temporary_directory.glob("rgbd-saliency-*")) == []
