"""An adaptation from its sources to its files, within a wall-clock budget."""

import copy
import logging
import math
import random
import statistics
import tempfile
import time
import timeit
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ...engines.contract import Precision
from ...engines.model_source import find_model_file, get_onnx_path
from ...stream import Detector, Source
from ...stream.sources.factory import AnySource, assign_tags, open_sources
from ...support.console import track_progress
from ...support.defaults import ADAPTATION_MINUTES, DEFAULT_MODEL, MAX_ADAPTATION_MINUTES
from ...support.errors import InputError, SaliencyError, require_extra
from ...support.file_registry import FileRegistry
from ...support.files import reject_existing_path, sanitise_name, write_files_atomically
from ...support.temp_files import create_private_directory, register_temporary_path
from .mask_files import match_mask_files
from .report import TEACHER, Adaptation, Comparison, format_page
from .sampling import MIN_FRAME_COUNT, FrameSampler, Sample, split_samples

logger = logging.getLogger(__name__)

SAMPLES_PER_MINUTE, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT = 16, 16, 160
READING_SHARE, LABELLING_SHARE = 0.2, 0.3  # the most that each takes of the time that is left when it starts
MIN_READING_SECONDS = 3.0
COPIES_PER_EXPORT = 400  # exporting, scoring and exiting take less time than this many deep copies of the network


class OutputPaths(NamedTuple):
    checkpoint: Path
    onnx: Path
    page: Path


def adapt_model(
    source: AnySource,
    output: str | Path,
    minutes: float = ADAPTATION_MINUTES,
    *,
    model: str | Path = DEFAULT_MODEL,
    masks_from: str | Path | None = None,
    overwrite: bool = False,
    started_at: float | None = None,
) -> Adaptation:
    """Fine-tunes `model` on frames of `source` that hct-dino labels, and compares the two on held-out frames.

    Args:
        source: As for `SaliencyStream`.
        output: A `.safetensors` or `.onnx` path. Both files are written, and an `.html` page with the same stem.
        minutes: The wall-clock budget, including the export.
        model: A shipped model's name or a checkpoint.
        masks_from: A directory of masks for any of the frames. They replace the teacher's.
        overwrite: Whether existing output files are replaced.
        started_at: The `time.monotonic` from which `minutes` counts. The default is now.

    Raises:
        SaliencyError: An argument is invalid, the source has too few distinct frames, or [train] is not installed.
    """
    if not 0 < minutes <= MAX_ADAPTATION_MINUTES:
        raise InputError(f"`minutes` is {minutes}. Pass more than 0 and at most {MAX_ADAPTATION_MINUTES}.")
    deadline = (time.monotonic() if started_at is None else started_at) + 60 * minutes
    if (model_file := find_model_file(model)).suffix.lower() != ".safetensors":
        raise SaliencyError(f"{model} cannot be trained. Pass a shipped model's name or a checkpoint as `model`.")
    files, sources = FileRegistry([model_file]), open_sources(source)
    tags = [f"{sanitise_name(tag)}/" if tag else "" for tag in assign_tags(sources)]
    mask_files = [
        {} if masks_from is None else match_mask_files(Path(masks_from, tag), opened)
        for opened, tag in zip(sources, tags, strict=True)
    ]
    for opened, source_masks in zip(sources, mask_files, strict=True):
        files.add_inputs([*opened.input_files, *source_masks.values()], opened.would_read)
    paths = _check_output_paths(Path(output), files, overwrite)
    with require_extra("train", "Adapting"):
        import onnxscript  # noqa: F401  only the export needs it, and that comes last

        from ...models.checkpoint import load_checkpoint, save_checkpoint
        from ..processes import join_processes
        from .fine_tuning import fine_tune_network
    network = load_checkpoint(model_file)

    capacity = int(np.clip(SAMPLES_PER_MINUTE * minutes, MIN_SAMPLE_COUNT, MAX_SAMPLE_COUNT))
    samples = _label_samples(_read_samples(sources, tags, mask_files, capacity, deadline), deadline)
    training, held_out = split_samples(samples)
    maps_before = _predict_maps(model, held_out)
    with register_temporary_path(create_private_directory()) as directory, join_processes() as process:
        logger.info(f"Fine-tuning {model} on {len(training)} frames, with {len(held_out)} held out.")
        step_count = fine_tune_network(
            network, training, deadline - _estimate_export_seconds(network), directory, process
        )
        save_checkpoint(network, checkpoint := directory / paths.checkpoint.name)
        contents = {paths.checkpoint: checkpoint.read_bytes(), paths.onnx: get_onnx_path(checkpoint).read_bytes()}
        comparisons = list(map(Comparison, held_out, maps_before, _predict_maps(checkpoint, held_out)))
    adaptation = Adaptation.from_comparisons(comparisons, *paths)
    page = format_page(adaptation, comparisons, training, Path(model).name, sources, step_count)
    write_files_atomically(contents | {paths.page: page.encode(errors="replace")})
    if (excess_seconds := time.monotonic() - deadline) > 0:
        logger.warning(
            f"This took {math.ceil(excess_seconds)} s longer than `minutes`, for {step_count} training steps."
        )
    return adaptation


