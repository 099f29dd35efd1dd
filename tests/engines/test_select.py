"""The choice between a shipped model's floating-point and INT8 files."""

import shutil

import onnx
import pytest

from helpers.tiny_model import SPEC, create_tiny_model, save_model
from rgbd_saliency.engines import model_source, openvino_runtime
from rgbd_saliency.engines.cache import compute_checksum
from rgbd_saliency.engines.contract import ModelSpec
from rgbd_saliency.engines.onnx_graph.reading import INT8_SOURCE_KEY, get_metadata
from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.engines.tensorrt.typed_model import get_typed_path
from rgbd_saliency.support.errors import SaliencyError

SIBLING_SPEC = ModelSpec(8, 8, SPEC.mean, SPEC.std)  # identifies the file that was loaded


@pytest.fixture
def shipped_directory(tiny_model_path, tmp_path, monkeypatch):
    monkeypatch.setattr(model_source, "SHIPPED_ONNX_DIRECTORY", tmp_path)
    monkeypatch.setattr(model_source, "SHIPPED_INT8_DIRECTORY", tmp_path / "int8")
    for name in ("tiny", "float-only"):
        shutil.copy(tiny_model_path, tmp_path / f"{name}.onnx")
    sibling = create_tiny_model(SIBLING_SPEC)
    sibling.metadata_props.add(key=INT8_SOURCE_KEY, value="0")
    (tmp_path / "int8").mkdir()
    save_model(sibling, tmp_path / "int8/tiny.onnx")
    return tmp_path


@pytest.mark.parametrize(
    ("model", "precision", "is_x86", "native_type_name", "expected_spec"),
    [
        ("tiny", "fp16", True, "f32", SIBLING_SPEC),
        ("tiny", "fp32", True, "f32", SPEC),
        ("tiny", "fp16", True, "bf16", SPEC),
        ("tiny", "fp16", False, "f32", SPEC),
        ("float-only", "fp16", True, "f32", SPEC),
        ("tiny.onnx", "fp16", True, "f32", SPEC),
    ],
)
def test_open_engine_selects_int8_only_for_a_shipped_name_on_x86_without_16_bit_types(
    model, precision, is_x86, native_type_name, expected_spec, shipped_directory, monkeypatch
):
    monkeypatch.chdir(shipped_directory)
    monkeypatch.setattr(openvino_runtime, "is_x86", lambda: is_x86)
    monkeypatch.setattr(openvino_runtime, "get_native_type_name", lambda: native_type_name)
    assert open_engine(model, "cpu", precision, 1).spec == expected_spec


def test_tensorrt_never_receives_an_int8_file(shipped_directory):
    assert get_typed_path("tiny", "fp16") == shipped_directory / "tiny.onnx"
    with pytest.raises(SaliencyError, match="quantised for CPUs"):
        get_typed_path(shipped_directory / "int8/tiny.onnx", "fp16")


@pytest.mark.parametrize("path", sorted(model_source.SHIPPED_INT8_DIRECTORY.glob("*")), ids=lambda path: path.stem)
def test_shipped_int8_file_is_from_the_shipped_onnx_file(path):
    expected = compute_checksum(model_source.get_onnx_path(path.stem).read_bytes())
    assert get_metadata(onnx.load(path))[INT8_SOURCE_KEY] == expected
