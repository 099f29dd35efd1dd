"""Compares the edges of colour and depth, to detect their alignment and relative orientation."""

from collections.abc import Callable, Iterable, Sequence

import cv2
import numpy as np

from ....calibration.align import align_depth
from ....calibration.rig import Rig

ANALYSIS_SIDE = 128
# A hypothesis is accepted if its edge correlation exceeds the other's by this difference and this factor.
MIN_MARGIN, MIN_RATIO = 0.1, 1.5
ORIENTATION_MARGIN = 0.2  # a symmetric scene correlates with its mirror image
# By EXIF orientation, the operation that makes the stored image upright.
ORIENTATIONS: dict[int, Callable[[np.ndarray], np.ndarray]] = {
    2: lambda image: cv2.flip(image, 1),
    3: lambda image: cv2.rotate(image, cv2.ROTATE_180),
    4: lambda image: cv2.flip(image, 0),
    5: cv2.transpose,
    6: lambda image: cv2.rotate(image, cv2.ROTATE_90_CLOCKWISE),
    7: lambda image: cv2.flip(cv2.transpose(image), -1),
    8: lambda image: cv2.rotate(image, cv2.ROTATE_90_COUNTERCLOCKWISE),
}

ImagePair = tuple[np.ndarray, np.ndarray]


def is_already_aligned(pairs: Sequence[ImagePair], rig: Rig, depth_scale: float) -> bool:
    """Whether depth clearly fits colour better as it is stored than after alignment by `rig`."""
    aligned = [(rgb, align_depth(depth, rig, depth_scale)) for rgb, depth in pairs]
    return _compare_hypotheses(pairs, aligned, MIN_MARGIN) is True


def is_depth_upright(samples: Sequence[tuple[np.ndarray, np.ndarray, int]]) -> bool | None:
    """Whether depth matches colour after its EXIF orientation is applied (True), or as it is stored (False).

    Each sample is stored colour, depth and the orientation. The result is None if the comparison is inconclusive.
    """
    for rgb, depth, orientation in samples:
        if (by_shape := is_upright_by_shape(rgb, depth, orientation)) is not None:
            return by_shape
    upright = [(ORIENTATIONS[orientation](rgb), depth) for rgb, depth, orientation in samples]
    return _compare_hypotheses(upright, [(rgb, depth) for rgb, depth, _ in samples], ORIENTATION_MARGIN)


def is_upright_by_shape(rgb: np.ndarray, depth: np.ndarray, orientation: int) -> bool | None:
    """None unless the orientation swaps portrait and landscape."""
    agreement = (rgb.shape[0] - rgb.shape[1]) * (depth.shape[0] - depth.shape[1])
    return agreement < 0 if orientation >= 5 and agreement else None


def _compare_hypotheses(first: Iterable[ImagePair], second: Iterable[ImagePair], margin: float) -> bool | None:
    """True if the edges clearly favour `first`, False if `second`, and otherwise None."""
    scores = [float(np.mean([correlate_edges(*pair) for pair in pairs])) for pairs in (first, second)]
    is_clear = max(scores) > max(MIN_RATIO * min(scores), max(min(scores), 0) + margin)
    return scores[0] > scores[1] if is_clear else None


def correlate_edges(rgb: np.ndarray, depth: np.ndarray) -> float:
    """The correlation of colour gradients with depth discontinuities, from -1 to 1."""
    size = ANALYSIS_SIDE, ANALYSIS_SIDE
    colour = cv2.resize(rgb, size, interpolation=cv2.INTER_AREA).astype(np.float32)
    distance = cv2.resize(depth.astype(np.float32), size, interpolation=cv2.INTER_NEAREST_EXACT)
    distance = np.where(np.isfinite(distance) & (distance > 0), distance, np.float32(0))
    # A hole beside an object is occluded background, so it takes the farthest reading near it.
    distance = np.where(distance > 0, distance, cv2.dilate(distance, np.ones((7, 7), np.uint8)))
    is_valid = cv2.erode((distance > 0).astype(np.uint8), np.ones((3, 3), np.uint8)) > 0
    steps = np.abs(cv2.Laplacian(np.log(np.maximum(distance, 1e-6)), cv2.CV_32F)) * is_valid
    gradients = cv2.morphologyEx(colour, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)).max(axis=2)
    edges = [cv2.GaussianBlur(image, (0, 0), 1)[is_valid] for image in (np.minimum(steps, 0.1), np.sqrt(gradients))]
    if not is_valid.any() or min(image.std() for image in edges) < 1e-5:
        return 0.0
    return float(np.corrcoef(edges[0], edges[1]).flat[1])
