import numpy as np
import onnx
import pytest
from onnx import TensorProto, helper, numpy_helper

from rgbd_saliency.engines.onnx_graph import int8_calibration
from rgbd_saliency.engines.onnx_graph.int8 import Quantiser
from rgbd_saliency.engines.onnx_graph.int8_calibration import InputStatistics, round_weights
from rgbd_saliency.engines.onnx_graph.probing import compile_in_fp32

SHAPE = 1, 16, 48, 48
GAINS = np.geomspace(0.05, 5, 16, dtype=np.float32)[:, None, None]


def create_model(opset):
    """Signed and unsigned inputs, with and without padding and bias, and two convolutions that stay in FP32."""
    random = np.random.default_rng(0)
    shapes = {"padded": (16, 16, 3, 3), "depthwise": (16, 1, 5, 5), "unpadded": (32, 16, 1, 1), "small": (1, 32, 1, 1)}
    weights = {name: random.normal(size=shape) for name, shape in (shapes | {"after_relu": (32, 32, 1, 1)}).items()}
    weights |= {"padded": weights["padded"] / GAINS, "bias": random.normal(size=16)}
    weights["unpadded"][0] = 0
    nodes = [
        helper.make_node("Conv", ["x", "padded", "bias"], ["a"], pads=[1] * 4),
        helper.make_node("Conv", ["a", "depthwise"], ["b"], pads=[2] * 4, group=16),
        helper.make_node("Conv", ["b", "unpadded"], ["c"]),
        helper.make_node("Relu", ["c"], ["d"]),
        helper.make_node("Conv", ["d", "after_relu"], ["e"]),
        helper.make_node("Conv", ["e", "small"], ["y"]),
    ]
    graph = helper.make_graph(
        nodes,
        "convolutions",
        [helper.make_tensor_value_info("x", TensorProto.FLOAT, SHAPE)],
        [helper.make_tensor_value_info("y", TensorProto.FLOAT, (1, 1, 48, 48))],
        [numpy_helper.from_array(weight.astype(np.float32), name) for name, weight in weights.items()],
    )
    return helper.make_model(graph, opset_imports=[helper.make_opsetid("", opset)], ir_version=9)


def create_input(seed):
    return {"x": np.random.default_rng(seed).uniform(-1, 2, SHAPE).astype(np.float32) * GAINS}


@pytest.mark.parametrize(("opset", "max_covariance_side"), [(18, 2048), (11, 0)])
def test_quantised_model_matches_fp32_on_unseen_input(opset, max_covariance_side, monkeypatch):
    monkeypatch.setattr(int8_calibration, "MAX_COVARIANCE_SIDE", max_covariance_side)
    quantiser = Quantiser(model := create_model(opset))
    assert list(quantiser.convolutions) == ["a", "c", "e"]
    quantised = quantiser.quantise(map(create_input, range(20)))
    onnx.checker.check_model(quantised, full_check=True)
    levels = [numpy_helper.to_array(item) for item in quantised.graph.initializer if item.data_type == TensorProto.INT8]
    assert [np.abs(weight).max() for weight in levels] == [63] * 3
    expected, actual = (compile_in_fp32(item)(create_input(99))[0] for item in (model, quantised))
    assert np.abs(actual - expected).mean() < 0.05 * expected.std()


def test_round_weights_compensates_errors_on_correlated_inputs(monkeypatch):
    random = np.random.default_rng(0)
    samples = 100 + np.einsum("ck,nkhw->nchw", random.normal(size=(32, 4)), random.normal(0, 10, (20, 4, 8, 8)))
    weight = random.normal(size=(8, 32, 1, 1))

    def measure_error():
        statistics = InputStatistics(weight.shape[1:])
        for sample in samples:
            statistics.add_sample(sample)
        levels, steps, bias = round_weights(weight, np.zeros(8), statistics, np.ones(32), np.zeros(32))
        difference = levels[..., 0, 0] * steps[:, None] - weight[..., 0, 0]
        return np.abs(np.einsum("oc,nchw->nhwo", difference, samples) + bias).mean()

    compensated_error = measure_error()
    monkeypatch.setattr(int8_calibration, "MAX_COVARIANCE_SIDE", 0)
    assert compensated_error < 0.6 * measure_error()
