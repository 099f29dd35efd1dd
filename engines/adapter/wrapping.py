"""Wrapping of a third-party model in the nodes that make it satisfy the model contract."""

import json
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

import numpy as np
from onnx import ModelProto, TensorProto, helper

from ...support.errors import SaliencyError
from ..contract import INPUT_NAMES, JSON_ERRORS, METADATA_KEY, OUTPUT_NAME, MetadataError, ModelSpec, require_sides
from ..onnx_graph import nodes, reading
from .config import NAMED_NORMALISATIONS, NEARNESS, AdapterConfig, parse_normalisation
from .node_builder import NodeBuilder
from .tensors import ImageInput, ends_in_probabilities, find_inputs, find_output

RGB, DEPTH = INPUT_NAMES
MIN_OPSET = 7
TIMING_SIZE = 256, 256
NORMALISATIONS = f"{', '.join(NAMED_NORMALISATIONS)} or MEAN/STD"


def adapt_file(path: Path, config: AdapterConfig) -> bytes:
    model = reading.load_with_weights(path)
    with suppress(MetadataError):
        spec = ModelSpec.from_json(reading.get_metadata(model).get(METADATA_KEY, ""), path)
        if reading.matches_spec(spec, model) and replace(config, timing_only=False) == AdapterConfig():
            return model.SerializeToString()  # only its external weights violated the contract
    with reading.translate_graph_errors(path):
        try:
            adapt_model(model, config)
        except SaliencyError as error:
            raise SaliencyError(f"{path} cannot be adapted. {error}") from error
    return reading.serialise_model(model, path)


def adapt_model(model: ModelProto, config: AdapterConfig) -> None:
    """Modifies `model` in place. Where it would have to guess, it raises SaliencyError with the options to pass."""
    graph = model.graph
    if any(opset.domain in ("", "ai.onnx") and opset.version < MIN_OPSET for opset in model.opset_import):
        raise SaliencyError("Its opset is too old. Export it with opset 17 or later.")
    colour, depth = find_inputs(graph, config)
    output, depth_channels = find_output(graph, config), depth.channels if depth else colour.channels - 3
    is_probability = ends_in_probabilities(graph, output.name)
    config = _complete_config(_fill_from_model(config, model, colour), colour, depth_channels > 0, is_probability)
    assert config.size and config.colour_norm
    require_sides(*config.size, "Its input")
    spec = ModelSpec(config.size[1], config.size[0], *parse_normalisation(config.colour_norm, "colour_norm", 3))

    # Shapes that were recorded at export may be those of another size.
    for subgraph in nodes.iter_graphs(graph):
        subgraph.ClearField("value_info")
    output.type.tensor_type.ClearField("shape")
    nodes.replace_all(graph.output, [output])
    prefix = nodes.create_unique_prefix(graph, "model")
    inner_names = {name: f"{prefix}/{name}" for name in spec.tensor_shapes}
    nodes.rename_tensors(graph, inner_names)
    input_builder = NodeBuilder(graph, "input")
    for target, image in _build_input_nodes(input_builder, config, colour, depth, depth_channels).items():
        image = input_builder.add_node("Transpose", image, perm=[0, 2, 3, 1]) if target.channels_last else image
        input_builder.add_node("Cast", image, output=inner_names.get(target.name, target.name), to=target.element_type)
    shapes = spec.tensor_shapes
    values = [helper.make_tensor_value_info(name, TensorProto.FLOAT, shape) for name, shape in shapes.items()]
    nodes.replace_all(graph.node, [*input_builder.nodes, *graph.node])
    nodes.replace_all(graph.input, values[:2])
    model.ir_version = max(model.ir_version, 4)  # before version 4, weights had to be listed as inputs

    output_builder = NodeBuilder(graph, "output")
    saliency = _build_output_nodes(output_builder, graph.output[0].name, _infer_output_shape(model, config), config)
    if not depth_channels:  # a runtime may drop an input that nothing reads
        zeros = output_builder.add_node("Mul", DEPTH, output_builder.add_constant([[[[0]]]]))
        saliency = output_builder.add_node("Add", saliency, zeros)
    output_builder.add_node("Identity", saliency, output=OUTPUT_NAME)
    graph.node.extend(output_builder.nodes)
    nodes.replace_all(graph.output, values[2:])
    nodes.prune_graph(graph)
    timing_metadata = {reading.TIMING_ONLY_KEY: "true"} if config.timing_only else {}
    helper.set_model_props(model, reading.get_metadata(model) | {METADATA_KEY: spec.to_json()} | timing_metadata)


