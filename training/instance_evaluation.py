"""Accuracy of instance labels: of saved label images, or of a model's objects through `Detector`."""

import logging
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np

from ..stream import Detector
from ..stream.frame import check_same_view, split_geometry
from ..stream.objects.overlay import get_colour
from ..stream.sources.images.folder_calibration import FolderCalibration
from ..stream.sources.images.layouts import read_layout
from ..stream.sources.images.samples import FrameSamples
from ..support.defaults import MAX_SKEW
from ..support.errors import SaliencyError, add_error_context
from .datasets import LabelledPair
from .evaluation import ScoredSet, draw_depth
from .instance_metrics import INSTANCE_MEASURES, InstanceScores, renumber_labels, score_instances
from .label_files import INSTANCES_NAME, find_label_files, read_labels

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class LabelPrediction:
    name: str
    pair: LabelledPair
    truth_file: Path
    calibration: FolderCalibration
    detector: Detector
    use_depth: bool = True

    @property
    def input_files(self) -> tuple[Path | None, ...]:
        return self.pair.colour_file, self.pair.depth_file, self.truth_file

    def predict_labels(self) -> tuple[np.ndarray, np.ndarray]:
        """The predicted and the true labels."""
        frame, truth = self.pair.read()[0], read_labels(self.truth_file)
        with add_error_context(self.pair.colour_file, self.truth_file):
            check_same_view(frame.rgb, truth, "the label image", "Save the labels at the size of the colour image.")
        rig, intrinsics = split_geometry(self.calibration.get_geometry(self.name, frame.rgb, frame.depth))
        depth = frame.depth if self.use_depth else None
        return self.detector.predict(frame.rgb, depth, intrinsics, frame.depth_scale, rig=rig).labels, truth

    def compute_scores(self) -> InstanceScores:
        return score_instances(*self.predict_labels())

    def read_images(self) -> dict[str, np.ndarray]:
        frame = self.pair.read()[0]
        return {"colour": frame.rgb, "depth": draw_depth(frame), **_draw_labels(*self.predict_labels())}


@dataclass(frozen=True)
class SavedLabels:
    name: str
    label_file: Path
    truth_file: Path

    @property
    def input_files(self) -> tuple[Path | None, ...]:
        return self.label_file, self.truth_file

    def compute_scores(self) -> InstanceScores:
        return score_instances(read_labels(self.label_file), read_labels(self.truth_file))

    def read_images(self) -> dict[str, np.ndarray]:
        return _draw_labels(read_labels(self.label_file), read_labels(self.truth_file))


def select_sets_with_labels(sets: dict[str, Path]) -> dict[str, Path]:
    """A directory of data sets may have some without instance labels."""
    selected = {name: directory for name, directory in sets.items() if find_label_files(directory)}
    if omitted := ", ".join(str(directory) for name, directory in sets.items() if name not in selected):
        if not selected:
            raise SaliencyError(
                f"There are no instance labels in {omitted}. Put a PNG of object ids for each frame in a "
                f"subdirectory named {INSTANCES_NAME}, with the file stem of its colour image."
            )
        logger.warning(f"These data sets have no instance labels, so they are not scored: {omitted}.")
    return selected


def list_label_predictions(
    directory: Path, pairs: list[LabelledPair], detector: Detector, use_depth: bool
) -> list[LabelPrediction]:
    """For the frames that have a label file. A calibration file beside the images applies, as it does in a stream."""
    layout = read_layout(directory)
    calibration = FolderCalibration(layout, FrameSamples(layout.frames, MAX_SKEW), None, pairs[0].depth_scale)
    stems, truth_files = {files.colour: files.stem for files in layout.frames}, find_label_files(directory)
    predictions = []
    for pair in pairs:
        stem = stems.get(pair.colour_file, pair.colour_file.stem)
        if truth_file := truth_files.pop(stem, None) or truth_files.pop(pair.colour_file.stem, None):
            predictions.append(LabelPrediction(stem, pair, truth_file, calibration, detector, use_depth))
    if truth_files:
        raise SaliencyError(
            f"{min(truth_files.values())} has no colour image ({len(truth_files)} label files lack one). "
            "Files pair by name without the extension: rename or remove them."
        )
    return predictions


def summarise_instances(scored: ScoredSet) -> dict[str, Any]:
    """Each measure is the mean over the images, and each count is their sum."""
    images = [scores.measures for scores in scored.scores]
    means = {name: fmean(image[name] for image in images) for name in INSTANCE_MEASURES}
    return means | {name: sum(image[name] for image in images) for name in ("objects", "true_objects")}


def _draw_labels(labels: np.ndarray, truth: np.ndarray) -> dict[str, np.ndarray]:
    images = {"truth": truth, "labels": renumber_labels(labels)}
    label_count = max(image.max() for image in images.values())
    colours = np.array([(0, 0, 0), *map(get_colour, range(1, label_count + 1))], np.uint8)
    return {name: colours[image] for name, image in images.items()}
