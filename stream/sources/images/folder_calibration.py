"""Selects a directory's geometry and depth scale: from the arguments, else from sidecars, else by inference."""

import re
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np

from ....calibration.align import align_depth
from ....calibration.files import Calibration, CalibrationArgument, Geometry, get_calibration_paths
from ....calibration.files.calibration import Size
from ....calibration.rig import Rig
from ....support.errors import SaliencyError
from ...frame import MAX_DEPTH_SCALE
from .depth_units import MILLIMETRE, DepthUnit, infer_depth_unit
from .layouts import Layout
from .registration import is_already_aligned
from .samples import FrameSamples, read_frame_colour
from .sidecars import Sidecar, find_conflict, fit_sidecars, read_sidecars, select_scale_source

RECTIFIED_NAME = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])", re.IGNORECASE)
MAX_SIDECAR_NOTICES = 3


class FolderCalibration:
    """`notices` lists its assumptions, and `paths` the calibration files that it read."""

    def __init__(
        self, layout: Layout, samples: FrameSamples, calibration: CalibrationArgument, depth_scale: float | None
    ) -> None:
        self._layout, self._samples, self._depth_scale = layout, samples, depth_scale
        self._calibration = self._scale_source = Calibration.from_geometry(calibration)
        self._geometry: Geometry = None
        self._sidecar_sizes: tuple[Size, Size] | None = None  # frames of other sizes have no geometry
        self._unit: DepthUnit | None = None
        self.notices: list[str] = []
        self.paths: list[Path] = [*get_calibration_paths(calibration)]

        if self._calibration:
            self._geometry = self._select_variant(self._calibration).apply(*samples.first_sizes)
        if self._calibration is None or self._needs_scale:
            self._apply_sidecars()
        if self._needs_scale:
            self._unit = infer_depth_unit(layout, list(samples.depths.values()))
            self.notices.append(self._unit.notice)
        elif self._scale_source and not depth_scale:
            self._check_scale(self._scale_source)
        if self._calibration and (self._sidecar_sizes or self._calibration.describes_device):
            self._detect_aligned_depth()

    def get_geometry(self, stem: str, rgb: np.ndarray, depth: np.ndarray | None) -> Geometry:
        size: Any = rgb.shape[1::-1]
        if self._geometry and self._calibration and self._calibration.frames:
            return self._calibration.select_frame(stem).apply(size, None)
        if self._sidecar_sizes:
            has_other_depth = depth is not None and depth.shape[::-1] != self._sidecar_sizes[1]
            if size != self._sidecar_sizes[0] or (has_other_depth and isinstance(self._geometry, Rig)):
                return None
        return self._geometry

    def convert_depth(self, stem: str, depth: np.ndarray | None) -> tuple[np.ndarray | None, float | None]:
        """A file's depth as `Frame` takes it, and its scale if that is known."""
        is_float = depth is not None and depth.dtype.kind == "f"
        if depth is not None and is_float and self._depth_scale:
            return np.multiply(depth, self._depth_scale, dtype=np.float32), 1.0
        if is_float and self._unit:
            return depth, None  # an inferred unit applies only to 16-bit files
        if depth is not None and depth.dtype == np.uint16 and self._unit and self._unit.decode:
            depth = self._unit.decode(depth)
        return depth, self._get_scale(stem)

    def align_depth(self, stem: str, depth: np.ndarray) -> np.ndarray:
        if not isinstance(self._geometry, Rig):
            return depth
        return align_depth(depth, self._geometry, self._get_scale(stem) or MILLIMETRE)

    @property
    def _needs_scale(self) -> bool:
        return not (self._depth_scale or (self._scale_source and self._scale_source.depth_scale))

    def _get_scale(self, stem: str) -> float | None:
        if self._unit:
            return self._unit.scale
        return self._depth_scale or (self._scale_source and self._scale_source.select_frame(stem).depth_scale)

    def _select_variant(self, calibration: Calibration) -> Calibration:
        colour_path = self._layout.frames[0].colour
        is_rectified = RECTIFIED_NAME.search(f"{colour_path.absolute().parent.name}/{colour_path.stem}")
        return calibration.select_rectified() if is_rectified else calibration

    def _apply_sidecars(self) -> None:
        calibrations, notices = read_sidecars(self._layout.directory)
        self.paths += [path for calibration in calibrations for path in calibration.paths]
        sidecars: Sequence[Sidecar] = ()
        with suppress(SaliencyError, OSError):  # a damaged first frame is reported when it is reached
            if calibrations:
                variants, stems = map(self._select_variant, calibrations), [files.stem for files in self._layout.frames]
                sidecars, mismatch_notices = fit_sidecars(variants, self._samples.first_sizes, stems)
                notices += mismatch_notices
        if self._calibration is None:
            self.notices += notices[:MAX_SIDECAR_NOTICES]
            if sidecars:
                self._apply_sidecar_geometry(sidecars)
        if self._needs_scale and (source := select_scale_source(sidecars)):
            self._scale_source = source
            self.notices.append(f"The depth scale is {source.depth_scale:g} m, from {source.origin}.")

    def _apply_sidecar_geometry(self, sidecars: Sequence[Sidecar]) -> None:
        best, origin = sidecars[0], sidecars[0].calibration.origin
        if conflict := find_conflict(sidecars):
            self.notices.append(
                f"{origin} and {conflict.calibration.origin} describe different cameras, so neither is used and "
                "objects have no position. Select one with `calibration`."
            )
            return
        self._calibration, self._sidecar_sizes = best.calibration, self._samples.first_sizes
        self._geometry = best.colour if self._samples.has_depth_type(np.uint8) else best.geometry
        assumption = " It has no extrinsics, so a baseline of 0 is assumed." * best.has_assumed_extrinsics
        self.notices.append(f"The calibration is from {origin}.{assumption} `calibration` overrides it.")

    def _check_scale(self, source: Calibration) -> None:
        if (source.depth_scale or 0) > MAX_DEPTH_SCALE and self._samples.has_depth_type(np.uint16):
            raise SaliencyError(
                f"{source.origin} states a depth scale of {source.depth_scale:g} m, which is too large for the 16-bit "
                f"depth in {self._layout.directory}. Pass `depth_scale`, such as 0.001 for millimetres."
            )

    def _detect_aligned_depth(self) -> None:
        """A device's calibration is often stored beside depth that its SDK has already aligned."""
        rig, (colour_size, depth_size) = self._geometry, self._samples.first_sizes
        if not isinstance(rig, Rig) or rig.is_aligned or colour_size != depth_size:
            return
        pairs = []
        for files, depth in self._samples.paired_depths.items():
            with suppress(SaliencyError, OSError):
                if depth.shape[::-1] == depth_size and depth.dtype != np.uint8:
                    pairs.append((read_frame_colour(files), depth))
        if pairs and is_already_aligned(pairs, rig, self._get_scale(self._layout.frames[0].stem) or MILLIMETRE):
            self._geometry = rig.colour
            self.notices.append("The edges show that depth is aligned already, so only the colour camera is used.")
