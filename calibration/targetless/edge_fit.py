"""The search for the small rotation of the depth camera that best aligns its outlines with the colour edges.

A candidate is three angles about the colour camera's axes, in degrees, and an outline width in pixels: stereo matching
widens objects and coded light narrows them, which would otherwise be mistaken for a shift.
"""

import itertools
from collections.abc import Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..frames import FrameLike, compute_metres
from ..lens import compute_max_radius, project
from ..rig import Intrinsics, Rig, build_pose_matrix
from .edges import DIRECTIONS, Outline, extract_colour_edges, extract_depth_outline

# Larger images are downscaled to these focal lengths, so that sizes in pixels mean the same at any resolution.
COLOUR_FOCAL, DEPTH_FOCAL = 720, 450
MAX_POINTS = 6000
MARGIN_DEGREES = 1.0
PATCH_DEGREES = 5.0
SEARCH_RANGE_DEGREES = 3.0
SWEEP = np.linspace(-SEARCH_RANGE_DEGREES, SEARCH_RANGE_DEGREES, 25)
COARSE_GRID = SWEEP, SWEEP, np.arange(-2, 3) * 0.8, (1, -2)
FINE_RANGE_DEGREES = 0.6
FINE_SWEEP = np.linspace(-FINE_RANGE_DEGREES, FINE_RANGE_DEGREES, 9)
FINE_GRID = FINE_SWEEP, FINE_SWEEP, np.arange(-8, 9) * 0.3, np.linspace(-4.5, 3, 6)  # around the coarse pan and tilt
INITIAL_STEPS = np.array([0.1, 0.1, 0.25, 1.0])
WIDTH_RANGE_PIXELS = -6.0, 4.0
RESAMPLING_COUNT = 200
CRISP_CONTRAST = 4.5
PATCH_ROW_STRIDE = 1000  # a patch is numbered row * PATCH_ROW_STRIDE + column
ROLL_SIGNIFICANCE = 2.0  # standard deviations
MIN_ROLL_DEGREES = 0.5  # the ragged outlines of calibrated cameras often show this much


class EdgeFit(NamedTuple):
    rotation: np.ndarray  # degrees
    resampled: np.ndarray  # the best rotation for each bootstrap resampling of the image's patches
    motion: np.ndarray  # points x 2 x 3: pixels of the full-size image for one degree about each axis
    patch_count: int
    balance: float  # 0 if all outlines are parallel, and 0.5 if their directions are uniform
    contrast: float  # of the best score over the median one
    z_score: float  # of the best score, in standard deviations of a sum of independent patches
    roll: float  # degrees about the optical axis; `rotation` includes it only if it is significant
    roll_deviation: float  # its standard deviation over the resamplings
    inlier_fraction: float  # of the resamplings: those whose pan and tilt are within FINE_RANGE_DEGREES of `rotation`
    jackknife: np.ndarray  # the best rotation without each row, and each column, of patches

    @property
    def is_crisp(self) -> bool:
        return self.contrast > CRISP_CONTRAST

    def compute_offsets(self, rotations: np.ndarray) -> Any:
        """The mean displacement of the outlines by each rotation, in pixels."""
        return np.linalg.norm(np.einsum("pij,...j->...pi", self.motion, rotations), axis=-1).mean(axis=-1)


class _Evidence(NamedTuple):
    """A frame's outline, projected onto its colour edges."""

    edges: np.ndarray
    pixels: np.ndarray
    motion: np.ndarray  # points x 2 x 4
    layers: np.ndarray  # for each point, the index of its direction in `edges`
    patches: np.ndarray


def rotate_rig(rig: Rig, degrees: Any) -> Rig:
    rotation = build_pose_matrix(cv2.Rodrigues(np.radians(degrees, dtype=float))[0], (0, 0, 0))
    return replace(Rig.from_pose(rig.colour, rig.depth, rotation @ rig.pose), translation=rig.translation)


def extract_frame_outline(frame: FrameLike, rig: Rig) -> Outline:
    camera = _downscale_camera(rig.depth, DEPTH_FOCAL)
    metres = cv2.resize(compute_metres(frame), camera.size, interpolation=cv2.INTER_NEAREST_EXACT)
    return extract_depth_outline(metres, camera)


