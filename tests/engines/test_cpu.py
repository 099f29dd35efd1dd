import subprocess
import sys
from dataclasses import replace

import numpy as np
import onnx
import pytest

from helpers.tiny_model import SPEC, create_tiny_model, save_model
from rgbd_saliency.engines import cache, cpu

pytestmark = pytest.mark.usefixtures("empty_cache")


@pytest.fixture
def compilations(monkeypatch):
    paths, compile_model = [], cpu._compile_model
    monkeypatch.setattr(cpu, "_compile_model", lambda path, *rest: paths.append(path) or compile_model(path, *rest))
    return paths


def run_model(path):
    """The saliency for red values from -8 to 8 and a nearness of 0.5, with which the logit equals red."""
    context = cpu.CpuEngine(path, "fp32", 1).create_context()
    context.rgb.numpy()[:] = np.linspace(-8, 8, SPEC.width)
    context.depth.numpy()[:] = 0.5
    context.infer(None)
    return context.saliency.numpy()[0].copy()


def test_second_load_uses_the_compiled_model_cache(tiny_model_path, compilations):
    assert np.array_equal(run_model(tiny_model_path), run_model(tiny_model_path))
    assert len(compilations) == 1


def test_cache_key_covers_model_settings_outputs_and_target(compilations, tmp_path, monkeypatch):
    spec = replace(SPEC, has_boundaries=True)
    path = save_model(create_tiny_model(spec), tmp_path / "model.onnx")
    for _ in range(2):
        assert cpu.CpuEngine(path, "fp32", 1).spec == SPEC
        assert cpu.CpuEngine(path, "fp32", 1, with_boundaries=True).spec == spec
        cpu.CpuEngine(path, "fp32", 2)
        cpu.CpuEngine(path, "fp16", 1)
    assert len(compilations) == 4
    assert run_model(save_model(create_tiny_model(spec, "Relu"), path))[-1] == pytest.approx(8)
    monkeypatch.setattr(cpu, "describe_compilation_target", lambda: ("another CPU",))
    run_model(path)
    assert len(compilations) == 6


@pytest.mark.parametrize("has_valid_checksum", [False, True])
def test_corrupt_cache_entry_is_rebuilt(has_valid_checksum, tiny_model_path, empty_cache, compilations, caplog):
    expected = run_model(tiny_model_path)
    (entry_path,) = empty_cache.glob("*.compiled")
    truncated = entry_path.read_bytes()[:300]
    cache.write_entry(entry_path, truncated) if has_valid_checksum else entry_path.write_bytes(truncated)
    for _ in range(2):
        assert np.array_equal(run_model(tiny_model_path), expected)
    assert (len(compilations), caplog.text.count("cache entry")) == (2, 1)


def test_world_writable_cache_is_not_used(tiny_model_path, empty_cache, compilations, caplog):
    run_model(tiny_model_path)
    empty_cache.chmod(0o777)
    run_model(tiny_model_path)
    assert (len(compilations), caplog.text) == (2, "")


def test_model_with_external_weights_is_not_cached(tmp_path, empty_cache):
    onnx.save(create_tiny_model(), tmp_path / "model.onnx", save_as_external_data=True, size_threshold=0)
    assert run_model(tmp_path / "model.onnx")[-1] > 0.99
    assert list(empty_cache.glob("*.compiled")) == []


def test_tanh_rewrite_is_exact(tmp_path):
    path = save_model(create_tiny_model(activation="Tanh"), tmp_path / "model.onnx")
    np.testing.assert_allclose(run_model(path), np.tanh(np.linspace(-8, 8, SPEC.width)), atol=1e-6)
    cpu._replace_tanh_with_sigmoid(graph := cpu.CORE.read_model(path))
    assert "Tanh" not in {node.get_type_name() for node in graph.get_ops()}


@pytest.mark.integration
def test_openvino_converter_is_imported_only_when_called(tiny_model_path):
    script = f"""
import sys
from rgbd_saliency.engines.openvino_runtime import ov
assert not any(name.startswith(("openvino.tools", "openvino_telemetry")) for name in sys.modules)
assert len(ov.convert_model({str(tiny_model_path)!r}).inputs) == 2
"""
    subprocess.run([sys.executable, "-c", script], check=True)
