"""The native calibration file: JSON with a format version."""

import difflib
import json
import re
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np

from ...support.errors import InputError
from ...support.files import reject_existing_path, write_atomically
from ..rig import Intrinsics, Rig, validate_pose
from .calibration import Calibration, Camera
from .documents import Fields
from .third_party import parse_lens_terms

FORMAT_VERSION = 1
TOP_LEVEL_KEYS = ("version", "colour", "depth", "rotation", "translation_m", "depth_scale")


def serialise_calibration(geometry: Rig | Intrinsics, depth_scale: float | None = None) -> dict[str, Any]:
    fields: dict[str, Any] = {"version": FORMAT_VERSION}
    if isinstance(geometry, Rig):
        fields |= {"colour": asdict(geometry.colour), "depth": asdict(geometry.depth)}
        fields |= {"rotation": geometry.rotation, "translation_m": geometry.translation}
    else:
        fields["colour"] = asdict(geometry)
    # Rounded, because the SDK stores 0.001 as float32.
    return fields | ({"depth_scale": float(f"{depth_scale:.7g}")} if depth_scale else {})


def write_calibration(
    path: str | Path, geometry: Rig | Intrinsics, depth_scale: float | None = None, overwrite: bool = False
) -> None:
    """Writes a file in the native JSON format, which `read_calibration` reads.

    Args:
        path: The output file.
        geometry: A rig, or the colour intrinsics if depth is aligned.
        depth_scale: Metres per unit of depth, or None to omit it.
        overwrite: Whether to replace an existing file.

    Raises:
        SaliencyError: `path` exists and `overwrite` is false.
    """
    reject_existing_path(Path(path), overwrite)
    write_atomically(Path(path), (json.dumps(serialise_calibration(geometry, depth_scale), indent=2) + "\n").encode())


def read_native(fields: Fields) -> Calibration:
    if int(fields["version"]) > FORMAT_VERSION:
        raise InputError(f"it has format {fields['version']}, for which you must upgrade rgbd-saliency")
    cameras = [Camera(_read_intrinsics(fields["colour"]), "colour")]
    if fields.keys() & {"depth", "rotation", "translation_m"}:
        if np.shape(fields["rotation"]) != (3, 3):
            raise InputError("its rotation is not three rows of three numbers")
        pose = validate_pose(fields["rotation"], fields["translation_m"])
        cameras = [camera.with_pose(pose) for camera in (*cameras, Camera(_read_intrinsics(fields["depth"]), "depth"))]
    _check_keys(fields, TOP_LEVEL_KEYS)
    scale = float(fields.get("depth_scale") or 0)
    if scale and not 1e-9 < scale < 1e9:
        raise InputError(f"its depth_scale is {scale}")
    return Calibration(cameras, depth_scale=(1 / scale if scale > 1 else scale) or None)  # above 1, units per metre


def _read_intrinsics(fields: Fields) -> Intrinsics:
    fx, fy, ppx, ppy = (float(fields[name]) for name in ("fx", "fy", "ppx", "ppy"))
    terms = parse_lens_terms(fields.get("coefficients", ()))
    lens = fields["distortion"] if terms.any() else fields.get("distortion", "none")
    _check_keys(fields, tuple(Intrinsics.__annotations__))
    if lens != "none" and terms[8:].any():
        raise InputError(f"its lens is {lens}, which takes at most eight coefficients")
    return Intrinsics(int(fields["width"]), int(fields["height"]), fx, fy, ppx, ppy, lens, tuple(terms))


def _check_keys(fields: Fields, known_keys: tuple[str, ...]) -> None:
    """Ignoring a misspelt key would change the result. Only a text note, such as a serial number, is ignored."""
    for key in sorted(fields.keys() - set(known_keys)):
        similar_keys = difflib.get_close_matches(key[:100], known_keys, 1, 0.7)
        if similar_keys or not isinstance(fields[key], str) or re.search("scale|unit|factor", key):
            hint = f"Write {similar_keys[0]!r}" if similar_keys else f"The keys there are {', '.join(known_keys)}"
            raise InputError(f"its key {key[:100]!r} is unknown. {hint}")