def project_to_colour(rig: Rig, points: np.ndarray) -> np.ndarray:
    """The colour pixels of points in the depth camera's frame. NaN for those outside the lens model's range."""
    transformed = points @ np.transpose(rig.rotation) + rig.translation
    visible = np.hypot(transformed[:, 0], transformed[:, 1]) < compute_max_radius(rig.colour) * transformed[:, 2]
    return np.where(visible[:, None], project(rig.colour, transformed), np.nan)


def fit_edges(frames: Sequence[FrameLike], rig: Rig) -> EdgeFit | None:
    """None if no outline is in view."""
    scaled_rig = replace(rig, colour=_downscale_camera(rig.colour, COLOUR_FOCAL))
    size, max_points = scaled_rig.colour.size, MAX_POINTS // len(frames)
    outlines = [extract_frame_outline(frame, rig) for frame in frames]
    edges = [extract_colour_edges(cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA)) for frame in frames]

    def gather_evidence(rotation: np.ndarray) -> list[_Evidence]:
        rotated_rig = rotate_rig(scaled_rig, rotation)
        gathered = (_project_outline(rotated_rig, *pair, max_points) for pair in zip(outlines, edges, strict=True))
        return [projected for projected in gathered if len(projected.pixels)]

    if not (evidence := gather_evidence(np.zeros(3))):
        return None
    coarse = np.array(list(itertools.product(*COARSE_GRID)))
    coarse_scores = _score_candidates(evidence, coarse)
    patch_count = len(coarse_scores)
    # Neighbouring points, and the frames of a still scene, have correlated errors, so entire patches are resampled.
    probabilities = np.full(patch_count, 1 / patch_count)
    draws = np.random.default_rng(0).multinomial(patch_count, probabilities, RESAMPLING_COUNT).astype(np.float32)
    coarse_by_draw = draws @ coarse_scores
    centre = np.median(coarse[coarse_by_draw.argmax(axis=1)], axis=0) * (1, 1, 0, 0)
    fine = centre + np.array(list(itertools.product(*FINE_GRID)))
    fine_scores = _score_candidates(evidence, fine)
    best, fine_by_draw = fine_scores.sum(axis=0).argmax(), draws @ fine_scores
    best_score, totals = fine_scores[:, best].sum(), coarse_scores.sum(axis=0)
    contrast = float(best_score / (np.median(totals) + 1e-6))
    z_score = float((best_score - totals.mean()) / (np.linalg.norm(coarse_scores.std(axis=1)) + 1e-6))

    resampled = fine[fine_by_draw.argmax(axis=1), :3]
    roll, roll_deviation = float(resampled[:, 2].mean()), float(resampled[:, 2].std())
    if contrast > CRISP_CONTRAST:
        rotation = fine[best, :3] + _refine_rotation(gather_evidence(fine[best, :3]) or evidence, fine[best, 3])
        roll = float(rotation[2])
    else:
        if abs(roll) < max(ROLL_SIGNIFICANCE * roll_deviation, MIN_ROLL_DEGREES):
            resampled = _select_best(fine, fine_by_draw, fine[:, 2] == 0)
        # Ragged outlines give several maxima of similar height, so the mean is more accurate than the highest one.
        rotation = resampled.mean(axis=0)

    # The fine grid gives a resampling's precision. The coarse grid shows whether it prefers a different maximum.
    roll_distance = np.abs(coarse[:, 2] - rotation[2])
    has_same_roll = roll_distance == roll_distance.min()
    coarse_resampled = _select_best(coarse, coarse_by_draw, has_same_roll)
    jackknife = _select_best(coarse, _create_jackknife_weights(evidence) @ coarse_scores, has_same_roll)
    is_local = np.abs(coarse_resampled - rotation)[:, :2].max(axis=1) <= FINE_RANGE_DEGREES
    resampled = np.where(is_local[:, None], resampled, coarse_resampled)
    motion = np.concatenate([projected.motion for projected in evidence])
    balance = float(np.linalg.eigvalsh(motion[..., 3].T @ motion[..., 3] / len(motion))[0])
    return EdgeFit(
        rotation,
        resampled,
        motion[..., :3] * rig.colour.width / size[0],
        patch_count,
        balance,
        contrast,
        z_score,
        roll,
        roll_deviation,
        inlier_fraction=float(is_local.mean()),
        jackknife=jackknife,
    )