def _fill_from_model(config: AdapterConfig, model: ModelProto, colour: ImageInput) -> AdapterConfig:
    """Takes unset options from the input's shape, or from partial metadata."""
    if all(colour.size):
        config = replace(config, size=config.size or colour.size)
    with suppress(*JSON_ERRORS):
        fields = json.loads(reading.get_metadata(model)[METADATA_KEY])
        if config.size is None and "width" in fields and "height" in fields:
            config = replace(config, size=(int(fields["width"]), int(fields["height"])))
        if config.colour_norm is None:
            config = replace(config, colour_norm="/".join(",".join(map(str, fields[name])) for name in ("mean", "std")))
    return config


def _complete_config(config: AdapterConfig, colour: ImageInput, has_depth: bool, is_probability: bool) -> AdapterConfig:
    if is_probability and config.activation == "sigmoid":
        raise SaliencyError("Its output is a probability already. Omit `activation`.")
    config = replace(config, activation="none") if is_probability else config
    if config.is_legacy or config.timing_only:
        config = replace(config, depth_position="last", object_class=1)
    elif not has_depth and (config.depth_norm or config.depth_bright or config.depth_input or config.depth_position):
        raise SaliencyError(
            f"Its only input, '{colour.name}', has 3 channels, so it would receive colour only. Omit the depth "
            "options if that is intended, or export it with a depth input."
        )
    if colour.channels == 3:  # depth does not share the colour input
        config = replace(config, depth_position="last")
    if config.depth_norm == NEARNESS:
        if config.depth_bright == "far":
            raise SaliencyError(f'With `depth_norm="{NEARNESS}"`, near is bright. Omit `depth_bright`.')
        config = replace(config, depth_bright="near")
    if not has_depth:
        config = replace(config, depth_norm=NEARNESS, depth_bright="near")
    if config.timing_only:
        # A fixed size overrides `size` here, so that one benchmark can compare fixed and dynamic models.
        width, height = (fixed or side for fixed, side in zip(colour.size, config.size or TIMING_SIZE, strict=True))
        guesses = {"colour_norm": "imagenet", "depth_norm": "0..1", "depth_bright": "near", "activation": "sigmoid"}
        guesses = {name: getattr(config, name) or guess for name, guess in guesses.items()}
        config = replace(config, size=(width, height), bgr=False, **guesses)
    option_hints = {
        "size": "`size` WxH, the size it was trained at",
        "bgr": "`rgb=True` or `bgr=True`: the order of its colour channels, which is BGR for images from cv2.imread",
        "colour_norm": f"`colour_norm` {NORMALISATIONS}: how colour was normalised in training",
        "depth_position": "`depth_position` first or last: whether depth precedes or follows colour in its input",
        "depth_norm": f"`depth_norm` {NORMALISATIONS}: how 8-bit greyscale depth images were normalised",
        "depth_bright": "`depth_bright` near or far: which of them was bright in those images",
        "activation": "`activation` sigmoid if the output is logits, or none if it is probabilities",
    }
    if missing := [f"  {text}" for name, text in option_hints.items() if getattr(config, name) in (None, "")]:
        raise SaliencyError("\n".join(["The file does not state the model's conventions. Pass:", *missing]))
    assert config.size
    if any(fixed not in (0, requested) for fixed, requested in zip(colour.size, config.size, strict=True)):
        fixed_size = "x".join(str(side or "?") for side in colour.size)
        raise SaliencyError(f"Its input is fixed at {fixed_size}. Omit `size`, or export it at that size.")
    return config


