"""`rgbd-saliency benchmark`"""

import itertools
import json
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, get_args

from typer import BadParameter, Option

from ..support.console import print_output
from ..support.defaults import DEFAULT_MODEL, MAX_SLOTS
from . import benchmark_tables as tables
from .messages import print_notice
from .options import Engine, Precision, parse_size

if TYPE_CHECKING:
    from ..benchmarks.comparison import BenchmarkConfig, Setup

REPORT_VERSION = 2
COMPARED_PANEL, MODE_PANEL = "What is compared. Repeat an option for several", "What to time instead"


def _create_option(text: str, metavar: str) -> Any:
    return Option(help=text, metavar=metavar, rich_help_panel=COMPARED_PANEL, show_default=False)


def benchmark(
    model: Annotated[
        list[str] | None, _create_option(f"A model name, or any RGB-D ONNX file. [{DEFAULT_MODEL}]", "NAME|FILE")
    ] = None,
    engine: Annotated[list[str] | None, _create_option("[auto]", "auto|tensorrt|cpu")] = None,
    precision: Annotated[list[str] | None, _create_option("[fp16]", "fp16|fp32")] = None,
    size: Annotated[list[str] | None, _create_option("[640x480, 1280x720 or, for --objects, 1920x1080]", "WxH")] = None,
    slots: Annotated[list[int] | None, _create_option("[1, 2]", "N")] = None,
    fps: Annotated[list[int] | None, _create_option("A camera's frame rate. [30, 90; for --cameras, 30]", "N")] = None,
    data: Annotated[list[Path] | None, _create_option("A labelled set, for accuracy beside speed.", "DIR")] = None,
    frames: Annotated[int, Option(min=1, help="Frames in each round, file or camera.")] = 200,
    paced_seconds: Annotated[float, Option(min=0, max=600, help="Seconds at each --fps. 0 skips these runs.")] = 2,
    seeds: Annotated[
        int, Option(min=0, max=100, help="For --objects, the sequences of each tracking scenario. 0 skips tracking.")
    ] = 1,
    as_json: Annotated[bool, Option("--json", help="Print the comparison as JSON.")] = False,
    replay: Annotated[bool, Option("--replay", help="Reading each file format.", rich_help_panel=MODE_PANEL)] = False,
    align: Annotated[bool, Option("--align", help="Full-size alignment.", rich_help_panel=MODE_PANEL)] = False,
    outputs: Annotated[bool, Option("--outputs", help="Each style and file sink.", rich_help_panel=MODE_PANEL)] = False,
    objects: Annotated[
        bool, Option("--objects", help="Finding and tracking ten objects.", rich_help_panel=MODE_PANEL)
    ] = False,
    overhead: Annotated[
        bool, Option("--overhead", help="Python overhead of the GPU path. Needs no GPU.", rich_help_panel=MODE_PANEL)
    ] = False,
    startup: Annotated[
        bool, Option("--startup", help="Whole commands, to their first overlay.", rich_help_panel=MODE_PANEL)
    ] = False,
    cameras: Annotated[int | None, Option(min=1, max=64, help="N live sources.", rich_help_panel=MODE_PANEL)] = None,
) -> None:
    """Time the product against a baseline script, from unaligned host arrays to a host overlay."""
    sizes = [parse_size(text) for text in size or ("640x480", "1920x1080" if objects else "1280x720")]
    if any(side % 4 for pair in sizes for side in pair):
        raise BadParameter("The SDK's alignment needs sides that are multiples of 4.", param_hint="--size")
    for name, values, allowed in (
        ("engine", engine, get_args(get_args(Engine)[0])),
        ("precision", precision, get_args(get_args(Precision)[0])),
    ):
        if not set(values or ()) <= set(allowed):
            raise BadParameter(f"Choose from {', '.join(allowed)}.", param_hint=f"--{name}")
    for name, values, maximum in (("slots", slots, MAX_SLOTS), ("fps", fps, 1000)):
        if not all(1 <= number <= maximum for number in values or ()):
            raise BadParameter(f"Choose from 1 to {maximum}.", param_hint=f"--{name}")
    if replay + align + outputs + objects + overhead + startup + bool(cameras) + bool(as_json or data) > 1:
        raise BadParameter(
            "Pass one of --replay, --align, --outputs, --objects, --overhead, --startup and --cameras, "
            "and no --json or --data."
        )
    if overhead:
        from ..benchmarks.overhead import measure_overhead

        return tables.print_overhead(measure_overhead(frames))
    from ..benchmarks.alignment import measure_alignment
    from ..benchmarks.comparison import BenchmarkConfig, Setup
    from ..engines.model_source import get_timing_model_path

    names = {get_timing_model_path(name): name for name in model or [DEFAULT_MODEL]}
    choices: Any = itertools.product(names, engine or ["auto"], precision or ["fp16"])
    setups = {Setup(*choice): names[choice[0]] for choice in choices}
    if align:
        for pair in sizes:
            tables.print_alignment("{}x{}".format(*pair), measure_alignment(pair, frames))
    elif objects:
        _run_object_benchmark(setups, sizes, frames, seeds)
    elif startup:
        from ..benchmarks.startup import measure_startup

        for pair, setup in itertools.product(sizes if size else sizes[:1], setups):
            tables.print_startup(f"{pair[0]}x{pair[1]}, {setups[setup]}", measure_startup(setup, pair))
    elif replay or outputs or cameras:
        for pair, setup in itertools.product(sizes, setups):
            _run_component_benchmark(setup, setups[setup], pair, frames, replay, cameras, fps or [30])
    else:
        config = BenchmarkConfig(frames, slots or (1, 2), fps or (30, 90), paced_seconds)
        _run_comparison(setups, sizes, config, data or [], as_json)


