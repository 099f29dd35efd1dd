"""The baseline for objects: the usual script in NumPy, OpenCV and SciPy, from a mask and aligned depth.

Where there is a choice it uses the faster call. It works on a subsampled image, with precomputed rays, vectorised
RANSAC, and OpenCV's watershed instead of clustering points.
"""

from typing import Any, NamedTuple

import cv2
import numpy as np

from ..calibration.rig import Intrinsics
from ..support.errors import require_extra

GRID_HEIGHT = 240
HYPOTHESIS_COUNT, SAMPLE_COUNT = 100, 1000
INLIER_METRES, MIN_HEIGHT_METRES, STEP_METRES, MAX_MOTION_METRES = 0.008, 0.012, 0.02, 0.1
MIN_SEED_AREA = 30  # pixels of the subsampled image
KERNEL = np.ones((3, 3), np.uint8)


class BaselineObject(NamedTuple):
    id: int
    rectangle: Any  # `cv2.minAreaRect` on the plane, in metres
    height_m: float
    centroid: np.ndarray


class BaselineObjectScript:
    """With `is_table`, the objects are whatever is above the plane, and the mask is not used."""

    def __init__(self, intrinsics: Intrinsics, is_table: bool) -> None:
        with require_extra("bench", "The baseline for objects"):
            from scipy.optimize import linear_sum_assignment

        self._solve_assignment, self._is_table = linear_sum_assignment, is_table
        step = max(1, intrinsics.height // GRID_HEIGHT)
        self._grid = np.s_[step // 2 :: step, step // 2 :: step]
        rows, columns = (axis[self._grid] for axis in np.indices((intrinsics.height, intrinsics.width), np.float32))
        self._ray_x, self._ray_y = (columns - intrinsics.ppx) / intrinsics.fx, (rows - intrinsics.ppy) / intrinsics.fy
        self._rng, self._next_id = np.random.default_rng(0), 1
        self._objects: list[BaselineObject] = []

    def __call__(self, mask: np.ndarray, depth: np.ndarray) -> tuple[np.ndarray, list[BaselineObject]]:
        """The image of ids and the objects. `depth` is in millimetres."""
        z = depth[self._grid] * np.float32(0.001)
        points = cv2.merge([self._ray_x * z, self._ray_y * z, z])
        points = cv2.transform(points, self._fit_plane(points.reshape(-1, 3)))
        is_foreground = points[..., 2] > MIN_HEIGHT_METRES if self._is_table else mask[self._grid] > 127
        labels = _split_foreground(is_foreground & (z > 0), z)
        indexes = np.flatnonzero(labels)
        object_labels, object_points = labels.ravel()[indexes], points.reshape(-1, 3)[indexes]
        present = np.unique(object_labels)
        objects = self._assign_ids([_measure_object(object_points[object_labels == label]) for label in present])
        ids = np.zeros(labels.max() + 1, np.uint16)
        ids[present] = [found.id for found in objects]
        return cv2.resize(ids[labels], depth.shape[::-1], interpolation=cv2.INTER_NEAREST), objects

    def _fit_plane(self, points: np.ndarray) -> np.ndarray:
        """The 3x4 transform to a frame on the plane, with z up."""
        samples = points[self._rng.choice(np.flatnonzero(points[:, 2]), SAMPLE_COUNT)]
        first, second, third = samples[: 3 * HYPOTHESIS_COUNT].reshape(3, -1, 3)
        normals = np.cross(second - first, third - first)
        lengths = np.linalg.norm(normals, axis=1)
        is_inlier = np.abs(samples @ normals.T - (normals * first).sum(1)) < INLIER_METRES * lengths
        inliers = samples[is_inlier[:, is_inlier.sum(0).argmax()]]
        centre = inliers.mean(0)
        normal = np.linalg.svd(inliers - centre, full_matrices=False)[2][2]
        normal *= -np.sign(normal @ centre)
        y_axis = np.cross(normal, (1, 0, 0))
        y_axis /= np.linalg.norm(y_axis)
        return np.column_stack([[np.cross(y_axis, normal), y_axis, normal], (0, 0, -normal @ centre)])

    def _assign_ids(self, objects: list[BaselineObject]) -> list[BaselineObject]:
        previous, current = (np.reshape([o.centroid for o in group], (-1, 3)) for group in (self._objects, objects))
        distances = np.linalg.norm(current[:, None] - previous, axis=2)
        pairs = zip(*self._solve_assignment(distances), strict=True)
        ids = {row: self._objects[column].id for row, column in pairs if distances[row, column] < MAX_MOTION_METRES}
        for row in sorted(set(range(len(objects))) - ids.keys()):
            ids[row], self._next_id = self._next_id, self._next_id + 1
        self._objects = [found._replace(id=ids[row]) for row, found in enumerate(objects)]
        return self._objects


def _split_foreground(is_foreground: np.ndarray, z: np.ndarray) -> np.ndarray:
    """Seeds are the parts between depth steps, and a watershed on depth extends them."""
    is_smooth = cv2.morphologyEx(z, cv2.MORPH_GRADIENT, KERNEL) < STEP_METRES
    seeds = cv2.erode((is_foreground & is_smooth).view(np.uint8), KERNEL)
    count, markers, statistics, _ = cv2.connectedComponentsWithStats(seeds, connectivity=4)
    is_seed = statistics[:, cv2.CC_STAT_AREA] >= MIN_SEED_AREA
    markers = (np.arange(count, dtype=np.int32) * is_seed).take(np.asarray(markers, np.int32))
    markers[cv2.dilate(is_foreground.view(np.uint8), KERNEL) == 0] = count
    cv2.watershed(cv2.cvtColor(cv2.convertScaleAbs(z, alpha=128), cv2.COLOR_GRAY2BGR), markers)
    return markers * (is_foreground & (markers > 0) & (markers < count))


def _measure_object(points: np.ndarray) -> BaselineObject:
    rectangle = cv2.minAreaRect(np.ascontiguousarray(points[:, :2]))
    return BaselineObject(0, rectangle, float(points[:, 2].max()), points.mean(0))
