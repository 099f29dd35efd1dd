"""`rgbd-saliency evaluate`"""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any, Literal

from rich import box
from rich.table import Column, Table
from rich.text import Text
from typer import BadParameter, Option

from ..support.console import print_message, print_output, render_text
from ..support.defaults import DEFAULT_MODEL
from ..support.errors import require_extra
from ..support.file_registry import FileRegistry
from ..support.files import reject_existing_path
from .options import DepthScale, Engine, FarIsBright, LabelledFolders, Overwrite, Precision

PLOT_SUFFIXES = (".png", ".jpg", ".pdf", ".svg")


def evaluate(
    data: LabelledFolders,
    model: Annotated[
        str | None,
        Option(
            metavar="NAME|FILE",
            help=f"A shipped model ({DEFAULT_MODEL} by default), a checkpoint, an ONNX file or a plan.",
        ),
    ] = None,
    maps: Annotated[
        Path | None, Option(metavar="DIR", help="Score these saved maps or label images, and not a model.")
    ] = None,
    instances: Annotated[
        bool, Option("--instances", help="Score objects against the labels in each set's instances subdirectory.")
    ] = False,
    scene: Annotated[
        Literal["salient", "table"], Option(help="With --instances, table scores everything on the support plane.")
    ] = "salient",
    subset: Annotated[
        list[str] | None,
        Option(metavar="TEXT", help="Score the frames with this text in their file stems as one row. Repeatable."),
    ] = None,
    engine: Engine = "auto",
    precision: Precision = "fp16",
    depth: Annotated[bool, Option(help="--no-depth scores the model without depth.")] = True,
    far_is_bright: FarIsBright = False,
    depth_scale: DepthScale = 0.001,
    as_json: Annotated[bool, Option("--json", help="Print JSON, with curves and each image's scores.")] = False,
    curves: Annotated[Path | None, Option(metavar="FILE", help="Draw precision-recall curves.")] = None,
    worst: Annotated[Path | None, Option(metavar="FILE", help="Draw a sheet of the worst cases.")] = None,
    overwrite: Overwrite = False,
) -> None:
    """Score a model, through the streaming path, or saved maps on labelled RGB-D data sets."""
    if maps and model:
        raise BadParameter("Pass either --maps or --model.")
    if scene != "salient" and (maps or not instances or not depth):
        raise BadParameter("--scene table needs --instances, a model and depth, so it excludes --maps and --no-depth.")
    if instances and curves:
        raise BadParameter("--curves needs saliency maps, as labels have no threshold. Omit it or --instances.")
    plots = _prepare_plots(curves, worst, overwrite) if curves or worst else {}
    registry = FileRegistry()
    registry.add_output(curves, "--curves")
    registry.add_output(worst, "--worst")

    from ..stream import Detector
    from ..training import evaluation, instance_evaluation
    from ..training.datasets import find_labelled_pairs, find_named_sets
    from ..training.instance_metrics import INSTANCE_MEASURES
    from ..training.metrics import MEASURES

    directories = find_named_sets(data)
    if instances:
        directories = instance_evaluation.select_sets_with_labels(directories)
    if maps:
        subject, cases = {"maps": str(maps)}, _find_saved_cases(maps, directories, instances, subset)
    else:
        pairs = {
            name: find_labelled_pairs(directory, far_is_bright, depth_scale, reads_masks=not instances)
            for name, directory in directories.items()
        }
        model = model or DEFAULT_MODEL
        detector = Detector(model, engine, precision=precision, outputs=["objects"] * instances, scene=scene)
        print_message(f"Scoring {model} with {detector.engine}")
        subject = {"model": model, "engine": detector.engine, "depth": depth} | ({"scene": scene} if instances else {})
        cases = {
            name: instance_evaluation.list_label_predictions(directories[name], members, detector, depth)
            if instances
            else [evaluation.Prediction(pair, detector, depth) for pair in members]
            for name, members in pairs.items()
        }
    registry.add_inputs(path for members in cases.values() for case in members for path in case.input_files)
    selected = evaluation.split_into_subsets(cases, subset) if subset else cases
    sets = {name: evaluation.score_set(name, members) for name, members in selected.items()}
    summarise_set = instance_evaluation.summarise_instances if instances else evaluation.summarise_saliency
    report = evaluation.build_report(subject, sets, summarise_set)
    if as_json:
        print_output(json.dumps(report))
    else:
        _print_table(report["sets"], INSTANCE_MEASURES if instances else MEASURES)
    for path, draw in plots.items():
        draw(sets, path)
        print_message(f"Wrote {path}")


def _find_saved_cases(
    maps: Path, directories: dict[str, Path], instances: bool, patterns: list[str] | None
) -> dict[str, list[Any]]:
    """Frames outside the subsets need no saved file."""
    from ..training.evaluation import SavedMap, find_masks, find_saved_maps, is_in_subset
    from ..training.instance_evaluation import SavedLabels
    from ..training.label_files import find_label_files

    find_truth_files, case_type = (find_label_files, SavedLabels) if instances else (find_masks, SavedMap)
    truth_files = {
        name: {
            stem: path
            for stem, path in find_truth_files(directory).items()
            if not patterns or any(is_in_subset(stem, pattern) for pattern in patterns)
        }
        for name, directory in directories.items()
    }
    return find_saved_maps(maps, truth_files, case_type)


def _prepare_plots(curves: Path | None, worst: Path | None, overwrite: bool) -> dict[Path, Callable[..., None]]:
    """The function that draws each file. The paths are validated before scoring, which takes minutes."""
    if curves == worst:
        raise BadParameter("--curves and --worst must be different files.")
    for path in filter(None, (curves, worst)):
        if path.suffix.lower() not in PLOT_SUFFIXES:
            raise BadParameter(f"{path} must end in one of {', '.join(PLOT_SUFFIXES)}.")
        reject_existing_path(path, overwrite)
    with require_extra("plots", "Drawing"):
        from ..training.plots import draw_precision_recall, draw_worst_cases
    return {path: draw for path, draw in ((curves, draw_precision_recall), (worst, draw_worst_cases)) if path}


def _print_table(sets: dict[str, Any], measures: dict[str, str]) -> None:
    score_columns = (Column(title, justify="right") for title in ("Pairs", *measures.values()))
    table = Table("Set", *score_columns, box=box.MARKDOWN, show_edge=False)
    for name, scores in sets.items():
        table.add_row(Text(name), str(scores["pairs"]), *(f"{scores[measure]:.4f}" for measure in measures))
    print_output(render_text(table, width=1000))  # wide, so that no number is truncated
    for name, scores in sets.items():
        if (fraction := scores.get("marked_in_empty_scenes")) is not None:
            print_output(f"{name}: where the mask is empty, {fraction:.2%} of the pixels exceed 0.5")
