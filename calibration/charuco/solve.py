"""Colour intrinsics from the board's corners, and extrinsics from its plane as both cameras see it."""

from collections.abc import Sequence
from itertools import compress
from typing import Any, NamedTuple

import cv2
import numpy as np

from ...support.errors import SaliencyError
from ..lens import deproject
from ..rig import Intrinsics, Rig, build_pose_matrix
from ..targetless.edge_fit import project_to_colour
from .views import BoardView, BoardViews

MIN_VIEWS = 8
MIN_TILT_DEGREES = 8.0  # the spread of the board's normal, along the axis with the smallest spread
MIN_COVERAGE = 0.4
MAX_FOCAL_UNCERTAINTY = 0.005
MAX_REPROJECTION_ERROR = 0.002  # of the image's diagonal
MAX_PLANE_ERROR_MM = 10.0
TYPICAL_SCALE_ERROR, MAX_SCALE_ERROR = 0.01, 0.05
MAX_CORRECTION_METRES = 0.1
MIN_READINGS = 100
DEPTH_SAMPLES = 40_000
POSES_HINT = "Tilt the board 20 to 40 degrees left, right, up and down, near and far, in every part of the image."


class Solution(NamedTuple):
    geometry: Rig | Intrinsics  # only the colour camera, if depth was aligned already
    views: int
    coverage: float
    reprojection_px: float
    focal_uncertainty: float  # as a fraction of the focal length
    plane_error_mm: float | None = None  # the residual distance between the two cameras' board planes
    depth_ratio: float | None = None  # of the measured distances to those implied by the board's size

    def __str__(self) -> str:
        text = (
            f"{self.views} views cover {self.coverage:.0%} of the image. The reprojection error is "
            f"{self.reprojection_px:.2f} px, and the focal length is known to {self.focal_uncertainty:.2%}."
        )
        if self.depth_ratio is None:
            return f"{text}\nThe source has no raw depth with intrinsics, so only the colour camera was solved."
        return (
            f"{text}\nDepth reads {self.depth_ratio - 1:+.1%} against the board's size, and then lies "
            f"{self.plane_error_mm:.1f} mm from its plane."
        )


class _ColourFit(NamedTuple):
    camera: Intrinsics
    poses: list[np.ndarray]  # from the board into the camera
    errors: np.ndarray
    focal_uncertainty: float


def solve_rig(views: BoardViews) -> Solution:
    """Estimates the colour intrinsics from `views`, and the extrinsics too if their frames have raw depth and a rig.

    Raises:
        SaliencyError: The views are too few or too similar, or no calibration fits them.
    """
    inliers = views.views
    _check_view_count(views, len(inliers))
    colour = _solve_colour(inliers, views.size)
    is_sharp = colour.errors <= max(3 * np.median(colour.errors), 0.3)
    if not is_sharp.all():
        inliers = list(compress(inliers, is_sharp))
        _check_view_count(views, len(inliers))
        colour = _solve_colour(inliers, views.size)
    _check_tilts(colour.poses)
    if views.coverage < MIN_COVERAGE or colour.focal_uncertainty > MAX_FOCAL_UNCERTAINTY:
        raise SaliencyError(
            f"The views are too similar: they cover {views.coverage:.0%} of the image, and the focal length's "
            f"uncertainty is {colour.focal_uncertainty:.1%}. {POSES_HINT}"
        )
    reprojection = float(np.sqrt(np.mean(colour.errors**2)))
    if reprojection > MAX_REPROJECTION_ERROR * np.hypot(*views.size):
        raise SaliencyError(
            f"No camera fits these views: the reprojection error is {reprojection:.1f} px. "
            "Fix the board to a flat surface, and keep it still in good light."
        )
    statistics = len(inliers), views.coverage, reprojection, colour.focal_uncertainty
    if views.rig is None:
        return Solution(colour.camera, *statistics)
    rig, plane_error, depth_ratio = _solve_pose(inliers, colour, views.rig)
    return Solution(rig, *statistics, plane_error, depth_ratio)


def _check_view_count(views: BoardViews, usable_count: int) -> None:
    if not views.detection_count:
        raise SaliencyError(
            f"None of {views.frame_count} frames shows a board of {views.board.columns}x{views.board.rows} squares. "
            "Print it with `rgbd-saliency calibrate board`, move it closer, and check the number of `squares`."
        )
    if usable_count < MIN_VIEWS:
        cause = "too similar" if views.detection_count >= 2 * MIN_VIEWS else "too few"
        raise SaliencyError(
            f"The views are {cause}: of {views.detection_count} frames with the board, {usable_count} are distinct "
            f"and sharp, and {MIN_VIEWS} are needed. {POSES_HINT}"
        )


def _check_tilts(poses: Sequence[np.ndarray]) -> None:
    normals = np.array([pose[:3, 2] for pose in poses])
    spread = np.degrees(np.sqrt(max(np.linalg.eigvalsh(normals.T @ normals / len(normals))[0], 0)))
    if spread < MIN_TILT_DEGREES:
        raise SaliencyError(f"The views are too similar: one tilt angle varies by {spread:.0f} degrees. {POSES_HINT}")


