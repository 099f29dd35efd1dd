"""Collecting distinct views of the board from a sequence of frames."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from ...support.drawing import WHITE, draw_caption, draw_dots
from ..frames import FrameLike, compute_metres
from ..rig import Rig
from .board import Board, Detection

# Mean corner displacements, as fractions of the image's diagonal.
MIN_VIEW_DISTANCE = 0.035
MAX_STILL_MOTION = 0.002
MAX_VIEWS = 100
COVERAGE_GRID = 8, 6
COLLECTED_COLOUR, CURRENT_COLOUR = (40, 255, 120), (255, 220, 0)


class BoardView(NamedTuple):
    detection: Detection
    metres: np.ndarray | None  # raw depth
    motion: float  # since the previous frame; infinite if the board was not detected there


class BoardViews:
    """Collects distinct views of a board for `solve_rig`.

    Of similar views it keeps the one with the least motion, because colour and depth are not captured simultaneously.

    Args:
        board: The printed board.
        only_still: Whether to reject every view in which the board moves.
    """

    def __init__(self, board: Board, only_still: bool = False) -> None:
        self.board, self._only_still = board, only_still
        self.views: list[BoardView] = []
        self.frame_count = self.detection_count = 0
        self.size = 0, 0
        self.rig: Rig | None = None
        self.last_frame: FrameLike | None = None
        self._last_detection: Detection | None = None

    def add(self, frame: FrameLike) -> None:
        """Detects the board in `frame`, and keeps the view if it is new. The first frame sets the size and the rig."""
        size = frame.rgb.shape[1], frame.rgb.shape[0]
        if not self.frame_count:
            self.size, self.rig = size, frame.rig
        self.frame_count += 1
        previous, self._last_detection = self._last_detection, None
        if size == self.size:
            self.last_frame, self._last_detection = frame, self.board.detect_corners(frame.rgb)
        if (detection := self._last_detection) is None or (self.rig and frame.depth is None):
            return
        self.detection_count += 1
        motion = self._compute_distance(detection, previous) if previous else math.inf
        if self._only_still and motion > MAX_STILL_MOTION:
            return
        distances = (self._compute_distance(detection, view.detection) for view in self.views)
        similar = [index for index, distance in enumerate(distances) if distance < MIN_VIEW_DISTANCE]
        view = BoardView(detection, compute_metres(frame) if self.rig else None, motion)
        if not similar and len(self.views) < MAX_VIEWS:
            self.views.append(view)
        elif len(similar) == 1 and motion < self.views[similar[0]].motion:
            self.views[similar[0]] = view

    def count_corners(self) -> np.ndarray:
        """The number of corners in each cell of a grid over the image, as rows x columns."""
        x, y = np.concatenate([view.detection.pixels for view in self.views] or [np.empty((0, 2))]).T
        return np.histogram2d(y, x, COVERAGE_GRID[::-1], [(0, self.size[1]), (0, self.size[0])])[0].astype(int)

    @property
    def coverage(self) -> float:
        return float((self.count_corners() > 0).mean())

    def draw_coverage(self) -> np.ndarray:
        """Returns the last colour image with all corners, darkened in the grid cells that have none."""
        assert self.last_frame is not None
        rgb = self.last_frame.rgb
        covered_cells = self.count_corners().clip(0, 1).astype(np.uint8)
        covered = cv2.resize(covered_cells, self.size, interpolation=cv2.INTER_NEAREST)
        image = np.where(covered[..., None], rgb, rgb // 3)
        for view in self.views:
            draw_dots(image, view.detection.pixels, COLLECTED_COLOUR, 2)
        if self._last_detection:
            draw_dots(image, self._last_detection.pixels, CURRENT_COLOUR, 3)
        draw_caption(image, (f"{len(self.views)} views, {self.coverage:.0%} covered", WHITE))
        return image

    def _compute_distance(self, first: Detection, second: Detection) -> float:
        _, first_indices, second_indices = np.intersect1d(first.ids, second.ids, return_indices=True)
        distances = np.linalg.norm(first.pixels[first_indices] - second.pixels[second_indices], axis=1)
        return float(distances.mean()) / math.hypot(*self.size) if distances.size else math.inf
