"""INT8 quantisation of a model for the CPU engine, calibrated on frames from a source."""

import logging
import random
from collections.abc import Iterable, Iterator
from contextlib import closing
from itertools import islice
from pathlib import Path

import numpy as np
from onnx import ModelProto

from ..engines.contract import INPUT_NAMES
from ..engines.model_source import ModelLike, get_onnx_path, prepare_onnx, resolve_model
from ..engines.onnx_graph.int8 import Quantiser
from ..engines.onnx_graph.probing import compile_in_fp32
from ..engines.onnx_graph.reading import INT8_SOURCE_KEY, load_with_weights
from ..stream.frame import Frame
from ..stream.inference.processor import Processor, load_engine
from ..stream.inference.program import ProcessingOptions
from ..stream.look import Look
from ..stream.sources import Source
from ..stream.stage_timer import StageTimer
from ..support.console import track_progress
from ..support.errors import SaliencyError
from ..support.files import write_atomically

logger = logging.getLogger(__name__)

SAMPLE_COUNT = 100
CAMERA_FRAME_COUNT = 300
HELD_OUT_INTERVAL = 5  # every fifth frame measures the result, and is not calibrated on

Inputs = dict[str, np.ndarray]


def write_int8(model: ModelLike, frames: Iterable[Frame], output: Path) -> None:
    """Also logs the difference from FP32 on the frames that it holds out."""
    source = prepare_onnx(resolve_model(model))
    fp32_model = load_with_weights(get_onnx_path(source, "fp32"))
    if any(node.op_type == "QuantizeLinear" for node in fp32_model.graph.node):
        raise SaliencyError(f"{model} is quantised already. Pass the model that it was made from.")
    try:
        quantiser = Quantiser(fp32_model)
    except RuntimeError as error:  # from OpenVINO, or from the conversion of an old opset
        raise SaliencyError(f"Cannot quantise {model}. Export it with standard operators.\n{error}") from error
    if not quantiser.convolutions:
        raise SaliencyError(f"{model} has too few dense convolutions to gain from INT8. Use it unquantised.")
    processor = Processor(load_engine(source, "cpu", "fp32", 1, ProcessingOptions()), ProcessingOptions(), Look())
    held_out_inputs: list[Inputs] = []
    int8_model = quantiser.quantise(_generate_calibration_inputs(processor, frames, held_out_inputs))
    int8_model.metadata_props.add(key=INT8_SOURCE_KEY, value=source.content_hash.hexdigest())
    write_atomically(output, int8_model.SerializeToString())
    if held_out_inputs:
        _log_differences(fp32_model, int8_model, held_out_inputs)


def sample_frames(source: Source) -> Iterator[Frame]:
    length = source.length or CAMERA_FRAME_COUNT
    sampled_indexes = set(random.Random(0).sample(range(length), min(SAMPLE_COUNT, length)))
    with closing(source.frames()) as frames:
        for index, frame in enumerate(track_progress(islice(frames, length), "Measuring ranges", length)):
            if index in sampled_indexes:
                yield frame


def _generate_calibration_inputs(
    processor: Processor, frames: Iterable[Frame], held_out_inputs: list[Inputs]
) -> Iterator[Inputs]:
    context, frame_count = processor.slots[0].context, 0
    for frame_count, frame in enumerate(frames, 1):
        processor.process(processor.stage(frame), StageTimer())
        planes = context.rgb.numpy()[None], context.depth.numpy()[None, None]
        inputs = {name: plane.copy() for name, plane in zip(INPUT_NAMES, planes, strict=True)}
        if frame_count % HELD_OUT_INTERVAL:
            yield inputs
        else:
            held_out_inputs.append(inputs)
    if not frame_count:
        raise SaliencyError("The source has no frame to calibrate INT8 on. Pass another source.")


def _log_differences(fp32_model: ModelProto, int8_model: ModelProto, inputs: list[Inputs]) -> None:
    run_fp32, run_int8 = compile_in_fp32(fp32_model), compile_in_fp32(int8_model)
    differences = (np.subtract(run_fp32(item).to_tuple(), run_int8(item).to_tuple()) for item in inputs)
    means = np.mean([np.abs(difference).mean((1, 2, 3, 4)) for difference in differences], 0)
    outputs = fp32_model.graph.output
    summary = " and ".join(f"{mean:.4f} for {output.name}" for mean, output in zip(means, outputs, strict=True))
    logger.info(f"On {len(inputs)} held-out frames, the mean difference from FP32 is {summary}.")
