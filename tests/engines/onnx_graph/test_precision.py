"""Conversion to FP16. ONNX's reference evaluator computes in FP16, so it overflows as a GPU would."""

import numpy as np
import onnx
import onnx.parser
import pytest
from onnx import TensorProto, helper
from onnx.reference import ReferenceEvaluator

from helpers.tiny_model import SPEC, save_model
from rgbd_saliency.engines.contract import METADATA_KEY
from rgbd_saliency.engines.model_source import get_onnx_path
from rgbd_saliency.engines.onnx_graph.precision import (
    compute_fp16_fraction,
    convert_to_fp16,
    convert_to_fp32,
    infer_tensor_types,
)
from rgbd_saliency.engines.select import open_engine
from rgbd_saliency.engines.tensorrt.plan_cache import get_cached_plan
from rgbd_saliency.engines.tensorrt.typed_model import get_typed_path
from rgbd_saliency.engines.validation import (
    ParityError,
    Reference,
    compare_maps,
    compute_fp32_maps,
    create_probe_frames,
)
from rgbd_saliency.stream import SaliencyError

PRODUCTS = "a = Conv(rgb, mix)  b = Conv(a, one)  c = Conv(b, one)"
OVERFLOWING = (
    "d = Conv(c, large)  e = Conv(d, large)  f = Mul(e, small)  g = Sub(f, f)  h = Add(g, c)  saliency = Sigmoid(h)"
)


def create_model(nodes):
    model = onnx.parser.parse_model(f"""
        <ir_version: 9, opset_import: ["": 18]>
        g (float[1,3,24,32] rgb, float[1,1,24,32] depth) => (float[1,1,24,32] saliency)
        <float[1,3,1,1] mix = {{1, 0, -1}}, float[1,1,1,1] one = {{1}}, float[1,1,1,1] large = {{1000}},
         float small = {{0.001}}, float epsilon = {{1e-9}}, bool yes = {{1}}>
        {{ {nodes} }}""")
    helper.set_model_props(model, {METADATA_KEY: SPEC.to_json()})
    return model


def compare_with_fp32(model, source):
    run, frames = ReferenceEvaluator(model).run, create_probe_frames(SPEC).items()
    with np.errstate(all="ignore"):
        maps = {name: run(None, {"rgb": rgb[None], "depth": z[None, None]})[0][0, 0] for name, (rgb, z) in frames}
    return compare_maps(maps, Reference.from_maps(compute_fp32_maps(source)), "It", "")


@pytest.mark.parametrize(
    "nodes",
    [
        f"{PRODUCTS}  {OVERFLOWING}",
        f"{PRODUCTS}  d = Relu(c)  e = Add(d, epsilon)  saliency = Div(d, e)",
        f"""{PRODUCTS}  saliency = If(yes) <then_branch = t () => (float[1,1,24,32] x) {{ x = Sigmoid(c) }},
            else_branch = e () => (float[1,1,24,32] y) {{ y = Sigmoid(depth) }}>""",
    ],
    ids=["overflow", "epsilon", "branch"],
)
def test_conversion_keeps_out_of_range_nodes_in_fp32(nodes, tmp_path):
    source = save_model(create_model(nodes), tmp_path / "fp32.onnx")
    converted = onnx.load(get_typed_path(source, "fp16"))
    onnx.checker.check_model(converted, full_check=True)
    assert compute_fp16_fraction(converted) >= 0.8
    assert compare_with_fp32(converted, source).startswith("matches FP32")


def test_convert_to_fp32_removes_an_overflow(tmp_path):
    overflowing_model = convert_to_fp16(create_model(f"{PRODUCTS}  {OVERFLOWING}"), {})
    with pytest.raises(ParityError, match="It gives NaN"):
        compare_with_fp32(overflowing_model, save_model(overflowing_model, tmp_path / "overflowing.onnx"))
    assert compare_with_fp32(convert_to_fp32(overflowing_model), tmp_path / "overflowing.onnx").startswith(
        "matches FP32"
    )


def test_conversion_fails_if_most_products_overflow(tmp_path):
    nodes = "a = Conv(rgb, mix)  b = Conv(a, large)  c = Conv(b, large)  d = Conv(c, one)  e = Conv(d, one)"
    source = save_model(create_model(f"{nodes}  saliency = Sigmoid(e)"), tmp_path / "fp32.onnx")
    with pytest.raises(SaliencyError, match=r"only 40%.*precision=.fp32"):
        get_cached_plan(source, "fp16")


def test_conversion_applies_to_an_fp32_graph_with_fp16_weights(tmp_path):
    model = create_model("half = Cast<to = 10>(mix)  w = Cast<to = 1>(half)  a = Conv(rgb, w)  saliency = Sigmoid(a)")
    assert compute_fp16_fraction(onnx.load(get_typed_path(save_model(model, tmp_path / "packed.onnx"), "fp16"))) == 1


@pytest.mark.integration
def test_conversion_of_a_shipped_model_keeps_softmax_in_fp32():
    model = onnx.load(get_typed_path(get_onnx_path("hct-lite", "fp32"), "fp16"))
    types = infer_tensor_types(model)
    assert compute_fp16_fraction(model) > 0.95
    assert {types[node.input[0]] for node in model.graph.node if node.op_type == "Softmax"} == {TensorProto.FLOAT}
    assert model.ByteSize() < 1.05 * get_onnx_path("hct-lite").stat().st_size


@pytest.mark.gpu
@pytest.mark.integration
def test_gpu_validation_accepts_only_the_range_aware_conversion(tmp_path):
    # The sine of infinity is NaN, and no optimiser can fold it away.
    nodes = "d = Conv(c, large)  x = Conv(d, large)  e = Conv(x, large)  f = Sin(e)  g = Mul(f, small)"
    model = create_model(f"{PRODUCTS}  {nodes}  h = Add(g, c)  saliency = Sigmoid(h)")
    assert (
        "matches FP32"
        in open_engine(save_model(model, tmp_path / "fp32.onnx"), "tensorrt", "fp16", 1).validation_summary
    )
    with pytest.raises(ParityError, match=r"precision=.fp32"):
        open_engine(save_model(convert_to_fp16(model, {}), tmp_path / "overflowing.onnx"), "tensorrt", "fp16", 1)
