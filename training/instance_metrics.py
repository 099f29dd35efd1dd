"""Scores of instance labels against the true ones, as UOIS-Net (Xie et al., 2021) defines them."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from .assignment import solve_assignment

BOUNDARY_TOLERANCE = 0.003  # of the image's diagonal, rounded up to whole pixels
DETECTION_THRESHOLD = 0.75
INSTANCE_MEASURES = {
    "overlap_precision": "overlap P",
    "overlap_recall": "overlap R",
    "overlap_f": "overlap F",
    "boundary_precision": "boundary P",
    "boundary_recall": "boundary R",
    "boundary_f": "boundary F",
    "detected_fraction": "F > 0.75",
}


class InstanceScores(NamedTuple):
    measures: dict[str, float]

    @property
    def headline(self) -> tuple[str, float]:
        """The name and value of the measure that ranks images."""
        return "overlap F", self.measures["overlap_f"]


def score_instances(labels: np.ndarray, true_labels: np.ndarray) -> InstanceScores:
    """Takes two integer images in which 0 is the background. `labels` is resized to `true_labels`."""
    predicted, truth = renumber_labels(labels), renumber_labels(true_labels)
    if predicted.shape != truth.shape:
        predicted = renumber_labels(cv2.resize(predicted, truth.shape[::-1], interpolation=cv2.INTER_NEAREST_EXACT))
    shape = int(truth.max()) + 1, int(predicted.max()) + 1
    pair_ids, _, lengths = _encode_runs(truth * shape[1] + predicted)
    counts = np.bincount(pair_ids, lengths, math.prod(shape)).astype(int).reshape(shape)
    overlaps, true_areas, areas = counts[1:, 1:], counts[1:].sum(1), counts[:, 1:].sum(0)
    pair_scores = 2 * overlaps / (true_areas[:, None] + areas)
    # Disjoint objects are not a match: which of them would be paired depends only on their numbering.
    matches = [pair for pair in solve_assignment(-pair_scores) if overlaps[pair]]

    radius = math.ceil(BOUNDARY_TOLERANCE * math.hypot(*truth.shape))
    disc = (np.hypot(*np.ogrid[-radius : radius + 1, -radius : radius + 1]) <= radius).view(np.uint8)
    true_outlines, outlines = _find_outlines(truth), _find_outlines(predicted)
    overlap_count, precise_count, recalled_count = sum(overlaps[pair] for pair in matches), 0, 0
    for row, column in matches:
        precise_count += _count_near_pixels(outlines[column], true_outlines[row], disc)
        recalled_count += _count_near_pixels(true_outlines[row], outlines[column], disc)
    detected_count = sum(pair_scores[pair] > DETECTION_THRESHOLD for pair in matches)
    values = (
        *_compute_f_measure(overlap_count, int(areas.sum()), overlap_count, int(true_areas.sum())),
        *_compute_f_measure(precise_count, sum(map(len, outlines)), recalled_count, sum(map(len, true_outlines))),
        detected_count / len(true_areas) if len(true_areas) else not len(areas),
    )
    object_counts = {"objects": len(areas), "true_objects": len(true_areas)}
    return InstanceScores(dict(zip(INSTANCE_MEASURES, map(float, values), strict=True)) | object_counts)


def renumber_labels(labels: np.ndarray) -> np.ndarray:
    """As consecutive int32 labels from 1, with 0 wherever `labels` is not positive."""
    values, _, lengths = _encode_runs(labels)
    numbers = np.searchsorted(np.unique(values[values > 0]), values, side="right").astype(np.int32)
    return np.repeat(numbers, lengths).reshape(labels.shape)


def _encode_runs(labels: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The value, flat start index and length of each run. A label image has far fewer runs than pixels."""
    pixels = labels.ravel()
    starts = np.append(0, np.flatnonzero(pixels[1:] != pixels[:-1]) + 1)
    return pixels[starts], starts, np.diff(starts, append=pixels.size)


def _compute_f_measure(precise_count: int, count: int, recalled_count: int, true_count: int) -> tuple[float, ...]:
    """Precision, recall and F. Precision is 1 if nothing is predicted, and recall is 1 if there is nothing to find."""
    precision, recall = precise_count / count if count else 1, recalled_count / true_count if true_count else 1
    return precision, recall, 2 * precision * recall / (precision + recall or 1)


def _find_outlines(labels: np.ndarray) -> list[np.ndarray]:
    """The distinct x, y pixels of each object's outer contours. The contours of its holes do not count."""
    (values, starts, lengths), outlines = _encode_runs(labels), []
    for label in range(1, values.max() + 1):
        first, last = np.flatnonzero(values == label)[[0, -1]]
        top, bottom = (int(index) // labels.shape[1] for index in (starts[first], starts[last] + lengths[last] - 1))
        mask = (labels[top : bottom + 1] == label).view(np.uint8)
        contours, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_NONE, offset=(0, top))
        outlines.append(np.unique(np.concatenate(contours).view(np.int64)).view(np.int32).reshape(-1, 2))
    return outlines


def _count_near_pixels(outline: np.ndarray, reference: np.ndarray, disc: np.ndarray) -> int:
    """The number of pixels of `outline` that are within `disc` of a pixel of `reference`."""
    left, top, width, height = cv2.boundingRect(np.concatenate([outline, reference]))
    image = np.zeros((height, width), np.uint8)
    image[reference[:, 1] - top, reference[:, 0] - left] = 1
    return int(cv2.dilate(image, disc)[outline[:, 1] - top, outline[:, 0] - left].sum())
