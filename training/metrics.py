"""Scores of saliency maps against their masks, by the field's conventions.

Every measure depends on a pixel only through its 8-bit level, its class and its quadrant of the image. One pass builds
those histograms, and all later steps work on 256 levels, independent of the image size.
"""

from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

EPSILON = float(np.spacing(1))
BETA_SQUARED = 0.3
LEVELS = 256
MEASURES = {
    "s_measure": "S-measure",
    "max_f": "max F",
    "adaptive_f": "adaptive F",
    "max_e": "max E",
    "adaptive_e": "adaptive E",
    "mae": "MAE",
}


class ImageScores(NamedTuple):
    measures: dict[str, float]
    curves: np.ndarray  # precision, recall, F and E, at each threshold from 0 to 255
    marked_if_empty: float | None  # under an empty mask, the fraction of pixels over 0.5 before stretching

    @property
    def headline(self) -> tuple[str, float]:
        """The name and value of the measure that ranks images."""
        return "S", self.measures["s_measure"]


def score_image(saliency: np.ndarray, mask: np.ndarray) -> ImageScores:
    """Takes two 8-bit images. The map is resized to the mask, and stretched to 0..1 unless it is constant."""
    if saliency.shape != mask.shape:
        saliency = cv2.resize(saliency, mask.shape[::-1])
    quadrants = _compute_histograms(saliency, mask > 128)
    counts = quadrants.sum(0)
    totals = counts.sum(0)
    values = np.arange(LEVELS) / 255
    low, high = values[np.flatnonzero(totals)[[0, -1]]]
    if high > low:
        values = ((values - low) / (high - low)).clip(0, 1)

    adaptive_threshold = min(2 * totals @ values / mask.size, 1)
    first_levels = np.searchsorted((values * 255).astype(np.uint8), np.arange(LEVELS))
    binary = _compute_binary_scores(np.append(first_levels, np.searchsorted(values, adaptive_threshold)), counts)
    measures = {
        "s_measure": float(_compute_s_measure(values, quadrants)),
        "adaptive_f": float(binary[2, -1]),
        "adaptive_e": float(binary[3, -1]),
        "mae": float((counts[0] @ values + counts[1] @ (1 - values)) / mask.size),
    }
    return ImageScores(measures, binary[:, :-1], None if counts[1].any() else float(totals[128:].sum() / mask.size))


def compute_mean_curves(images: Sequence[ImageScores]) -> dict[str, np.ndarray]:
    means = sum((image.curves for image in images), np.zeros((4, LEVELS))) / len(images)
    return dict(zip(("precision", "recall", "f", "e"), means, strict=True))


def summarise_scores(images: Sequence[ImageScores]) -> dict[str, float]:
    """A set's scores. The maxima are at the best single threshold for the whole set, and not per image."""
    curves = compute_mean_curves(images)
    scores = {name: fmean(image.measures[name] for image in images) for name in images[0].measures}
    scores |= {"max_f": float(curves["f"].max()), "max_e": float(curves["e"].max())}
    empty = [image.marked_if_empty for image in images if image.marked_if_empty is not None]
    return {name: scores[name] for name in MEASURES} | ({"marked_in_empty_scenes": fmean(empty)} if empty else {})


def _compute_histograms(saliency: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Pixel counts by quadrant, class (background, object) and level. They meet at the object's centroid."""
    classes = truth.view(np.uint8)
    moments = cv2.moments(classes)
    row, column = (round(moments[axis] / max(moments["m00"], 1)) + 1 for axis in ("m01", "m10"))
    quadrants = np.zeros((4, 2, LEVELS))
    parts = [(rows, columns) for rows in np.s_[:row, row:] for columns in np.s_[:column, column:]]
    for counts, part in zip(quadrants, parts, strict=True):
        if classes[part].size:
            counts[:] = cv2.calcHist([classes[part], saliency[part]], [0, 1], None, [2, LEVELS], [0, 2, 0, LEVELS])
    return quadrants


def _compute_binary_scores(first_levels: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """Precision, recall, F (Achanta 2009) and E (Fan 2018). Each of `first_levels` is an inclusive threshold."""
    false_positives, true_positives = np.pad(counts[:, ::-1].cumsum(1), ((0, 0), (1, 0)))[:, LEVELS - first_levels]
    background, objects = counts.sum(1)
    pixel_count, positives = background + objects, false_positives + true_positives
    precision, recall = true_positives / np.maximum(positives, 1), true_positives / max(objects, 1)
    f = (1 + BETA_SQUARED) * precision * recall / np.where(true_positives > 0, BETA_SQUARED * precision + recall, 1)
    if not (objects and background):
        agreement = positives if objects else pixel_count - positives
    else:
        agreement = 0
        false_negatives, true_negatives = objects - true_positives, background - false_positives
        confusion = (1, 1, true_positives), (1, 0, false_positives), (0, 1, false_negatives), (0, 0, true_negatives)
        for predicted, truth, count in confusion:
            x, y = predicted - positives / pixel_count, truth - objects / pixel_count
            agreement += count * (1 + 2 * x * y / (x**2 + y**2 + EPSILON)) ** 2 / 4
    return np.array([precision, recall, f, agreement / max(pixel_count - 1, 1)])


def _compute_s_measure(values: np.ndarray, quadrants: np.ndarray) -> float:
    """The structure measure of Fan et al., ICCV 2017, with alpha 0.5."""
    background, objects = quadrants.sum(0)
    pixel_count = quadrants.sum()
    fraction = objects.sum() / pixel_count
    if fraction in (0, 1):
        return (objects @ values + background @ (1 - values)) / pixel_count
    by_object = fraction * _compute_uniformity(values, objects) + (1 - fraction) * _compute_uniformity(
        1 - values, background
    )
    by_region = (
        sum(counts.sum() * _compute_similarity(values, counts) for counts in quadrants if counts.any()) / pixel_count
    )
    return max(0.0, (by_object + by_region) / 2)


def _compute_uniformity(values: np.ndarray, counts: np.ndarray) -> float:
    mean = counts @ values / counts.sum()
    deviation = np.sqrt(counts @ (values - mean) ** 2 / max(counts.sum() - 1, 1))
    return 2 * mean / (mean**2 + 1 + deviation + EPSILON)


def _compute_similarity(values: np.ndarray, counts: np.ndarray) -> float:
    fractions, dof = counts / counts.sum(), counts.sum() - 1 + EPSILON
    x, y = fractions.sum(0) @ values, fractions[1].sum() if counts[0].any() else 1.0
    dx, dy = values - x, np.array([[0], [1]]) - y
    agreement = 4 * x * y * (counts * dx * dy).sum() / dof
    energy = (x**2 + y**2) * (counts * (dx**2 + dy**2)).sum() / dof
    return agreement / (energy + EPSILON) if agreement else float(energy == 0)