def _build_input_nodes(
    builder: NodeBuilder, config: AdapterConfig, colour: ImageInput, depth: ImageInput | None, depth_channels: int
) -> dict[ImageInput, str]:
    """The tensor for each of the model's inputs. Colour comes normalised from the pipeline."""
    assert config.size and config.depth_norm
    rgb = builder.select_channels(RGB, [2, 1, 0]) if config.bgr else RGB
    if not depth_channels:
        return {colour: rgb}
    nearness = DEPTH
    if config.depth_norm != NEARNESS:
        nearness = builder.add_node("Relu", nearness)  # third-party models have no hole value, so holes become far
    if depth is not None:
        depth_size = depth.size[0] or config.size[0], depth.size[1] or config.size[1]
        nearness = builder.resize_image(nearness, config.size, depth_size)
    if depth_channels > 1:
        nearness = builder.add_node("Concat", *[nearness] * depth_channels, axis=1)
    if config.depth_norm != NEARNESS:
        mean, std = map(np.array, parse_normalisation(config.depth_norm, "depth_norm", depth_channels))
        mean, std = (mean[::-1], std[::-1]) if config.bgr else (mean, std)
        gain, offset = (-1, 1) if config.depth_bright == "far" else (1, 0)
        nearness = builder.scale_image(nearness, gain / std, (offset - mean) / std)
    if depth is not None:
        return {colour: rgb, depth: nearness}
    parts = (nearness, rgb) if config.depth_position == "first" else (rgb, nearness)
    return {colour: builder.add_node("Concat", *parts, axis=1)}


def _infer_output_shape(model: ModelProto, config: AdapterConfig) -> tuple[int, ...]:
    shape = nodes.get_shape(nodes.infer_shapes(model, propagate_data=True).output[0])
    if shape and all(shape):
        return shape
    from ..onnx_graph.probing import measure_output_shape  # ONNX cannot infer sizes that a graph computes

    try:
        return measure_output_shape(model)
    except RuntimeError as error:
        size = "x".join(map(str, config.size or ()))
        raise SaliencyError(
            f"It does not run at {size}. Pass another `size`, or export it with static shapes.\n{error}"
        ) from error


def _build_output_nodes(builder: NodeBuilder, output: str, shape: tuple[int, ...], config: AdapterConfig) -> str:
    """The output as probabilities at the input's size."""
    assert config.size
    sides = [side for side in shape if side > 1]
    classes_last = len(sides) == 3 and sides[2] == 2 != sides[0]
    classes, *area = [1, *sides] if len(sides) == 2 else [sides[2], *sides[:2]] if classes_last else sides or [0]
    if len(area) != 2 or (classes > 2 and not config.timing_only):
        raise SaliencyError(
            f"Its output has the shape {shape}, which is not one map. Pass another `saliency_output`, "
            "or export it with one channel, or two for background and object."
        )
    height, width = area
    require_sides(width, height, "Its output")
    maps = builder.add_node("Cast", output, to=TensorProto.FLOAT)
    if classes_last:
        maps = builder.reshape_tensor(maps, (1, height, width, classes))
        maps = builder.add_node("Transpose", maps, perm=[0, 3, 1, 2])
    saliency = maps = builder.reshape_tensor(maps, (1, classes, height, width))
    if classes > 1:
        if config.object_class not in (0, 1):
            raise SaliencyError(
                "Its output has two channels, and either could be the object. "
                "Pass `object_class=1` if the background is first, or `object_class=0` if the object is."
            )
        saliency = builder.select_channels(maps, [config.object_class])
        if config.activation == "sigmoid":  # the sigmoid of the difference equals the softmax
            saliency = builder.add_node("Sub", saliency, builder.select_channels(maps, [1 - config.object_class]))
    saliency = builder.resize_image(saliency, (width, height), config.size)
    return builder.add_node("Sigmoid", saliency) if config.activation == "sigmoid" else saliency
