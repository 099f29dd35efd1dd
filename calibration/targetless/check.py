"""Checking a rig's alignment from the edges in ordinary frames, and refining its rotation."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise
from typing import Literal, NamedTuple

import numpy as np

from ...support.drawing import WHITE, draw_caption, draw_dots
from ...support.errors import InputError, SaliencyError
from ..align import align_depth
from ..frames import FrameLike, compute_metres, get_frame_rig
from ..rig import Intrinsics, Rig
from .edge_fit import (
    ROLL_SIGNIFICANCE,
    SEARCH_RANGE_DEGREES,
    EdgeFit,
    extract_frame_outline,
    fit_edges,
    project_to_colour,
    rotate_rig,
)

FORMAT_VERSION = 2
MAX_EDGE_FRAMES = 16
SAME_SCENE_LEVELS = 8  # the median change of colour
TOLERANCE_DEGREES = 0.5
CRISP_BIAS_DEGREES, RAGGED_BIAS_DEGREES = 0.02, 0.2  # systematic errors, which resampling does not measure
MIN_PATCHES = 10
MIN_BALANCE = 0.1
MIN_CONTRAST = 1.65
# Unrelated images reach a z-score of 10 somewhere in the search range, but seldom 6 in its central quarter.
MIN_Z_SCORE, MIN_CENTRAL_Z_SCORE, CENTRAL_DEGREES = 11.0, 6.0, 1.75
MIN_INLIER_FRACTION = 0.6
MAX_ROLL_DEVIATION_DEGREES = 1.2  # outlines that do not constrain the roll at all give about 1.5
MIN_AGREEMENT = 0.9  # the fraction of the resamplings that must exceed the tolerance
SCENE_HINT = "Aim at a still, well-lit scene with a few objects that stand clear of their background."
CALIBRATED_COLOUR, FITTED_COLOUR = (255, 40, 40), (40, 255, 120)

Verdict = Literal["aligned", "misaligned", "unknown"]


@dataclass(frozen=True)
class Check:
    """The result of `check_alignment`. The offsets are in colour pixels, and are None if the verdict is unknown."""

    verdict: Verdict
    reason: str
    offset_px: float | None
    uncertainty_px: float | None
    tolerance_px: float
    turn_deg: tuple[float, ...] | None  # about the colour camera's x, y and z: the rotation that removes the offset
    frames: int
    fill_rate: float  # of the colour image
    median_distance_m: float | None
    temporal_noise_mm: float | None  # None unless two consecutive frames show the same scene
    corner_offset_px: float | None = None  # how far the roll alone moves the farthest corner of the colour image
    corner_uncertainty_px: float | None = None

    def __str__(self) -> str:
        lines = [f"{self.verdict.title()}. {self.reason}"]
        if self.offset_px is not None:
            details = f"+/- {self.uncertainty_px:.1f}; the tolerance is {self.tolerance_px:.1f}"
            lines.append(f"Depth edges lie {self.offset_px:.1f} px from colour edges ({details}).")
            lines.append(
                f"Roll about the optical axis moves the image's corners by {self.corner_offset_px:.1f} px "
                f"(+/- {self.corner_uncertainty_px:.1f})."
            )
        lines.append(f"Depth fills {self.fill_rate:.0%} of the colour image.")
        if self.temporal_noise_mm is not None:
            lines.append(f"Temporal noise is {self.temporal_noise_mm:.1f} mm at about {self.median_distance_m:.2f} m.")
        return "\n".join(lines)


class _Offset(NamedTuple):
    """A displacement and its errors, in colour pixels."""

    value: float
    deviation: float  # over the resamplings
    bias: float  # the systematic error of the outlines

    @property
    def uncertainty(self) -> float:
        return float(np.hypot(self.deviation, self.bias))


def check_alignment(frames: Sequence[FrameLike]) -> Check:
    """Measures how far depth edges are from colour edges. It needs no target.

    Args:
        frames: Frames of a still scene. Those without depth, or with another rig than the first, are ignored.

    Raises:
        InputError: No frame has metric depth.
    """
    usable, sampled = _select_frames(frames)
    rig = get_frame_rig(sampled[0])
    fit, tolerance = fit_edges(sampled, rig), float(rig.colour.fx * np.radians(TOLERANCE_DEGREES))
    verdict, reason = _decide_verdict(fit, rig.colour, tolerance)
    offset = corner = rotation = None
    if fit and verdict != "unknown":
        offset, corner = _measure_offsets(fit, rig.colour)
        rotation = tuple(fit.rotation.tolist())
    aligned = [align_depth(compute_metres(frame), rig) for frame in sampled]
    readings = np.concatenate([depth[depth > 0][::16] for depth in aligned])
    return Check(
        verdict,
        reason,
        offset.value if offset else None,
        offset.uncertainty if offset else None,
        tolerance,
        rotation,
        frames=len(usable),
        fill_rate=float(np.mean([(depth > 0).mean() for depth in aligned])),
        median_distance_m=float(np.median(readings)) if readings.size else None,
        temporal_noise_mm=_measure_temporal_noise_mm(usable) if readings.size else None,
        corner_offset_px=corner.value if corner else None,
        corner_uncertainty_px=corner.uncertainty if corner else None,
    )


def refine_rotation(frames: Sequence[FrameLike]) -> tuple[Rig, Check]:
    """Returns the rig of `frames` with its rotation fitted to their edges, and the check that measured the correction.

    Raises:
        InputError: No frame has metric depth, or it is aligned already.
        SaliencyError: The edges do not show a significant offset.
    """
    rig = _select_frames(frames)[1][0].rig
    if rig is None:
        raise InputError("This depth is aligned already, so it has no rotation to refine. Use the camera's raw depth.")
    check = check_alignment(frames)
    if check.turn_deg is None or check.offset_px is None or check.uncertainty_px is None:
        raise SaliencyError(f"The evidence is too weak to change the calibration. {check.reason}")
    if check.verdict == "aligned" and check.offset_px < 3 * check.uncertainty_px:
        raise SaliencyError(
            f"The offset of {check.offset_px:.1f} px is within the uncertainty of the fit, so the evidence is too weak "
            "to change the calibration. Keep it, or measure it with `rgbd-saliency calibrate solve`."
        )
    return rotate_rig(rig, check.turn_deg), check


def draw_check(frames: Sequence[FrameLike], check: Check) -> np.ndarray:
    """The first colour image with depth's outlines: red as calibrated, and green with the best rotation."""
    frame = _select_frames(frames)[1][0]
    rig, image = get_frame_rig(frame), np.ascontiguousarray(frame.rgb // 4 * 3)
    points = extract_frame_outline(frame, rig).points
    legend = [(check.verdict.title(), WHITE), ("depth edges", CALIBRATED_COLOUR)]
    draw_dots(image, project_to_colour(rig, points), CALIBRATED_COLOUR, 1)
    if check.turn_deg and check.verdict == "misaligned":
        draw_dots(image, project_to_colour(rotate_rig(rig, check.turn_deg), points), FITTED_COLOUR, 1)
        legend.append((f"moved {check.offset_px:.1f} px to fit", FITTED_COLOUR))
    draw_caption(image, *legend)
    return image


def _select_frames(frames: Sequence[FrameLike]) -> tuple[list[FrameLike], list[FrameLike]]:
    """Returns the frames that have depth and the first one's rig, and an evenly spaced sample of them."""
    with_depth = [frame for frame in frames if frame.depth is not None]
    if not with_depth:
        raise InputError("No frame has depth. Record both streams, or increase `max_skew`.")
    usable = [frame for frame in with_depth if get_frame_rig(frame) == get_frame_rig(with_depth[0])]
    return usable, [usable[int(index)] for index in np.linspace(0, len(usable) - 1, min(MAX_EDGE_FRAMES, len(usable)))]


def _decide_verdict(fit: EdgeFit | None, camera: Intrinsics, tolerance: float) -> tuple[Verdict, str]:
    if fit is None or fit.patch_count < MIN_PATCHES:
        return "unknown", f"The scene has too few edges to judge. {SCENE_HINT}"
    if fit.balance < MIN_BALANCE:
        return "unknown", f"The scene has too few edges to judge: nearly all are parallel. {SCENE_HINT}"
    if not _is_significant(fit):
        return "unknown", (
            f"No rotation of up to {SEARCH_RANGE_DEGREES:g} degrees aligns the depth and colour edges. Either the "
            f"scene has too few edges in both images, or the calibration error is larger. {SCENE_HINT}"
        )
    offset, corner = _measure_offsets(fit, camera)
    exceeds_tolerance = offset.value - offset.bias > tolerance
    is_shifted = (
        exceeds_tolerance
        and np.mean(fit.compute_offsets(fit.resampled) > tolerance) >= MIN_AGREEMENT
        and fit.compute_offsets(fit.jackknife).min() > tolerance
    )
    if is_shifted or corner.value > max(tolerance, ROLL_SIGNIFICANCE * corner.deviation):
        return "misaligned", "Correct it with `rgbd-saliency calibrate refine`."
    if exceeds_tolerance or offset.deviation > tolerance:
        return "unknown", (
            f"The offset of {offset.value:.1f} px (+/- {offset.uncertainty:.1f}) is near the tolerance of "
            f"{tolerance:.1f} px, and there are too few edges to say on which side. {SCENE_HINT}"
        )
    # A roll of one degree is only just past the tolerance, so its systematic error counts against passing.
    if corner.value + corner.bias > tolerance or fit.roll_deviation > MAX_ROLL_DEVIATION_DEGREES:
        return "unknown", (
            f"Pan and tilt agree, but a roll may exceed the tolerance of {tolerance:.1f} px: it moves the image's "
            f"corners by {corner.value:.1f} px (+/- {corner.uncertainty:.1f}). Put objects near the corners, or "
            "measure it with `rgbd-saliency calibrate solve`."
        )
    if offset.value > tolerance:
        return "aligned", "The offset is at the tolerance: it exceeds it by less than the error of these edges."
    return "aligned", "Depth and colour agree."


def _is_significant(fit: EdgeFit) -> bool:
    """Whether the best rotation is inside the search range, and fits better than unrelated images do by chance."""
    is_central = np.hypot(*fit.rotation[:2]) <= CENTRAL_DEGREES
    return bool(
        fit.contrast >= MIN_CONTRAST
        and fit.z_score >= (MIN_CENTRAL_Z_SCORE if is_central else MIN_Z_SCORE)
        and fit.inlier_fraction >= MIN_INLIER_FRACTION
        and np.abs(fit.rotation[:2]).max() < SEARCH_RANGE_DEGREES
    )


def _measure_offsets(fit: EdgeFit, camera: Intrinsics) -> tuple[_Offset, _Offset]:
    """Returns the mean displacement of the outlines, and that of the farthest corner of `camera` by the roll alone."""
    bias = CRISP_BIAS_DEGREES if fit.is_crisp else RAGGED_BIAS_DEGREES
    deviation = float(np.median(fit.compute_offsets(fit.resampled - fit.rotation)))
    radius = np.hypot(max(camera.ppx, camera.width - camera.ppx), max(camera.ppy, camera.height - camera.ppy))
    return (
        _Offset(float(fit.compute_offsets(fit.rotation)), deviation, float(camera.fx * np.radians(bias))),
        _Offset(*(radius * np.radians([abs(fit.roll), fit.roll_deviation, bias])).tolist()),
    )


def _measure_temporal_noise_mm(frames: Sequence[FrameLike]) -> float | None:
    """The standard deviation of a reading, from frame differences. The largest quarter is excluded as motion."""
    samples = ((frame.rgb[::16, ::16].astype(int), compute_metres(frame)[::4, ::4]) for frame in frames)
    changes = [
        np.abs(after - before)[(after > 0) & (before > 0)]
        for (colour_before, before), (colour_after, after) in pairwise(samples)
        if np.median(np.abs(colour_after - colour_before)) < SAME_SCENE_LEVELS
    ]
    ordered = np.sort(np.concatenate(changes or [[]]))
    # The smallest three quarters of a normal variable's magnitudes have a mean of 0.515 of its deviation.
    return float(1000 * ordered[: -len(ordered) // 4].mean() / 0.515 / np.sqrt(2)) if len(ordered) > 3 else None
