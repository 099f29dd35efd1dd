"""Identification of a third-party model's colour, depth and saliency tensors."""

import math
import re
from dataclasses import dataclass

from onnx import GraphProto, TensorProto, ValueInfoProto

from ...support.errors import SaliencyError
from ..contract import OUTPUT_NAME, require_sides
from ..onnx_graph.nodes import get_shape
from .config import AdapterConfig

FLOAT_TYPES = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.DOUBLE
CHANNEL_COUNTS = 1, 3, 4, 6
DEPTH_NAME = re.compile(r"dep|disp|(?<![a-z])d(?![a-z])", re.IGNORECASE)
COLOUR_NAME = re.compile(r"rgb|bgr|colou?r|im(g|age)", re.IGNORECASE)
RANGE_PRESERVING_OPERATORS = frozenset(
    {"Cast", "Identity", "Resize", "Upsample", "Reshape", "Squeeze", "Unsqueeze", "Transpose", "Slice", "Gather"}
)


@dataclass(frozen=True)
class ImageInput:
    name: str
    element_type: int
    channels: int
    channels_last: bool
    size: tuple[int, int]  # width and height; 0 where it is dynamic

    @classmethod
    def from_value_info(cls, value: ValueInfoProto) -> "ImageInput":
        shape, element_type = get_shape(value), value.type.tensor_type.elem_type
        if len(shape) != 4 or shape[0] > 1 or not {shape[1], shape[3]}.intersection(CHANNEL_COUNTS):
            raise SaliencyError(
                f"The input {_describe_value(value)} is not one image. Use 1xCxHxW or 1xHxWxC, with C 1, 3, 4 or 6."
            )
        if element_type not in FLOAT_TYPES:
            type_name = TensorProto.DataType.Name(element_type)
            raise SaliencyError(f"The input {_describe_value(value)} is {type_name}. Export it with float inputs.")
        channels_last = shape[1] not in CHANNEL_COUNTS
        height, width, channels = shape[1:] if channels_last else (*shape[2:], shape[1])
        require_sides(width or 1, height or 1, f"The input '{value.name}'")
        return cls(value.name, element_type, channels, channels_last, (width, height))


def find_inputs(graph: GraphProto, config: AdapterConfig) -> tuple[ImageInput, ImageInput | None]:
    """Colour and depth. With no depth input, any depth is in the colour input's other channels."""
    weight_names = {tensor.name for tensor in graph.initializer}  # which old files list among the inputs
    values = [value for value in graph.input if value.name not in weight_names]
    descriptions = ", ".join(map(_describe_value, values))
    for parameter, name in (("colour_input", config.colour_input), ("depth_input", config.depth_input)):
        if name is not None and name not in (value.name for value in values):
            raise SaliencyError(f"`{parameter}` is '{name}', which is not an input. Choose from {descriptions}.")
    inputs = [ImageInput.from_value_info(value) for value in values] if len(values) <= 2 else []
    if len(inputs) == 1 and inputs[0].channels >= 3:
        return inputs[0], None
    pairs = [
        (colour, depth)
        for colour, depth in ([inputs, inputs[::-1]] if len(inputs) == 2 else [])
        if colour.channels == 3 and depth.channels <= 3
        if config.colour_input in (None, colour.name) and config.depth_input in (None, depth.name)
    ]
    if not pairs:
        raise SaliencyError(
            f"Its inputs are {descriptions}. It needs a colour input of 3 channels and a depth input of 1 or 3, or one "
            "input with both. Export it that way, and check `colour_input` and `depth_input`."
        )
    best_pair = max(pairs, key=_score_names)
    # A colour-like name alone is no evidence: 'range_image' may be the depth input.
    is_named = _score_names(best_pair) > 0 and (config.is_legacy or DEPTH_NAME.search(best_pair[1].name))
    if len(pairs) > 1 and not is_named and not config.timing_only:
        raise SaliencyError(f"Either of its inputs {descriptions} could be depth. Pass its name as `depth_input`.")
    return best_pair


def find_output(graph: GraphProto, config: AdapterConfig) -> ValueInfoProto:
    outputs = {value.name: value for value in graph.output}
    descriptions = ", ".join(map(_describe_value, graph.output))
    if config.saliency_output is not None and config.saliency_output not in outputs:
        raise SaliencyError(
            f"`saliency_output` is '{config.saliency_output}', which is not an output. Choose from {descriptions}."
        )
    if (name := config.saliency_output or OUTPUT_NAME) in outputs:
        return outputs[name]
    if len(outputs) > 1 and not config.timing_only:
        raise SaliencyError(f"It has several outputs: {descriptions}. Pass the final map as `saliency_output`.")
    # The final map has the highest resolution; ties go to the output with the most ancestors.
    return max(outputs.values(), key=lambda value: (_compute_area(value), _count_ancestors(graph, value.name)))


def ends_in_probabilities(graph: GraphProto, output: str) -> bool:
    for node in reversed(graph.node):
        if output in node.output:
            if node.op_type not in RANGE_PRESERVING_OPERATORS:
                return node.op_type in ("Sigmoid", "Softmax")
            output = node.input[0]
    return False


def _score_names(pair: tuple[ImageInput, ImageInput]) -> int:
    colour, depth = (2 * bool(DEPTH_NAME.search(image.name)) - bool(COLOUR_NAME.search(image.name)) for image in pair)
    return depth - colour


def _compute_area(value: ValueInfoProto) -> float:
    sides = sorted(get_shape(value)[1:] if len(get_shape(value)) > 2 else get_shape(value))
    return math.inf if sides.count(0) >= 2 else math.prod(sides[-2:])


def _count_ancestors(graph: GraphProto, name: str) -> int:
    ancestors = {name}
    for node in reversed(graph.node):
        if ancestors.intersection(node.output):
            ancestors.update(node.input)
    return len(ancestors)


def _describe_value(value: ValueInfoProto) -> str:
    return f"'{value.name}' ({'x'.join(str(side or '?') for side in get_shape(value))})"
