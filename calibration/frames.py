"""The frame protocol of the calibration procedures, and its accessors."""

from collections.abc import Iterable
from typing import Protocol

import numpy as np

from ..support.errors import InputError
from .depth import convert_to_metres
from .rig import Intrinsics, Rig


class FrameLike(Protocol):
    """The fields of `Frame` that calibration reads."""

    rgb: np.ndarray
    depth: np.ndarray | None
    depth_scale: float
    rig: Rig | None
    intrinsics: Intrinsics | None


def compute_metres(frame: FrameLike) -> np.ndarray:
    """Unaligned depth in metres, with 0 for no reading."""
    if frame.depth is None or frame.depth.dtype == np.uint8:
        raise InputError("Calibration needs metric depth, and this is 8-bit. Use 16-bit or float depth.")
    return convert_to_metres(frame.depth, frame.depth_scale)


def find_frame_depth_scale(frames: Iterable[FrameLike | None]) -> float | None:
    """That of the first frame with uint16 depth, or None."""
    uint16_frames = (frame for frame in frames if frame and frame.depth is not None and frame.depth.dtype == np.uint16)
    return next((frame.depth_scale for frame in uint16_frames), None)


def get_frame_rig(frame: FrameLike) -> Rig:
    """For aligned depth, a rig of two coincident cameras."""
    if frame.rig is not None:
        return frame.rig
    height, width = frame.rgb.shape[:2]
    colour = frame.intrinsics or Intrinsics.create_nominal(width, height)
    return Rig(colour, colour if frame.depth is None else colour.resize(frame.depth.shape[1], frame.depth.shape[0]))
