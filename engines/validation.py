"""Validation of an engine against its model's FP32 outputs, on synthetic probe frames."""

import base64
import zlib
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
import warp as wp

from ..support.errors import SaliencyError
from .contract import HOLE, Engine, ModelSpec

# Sidecar files store the FP32 outputs for the probe frames. Increment the version with any change to those frames.
PROBES_VERSION = 1
PROBE_NAMES = "ball", "box", "no-depth", "black", "white", "covered-camera"
BOUNDARIES_SUFFIX = " (boundaries)"
SAMPLES_PER_SIDE = 48
# The tolerance for a frame's mean difference is the sum of three terms.
BASE_TOLERANCE = 0.015
CONTRAST_WEIGHT = 0.1  # a blank or scrambled map differs by at least half of the contrast
UNCERTAINTY_WEIGHT = 0.1  # rounding changes a map most where the model is uncertain
RANGE_TOLERANCE = 0.01

Maps = dict[str, np.ndarray]


def create_probe_frames(spec: ModelSpec) -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Colour and nearness, as network inputs."""
    ball, ball_depth = _render_room(
        spec, centre=(0.40, 0.56), radii=(0.22, 0.24), roundness=2, colour=(0.90, 0.20, 0.12)
    )
    box, box_depth = _render_room(spec, centre=(0.63, 0.48), radii=(0.16, 0.30), roundness=6, colour=(0.15, 0.35, 0.85))
    holes = np.full_like(ball_depth, HOLE)
    black, white = np.zeros_like(ball), np.ones_like(ball)
    frames = (
        (ball, ball_depth),
        (box, box_depth),
        (ball, holes),
        (black, box_depth),
        (white, ball_depth),
        (black, holes),
    )
    mean, std = (np.reshape(values, (3, 1, 1)) for values in (spec.mean, spec.std))
    return {
        name: (((rgb - mean) / std).astype(np.float32), depth.astype(np.float32))
        for name, (rgb, depth) in zip(PROBE_NAMES, frames, strict=True)
    }


def run_probes(engine: Engine) -> Maps:
    """Each probe frame's saliency under its name, and any boundaries under that name and BOUNDARIES_SUFFIX."""
    context, maps = engine.create_context(), {}
    outputs = {"": context.saliency} | ({} if context.boundaries is None else {BOUNDARIES_SUFFIX: context.boundaries})
    stream = engine.device.stream if engine.device.is_cuda else None  # which the copies below also use
    for name, (rgb, depth) in create_probe_frames(engine.spec).items():
        context.rgb.assign(rgb)
        context.depth.assign(depth)
        for output in outputs.values():
            output.fill_(np.nan)  # detects an output that is never written
        context.infer(stream)
        if stream is not None:
            wp.synchronize_stream(stream)
        maps |= {name + suffix: output.numpy().copy() for suffix, output in outputs.items()}
    return maps


