"""Calibration files: the native format, and those of other tools."""

from typing import TYPE_CHECKING

from ...support.lazy import create_lazy_exports

if TYPE_CHECKING:
    from .calibration import Calibration, CalibrationArgument, Geometry, get_calibration_paths, resolve_geometry
    from .native import serialise_calibration, write_calibration
    from .reading import read_calibration
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)

__all__ = [
    "Calibration",
    "CalibrationArgument",
    "Geometry",
    "get_calibration_paths",
    "read_calibration",
    "resolve_geometry",
    "serialise_calibration",
    "write_calibration",
]