def _create_jackknife_weights(evidence: Sequence[_Evidence]) -> np.ndarray:
    """Subsets x patches. A long straight edge spans many patches, so resampling them counts it many times."""
    patch_ids = np.unique(np.concatenate([projected.patches for projected in evidence]))
    return np.concatenate([np.unique(index)[:, None] != index for index in np.divmod(patch_ids, PATCH_ROW_STRIDE)])


def _select_best(candidates: np.ndarray, scores_by_draw: np.ndarray, is_allowed: np.ndarray) -> np.ndarray:
    """Returns the angles of each resampling's best candidate among those where `is_allowed` is true."""
    return candidates[is_allowed][scores_by_draw[:, is_allowed].argmax(axis=1), :3]


def _downscale_camera(camera: Intrinsics, focal: float) -> Intrinsics:
    scale = min(1.0, focal / camera.fx)
    return camera.resize(max(1, round(camera.width * scale)), max(1, round(camera.height * scale)))


def _project_outline(rig: Rig, outline: Outline, edges: np.ndarray, max_points: int) -> _Evidence:
    camera, pixels = rig.colour, project_to_colour(rig, outline.points)
    margin = camera.fx * np.radians(MARGIN_DEGREES)
    inside = np.flatnonzero(((pixels > margin) & (pixels < np.subtract(camera.size, margin))).all(axis=1))
    selected = inside[np.linspace(0, len(inside) - 1, min(max_points, len(inside))).astype(int)]
    pixels, (points, beside, along) = pixels[selected], (part[selected] for part in outline)
    across = (project_to_colour(rig, along) - pixels)[:, ::-1] * (1, -1)
    across *= np.sign((across * (project_to_colour(rig, beside) - pixels)).sum(axis=1, keepdims=True))
    across /= np.linalg.norm(across, axis=1, keepdims=True) + 1e-9
    jacobian = [
        project_to_colour(rotate_rig(rig, axis), points) - project_to_colour(rotate_rig(rig, -axis), points)
        for axis in np.eye(3) / 2
    ]
    layers = np.rint(np.arctan2(across[:, 1], across[:, 0]) / np.pi * DIRECTIONS).astype(int) % DIRECTIONS
    patches = (pixels // (camera.fx * np.radians(PATCH_DEGREES))).astype(int) @ (1, PATCH_ROW_STRIDE)
    return _Evidence(edges, pixels, np.nan_to_num(np.stack([*jacobian, across], axis=-1)), layers, patches)


def _score_candidates(
    evidence: Sequence[_Evidence], candidates: np.ndarray, interpolation: int = cv2.INTER_NEAREST
) -> np.ndarray:
    """Patches x candidates. A patch is one region of the image, pooled over all frames."""
    point_patches = np.concatenate([projected.patches for projected in evidence])
    patch_ids, point_counts = np.unique(point_patches, return_counts=True)
    scores = np.zeros((len(patch_ids), len(candidates)), np.float32)
    terms = np.vstack([candidates.T, np.ones(len(candidates))]).astype(np.float32)
    for projected in evidence:
        affine = np.dstack([projected.motion, projected.pixels]).astype(np.float32)
        for layer in np.unique(projected.layers):
            in_layer = projected.layers == layer
            x, y = (affine[in_layer, axis] @ terms for axis in (0, 1))
            responses = cv2.remap(projected.edges[layer], x, y, interpolation, borderMode=cv2.BORDER_REPLICATE)
            layer_patches = np.unique(projected.patches[in_layer])
            membership = (layer_patches[:, None] == projected.patches[in_layer]).astype(np.float32)
            scores[np.searchsorted(patch_ids, layer_patches)] += membership @ responses
    # Points of one patch are correlated, so an edge that is in every frame must not outweigh the others by its count.
    return scores / np.sqrt(point_counts[:, None], dtype=np.float32)


def _refine_rotation(evidence: Sequence[_Evidence], width: float) -> np.ndarray:
    """The residual rotation, by a coarse-to-fine search around the best candidate."""
    best, offsets = np.array([0, 0, 0, width]), np.array(list(itertools.product(range(-2, 3), repeat=4)))
    for level in range(5):
        candidates = best + offsets * INITIAL_STEPS / 2**level
        candidates[:, 3] = np.clip(candidates[:, 3], *WIDTH_RANGE_PIXELS)
        best = candidates[_score_candidates(evidence, candidates, cv2.INTER_LINEAR).sum(axis=0).argmax()]
    return best[:3]
