import gzip
import json
import subprocess
import sys

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from rgbd_saliency.engines import template
from rgbd_saliency.engines.cache import compute_checksum
from rgbd_saliency.engines.model_source import SHIPPED_ONNX_DIRECTORY, find_model_file, get_onnx_path
from rgbd_saliency.engines.tensorrt.build import build_engine
from rgbd_saliency.models.hub import download_dino_weights
from rgbd_saliency.support.errors import SaliencyError

TEMPLATE_PATH, CHECKPOINT_PATH = SHIPPED_ONNX_DIRECTORY / "hct-dino.template", find_model_file("hct-dino")


def parse_template(content):
    return onnx.load_from_string(gzip.decompress(content))


def test_template_is_from_the_shipped_checkpoint_and_has_no_weights():
    model = parse_template(TEMPLATE_PATH.read_bytes())
    assert json.loads(model.doc_string)["checkpoint_sha256"] == compute_checksum(CHECKPOINT_PATH.read_bytes())
    stored_names = {tensor.name for tensor in model.graph.initializer if len(tensor.raw_data) > 64}
    assert stored_names == {"network.hca.lca.mask", "maps.0.stretch"}


def test_fill_template_needs_no_hub_for_a_complete_checkpoint(monkeypatch):
    monkeypatch.delattr(template, "download_dino_weights")
    model = template.fill_template(SHIPPED_ONNX_DIRECTORY / "tffm-lite.template", find_model_file("tffm-lite"))
    onnx.checker.check_model(model)


def test_fill_template_rejects_another_checkpoint():
    with pytest.raises(SaliencyError, match="was not generated from"):
        template.fill_template(TEMPLATE_PATH, find_model_file("hct-lite"))


@pytest.mark.integration
@pytest.mark.parametrize("fault", ["truncated", "pos_embed", "norm.weight"])
def test_fill_template_rejects_corrupt_hub_weights(fault, dinov2, tmp_path, monkeypatch):
    path = tmp_path / "snapshots/revision/model.safetensors"
    monkeypatch.setattr(template, "download_dino_weights", lambda: path)
    path.parent.mkdir(parents=True)
    with download_dino_weights().open("rb") as file:
        path.write_bytes(file.read(100_000))
    if fault != "truncated":  # in memory, which spares a copy of the file
        tensors, load_file = template.load_file(download_dino_weights()), template.load_file
        tensors[fault] = tensors[fault] + np.float32(1e-3)
        monkeypatch.setattr(template, "load_file", lambda file: tensors if file == path else load_file(file))
    with pytest.raises(SaliencyError, match=f"is corrupt.*Delete {tmp_path},"):
        template.fill_template(TEMPLATE_PATH, CHECKPOINT_PATH)


@pytest.mark.integration
def test_hct_dino_runs_without_torch_timm_or_pydantic(dinov2, empty_cache):
    script = """
import sys
sys.modules.update(dict.fromkeys(["torch", "timm", "pydantic", "onnxscript"]))
from rgbd_saliency.stream import Detector
from rgbd_saliency.stream.sources.demo.scene import Scene
view = Scene(320, 240).render(0)
mask = Detector("hct-dino", "cpu").predict(view.rgb, view.true_depth).saliency > 127
print((mask & (view.true_mask > 0)).sum() / (mask | (view.true_mask > 0)).sum())
"""
    process = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    assert float(process.stdout) > 0.8


@pytest.mark.long
def test_assembled_model_equals_the_torch_export_and_builds(dinov2, empty_cache, tmp_path):
    (copy_path := tmp_path / "copy.safetensors").write_bytes(CHECKPOINT_PATH.read_bytes())
    exported_path, assembled_path = get_onnx_path(copy_path), get_onnx_path("hct-dino")
    regenerated = parse_template(template.create_template(exported_path.read_bytes(), CHECKPOINT_PATH))
    assert regenerated.graph == parse_template(TEMPLATE_PATH.read_bytes()).graph
    exported, assembled = onnx.load(exported_path), onnx.load(assembled_path)
    assert (assembled.graph.node, assembled.metadata_props) == (exported.graph.node, exported.metadata_props)
    for actual, expected in zip(assembled.graph.initializer, exported.graph.initializer, strict=True):
        assert actual.name == expected.name
        np.testing.assert_allclose(numpy_helper.to_array(actual), numpy_helper.to_array(expected), 1e-3, 2e-7)
    assert len(build_engine(assembled_path)) > 40e6
