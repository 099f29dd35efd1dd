"""`rgbd-saliency train`"""

from functools import partial
from itertools import chain
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from typer import BadParameter, Option

from ..support.console import create_progress, print_message
from ..support.errors import SaliencyError, require_extra
from ..support.file_registry import FileRegistry
from .options import DepthScale, FarIsBright, Overwrite

if TYPE_CHECKING:
    from ..training.run_files import EpochRecord
    from ..training.staged_run import StagedRun

MAX_REPEAT_COUNT = 1000
StartOption = partial(Option, rich_help_panel="Initial weights")
RecipeOption = partial(Option, rich_help_panel="Recipe overrides")
SceneOption = partial(Option, metavar="DIR", rich_help_panel="For recipes with rendered scenes")


def train(
    data: Annotated[
        list[Path] | None, Option(help="A directory with RGB, depth and GT subdirectories. Repeatable.")
    ] = None,
    data_root: Annotated[
        Path | None, Option(metavar="DIR", help="For a shipped model's --recipe, the directory that holds its sets.")
    ] = None,
    validate: Annotated[list[Path] | None, Option(help="A data set to score after each epoch. Repeatable.")] = None,
    output: Annotated[Path, Option(help="The checkpoint to write after each epoch.")] = Path("runs/model.safetensors"),
    model: Annotated[
        str | None, StartOption(help="hct-lite (the default), hct-nano, tffm-lite, hct-dino, hct, tffm or an ablation.")
    ] = None,
    checkpoints: Annotated[
        list[str] | None,
        StartOption(
            "--from", metavar="NAME|FILE", help="Fine-tune a shipped model or a checkpoint. Several are averaged."
        ),
    ] = None,
    encoder_weights: Annotated[
        Path | None, StartOption(help="The encoders' ImageNet weights, instead of a download.")
    ] = None,
    pretrained: Annotated[bool, StartOption(help="--no-pretrained starts from random weights.")] = True,
    resume: Annotated[bool, StartOption("--resume", help="Continue this command's run, if it has begun.")] = False,
    recipe: Annotated[
        str | None,
        Option(
            help="hct, tffm, lite, lite-cpu, dino, scenes, scenes-cpu, scenes-boundaries, scenes-dino or fine-tune. "
            "A shipped model's name trains that model in several stages."
        ),
    ] = None,
    teacher: Annotated[str | None, Option(metavar="NAME|FILE", help="A network to distil, such as hct-dino.")] = None,
    epochs: Annotated[int | None, RecipeOption(min=1)] = None,
    frozen_epochs: Annotated[int | None, RecipeOption(min=0, help="Epochs with pretrained encoders frozen.")] = None,
    batch_size: Annotated[int | None, RecipeOption(min=1, help="Over all processes.")] = None,
    learning_rate: Annotated[float | None, RecipeOption(min=0)] = None,
    seed: Annotated[int | None, RecipeOption(min=0)] = None,
    settings: Annotated[
        list[str] | None, RecipeOption("--set", metavar="NAME=VALUE", help="Any setting of the recipe or network.")
    ] = None,
    people: Annotated[list[Path] | None, SceneOption(help="As --data; its people also appear in the scenes.")] = None,
    rooms: Annotated[
        list[Path] | None, SceneOption(help="Unlabelled images, for --teacher to label and as backdrops.")
    ] = None,
    repeats: Annotated[
        list[str] | None,
        Option("--repeat", metavar="DIR=COUNT", help="Use the data set DIR COUNT times in each epoch."),
    ] = None,
    far_is_bright: FarIsBright = False,
    depth_scale: DepthScale = 0.001,
    workers: Annotated[int, Option(min=0, help="Processes that load data. A GPU needs several.")] = 0,
    compiled: Annotated[bool, Option("--compile", help="Use torch.compile, with CUDA graphs on a GPU.")] = False,
    overwrite: Overwrite = False,
) -> None:
    """Train a network on labelled RGB-D data sets. Under torchrun, on several GPUs or machines."""
    if output.suffix != ".safetensors":
        raise SaliencyError(f"--output must end in .safetensors, but is {output}.")
    if any("=" not in setting for setting in settings or []):
        raise BadParameter("Write it as NAME=VALUE.", param_hint="--set")
    options = {
        "epochs": epochs,
        "frozen_epochs": frozen_epochs,
        "batch_size": batch_size,
        "learning_rate": learning_rate,
        "seed": seed,
    }
    overrides: dict[str, object] = {name: value for name, value in options.items() if value is not None}
    overrides |= {name: value for name, _, value in (setting.partition("=") for setting in settings or [])}

    with require_extra("train", "Training"):
        from ..engines.model_source import find_model_file
        from ..models.checkpoint import load_checkpoint
        from ..training.datasets import find_labelled_pairs, find_named_sets
        from ..training.processes import join_processes
        from ..training.run_files import RunFiles
        from ..training.shipped_recipes import SHIPPED_RECIPES
        from ..training.staged_run import StagedRun
        from ..training.stages import SetKind, StageBuilder, TrainingSet
        from ..training.start import create_initial_network, resolve_settings

    files = RunFiles(output)
    registry = FileRegistry([*(checkpoints or []), encoder_weights, teacher])
    for path in (files.checkpoint, files.best, files.resume, files.history, files.curves):
        registry.add_output(path, "--output")
    registry.add_output(files.labels, "--output", "label.png")
    files.check_output_paths(resume, overwrite)
    shipped = SHIPPED_RECIPES.get(recipe or "")
    teacher = teacher or (shipped.teacher if shipped else None)
    builder = StageBuilder(far_is_bright, depth_scale, teacher is not None)
    if shipped:
        if data_root is None or model or data or people or rooms or repeats:
            raise SaliencyError(
                f"--recipe {recipe} names its own network and data sets. Pass the directory that holds the sets as "
                "--data-root, and omit --model, --data, --people, --rooms and --repeat."
            )
        stages = builder.build_shipped_stages(shipped, data_root, overrides)
    else:
        if resume and files.lacks_boundaries():  # earlier releases removed that output in fine-tuning
            overrides.setdefault("has_boundaries", False)
        config, resolved_recipe = resolve_settings(model, checkpoints or [], recipe, overrides)
        if data_root or not data:
            raise SaliencyError(f"Pass --data, or --data-root with --recipe {', '.join(SHIPPED_RECIPES)}.")
        directories: dict[SetKind, list[Path]] = {"data": data, "people": people or [], "rooms": rooms or []}
        repeat_counts = _parse_repeats(repeats or [], [*chain(*directories.values())])
        sets = [
            TrainingSet(directory, kind, repeat_counts.get(directory, 1))
            for kind in directories
            for directory in directories[kind]
        ]
        stages = [builder.build_stage(config, resolved_recipe, sets)]
    validation_sets = {
        name: find_labelled_pairs(directory, far_is_bright, depth_scale)
        for name, directory in find_named_sets(validate or []).items()
    }
    create_network = partial(
        create_initial_network, checkpoints=checkpoints or [], encoder_weights=encoder_weights, pretrained=pretrained
    )
    with join_processes() as process:
        teacher_network = load_checkpoint(find_model_file(teacher)) if teacher else None
        run = StagedRun(stages, create_network, teacher_network, validation_sets, files, process, workers, compiled)
        _run_with_progress(run, resume)


