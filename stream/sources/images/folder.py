"""A directory of colour and depth images as a source."""

from collections.abc import Callable, Generator
from contextlib import closing, suppress
from functools import partial
from pathlib import Path

import numpy as np

from ....calibration.files import CalibrationArgument
from ....support.defaults import MAX_SKEW
from ....support.errors import SaliencyError, add_error_context
from ...frame import DEFAULT_DEPTH_SCALE, Frame, split_geometry
from ..replay import Excerpt, LazyFrame, Replay
from . import tum
from .folder_calibration import FolderCalibration
from .image_files import read_colour, read_depth, read_orientation
from .layouts import open_colour_readers, read_layout
from .registration import ORIENTATIONS, is_depth_upright, is_upright_by_shape
from .samples import FrameSamples
from .timestamps import FrameFiles


class ImageFolder(Replay):
    """Replays image files. Those that pair by name are independent images; those with timestamps are a sequence.

    Args:
        path: The directory.
        depth_scale: Metres per unit of 16-bit or float depth. By default, it is read from `calibration` or from a
            calibration file beside the images, or else inferred.
        excerpt: The frames to replay. The default is all.
        calibration: Overrides a calibration file beside the images. With both cameras, depth is aligned.
        max_skew: The maximum seconds between colour and its depth. Beyond that, a frame has no depth.

    Raises:
        SaliencyError: The files cannot be paired or read, or the depth unit is ambiguous.
    """

    def __init__(
        self,
        path: str | Path,
        depth_scale: float | None = None,
        *,
        excerpt: Excerpt | None = None,
        calibration: CalibrationArgument = None,
        max_skew: float = MAX_SKEW,
    ) -> None:
        self.name, self._max_skew = Path(path).resolve().name, max_skew
        self._layout = layout = read_layout(Path(path))
        self.continuous, self.frame_period = layout.is_sequence, layout.frame_period
        super().__init__(len(layout.frames), excerpt)
        samples = FrameSamples(layout.frames, max_skew)
        self._calibration = FolderCalibration(layout, samples, calibration, depth_scale)
        self.notices = (*layout.notices, *self._calibration.notices)
        self._is_upright = self._detect_orientation(samples)
        paths = *layout.list_images(), *tum.find_indexes(layout.directory), *self._calibration.paths
        self.input_files = list(dict.fromkeys(paths))

    def would_read(self, path: Path) -> bool:
        return self._layout.would_include(path)

    def get_frame_name(self, index: int) -> str:
        return self._layout.frames[index].stem

    def _iterate_frames(self, first_index: int) -> Generator[LazyFrame, None, None]:
        frames = self._layout.frames
        with closing(open_colour_readers(frames[first_index:])) as readers:
            for index, read_rgb in enumerate(readers, first_index):
                yield LazyFrame(index, partial(self._load_frame, frames[index], read_rgb))

    def _get_timestamp(self, index: int) -> float:
        return self._layout.frames[index].timestamp

    def _load_frame(self, files: FrameFiles, read_rgb: Callable[[], np.ndarray]) -> Frame:
        depth = read_depth(files.depth) if files.skew <= self._max_skew else None
        with add_error_context(files.colour, files.depth):
            depth, scale = self._calibration.convert_depth(files.stem, depth)
            rgb = self._orient_colour(files, read_rgb(), depth)
            return Frame(
                rgb,
                depth,
                scale or DEFAULT_DEPTH_SCALE,
                *split_geometry(self._calibration.get_geometry(files.stem, rgb, depth)),
                timestamp=files.timestamp,
                clock="source" if self.continuous else "index",
                skew=files.skew,
                name=files.stem,
            )

    def _detect_orientation(self, samples: FrameSamples) -> bool | None:
        """Whether to apply EXIF orientations. None if no sampled image has one."""
        tagged = []
        for files, depth in samples.paired_depths.items():
            with suppress(SaliencyError, OSError):
                if (orientation := read_orientation(files.colour)) in ORIENTATIONS:
                    aligned = self._calibration.align_depth(files.stem, depth)
                    tagged.append((read_colour(files.colour), aligned, orientation))
        if not tagged:
            return None
        is_upright = is_depth_upright(tagged)
        outcomes = {
            True: "is applied, because depth is upright.",
            False: "is ignored, because depth matches the stored pixels.",
            None: "is ignored: depth is assumed to match the stored pixels. If it does not, save colour upright.",
        }
        self.notices += (f"The colour images' EXIF orientation ({tagged[0][2]}) {outcomes[is_upright]}",)
        return bool(is_upright)

    def _orient_colour(self, files: FrameFiles, rgb: np.ndarray, depth: np.ndarray | None) -> np.ndarray:
        if (orientation := read_orientation(files.colour)) not in ORIENTATIONS:
            return rgb
        is_upright = self._is_upright
        if depth is not None and is_upright is None:
            is_upright = is_depth_upright([(rgb, self._calibration.align_depth(files.stem, depth), orientation)])
        elif depth is not None and (by_shape := is_upright_by_shape(rgb, depth, orientation)) is not None:
            is_upright = by_shape
        return ORIENTATIONS[orientation](rgb) if is_upright else rgb
