"""Finds and ranks sidecars: the calibration files beside a directory's images."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....calibration.files import Calibration, read_calibration
from ....calibration.files.calibration import Size, have_same_view
from ....calibration.files.third_party import infer_camera_role
from ....calibration.rig import Intrinsics, Rig
from ....support.errors import InputError, SaliencyError
from ...frame import MAX_DEPTH_SCALE
from .file_pairs import get_natural_order, list_subdirectories

DOCUMENT_SUFFIXES = {".json", ".yaml", ".yml", ".xml"}  # read under any name, if they are small
TABLE_SUFFIXES = {".txt", ".csv", ".npy"}  # read only under a CANDIDATE_NAME
CALIBRATION_NAME = re.compile(r"calib|intrins|cam(?:era)?(?![a-z])|camchain|(?<![a-z])(?:rig|k)(?![a-z])")
CANDIDATE_NAME = re.compile(rf"{CALIBRATION_NAME.pattern}|cam|param|meta|info|^scene\d+_\d+$")
EXCLUDED_NAME = re.compile(r"extrins|pose|traj|^\.")
SUBDIRECTORY_NAME = re.compile(r"intrinsics?|calib(rations?)?|cameras?|camera_info")
PARENT_FILES = ("../cam_params.json", "../../cam_params.json", "../camera-intrinsics.txt")  # Replica and 3DMatch
MAX_CANDIDATES = 32
MAX_UNNAMED_BYTES = 30_000


class Sidecar(NamedTuple):
    """A calibration that fits the images."""

    calibration: Calibration
    geometry: Rig | Intrinsics
    has_assumed_extrinsics: bool = False

    @property
    def colour(self) -> Intrinsics:
        return self.geometry.colour if isinstance(self.geometry, Rig) else self.geometry


def read_sidecars(directory: Path) -> tuple[list[Calibration], list[str]]:
    """The calibrations in the directory, and a notice for each file that is named like one but cannot be read."""
    calibrations, notices = [], []
    for path in _list_candidates(directory):
        try:
            calibrations.append(_read_with_extrinsics(path))
        except (InputError, OSError) as error:
            if CALIBRATION_NAME.search(path.stem.lower()):
                notices.append(f"Ignored: {error}")
    return _join_cameras(calibrations), notices


def fit_sidecars(
    calibrations: Iterable[Calibration], sizes: tuple[Size, Size], stems: Sequence[str]
) -> tuple[list[Sidecar], list[str]]:
    """The sidecars that fit the images, the most complete first, and a notice for each of the others."""
    sidecars, notices = [], []
    for calibration in calibrations:
        try:
            for stem in stems if calibration.frames else ():
                calibration.select_frame(stem).apply(sizes[0], None)
            sidecars.append(_fit_calibration(calibration, *sizes))
        except InputError as error:
            notices.append(f"Ignored: {error}")
    return sorted(sidecars, key=_rank_sidecar), notices


def find_conflict(sidecars: Sequence[Sidecar]) -> Sidecar | None:
    """A sidecar whose colour camera differs from the first's. A per-frame calibration overrides the others."""
    best, *others = sidecars
    if best.calibration.frames:
        return None
    return next((other for other in others if not have_same_view(best.colour, other.colour)), None)


def select_scale_source(sidecars: Sequence[Sidecar]) -> Calibration | None:
    """The first calibration with a 16-bit depth scale. A scale of 1 is meant for float images."""
    sources = [
        (sidecar.calibration, scale)
        for sidecar in sidecars
        if (scale := sidecar.calibration.depth_scale) and scale <= MAX_DEPTH_SCALE
    ]
    if not sources:
        return None
    (first, first_scale), *others = sources
    for other, other_scale in others:
        if not first.frames and not np.isclose(first_scale, other_scale, rtol=0.01):
            raise SaliencyError(
                f"{first.origin} states a depth scale of {first_scale:g} m, and {other.origin} states "
                f"{other_scale:g} m. Select one with `calibration` or `depth_scale`."
            )
    return first