def _parse_repeats(repeats: list[str], directories: list[Path]) -> dict[Path, int]:
    repeat_counts = {}
    for name, _, count in (repeat.rpartition("=") for repeat in repeats):
        if Path(name) not in directories or not (count.isdecimal() and 1 <= int(count) <= MAX_REPEAT_COUNT):
            raise BadParameter(
                f"Write DIR=COUNT, with DIR as given for a training set and COUNT from 1 to {MAX_REPEAT_COUNT}.",
                param_hint="--repeat",
            )
        repeat_counts[Path(name)] = int(count)
    return repeat_counts


def _run_with_progress(staged_run: "StagedRun", resume: bool) -> None:
    process, files, stage_count = staged_run.process, staged_run.files, len(staged_run.stages)
    print_status = print_message if process.is_leader else lambda _message: None
    try:
        for run in staged_run.iterate_stages(resume):
            title = f"Training stage {run.progress.stage}/{stage_count}" if stage_count > 1 else "Training"
            start = f"from step {run.progress.step} of {run.step_count}"
            print_status(f"{title} on {len(run.pairs)} pairs, {start}, on {process.world_size} x {process.device.type}")
            with create_progress(shown=process.is_leader) as bar:
                task = bar.add_task(title, total=run.step_count, completed=run.progress.step)
                for record in run:
                    bar.update(task, completed=run.progress.step)
                    if record is not None:
                        print_status(_format_epoch(record, run.epoch_count))
    except KeyboardInterrupt:
        print_status("To continue from the last save, repeat this command with --resume.")
        raise
    print_status(f"The model is {files.checkpoint}, and its curves are in {files.curves}")


def _format_epoch(record: "EpochRecord", epoch_count: int) -> str:
    scores = "".join(f", {name} S {row['s_measure']:.4f}" for name, row in record.validation.items())
    return (
        f"Epoch {record.epoch}/{epoch_count}: loss {record.loss:.4f}{scores}, {record.images_per_second:.0f} images/s"
    )