def _render_room(
    spec: ModelSpec, centre: tuple[float, float], radii: tuple[float, float], roundness: int, colour: tuple[float, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """A lit, patterned object on a wooden floor before a wall, with sensor noise and a stereo camera's shadow."""
    row, column = np.mgrid[: spec.height, : spec.width]
    y, x = (row + 0.5) / spec.height, (column + 0.5) / spec.width
    noise = (row * 7919 + column * 104729 + row * column * 31) ** 2 % 1009 / 1009 - 0.5

    def compute_distance(shift_x: float = 0.0, shift_y: float = 0.0) -> np.ndarray:
        offset_x, offset_y = (x - centre[0] - shift_x) / radii[0], (y - centre[1] - shift_y) / radii[1]
        return offset_x**roundness + offset_y**roundness

    def apply_light(albedo: tuple[float, ...], light: np.ndarray) -> np.ndarray:
        return np.reshape(albedo, (3, 1, 1)) * light

    on_floor, on_object, height_map = y > 0.62, compute_distance() < 1, np.sqrt(np.clip(1 - compute_distance(), 0, 1))
    wall = apply_light((0.78, 0.77, 0.72), 1 - 0.25 * x - 0.1 * y + 0.02 * np.sin(70 * x))
    floor = apply_light((0.52, 0.42, 0.31), 0.9 + 0.08 * np.sin(45 * (x - 0.5) / (y + 0.05)) + 0.03 * np.sin(120 * y))
    room = np.where(on_floor, floor, wall) * (1 - 0.35 * np.exp(-(compute_distance(0.04, 0.04) ** 2)))
    highlight = 0.4 * np.exp(-14 * compute_distance(-0.06, -0.09))
    surface = apply_light(colour, 0.5 + 0.45 * height_map + 0.08 * np.sin(40 * (x + y))) + highlight
    rgb = np.clip(np.where(on_object, surface, room) + 0.03 * noise, 0, 1)

    nearness = np.where(on_object, 0.78 + 0.2 * height_map, 0.06 * x + np.clip(2.2 * (y - 0.62), 0, 1)) + 0.015 * noise
    is_hole = (~on_object & (compute_distance(-0.02) < 1)) | (x < 0.03) | (noise > 0.497)
    return rgb, np.where(is_hole, HOLE, np.clip(nearness, 0, 1))


class ParityError(SaliencyError):
    """An engine runs, but its outputs are invalid or differ from FP32."""


@dataclass(frozen=True)
class Reference:
    """The FP32 maps of the probe frames, subsampled to fit in a sidecar file, so that validation needs no model."""

    maps: dict[str, str]
    version: int = PROBES_VERSION

    @classmethod
    def from_maps(cls, maps: Maps) -> "Reference":
        levels = {name: np.rint(_sample_map(values).clip(0, 1) * 255).astype(np.uint8) for name, values in maps.items()}
        return cls({name: base64.b64encode(zlib.compress(data.tobytes())).decode() for name, data in levels.items()})

    @classmethod
    def from_fields(cls, fields: Any, spec: ModelSpec) -> "Reference | None":
        """None if `fields` is for another PROBES_VERSION. Raises one of JSON_ERRORS if it is corrupt."""
        if fields["version"] != PROBES_VERSION:
            return None
        reference, count = cls(fields["maps"]), min(spec.height, SAMPLES_PER_SIDE) * min(spec.width, SAMPLES_PER_SIDE)
        suffixes = ("", BOUNDARIES_SUFFIX) if spec.has_boundaries else ("",)
        if any(reference.decode_map(name + suffix).size != count for name in PROBE_NAMES for suffix in suffixes):
            raise ValueError("its FP32 reference has the wrong size")
        return reference

    def decode_map(self, name: str) -> np.ndarray:
        decompressor = zlib.decompressobj()
        with suppress(zlib.error):
            levels = decompressor.decompress(base64.b64decode(self.maps[name]), SAMPLES_PER_SIDE**2 + 1)
            if decompressor.eof:
                return np.frombuffer(levels, np.uint8) / 255
        raise ValueError("its FP32 reference cannot be decompressed")


def compute_fp32_maps(onnx_path: Path, with_boundaries: bool = False) -> Maps:
    from .cpu import CpuEngine

    engine = CpuEngine(onnx_path, "fp32", 1, with_boundaries, use_cache=False)
    try:
        return run_probes(engine)
    except RuntimeError as error:
        raise SaliencyError(f"OpenVINO cannot run {onnx_path}.\n{error}") from error


def require_probabilities(maps: Maps, subject: str, hint: str) -> None:
    for name, values in maps.items():
        if not np.isfinite(values).all():
            raise ParityError(f"{subject} gives NaN or infinity on the {name} test frame. {hint}")
        if values.min() < -RANGE_TOLERANCE or values.max() > 1 + RANGE_TOLERANCE:
            value_range = f"{values.min():.3g} to {values.max():.3g}"
            raise ParityError(f"{subject} gives {value_range}, and not 0 to 1, on the {name} test frame. {hint}")


def compare_maps(maps: Maps, reference: Reference | None, subject: str, hint: str) -> str:
    """Raises ParityError for wrong maps. Otherwise returns a summary, as the predicate of a sentence."""
    require_probabilities(maps, subject, hint)
    if reference is None:
        if np.ptp(np.stack(list(maps.values()))) == 0:
            raise ParityError(f"{subject} gives a constant output on all test frames. {hint}")
        return f"is finite on {len(PROBE_NAMES)} test frames, but has no FP32 reference"
    max_difference = 0.0
    for name, values in maps.items():
        expected = reference.decode_map(name)
        difference, tolerance = float(np.abs(_sample_map(values) - expected).mean()), _compute_tolerance(expected)
        if difference > tolerance:
            raise ParityError(
                f"{subject} differs from FP32 by {difference:.3f} on average on the {name} test frame, "
                f"where the tolerance is {tolerance:.3f}. {hint}"
            )
        max_difference = max(max_difference, difference)
    return f"matches FP32 on {len(PROBE_NAMES)} test frames, with a mean difference of {max_difference:.4f} at most"


def _compute_tolerance(expected: np.ndarray) -> float:
    contrast, uncertainty = np.abs(expected - expected.mean()).mean(), (4 * expected * (1 - expected)).mean()
    return float(BASE_TOLERANCE + CONTRAST_WEIGHT * contrast + UNCERTAINTY_WEIGHT * uncertainty)


def _sample_map(values: np.ndarray) -> np.ndarray:
    """Single pixels, since averages would hide an error in fine detail."""
    rows, columns = (np.arange(count := min(side, SAMPLES_PER_SIDE)) * side // count for side in values.shape)
    return values[np.ix_(rows, columns)].ravel()
