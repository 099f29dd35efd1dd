"""The parity check and the runtime cache, on a real GPU."""

import time
from dataclasses import replace

import pytest

from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.engines.tensorrt import engine as tensorrt_engine
from rgbd_saliency.engines.tensorrt import plan_cache
from rgbd_saliency.engines.tensorrt.library import load_tensorrt
from rgbd_saliency.engines.validation import ParityError, Reference, compare_maps, run_probes
from rgbd_saliency.support.files import write_files_atomically

pytestmark = [pytest.mark.gpu, pytest.mark.integration]


@pytest.mark.parametrize("name", ["hct-nano", "hct-lite", "tffm-lite"])
def test_second_load_skips_build_validation_and_compilation(name, monkeypatch):
    cold_engine = open_engine(name, "tensorrt", "fp16", 1)
    assert "matches FP32" in cold_engine.validation_summary
    monkeypatch.setattr(plan_cache, "build_engine", None)
    monkeypatch.setattr(tensorrt_engine, "run_probes", None)
    start_time = time.perf_counter()
    warm_engine = open_engine(name, "tensorrt", "fp16", 2)
    contexts = [warm_engine.create_context() for _ in range(2)]
    seconds = time.perf_counter() - start_time
    print(f"{name} {cold_engine.validation_summary}; warm load, {len(contexts)} contexts: {seconds:.2f} s")
    assert "matches FP32" in compare_maps(run_probes(warm_engine), warm_engine.plan.reference, name, "")


def test_load_recreates_a_corrupt_runtime_cache(tiny_model_path, tmp_path, monkeypatch):
    if not load_tensorrt().is_rtx:
        pytest.skip("needs TensorRT for RTX")
    monkeypatch.setenv("RGBD_SALIENCY_CACHE", str(tmp_path / "cache"))
    open_engine(tiny_model_path, "tensorrt", "fp16", 1)
    (kernels,) = (tmp_path / "cache").glob("*.runtime")
    kernels.write_bytes(b"corrupt")
    open_engine(tiny_model_path, "tensorrt", "fp16", 1)
    assert kernels.stat().st_size > 64


def test_first_load_validates_a_plan_file(tiny_model_path, tmp_path):
    engine = open_engine(tiny_model_path, "tensorrt", "fp16", 1)
    inverted = Reference.from_maps({name: 1 - values for name, values in run_probes(engine).items()})
    write_files_atomically(replace(engine.plan, reference=inverted).to_files(tmp_path / "wrong.plan"))
    with pytest.raises(ParityError, match="differs from FP32"):
        open_engine(tmp_path / "wrong.plan", "tensorrt", "fp16", 1)
