"""Real builds. TensorRT for RTX needs no GPU for them."""

import json
from types import SimpleNamespace

import numpy as np
import pytest
import warp as wp

from helpers.tiny_model import SPEC, create_tiny_model, save_model
from rgbd_saliency.engines import select
from rgbd_saliency.engines.system import jetson
from rgbd_saliency.engines.tensorrt import library, plan_cache
from rgbd_saliency.engines.tensorrt.engine import TensorRTEngine
from rgbd_saliency.engines.tensorrt.plan_cache import get_cached_plan
from rgbd_saliency.engines.tensorrt.plans import Plan
from rgbd_saliency.stream import Detector, SaliencyError
from rgbd_saliency.stream.sources.demo.scene import Scene


@pytest.mark.integration
def test_build_command_creates_an_fp16_plan_from_a_checkpoint(start, root, tmp_path):
    checkpoint = root / "models/shipped/hct-lite.safetensors"
    process = start("build_engine.py", "--model", checkpoint, "--output", "lite.plan")
    output = process.communicate()[1]
    assert process.returncode == 0, output
    plan = Plan.read(tmp_path / "lite.plan")
    assert (plan.precision, plan.spec.height) == ("fp16", 256)
    assert 7e6 < len(plan.data) < 0.75 * len(get_cached_plan("hct-lite", "fp32").data)


@pytest.mark.integration
def test_get_cached_plan_rebuilds_only_a_corrupt_plan(tiny_model_path, empty_cache, monkeypatch, caplog):
    builds, build = [], plan_cache.build_engine
    monkeypatch.setattr(plan_cache, "build_engine", lambda model, names: builds.append(model) or build(model, names))
    first = get_cached_plan(tiny_model_path, "fp16")
    assert (get_cached_plan(tiny_model_path, "fp16"), len(builds)) == (first, 1)
    first.path.write_bytes(first.data[:-1])
    assert (get_cached_plan(tiny_model_path, "fp16").spec, len(builds)) == (SPEC, 2)
    assert "corrupt" in caplog.text
    assert get_cached_plan(tiny_model_path, "fp32").path != first.path


@pytest.mark.integration
def test_build_names_an_unsupported_operator(tmp_path):
    with pytest.raises(SaliencyError, match=r"(?s)cannot read.*Mystery node 'activation'"):
        get_cached_plan(save_model(create_tiny_model(activation="Mystery"), tmp_path / "unsupported.onnx"), "fp16")


@pytest.mark.parametrize("class_name", ["Builder", "Runtime"])
@pytest.mark.integration
def test_cuda_initialisation_error_names_the_cause_and_the_fix(class_name, tiny_model_path, empty_cache, monkeypatch):
    api = library.load_tensorrt().api

    def fail_construction(logger):
        logger.log(api.ILogger.Severity.ERROR, "CUDA initialization failure with error: 35")
        raise TypeError("pybind11::init(): factory function returned nullptr")

    monkeypatch.setattr(api, class_name, fail_construction)
    with pytest.raises(SaliencyError, match=r"(?s)-cu12.*engine=.cpu.*error: 35"):
        TensorRTEngine(get_cached_plan(tiny_model_path, "fp32"), wp.get_device("cpu"))


def test_load_tensorrt_names_the_missing_dla_package_on_a_jetson(tmp_path, monkeypatch):
    (tmp_path / "jetpack_tensorrt.py").write_text(
        "raise ImportError('libnvdla_compiler.so: cannot open shared object')"
    )
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.setattr(library, "MODULES", ("jetpack_tensorrt",))
    monkeypatch.setattr(jetson, "get_jetson_release", lambda: "Jetson Linux 36.4.3")
    with pytest.raises(SaliencyError, match="apt install nvidia-l4t-dla-compiler"):
        library.load_tensorrt.__wrapped__()


@pytest.mark.integration
def test_build_replaces_an_existing_output_only_with_overwrite(command, tiny_model_path, tmp_path):
    (tmp_path / "existing.plan").write_text("existing")
    status, output = command("build", "--model", tiny_model_path, "--output", "existing.plan")
    assert (status, (tmp_path / "existing.plan").read_text()) == (1, "existing")
    assert "--overwrite" in output
    assert command("build", "--model", tiny_model_path, "--output", "existing.plan", "--overwrite")[0] == 0
    assert json.loads((tmp_path / "existing.plan.json").read_text())["version"] == 2


def test_auto_engine_logs_the_install_command_for_a_gpu_without_tensorrt(tiny_model_path, monkeypatch, caplog):
    monkeypatch.setattr(select, "find_gpu", lambda: SimpleNamespace(name="A GPU"))
    monkeypatch.setattr(select, "find_installed_module", lambda: None)
    assert "CPU" in select.open_engine(tiny_model_path, "auto", "fp16", 1).description
    assert "[tensorrt]" in caplog.text


@pytest.mark.gpu
@pytest.mark.integration
def test_gpu_masks_match_fp32_cpu_masks():
    gpu, cpu, scene = Detector(engine="tensorrt"), Detector(engine="cpu", precision="fp32"), Scene()
    pairs = [scene.render(seconds)[:2] for seconds in range(20)]
    rgb, depth = pairs[0]
    for pair in [*pairs, (rgb * 0, depth), (rgb | 255, depth), (rgb, depth * 0)]:
        actual, reference = (detector.predict(*pair, rig=scene.rig).saliency / 255 for detector in (gpu, cpu))
        assert np.abs(actual - reference).mean() <= 0.005


@pytest.mark.gpu
@pytest.mark.integration
def test_stream_accepts_a_plan_file(command, tiny_model_path, tmp_path):
    assert command("build", "--model", tiny_model_path, "--output", "tiny.plan")[0] == 0
    assert command("stream", "--camera", "demo", "--model", "tiny.plan", "--frames", 3, "--masks", "masks")[0] == 0
    assert len(list((tmp_path / "masks").iterdir())) == 3