def _check_output_paths(output: Path, files: FileRegistry, overwrite: bool) -> OutputPaths:
    if output.suffix not in (".safetensors", ".onnx"):
        raise InputError(f"`output` is {output}. Pass a path that ends in .safetensors or .onnx.")
    paths = OutputPaths(*map(output.with_suffix, (".safetensors", ".onnx", ".html")))
    for path in paths:
        files.add_output(path, "`output`")
        if path.is_dir():
            raise SaliencyError(f"{path} is a directory. Choose another name for `output`.")
        reject_existing_path(path, overwrite)
    try:
        tempfile.TemporaryFile(dir=next(filter(Path.exists, output.absolute().parents))).close()
    except OSError as error:
        raise SaliencyError(f"Cannot write {output} ({error.strerror}). Choose another directory.") from error
    return paths


def _read_samples(
    sources: Sequence[Source],
    tags: Sequence[str],
    mask_files: Sequence[dict[int, Path]],
    capacity: int,
    deadline: float,
) -> list[Sample]:
    sampler = FrameSampler(capacity)
    timeout = max(MIN_READING_SECONDS, READING_SHARE * (deadline - time.monotonic()) / len(sources))
    for source, tag, source_masks in zip(sources, tags, mask_files, strict=True):
        for notice in source.notices:
            logger.info(notice)
        if source.live:
            logger.info(f"Capturing {source.name} for {timeout:.0f} s. Move the camera or the objects meanwhile.")
        sampler.read_source(source, source_masks, timeout, tag)
    sampler.check_frame_count()
    file_count = sum(sample.mask_file is not None for sample in sampler.samples)
    mask_note = f", {file_count} of them with a mask file" if file_count else ""
    logger.info(f"Selected {len(sampler.samples)} of the {sampler.read_count} frames that were read{mask_note}.")
    if all(sample.frame.depth is None for sample in sampler.samples):
        logger.info("They have no depth, so the model is adapted for colour alone.")
    return sampler.samples


def _label_samples(samples: list[Sample], deadline: float) -> list[Sample]:
    """The samples that have a mask in time. They are labelled in random order, so that any subset spans the source."""
    unlabelled = [sample for sample in samples if sample.mask is None]
    if not unlabelled:
        return samples
    logger.info(f"Labelling {len(unlabelled)} frames with {TEACHER}.")
    random.Random(0).shuffle(unlabelled)
    with _open_detector(TEACHER, "fp16") as teacher:
        labelling_deadline = (1 - LABELLING_SHARE) * time.monotonic() + LABELLING_SHARE * deadline
        for index, sample in enumerate(track_progress(unlabelled, "Labelling", len(unlabelled))):
            if time.monotonic() > labelling_deadline and len(samples) - len(unlabelled) + index >= MIN_FRAME_COUNT:
                logger.warning(f"Only {index} frames were labelled in time. Increase `minutes` to use them all.")
                break
            sample.mask = _predict_map(teacher, sample)
    return [sample for sample in samples if sample.mask is not None]


def _predict_maps(model: str | Path, samples: Sequence[Sample]) -> list[np.ndarray]:
    """In FP32, so that the engine's choice of precision does not enter the comparison."""
    with _open_detector(model, "fp32") as detector:
        return [_predict_map(detector, sample) for sample in samples]


def _open_detector(model: str | Path, precision: Precision) -> Detector:
    """On the CPU, since building a TensorRT plan would take longer than these few frames."""
    return Detector(model, "cpu", precision=precision, outputs=())


def _predict_map(detector: Detector, sample: Sample) -> np.ndarray:
    return detector.predict(sample.frame.rgb, sample.frame.depth, depth_scale=sample.frame.depth_scale).saliency.copy()


def _estimate_export_seconds(network: object) -> float:
    """A deep copy, like the export, runs Python for each layer, so it scales alike with the network and the machine."""
    return COPIES_PER_EXPORT * statistics.median(timeit.repeat(lambda: copy.deepcopy(network), number=1, repeat=7))
