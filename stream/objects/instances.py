"""The instance segmentation of one frame, as the device delivers it to the host."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np

from .plane import Plane

MAX_OBJECTS = 32

Box = tuple[int, int, int, int]  # x0, y0, x1, y1, with exclusive ends


class Instances(NamedTuple):
    """Label n is entry n - 1 of each list, and 0 is the background. The lists are in no particular order.

    The grid covers the colour image at a lower resolution, and its cells need not be square.
    """

    labels: np.ndarray  # uint8, at the colour image's size
    boxes: list[Box]
    areas: list[int]  # 0 for a label that is not an object
    scores: list[float]
    grid_labels: np.ndarray  # uint8, with 0 also for the background that the mask covers
    grid_depth: np.ndarray  # float32 metres as aligned, with 0 for no reading. All 0 for 8-bit depth
    grid_rgb: np.ndarray  # uint8, black outside the mask
    plane: Plane | None  # in the colour camera's frame
    depth_ranges: Sequence[tuple[float, float]] = ()  # near and far, in metres. Other readings are background


def map_labels(labels: np.ndarray, lookup: np.ndarray, boxes: Sequence[Box]) -> np.ndarray:
    """`lookup[labels]`, which must be 0 outside `boxes`. Objects seldom cover most of an image."""
    if sum((x1 - x0) * (y1 - y0) for x0, y0, x1, y1 in boxes) >= labels.size:
        return cv2.LUT(labels, lookup)
    mapped = np.zeros(labels.shape, lookup.dtype)
    for x0, y0, x1, y1 in boxes:
        cv2.LUT(labels[y0:y1, x0:x1], lookup, mapped[y0:y1, x0:x1])
    return mapped