def _run_component_benchmark(
    setup: "Setup", name: str, size: tuple[int, int], frames: int, replay: bool, cameras: int | None, rates: list[int]
) -> None:
    from ..benchmarks.cameras import create_cameras
    from ..benchmarks.outputs import measure_outputs, measure_sinks
    from ..benchmarks.replay import measure_formats
    from ..benchmarks.timing import render_scene_pairs
    from ..stream import Detector, SaliencyStream

    heading, create_stream = f"{size[0]}x{size[1]}, {name}", partial(SaliencyStream, **setup._asdict())
    if replay:
        tables.print_replay(heading, measure_formats(setup, *render_scene_pairs(size), max(frames, 3)))
    elif cameras:
        for fps in rates:
            summary = create_stream(create_cameras(*render_scene_pairs(size), cameras, fps), frames=frames).run()
            print_output(f"{heading}, {cameras} sources at {fps} fps\n{summary}")
    else:
        create_detector = partial(Detector, **setup._asdict())
        output_ms = measure_outputs(create_detector, size, frames)
        tables.print_outputs(heading, output_ms, measure_sinks(create_detector(), size, frames))


def _run_object_benchmark(
    setups: dict["Setup", str], sizes: list[tuple[int, int]], frames: int, seed_count: int
) -> None:
    from ..benchmarks.objects import compare_objects
    from ..benchmarks.tracking import measure_tracking
    from ..stream import SaliencyStream

    for size, setup in itertools.product(sizes, setups):
        tables.print_objects(f"{size[0]}x{size[1]}, {setups[setup]}", compare_objects(setup, size, frames))
    for setup, name in setups.items() if seed_count else ():
        scores = measure_tracking(partial(SaliencyStream, **setup._asdict()), range(seed_count))
        tables.print_tracking(f"Tracking on rendered sequences, {name}", scores)


def _run_comparison(
    setups: dict["Setup", str], sizes: list[tuple[int, int]], config: "BenchmarkConfig", data: list[Path], as_json: bool
) -> None:
    from ..benchmarks.comparison import compare_setups
    from ..benchmarks.timing import render_scene_pairs
    from ..engines.system.description import describe_machine

    scores, comparisons = [_measure_accuracy(setup, data) if data else {} for setup in setups], []
    for size in sizes:
        all_timings = compare_setups([*setups], *render_scene_pairs(size), config)
        for setup, accuracy, timings in zip(setups, scores, all_timings, strict=True):
            comparisons.append({"size": size, "model": setups[setup], "accuracy": accuracy, **timings})
            if not as_json:
                tables.print_comparison(comparisons[-1])
    if as_json:
        print_output(json.dumps({"version": REPORT_VERSION, **describe_machine(), "comparisons": comparisons}))


def _measure_accuracy(setup: "Setup", data: list[Path]) -> dict[str, Any]:
    from ..engines.model_source import resolve_model
    from ..stream import Detector
    from ..training.datasets import find_labelled_pairs, find_named_sets
    from ..training.evaluation import Prediction, score_set
    from ..training.metrics import summarise_scores

    if resolve_model(setup.model).timing_only:
        print_notice("An unregistered ONNX file is only timed. To score it, register it with `rgbd-saliency build`.")
        return {}
    sets = {name: find_labelled_pairs(directory) for name, directory in find_named_sets(data).items()}
    with Detector(**setup._asdict(), outputs=()) as detector:
        cases = {name: [Prediction(pair, detector) for pair in pairs] for name, pairs in sets.items()}
        return {name: summarise_scores(score_set(name, predictions).scores) for name, predictions in cases.items()}
