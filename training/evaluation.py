"""Accuracy on labelled sets: of saved maps, or of a model through `Detector`, which shares streaming's code path."""

import os
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Protocol

import cv2
import numpy as np

from ..stream import Detector, Frame
from ..stream.sources.images.file_pairs import index_images_by_stem, list_subdirectories, pair_files
from ..stream.sources.images.image_files import read_grey, read_mask
from ..support.console import track_progress
from ..support.errors import SaliencyError
from .datasets import LabelledPair, compute_disparity
from .metrics import ImageScores, compute_mean_curves, score_image, summarise_scores

REPORT_VERSION = 1
THREAD_COUNT = min(8, os.cpu_count() or 1)  # decoding and the histograms release the GIL


class Case(Protocol):
    """One image to score. `read_images` returns its panels for the sheet of worst cases, by title."""

    @property
    def name(self) -> str: ...

    @property
    def input_files(self) -> tuple[Path | None, ...]: ...

    def compute_scores(self) -> Any: ...

    def read_images(self) -> dict[str, np.ndarray]: ...


@dataclass(frozen=True)
class Prediction:
    pair: LabelledPair
    detector: Detector
    use_depth: bool = True

    @property
    def name(self) -> str:
        return self.pair.colour_file.stem

    @property
    def input_files(self) -> tuple[Path | None, ...]:
        return self.pair.colour_file, self.pair.depth_file, self.pair.mask_file

    def get_map_and_mask(self) -> tuple[np.ndarray, np.ndarray]:
        frame, mask = self.pair.read()
        depth = frame.depth if self.use_depth else None
        return self.detector.predict(frame.rgb, depth, depth_scale=frame.depth_scale).saliency, mask

    def compute_scores(self) -> ImageScores:
        return score_image(*self.get_map_and_mask())

    def read_images(self) -> dict[str, np.ndarray]:
        (frame, _), (saliency, mask) = self.pair.read(), self.get_map_and_mask()
        return {"colour": frame.rgb, "depth": draw_depth(frame), "mask": mask, "map": saliency}


@dataclass(frozen=True)
class SavedMap:
    name: str
    map_file: Path
    mask_file: Path

    @property
    def input_files(self) -> tuple[Path | None, ...]:
        return self.map_file, self.mask_file

    def get_map_and_mask(self) -> tuple[np.ndarray, np.ndarray]:
        return read_grey(self.map_file), read_mask(self.mask_file)

    def compute_scores(self) -> ImageScores:
        return score_image(*self.get_map_and_mask())

    def read_images(self) -> dict[str, np.ndarray]:
        saliency, mask = self.get_map_and_mask()
        return {"mask": mask, "map": saliency}


def draw_depth(frame: Frame) -> np.ndarray:
    disparity = compute_disparity(frame)
    return cv2.equalizeHist(cv2.convertScaleAbs(disparity, alpha=255 / max(disparity.max(), 1e-6)))


def find_masks(set_directory: Path) -> dict[str, Path]:
    return {stem: files[0] for stem, files in pair_files(set_directory, ("mask",)).items()}


def find_saved_maps(
    maps: Path, truth_files: dict[str, dict[str, Path]], create_case: Callable[[str, Path, Path], Case]
) -> dict[str, list[Case]]:
    """`truth_files` is by set and stem. `maps` has a subdirectory for each set, or the maps of a single set."""
    subdirectories = {directory.name.lower(): directory for directory in list_subdirectories(maps)}
    cases = {}
    for name, files in truth_files.items():
        if not files:  # no frame is in a subset
            continue
        set_name = name.split("/")[0]
        directory = subdirectories.get(set_name.lower(), maps if len(truth_files) == 1 else None)
        if directory is None:
            raise SaliencyError(f"{maps} has no subdirectory {set_name}. Put that set's maps in {maps / set_name}.")
        map_files = index_images_by_stem(directory)
        if missing := [path for stem, path in files.items() if stem not in map_files]:
            raise SaliencyError(
                f"{directory} has no map for {missing[0]} ({len(missing)} of {len(files)} are missing). "
                "A score over part of a set would mislead: add the missing maps, each with its mask's file stem."
            )
        cases[name] = [create_case(stem, map_files[stem], path) for stem, path in files.items()]
    return cases


def is_in_subset(stem: str, pattern: str) -> bool:
    """Whether `stem` contains `pattern`, which may have shell wildcards, in any letter case."""
    return fnmatchcase(stem.lower(), f"*{pattern.lower()}*")


def split_into_subsets(sets: Mapping[str, Sequence[Case]], patterns: Sequence[str]) -> dict[str, list[Case]]:
    """The non-empty subset of each set for each pattern, named SET:PATTERN."""
    stems = [case.name for cases in sets.values() for case in cases]
    for pattern in patterns:
        if not any(is_in_subset(stem, pattern) for stem in stems):
            raise SaliencyError(f"`subset` is {pattern!r}, but no labelled frame has that in its file stem.")
    return {
        f"{name}:{pattern}": subset
        for name, cases in sets.items()
        for pattern in patterns
        if (subset := [case for case in cases if is_in_subset(case.name, pattern)])
    }


@dataclass(frozen=True)
class ScoredSet:
    cases: Sequence[Case]
    scores: list[Any]  # ImageScores or InstanceScores

    def find_worst_cases(self, count: int) -> list[tuple[Case, Any]]:
        return sorted(zip(self.cases, self.scores, strict=True), key=lambda pair: pair[1].headline)[:count]


def score_set(name: str, cases: Sequence[Case]) -> ScoredSet:
    executor = ThreadPoolExecutor(THREAD_COUNT)
    try:
        scores = executor.map(lambda case: case.compute_scores(), cases)
        return ScoredSet(cases, list(track_progress(scores, name, len(cases))))
    finally:
        executor.shutdown(cancel_futures=True)


def summarise_saliency(scored: ScoredSet) -> dict[str, Any]:
    curves = {curve: values.tolist() for curve, values in compute_mean_curves(scored.scores).items()}
    return {**summarise_scores(scored.scores), "curves": curves}


def build_report(
    subject: dict[str, Any], sets: dict[str, ScoredSet], summarise_set: Callable[[ScoredSet], dict[str, Any]]
) -> dict[str, Any]:
    """The JSON report. `subject` describes the model or the maps."""
    return {
        "version": REPORT_VERSION,
        **subject,
        "sets": {
            name: {
                "pairs": len(scored.cases),
                **summarise_set(scored),
                "images": {
                    case.name: scores.measures for case, scores in zip(scored.cases, scored.scores, strict=True)
                },
            }
            for name, scored in sets.items()
        },
    }
