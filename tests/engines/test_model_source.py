import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch

from helpers.tiny_model import SPEC, create_tiny_model, save_model
from rgbd_saliency.engines.model_source import find_model_file, get_onnx_path, resolve_model
from rgbd_saliency.engines.onnx_graph.precision import compute_fp16_fraction
from rgbd_saliency.engines.onnx_graph.reading import read_spec
from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.engines.tensorrt.build import build_engine
from rgbd_saliency.models.checkpoint import load_checkpoint
from rgbd_saliency.stream import Detector, Frame, SaliencyError
from rgbd_saliency.stream.sources.demo.scene import Scene
from rgbd_saliency.training.inputs import compute_network_inputs


@pytest.fixture
def checkpoint(root):
    return root / "models/shipped/hct-lite.safetensors"


@pytest.mark.parametrize(
    ("model", "kind", "file_names"),
    [
        ("hct-lite", "prepared", ["hct-lite.onnx"]),
        ("hct-dino", "unassembled", ["hct-dino.safetensors"]),
        ("a.ONNX", "onnx", ["a.ONNX"]),
        ("a.safetensors", "checkpoint", ["a.safetensors"]),
        ("a.trt", "plan", ["a.trt", "a.trt.json"]),
    ],
)
def test_resolve_model_classifies_the_argument(model, kind, file_names, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / model).touch()
    source = resolve_model(model)
    assert (source.kind, str(source), [path.name for path in source.input_files]) == (kind, model, file_names)
    assert resolve_model(source) is source


@pytest.mark.parametrize(("name", "message"), [("missing.onnx", "nor a file"), ("a.txt", "no checkpoint")])
def test_resolve_model_rejects_an_unusable_path(name, message, tmp_path):
    (tmp_path / "a.txt").touch()
    with pytest.raises(SaliencyError, match=message):
        resolve_model(tmp_path / name)


def test_open_engine_accepts_a_resolved_model(tiny_model_path):
    assert open_engine(resolve_model(tiny_model_path), "cpu", "fp32", 1).spec == SPEC


@pytest.mark.parametrize("name", ["hct-nano", "hct-lite", "tffm-lite"])
@pytest.mark.integration
def test_shipped_onnx_and_fresh_export_match_the_checkpoint(name):
    checkpoint = find_model_file(name)
    view = Scene(256, 256).render(0.5)
    inputs = (torch.from_numpy(array)[None] for array in compute_network_inputs(Frame(view.rgb, view.true_depth), 256))
    logits = load_checkpoint(checkpoint)(*inputs).final.detach()
    expected = torch.nn.functional.interpolate(logits, 256, mode="bilinear").sigmoid()[0, 0].numpy()
    assert 0.02 < expected.mean() < 0.5
    for model in (name, checkpoint):
        saliency = Detector(model, "cpu", precision="fp32", guided=False).predict(view.rgb, view.true_depth).saliency
        assert np.abs(saliency / 255 - expected).mean() < 0.001


@pytest.mark.parametrize("name", ["hct-nano", "hct-lite", "tffm-lite"])
def test_shipped_onnx_has_fp16_weights(name):
    model = onnx.load(get_onnx_path(name))
    onnx.checker.check_model(model, full_check=True)
    assert {tensor.data_type for tensor in model.graph.initializer if len(tensor.dims) > 1} == {
        onnx.TensorProto.FLOAT16
    }


@pytest.mark.parametrize("name", ["hct-nano", "hct-lite", "tffm-lite"])
def test_shipped_onnx_contains_no_local_path(name):
    assert b"site-packages" not in get_onnx_path(name).read_bytes()


@pytest.mark.integration
@pytest.mark.parametrize("name", ["hct-lite", "tffm-lite"])
def test_shipped_onnx_builds(name):
    assert len(build_engine(get_onnx_path(name))) > 7e6


def test_get_onnx_path_in_fp32_has_no_fp16_tensor():
    path = get_onnx_path("hct-lite", "fp32")
    model = onnx.shape_inference.infer_shapes(onnx.load(path), check_type=True, strict_mode=True)
    assert compute_fp16_fraction(model) == 0
    assert onnx.TensorProto.FLOAT16 not in {value.type.tensor_type.elem_type for value in model.graph.value_info}


def test_export_without_torch_names_the_extra(checkpoint, empty_cache, monkeypatch):
    monkeypatch.delitem(sys.modules, "rgbd_saliency.models.export", raising=False)
    monkeypatch.setitem(sys.modules, "torch", None)
    with pytest.raises(SaliencyError, match=r"needs torch.*\[train\]"):
        get_onnx_path(checkpoint)


@pytest.mark.parametrize(
    ("metadata", "message"),
    [
        ("", "does not state its input size"),
        ('{"version": 3}', "Upgrade"),
        (replace(SPEC, std=(1, 0, 1)).to_json(), "finite numbers"),
        (replace(SPEC, width=64).to_json(), "has the tensors"),
    ],
)
def test_read_spec_rejects_a_contract_violation(metadata, message, tmp_path):
    model = create_tiny_model()
    model.metadata_props[0].value = metadata
    with pytest.raises(SaliencyError, match=message):
        read_spec(save_model(model, tmp_path / "model.onnx"))


def test_open_engine_rejects_a_truncated_file(tmp_path):
    (tmp_path / "truncated.onnx").write_bytes(get_onnx_path("hct-lite").read_bytes()[:100_000])
    with pytest.raises(SaliencyError, match="corrupt"):
        open_engine(tmp_path / "truncated.onnx", "cpu", "fp16", 1)
