import json

import cv2
import pytest

from helpers.image_directories import (
    CAMERA,
    DEPTH,
    RGB,
    write_files,
    write_pair,
)
from rgbd_saliency.calibration.files import serialise_calibration
from rgbd_saliency.stream import ImageFolder, SaliencyError


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({}, "no colour images"),
        ({"rgb/a.png": RGB}, "no depth images"),
        ({"rgb/a.png": RGB, "rgb/b.png": RGB, "depth/a.png": DEPTH}, "no depth file for 'b'"),
        ({"rgb/a.png": RGB, "rgb/a.jpg": RGB, "depth/a.png": DEPTH}, "Remove one"),
        ({"rgb/a.png": RGB, "depth/a.png": DEPTH[:, :40]}, r"a\.png.*same view"),
        ({"rgb/a.png": RGB, "depth/a.png": cv2.applyColorMap(RGB[..., 0], cv2.COLORMAP_JET)}, "colourised"),
    ],
)
def test_image_folder_names_the_cause_for_invalid_files(files, message, tmp_path):
    with pytest.raises(SaliencyError, match=message):
        list(ImageFolder(write_files(tmp_path, files)).frames())


def test_image_folder_does_not_read_an_earlier_runs_outputs(command, tiny_model_path, tmp_path):
    write_pair(tmp_path / "set", {"rig.json": json.dumps(serialise_calibration(CAMERA))})
    before = ImageFolder(tmp_path / "set")
    outputs = "--masks", "set/masks", "--objects", "set/objects.json"
    status, output = command("stream", "--images", "set", "--model", tiny_model_path, *outputs)
    assert (status, output.count("assumed to be in millimetres")) == (0, 1)
    after = ImageFolder(tmp_path / "set")
    assert (after.input_files, after.notices) == (before.input_files, before.notices)
