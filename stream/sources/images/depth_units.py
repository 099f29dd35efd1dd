"""Infers the unit and encoding of depth files, from the directory's layout and sampled readings."""

import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from ....support.errors import SaliencyError
from . import tum
from .layouts import Layout

MILLIMETRE = 0.001
REPLICA_SCALE = 1 / 6553.5
ROTATED_SCALE = MILLIMETRE / 8
# The Kinect-class sensors of TUM RGB-D and SUN RGB-D measure only well within this range, in metres.
MIN_RANGE, MAX_RANGE = 0.3, 15.0
MIN_DISTINCT_READINGS = 16  # with fewer, a common divisor may be a coincidence
TUM_NAME = re.compile(r"\d{10}\.\d{6}")
OVERRIDE_HINT = "`depth_scale` overrides this."


class DepthUnit(NamedTuple):
    scale: float
    notice: str
    decode: Callable[[np.ndarray], np.ndarray] | None = None  # for encoded 16-bit values


class Evidence(NamedTuple):
    layout: Layout
    readings: np.ndarray  # sampled from 16-bit depth, without holes; never empty

    def has_entry(self, *names: str) -> bool:
        return any((self.layout.directory / name).exists() for name in names)

    def get_percentile(self, percent: float, scale: float) -> float:
        return float(np.percentile(self.readings, percent)) * scale

    def create_ambiguity_error(self, name: str, scale: float) -> SaliencyError:
        return SaliencyError(
            f"The unit of depth in {self.layout.directory} is ambiguous. The median distance is "
            f"{self.get_percentile(50, MILLIMETRE):.2f} m in millimetres, and {self.get_percentile(50, scale):.2f} m "
            f"in {name}. Pass `depth_scale=0.001` for the first, or `depth_scale={scale:g}` for the second."
        )


def _detect_tum_unit(evidence: Evidence) -> DepthUnit | None:
    """An index identifies the layout. Without one, so do the dataset's other files, or its steps of 1 mm."""
    depth_path = evidence.layout.frames[0].depth
    has_names = TUM_NAME.fullmatch(depth_path.stem) and depth_path.parent.name == "depth" and evidence.has_entry("rgb")
    has_index = evidence.layout.has_index or tum.has_index_entries(evidence.layout.directory)
    is_dataset = has_names and (evidence.has_entry(*tum.OTHER_FILES) or _get_common_step(evidence.readings) == 5)
    if has_index or is_dataset:
        if evidence.get_percentile(50, tum.DEPTH_SCALE) >= MIN_RANGE:
            return DepthUnit(tum.DEPTH_SCALE, f"In the TUM layout, depth has 5000 units per metre. {OVERRIDE_HINT}")
    elif not has_names or evidence.get_percentile(1, tum.DEPTH_SCALE) < MIN_RANGE:
        return None
    raise evidence.create_ambiguity_error("TUM's 5000 units per metre", tum.DEPTH_SCALE)


def _detect_rotated_bits(evidence: Evidence) -> DepthUnit | None:
    """SUN RGB-D and SUN3D rotate millimetres left by three bits, which leaves multiples of 8 up to 8.19 m."""
    readings = evidence.readings
    if np.mean(readings & 6 == 0) < 0.99 or _get_common_step(readings[readings & 7 == 0]) != 8:
        return None
    is_dataset = evidence.has_entry("depth_bfx") or all(map(evidence.has_entry, ("image", "intrinsics.txt")))
    if not is_dataset and evidence.get_percentile(1, ROTATED_SCALE) < MIN_RANGE:
        return None  # millimetres in steps of 8
    if not is_dataset and evidence.get_percentile(99, MILLIMETRE) <= MAX_RANGE:
        raise evidence.create_ambiguity_error("SUN RGB-D's millimetres rotated by three bits", ROTATED_SCALE)
    notice = "Depth is read as SUN RGB-D stores it, in millimetres rotated left by three bits."
    return DepthUnit(MILLIMETRE, f"{notice} `depth_scale=0.001` reads plain millimetres.", _rotate_right)


def _detect_replica_unit(evidence: Evidence) -> DepthUnit | None:
    directory = evidence.layout.directory.resolve()
    if directory.name == "results" and (directory.parent / "traj.txt").exists():
        return DepthUnit(REPLICA_SCALE, f"In the Replica layout, depth has 6553.5 units per metre. {OVERRIDE_HINT}")
    return None


def infer_depth_unit(layout: Layout, samples: Sequence[np.ndarray]) -> DepthUnit:
    """`samples` are some of the directory's depth images."""
    if samples and samples[0].dtype.kind == "f":
        return DepthUnit(MILLIMETRE, f"Float depth is assumed to be in metres. {OVERRIDE_HINT}")
    if samples and samples[0].dtype != np.uint16:
        return DepthUnit(MILLIMETRE, "8-bit depth is relative nearness, and has no distances.")
    strided = [depth[:: len(depth) // 100 + 1, :: len(depth) // 100 + 1] for depth in samples if depth.dtype == "u2"]
    readings = np.concatenate([np.empty(0, np.uint16), *(depth[(depth > 0) & (depth < 65535)] for depth in strided)])
    # Without a reading, only the layout is evidence. 2 m in TUM's unit contradicts no layout.
    evidence = Evidence(layout, readings if readings.size else np.array([10_000], np.uint16))
    default = DepthUnit(MILLIMETRE, f"Depth is assumed to be in millimetres. {OVERRIDE_HINT}")
    return _detect_tum_unit(evidence) or _detect_replica_unit(evidence) or _detect_rotated_bits(evidence) or default


def _get_common_step(readings: np.ndarray) -> int:
    distinct = np.unique(readings)
    return int(np.gcd.reduce(distinct)) if len(distinct) >= MIN_DISTINCT_READINGS else 1


def _rotate_right(depth: np.ndarray) -> np.ndarray:
    return (depth >> 3) | (depth << 13)