def _rank_sidecar(sidecar: Sidecar) -> tuple[bool, ...]:
    is_rig = isinstance(sidecar.geometry, Rig) and not sidecar.has_assumed_extrinsics
    return not sidecar.calibration.frames, not is_rig, sidecar.has_assumed_extrinsics, sidecar.colour.is_pinhole


def _list_candidates(directory: Path) -> list[Path]:
    subdirectories = [
        entry for entry in list_subdirectories(directory) if SUBDIRECTORY_NAME.fullmatch(entry.name.lower())
    ]
    candidates = []
    for parent in (directory, *subdirectories):
        with suppress(OSError):
            candidates += [path for path in parent.iterdir() if _is_candidate(path, parent != directory)]
    # There may be thousands of per-frame files, so they sort last.
    candidates.sort(key=lambda path: (bool(re.search(r"\d{3}", path.stem)), get_natural_order(path.name)))
    parent_files = [(directory.resolve() / name).resolve() for name in PARENT_FILES]
    return [path for path in (*candidates[:MAX_CANDIDATES], *parent_files) if os.path.isfile(path)]  # noqa: PTH113


def _is_candidate(path: Path, is_in_subdirectory: bool) -> bool:
    suffix, stem = path.suffix.lower(), path.stem.lower()
    if suffix not in DOCUMENT_SUFFIXES | TABLE_SUFFIXES or EXCLUDED_NAME.search(stem):
        return False
    if is_in_subdirectory or CANDIDATE_NAME.search(stem):
        return True
    return suffix in DOCUMENT_SUFFIXES and path.is_file() and path.stat().st_size <= MAX_UNNAMED_BYTES


def _read_with_extrinsics(path: Path) -> Calibration:
    """OpenCV's stereo sample writes intrinsics.yml and extrinsics.yml."""
    calibration = read_calibration(path)
    extrinsics = path.with_name(path.name.replace("intrinsic", "extrinsic"))
    if len(calibration.cameras) == 2 and extrinsics != path and extrinsics.is_file():
        return read_calibration(path, extrinsics)
    return calibration


def _join_cameras(calibrations: list[Calibration]) -> list[Calibration]:
    """A file with only the depth camera completes each file that has only the colour camera."""

    def get_role(calibration: Calibration) -> str | None:
        first, *others = calibration.cameras
        return None if others else first.role or infer_camera_role(calibration.paths[0].stem)

    depths = [calibration for calibration in calibrations if get_role(calibration) == "depth"]
    others = [calibration for calibration in calibrations if get_role(calibration) != "depth"]
    if not (depths and others):
        return others or [replace(depth, cameras=[depth.cameras[0]._replace(role="depth")]) for depth in depths]
    return [
        Calibration(
            [other.cameras[0]._replace(role="colour"), depths[0].cameras[0]._replace(role="depth")],
            f"{other.origin} with {depths[0].origin}",
            depths[0].depth_scale or other.depth_scale,
            (*other.paths, *depths[0].paths),
        )
        if get_role(other) == "colour" and not other.frames
        else other
        for other in others
    ]


def _fit_calibration(calibration: Calibration, colour_size: Size, depth_size: Size) -> Sidecar:
    depth = next((camera for camera in calibration.cameras if camera.role == "depth"), None)
    if depth and depth_size == colour_size and not depth.select_intrinsics(depth_size):
        return Sidecar(calibration, calibration.apply(colour_size, None))  # depth has been aligned to colour's size
    try:
        return Sidecar(calibration, calibration.apply(colour_size, depth_size))
    except InputError:
        if calibration.is_complete or len(calibration.cameras) != 2:
            raise
    # The fields of view differ, which causes far more misalignment than the unknown baseline.
    coincident = replace(calibration, cameras=[camera._replace(pose=np.eye(4)) for camera in calibration.cameras])
    return Sidecar(calibration, coincident.apply(colour_size, depth_size), has_assumed_extrinsics=True)
