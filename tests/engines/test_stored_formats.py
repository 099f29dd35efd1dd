"""Every stored format still opens, and reproduces the outputs of the release that wrote it.

The networks are narrow and untrained. `model-1.onnx` is the export of `checkpoint-1`, and `model-2.onnx` of
`checkpoint-3`. Each sidecar file belongs to the model with its number.
"""

import json
from dataclasses import replace

import numpy as np
import pytest
import torch

from rgbd_saliency.engines.cache import compute_checksum
from rgbd_saliency.engines.contract import ModelSpec
from rgbd_saliency.engines.model_source import get_onnx_path
from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.engines.tensorrt.plan_cache import get_cached_plan
from rgbd_saliency.engines.tensorrt.plans import Plan, read_sidecar
from rgbd_saliency.engines.validation import compare_maps, compute_fp32_maps
from rgbd_saliency.models.checkpoint import load_checkpoint
from rgbd_saliency.models.layers import resize_like

SPEC = ModelSpec(64, 64, (0.485, 0.456, 0.406), (0.229, 0.224, 0.225))
_rng = np.random.RandomState(0)  # NumPy guarantees this generator's sequence
RGB, DEPTH = _rng.randn(1, 3, 64, 64).astype(np.float32), _rng.rand(1, 1, 64, 64).astype(np.float32)


@pytest.mark.parametrize("version", [1, 2, 3])
@torch.no_grad()
def test_checkpoint_reproduces_its_map(version, fixture_directory):
    rgb, depth = map(torch.from_numpy, (RGB, DEPTH))
    logits = load_checkpoint(fixture_directory / f"checkpoint-{version}.safetensors")(rgb, depth).final
    expected = np.load(fixture_directory / f"checkpoint-{version}-map.npy")
    assert expected.std() > 0.04
    assert np.abs(resize_like(logits, rgb).sigmoid()[0, 0].numpy() - expected).max() < 0.001


def test_onnx_version_1_reproduces_its_map(fixture_directory):
    engine = open_engine(fixture_directory / "model-1.onnx", "cpu", "fp32", 1)
    context = engine.create_context()
    context.rgb.assign(RGB[0])
    context.depth.assign(DEPTH[0, 0])
    context.infer(None)
    assert np.abs(context.saliency.numpy() - np.load(fixture_directory / "checkpoint-1-map.npy")).max() < 0.005
    assert engine.spec == SPEC


@pytest.mark.integration
def test_onnx_version_1_builds(fixture_directory):
    assert get_cached_plan(fixture_directory / "model-1.onnx", "fp16").spec == SPEC


@torch.no_grad()
def test_checkpoint_version_3_reproduces_its_boundaries(fixture_directory):
    rgb, depth = map(torch.from_numpy, (RGB, DEPTH))
    logits = load_checkpoint(fixture_directory / "checkpoint-3.safetensors")(rgb, depth).boundaries
    expected = np.load(fixture_directory / "checkpoint-3-boundaries.npy")
    assert expected.std() > 0.1
    assert np.abs(resize_like(logits, rgb).sigmoid()[0, 0].numpy() - expected).max() < 0.001


def test_onnx_version_2_reproduces_both_outputs(fixture_directory):
    context = open_engine(fixture_directory / "model-2.onnx", "cpu", "fp32", 1, with_boundaries=True).create_context()
    context.rgb.assign(RGB[0])
    context.depth.assign(DEPTH[0, 0])
    context.infer(None)
    for name, output in (("map", context.saliency), ("boundaries", context.boundaries)):
        assert np.abs(output.numpy() - np.load(fixture_directory / f"checkpoint-3-{name}.npy")).max() < 0.005


@pytest.mark.integration
def test_sidecar_version_2_has_references_for_both_outputs(fixture_directory):
    spec, details = read_sidecar(fixture_directory / "side-file-2.json")
    maps = compute_fp32_maps(fixture_directory / "model-2.onnx", with_boundaries=True)
    assert (spec, details["reference"].maps.keys()) == (replace(SPEC, has_boundaries=True), maps.keys())
    assert "matches FP32" in compare_maps(maps, details["reference"], "It", "")


@pytest.mark.integration
def test_sidecar_version_1_matches_the_current_probe_frames(fixture_directory):
    spec, details = read_sidecar(fixture_directory / "side-file-1.json")
    assert (spec, details["precision"], details["key"]["GPU"]) == (SPEC, "fp16", "none")
    maps, reference = compute_fp32_maps(get_onnx_path(fixture_directory / "model-1.onnx")), details["reference"]
    assert float(compare_maps(maps, reference, "It", "").split("difference of ")[1].split()[0]) < 0.002


def test_sidecar_without_optional_fields_opens(fixture_directory, tmp_path):
    fields = json.loads((fixture_directory / "side-file-1-bare.json").read_text())
    (tmp_path / "old.plan").write_bytes(b"plan")  # a real plan requires a single TensorRT release
    (tmp_path / "old.plan.json").write_text(json.dumps(fields | {"sha256": compute_checksum(b"plan")}))
    plan = Plan.read(tmp_path / "old.plan")
    assert (plan.spec, plan.library, plan.reference) == (SPEC, "TensorRT for RTX 1.7.1.116", None)
