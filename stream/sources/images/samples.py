"""The frames that are read in advance, to infer a directory's depth unit, alignment and orientation."""

from collections.abc import Sequence
from contextlib import closing, suppress
from functools import cached_property
from typing import Any

import numpy as np

from ....calibration.files.calibration import Size
from ....support.errors import SaliencyError
from .image_files import read_depth, read_orientation
from .layouts import open_colour_readers
from .registration import is_upright_by_shape
from .timestamps import FrameFiles

SAMPLE_COUNT = 4


class FrameSamples:
    """A damaged file is omitted here, and reported when its frame is reached."""

    def __init__(self, frames: Sequence[FrameFiles], max_skew: float) -> None:
        self._first = frames[0]
        self.depths: dict[FrameFiles, np.ndarray] = {}
        for index in np.unique(np.linspace(0, len(frames) - 1, SAMPLE_COUNT).astype(int)):
            with suppress(SaliencyError, OSError):
                self.depths[frames[index]] = read_depth(frames[index].depth)
        # These can be compared with colour. A later video frame would require decoding all the earlier ones.
        self.paired_depths = {
            files: depth for files, depth in self.depths.items() if files.skew <= max_skew and not files.video_index
        }

    @cached_property
    def first_sizes(self) -> tuple[Size, Size]:
        """Of the first frame's upright colour, and of its depth."""
        depth = self.depths[self._first] if self._first in self.depths else read_depth(self._first.depth)
        rgb = read_frame_colour(self._first)
        is_transposed = is_upright_by_shape(rgb, depth, read_orientation(self._first.colour))
        sizes: Any = rgb.shape[:2] if is_transposed else rgb.shape[1::-1], depth.shape[::-1]
        return sizes

    def has_depth_type(self, dtype: type) -> bool:
        return any(depth.dtype == dtype for depth in self.depths.values())


def read_frame_colour(files: FrameFiles) -> np.ndarray:
    with closing(open_colour_readers([files])) as readers:
        return next(readers)()
