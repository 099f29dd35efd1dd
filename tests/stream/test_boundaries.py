"""The optional second output, from the ONNX contract to a result."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.frames import NumberedSource
from helpers.tiny_model import SPEC, create_tiny_model, save_model
from rgbd_saliency.engines.contract import ModelSpec
from rgbd_saliency.engines.model_source import resolve_model
from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.engines.tensorrt import plan_cache
from rgbd_saliency.engines.tensorrt.library import load_tensorrt
from rgbd_saliency.engines.tensorrt.plans import Plan
from rgbd_saliency.engines.validation import ParityError, Reference, compare_maps, compute_fp32_maps
from rgbd_saliency.stream import Detector, SaliencyError, SaliencyStream
from rgbd_saliency.stream.inference.processor import load_engine
from rgbd_saliency.stream.inference.program import ProcessingOptions

BOUNDARY_SPEC = replace(SPEC, has_boundaries=True)
RGB = np.full((48, 64, 3), 100, np.uint8)
DEPTH = np.repeat(np.array([500, 3000], np.uint16), 32)[None].repeat(48, 0)  # nearness 1 on the left, 0 on the right


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    return save_model(create_tiny_model(BOUNDARY_SPEC), tmp_path_factory.mktemp("models") / "boundaries.onnx")


def test_detector_returns_boundaries_at_the_colour_size(model_path, engine):
    result = Detector(model_path, engine, outputs="boundaries").predict(RGB, DEPTH)
    assert (result.boundaries.shape, result.boundaries.dtype) == ((48, 64), np.uint8)
    assert result.boundaries[:, :28] == pytest.approx(255 / (1 + np.exp(-1)), abs=1.5)
    assert result.boundaries[:, 36:] == pytest.approx(127.5, abs=1.5)


def test_stream_saliency_is_independent_of_the_boundaries_output(model_path, tiny_model_path, engine):
    expected, omitted, requested = (
        [result.saliency for result in SaliencyStream(NumberedSource(6), model, engine, outputs=outputs)]
        for model, outputs in ((tiny_model_path, ()), (model_path, ()), (model_path, "boundaries"))
    )
    np.testing.assert_array_equal(omitted, expected)
    np.testing.assert_array_equal(requested, expected)


@pytest.mark.parametrize("engine_name", ["cpu", pytest.param("tensorrt", marks=pytest.mark.gpu)])
def test_engine_omits_boundaries_unless_requested(model_path, engine_name):
    engine = open_engine(model_path, engine_name, "fp16", 1)
    assert engine.spec == SPEC
    assert engine.create_context().boundaries is None


def test_result_without_boundaries_names_the_missing_output(model_path):
    with pytest.raises(ValueError, match='Add "boundaries" to `outputs`'):
        _ = Detector(model_path, "cpu").predict(RGB, DEPTH).boundaries


def test_model_without_boundaries_rejects_the_request(tiny_model_path, command):
    with pytest.raises(ValueError, match=r"tiny\.onnx has no boundaries output"):
        Detector(tiny_model_path, "cpu", outputs="boundaries")
    status, output = command("build", "--model", tiny_model_path, "--boundaries")
    assert status == 1
    assert "has no boundaries output" in output


@pytest.mark.parametrize(("options", "spec"), [((), SPEC), (("--boundaries",), BOUNDARY_SPEC)])
@pytest.mark.integration
def test_build_writes_a_plan_with_the_requested_outputs(options, spec, model_path, command, tmp_path):
    assert command("build", "--model", model_path, "--output", "model.plan", *options)[0] == 0
    plan = Plan.read(tmp_path / "model.plan")
    assert plan.spec == spec
    assert len(plan.reference.maps) == 6 * len(spec.output_names)
    assert load_tensorrt().name == plan.library
    assert (b"boundaries" in plan.data) == spec.has_boundaries


@pytest.mark.integration
def test_build_caches_the_plans_with_and_without_boundaries(model_path, tiny_model_path, command, monkeypatch):
    for path in (model_path, tiny_model_path):
        assert command("build", "--model", path)[0] == 0
    monkeypatch.setattr(plan_cache, "build_engine", pytest.fail)
    specs = [
        plan_cache.get_cached_plan(path, "fp16", flag).spec
        for path in (model_path, tiny_model_path)
        for flag in (False, True)
    ]
    assert specs == [SPEC, BOUNDARY_SPEC, SPEC, SPEC]


def test_objects_request_boundaries_if_the_model_has_them(model_path, tiny_model_path):
    options = ProcessingOptions(frozenset({"objects"}))
    engines = (load_engine(resolve_model(path), "cpu", "fp16", 1, options) for path in (model_path, tiny_model_path))
    assert [engine.spec for engine in engines] == [BOUNDARY_SPEC, SPEC]


def test_parity_check_rejects_wrong_boundaries(model_path):
    maps = compute_fp32_maps(model_path, with_boundaries=True)
    wrong_maps = maps | {"box (boundaries)": 1 - maps["box (boundaries)"]}
    assert "matches FP32 on 6 test frames" in compare_maps(maps, Reference.from_maps(maps), "It", "")
    with pytest.raises(ParityError, match=r"box \(boundaries\)"):
        compare_maps(wrong_maps, Reference.from_maps(maps), "It", "")


def test_metadata_rejects_a_non_boolean_has_boundaries(model_path):
    with pytest.raises(SaliencyError, match="has_boundaries must be true or false"):
        ModelSpec.from_json(SPEC.to_json(has_boundaries="no"), model_path)


@pytest.mark.gpu
def test_boundaries_stay_on_the_gpu(model_path):
    on_host, on_gpu = (
        Detector(model_path, outputs="boundaries", on_gpu=flag).predict(RGB, DEPTH) for flag in (False, True)
    )
    np.testing.assert_array_equal(on_gpu.gpu.boundaries, on_host.boundaries)
