"""A trained network as a typed FP16 ONNX graph."""

import copy
import logging
import warnings
from collections.abc import Sequence
from itertools import pairwise
from typing import cast

import onnx
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.nn.utils import fuse_conv_bn_eval

from .encoders import AdaptedLinear
from .layers import DepthEdgeStem
from .network import Logits, Network

OPSET = 18  # keeps LayerNorm one node, and TensorRT 10.3 reads it


class ProbabilityMap(nn.Module):
    """FP16 logits of side `side`, as FP32 probabilities of side `size`."""

    stretch: Tensor | None

    def __init__(self, side: int, size: int) -> None:
        super().__init__()
        # Bilinear resizing as two matrix products. As a Resize of one channel it takes a fifth of OpenVINO's time.
        stretch = F.interpolate(torch.eye(side)[None], size, mode="linear")[0].half()
        self.register_buffer("stretch", None if side == size else stretch)

    def forward(self, logits: Tensor) -> Tensor:
        return (logits if self.stretch is None else self.stretch.T @ logits @ self.stretch).sigmoid().float()


class ExportedNetwork(nn.Module):
    """FP32 at both ends and FP16 inside. The outputs are the final map and any boundaries, at the input's size."""

    def __init__(self, network: Network) -> None:
        super().__init__()
        folded = simplify_network(network)
        outputs = _select_outputs(folded(*network.create_zero_inputs()))
        self.network = folded.half()
        self.maps = nn.ModuleList(ProbabilityMap(logits.shape[-1], network.config.size) for logits in outputs)

    def forward(self, rgb: Tensor, depth: Tensor) -> list[Tensor]:
        outputs = _select_outputs(self.network(rgb.half(), depth.half()))
        return [convert(logits) for convert, logits in zip(self.maps, outputs, strict=True)]


def _select_outputs(logits: Logits) -> list[Tensor]:
    return [logits.final] if logits.boundaries is None else [logits.final, logits.boundaries]


def simplify_network(network: Network) -> Network:
    """A copy with adapters, gains and batch norms folded into adjacent layers, in FP32 so as to round only once."""
    network = copy.deepcopy(network).cpu().eval().requires_grad_(False)
    for parent in list(network.modules()):
        for name, child in parent.named_children():
            if isinstance(child, AdaptedLinear | DepthEdgeStem):
                setattr(parent, name, child.fold_weights())
    folded = _fold_batch_norms(copy.deepcopy(network))
    # Folding follows declaration order, which in some timm encoders is not the execution order.
    example = [torch.randn(zeros.shape, generator=torch.Generator()) for zeros in network.create_zero_inputs()]
    return folded if torch.allclose(folded(*example).final, network(*example).final, 1e-2, 1e-2) else network


def find_batch_norm_pairs(network: Network) -> list[tuple[str, str, float]]:
    """The name of each convolution that precedes a batch norm, that norm's name, and its epsilon."""
    return [
        (conv_name, norm_name, norm.eps)
        for prefix, parent in network.named_modules()
        for (conv_name, conv), (norm_name, norm) in pairwise(
            (f"{prefix}.{name}".removeprefix("."), child) for name, child in parent.named_children()
        )
        if isinstance(conv, nn.Conv2d) and isinstance(norm, nn.BatchNorm2d) and len(conv.weight) == norm.num_features
    ]


def _fold_batch_norms(network: Network) -> Network:
    for conv_name, norm_name, _ in find_batch_norm_pairs(network):
        conv, norm = cast(nn.Conv2d, network.get_submodule(conv_name)), network.get_submodule(norm_name)
        network.set_submodule(conv_name, fuse_conv_bn_eval(conv, cast(nn.BatchNorm2d, norm)))
        network.set_submodule(norm_name, getattr(norm, "act", nn.Identity()))  # timm's norms include their activation
    return network


def compute_position_resampling(hub_side: int, side: int) -> list[list[float]]:
    """The `side` x `hub_side` matrix with which timm resizes a position table along each axis."""
    identity = torch.eye(hub_side)[None, None]
    return F.interpolate(identity, (side, hub_side), mode="bicubic", antialias=True)[0, 0].tolist()


def export_onnx(network: Network, input_names: Sequence[str], output_names: Sequence[str]) -> onnx.ModelProto:
    for logger_name in ("torch.onnx", "onnxscript"):
        logging.getLogger(logger_name).setLevel(logging.ERROR)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        program = torch.onnx.export(
            ExportedNetwork(network).eval(),
            network.create_zero_inputs(),
            input_names=input_names,
            output_names=output_names,
            opset_version=OPSET,
            dynamo=True,
            verbose=False,
        )
    assert program is not None
    model = program.model_proto
    # The exporter's metadata contains stack traces, and so the paths of the machine that ran it.
    graph = model.graph
    for part in (graph, *graph.node, *graph.input, *graph.output, *graph.value_info, *graph.initializer):
        part.ClearField("metadata_props")
    return model
