"""`rgbd-saliency build`, which is also `build_engine.py`."""

from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Annotated, Any, Literal

from typer import BadParameter, Option

from ..support.console import print_message
from ..support.defaults import DEFAULT_MODEL
from ..support.file_registry import FileRegistry
from ..support.files import reject_existing_path
from .options import Overwrite, Precision, parse_size
from .signals import STOP, exit_immediately

NORMALISATIONS = "imagenet, 0..1, -1..1, 0..255"


def _create_option(text: str, *names: str, metavar: str | None = None) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel="Your own ONNX model")


@dataclass(frozen=True)
class AdapterOptions:
    colour_norm: Annotated[
        str | None, _create_option(f"{NORMALISATIONS}, or MEAN/STD of values in 0..1, red first.", metavar="NORM")
    ] = None
    depth_norm: Annotated[
        str | None,
        _create_option("The same for its 8-bit depth images, or nearness for this package's scale.", metavar="NORM"),
    ] = None
    depth_bright: Annotated[Literal["near", "far"] | None, _create_option("Which is bright in depth.")] = None
    activation: Annotated[
        Literal["sigmoid", "none"] | None, _create_option("sigmoid if it gives logits, none if it gives probabilities.")
    ] = None
    bgr: Annotated[bool | None, _create_option("The order of its colour channels.", "--bgr/--rgb")] = None
    depth_position: Annotated[
        Literal["first", "last"] | None, _create_option("Where depth is, in one input that also holds colour.")
    ] = None
    object_class: Annotated[
        int | None, _create_option("The object's channel, in a two-class output.", metavar="0|1")
    ] = None
    size: Annotated[str | None, _create_option("For an input with no fixed size.", metavar="WxH")] = None
    colour_input: Annotated[str | None, _create_option("If it is ambiguous.", metavar="NAME")] = None
    depth_input: Annotated[str | None, _create_option("If it is ambiguous.", metavar="NAME")] = None
    saliency_output: Annotated[str | None, _create_option("The final map's output.", metavar="NAME")] = None


def build(
    adapter_options: AdapterOptions,
    model: Annotated[
        str, Option(metavar="NAME|FILE", help="A shipped model, a checkpoint or an ONNX file.")
    ] = DEFAULT_MODEL,
    precision: Precision = "fp16",
    output: Annotated[
        Path | None, Option(metavar="FILE", help="Also write the engine here. A name in .onnx writes only that file.")
    ] = None,
    int8: Annotated[
        str | None,
        Option(metavar="SOURCE", help="Write --output in INT8 for CPUs, calibrated on this source."),
    ] = None,
    boundaries: Annotated[
        bool, Option("--boundaries", help="Include the boundaries output, which objects use, in --output.")
    ] = False,
    overwrite: Overwrite = False,
) -> None:
    """Build a TensorRT engine into the cache, where streaming finds it, and check it against FP32."""
    if int8 is None:  # INT8's source may be a camera, which must be released
        STOP.action = exit_immediately
    from ..engines.adapter.config import AdapterConfig
    from ..engines.building import build_model
    from ..engines.model_source import PLAN_SUFFIXES, is_onnx, is_plan

    if output is not None and not (is_plan(output) or is_onnx(output)):
        raise BadParameter(f"End it with {', '.join(PLAN_SUFFIXES)} or .onnx.", param_hint="--output")
    if int8 is not None:
        if output is None or not is_onnx(output) or adapter_options != AdapterOptions():
            raise BadParameter("It needs --output NAME.onnx, and no adapter options.", param_hint="--int8")
        return _quantise(model, int8, output, overwrite)
    fields: dict[str, Any] = asdict(adapter_options)
    fields["size"] = parse_size(fields["size"]) if fields["size"] else None
    built_path = build_model(model, precision, AdapterConfig(**fields), output, overwrite, boundaries)
    if built_path is None:
        print_message(f"{model} is ready for the CPU. TensorRT is not installed, so no GPU engine was built.")
    else:
        print_message(
            f"{model} in {precision.upper()} is ready: {built_path} ({built_path.stat().st_size / 1e6:.1f} MB)"
        )


def _quantise(model: str, source: str, output: Path, overwrite: bool) -> None:
    reject_existing_path(output, overwrite)
    from ..engines.model_source import resolve_model
    from ..stream.sources import open_sources
    from ..training.quantisation import sample_frames, write_int8

    opened_source = open_sources(source)[0]
    FileRegistry([*resolve_model(model).input_files, *opened_source.input_files]).add_output(output, "--output")
    write_int8(model, sample_frames(opened_source), output)
    print_message(f"Wrote {output}. Run it with --engine cpu, and compare it with `rgbd-saliency benchmark --data`.")
