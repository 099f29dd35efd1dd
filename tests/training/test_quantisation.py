import re

import onnx
import pytest

from helpers.frames import compute_iou, write_labelled_scene
from rgbd_saliency.stream import Detector
from rgbd_saliency.stream.sources.demo.scene import Scene
from rgbd_saliency.support.defaults import DEFAULT_MODEL


@pytest.mark.integration
def test_int8_model_matches_original_on_unseen_frames(command, tmp_path):
    arguments = "build", "--int8", write_labelled_scene(tmp_path / "frames", 5), "--output", "int8.onnx"
    status, output = command(*arguments)
    assert status == 0, output
    assert re.search(r"from FP32 is 0\.00\d+ for saliency and 0\.00\d+ for boundaries", output)
    assert sum(tensor.data_type == onnx.TensorProto.INT8 for tensor in onnx.load("int8.onnx").graph.initializer) > 40
    view = Scene(320, 240).render(7.5)
    detectors = Detector("int8.onnx", "cpu"), Detector(DEFAULT_MODEL, "cpu", precision="fp32")
    quantised, source = (detector.predict(view.rgb, view.true_depth) for detector in detectors)
    assert compute_iou(quantised.saliency, source.saliency) > 0.95
    assert ["INT8" in detector.engine for detector in detectors] == [True, False]
    assert "already exists" in command(*arguments)[1]
    assert "quantised already" in command("build", "--int8", "demo", "--model", "int8.onnx", "--output", "a.onnx")[1]


def test_int8_requires_onnx_output(command, tmp_path):
    status, output = command("build", "--int8", "demo")
    assert status == 2
    assert "--output" in output
    assert list(tmp_path.iterdir()) == []


def test_int8_rejects_model_with_too_few_convolutions(command, tiny_model_path, tmp_path):
    assert "too few" in command("build", "--int8", "demo", "--model", tiny_model_path, "--output", "a.onnx")[1]
    assert list(tmp_path.iterdir()) == []