def _solve_colour(views: Sequence[BoardView], size: tuple[int, int]) -> _ColourFit:
    points, pixels = [view.detection.points for view in views], [view.detection.pixels for view in views]
    no_guess: Any = None
    try:
        # A third radial term diverges in image regions without corners.
        solved = cv2.calibrateCameraExtended(points, pixels, size, no_guess, no_guess, flags=cv2.CALIB_FIX_K3)
        _, matrix, lens, rotation_vectors, translations, deviations, _, errors = solved
        camera = Intrinsics.from_matrix(size, matrix, "brown_conrady", lens)
    except (cv2.error, ValueError) as error:
        raise SaliencyError(f"The views are too similar to estimate the intrinsics. {POSES_HINT}") from error
    rotations = (cv2.Rodrigues(vector)[0] for vector in rotation_vectors)
    poses = list(map(build_pose_matrix, rotations, map(np.ravel, translations)))
    return _ColourFit(camera, poses, errors.ravel(), float(deviations.ravel()[0] / camera.fx))


def _solve_pose(views: Sequence[BoardView], colour: _ColourFit, initial_rig: Rig) -> tuple[Rig, float, float]:
    """Depth measures only the board's plane. The current estimate of the rig selects the readings on the board."""
    rig, scale, error = Rig.from_pose(colour.camera, initial_rig.depth, initial_rig.pose), 1.0, 0.0
    clouds = [_sample_point_cloud(view.metres, initial_rig.depth) for view in views if view.metres is not None]
    for _ in range(3):
        patches = [_extract_board_patch(rig, view, cloud) for view, cloud in zip(views, clouds, strict=True)]
        pairs = [(patch, pose) for patch, pose in zip(patches, colour.poses, strict=True) if patch is not None]
        if len(pairs) < MIN_VIEWS:
            raise SaliencyError(
                f"Depth shows the board in too few views: {len(pairs)}, where {MIN_VIEWS} are needed. "
                "Keep it beyond the camera's minimum distance, and avoid glare."
            )
        _check_tilts([pose for _, pose in pairs])
        pose, scale, error = _fit_planes(pairs, rig.pose)
        rig = Rig.from_pose(colour.camera, initial_rig.depth, pose)
    correction = np.linalg.norm(rig.pose[:3, 3] - initial_rig.pose[:3, 3])
    if 1000 * error > MAX_PLANE_ERROR_MM or abs(scale - 1) > MAX_SCALE_ERROR or correction > MAX_CORRECTION_METRES:
        raise SaliencyError(
            f"Depth and colour disagree on where the board is: by {scale - 1:+.1%} in distance, and then still by "
            f"{1000 * error:.0f} mm. Measure a printed square and pass `square_mm`, check the depth scale, and keep "
            "the board still."
        )
    return rig, 1000 * error, 1 / scale


def _sample_point_cloud(metres: np.ndarray, camera: Intrinsics) -> np.ndarray:
    step = max(1, int(np.sqrt(metres.size / DEPTH_SAMPLES)))
    y, x = (axis * step for axis in np.nonzero(metres[::step, ::step]))
    return deproject(camera, np.column_stack([x, y]), metres[y, x]).astype(float)


def _extract_board_patch(rig: Rig, view: BoardView, cloud: np.ndarray) -> np.ndarray | None:
    """The readings between the corners, moved along their rays onto the plane that most of them lie in."""
    inside = np.zeros((rig.colour.height + 2, rig.colour.width + 2), np.uint8)
    cv2.fillConvexPoly(inside, cv2.convexHull(np.rint(view.detection.pixels + 1).astype(np.int32)), [1])
    x, y = np.nan_to_num(project_to_colour(rig, cloud) + 1).clip(0, np.array(inside.shape[::-1]) - 1).astype(int).T
    points = cloud[inside[y, x] > 0]
    if len(points) < MIN_READINGS:
        return None
    # A stereo camera has errors along its rays that are uniform in inverse depth, where a plane is linear.
    rays, nearness = points / points[:, 2:], 1 / points[:, 2]
    keep = np.abs(nearness / np.median(nearness) - 1) < 0.3
    plane = np.zeros(3)
    for _ in range(5):
        plane = np.linalg.lstsq(rays[keep], nearness[keep], rcond=None)[0]
        residuals = np.abs(rays @ plane - nearness)
        keep = residuals <= 4 * np.median(residuals)
    return rays[keep] / (rays[keep] @ plane)[:, None]


def _fit_planes(pairs: Sequence[tuple[np.ndarray, np.ndarray]], pose: np.ndarray) -> tuple[np.ndarray, float, float]:
    """Gauss-Newton on the distances from each patch to its board's plane, with a lower weight for outlier views.

    Returns the pose, the scale from measured distances to the board's, and the median error in metres.
    Without the scale, a printer's scaling and the depth camera's bias would distort the translation.
    """
    scale, error = 1.0, 0.0
    # The scale is unconstrained at first, or a scale error would be mistaken for noise.
    for scale_deviation in [1.0] * 5 + [TYPICAL_SCALE_ERROR] * 5:
        systems = []
        for patch, board in pairs:
            rotated, normal = patch @ pose[:3, :3].T, board[:3, 2]
            points = scale * rotated + pose[:3, 3]
            jacobian = np.cross(points, normal), np.tile(normal, (len(points), 1)), rotated @ normal
            terms = np.column_stack([*jacobian, (board[:3, 3] - points) @ normal])
            systems.append(terms.T @ terms / len(points))
        errors = np.sqrt([system[-1, -1] for system in systems])
        error = float(np.median(errors)) + 1e-9
        total = np.tensordot(1 / (1 + (errors / (2 * error)) ** 2), systems, 1)
        # Views at one distance do not determine the scale, so a prior keeps it near 1.
        total[6, 6:] += (error / scale_deviation) ** 2 * np.array([1, 1 - scale])
        step = np.linalg.solve(total[:-1, :-1], total[:-1, -1])
        pose, scale = build_pose_matrix(cv2.Rodrigues(step[:3])[0], step[3:6]) @ pose, scale + float(step[6])
    return pose, scale, error
