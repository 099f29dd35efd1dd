"""Measures the instances of a frame: their visible surfaces and their oriented boxes."""

import math
from collections import deque
from collections.abc import Callable
from functools import lru_cache
from typing import Any

import numpy as np
import warp as wp

from ...calibration.pose import Pose
from ...calibration.rig import Intrinsics, Rig
from ...support.concurrency import borrow_item
from ...support.warp_launch import bind_kernel, wrap_host_array
from ..frame import Frame
from .boxes import fitting, samples
from .instances import MAX_OBJECTS, Instances
from .pixels import compute_depth_rays, copy_pixels
from .salient_object import BoxEvidence, SalientObject
from .segmentation.blocks import GRID_SIDE

CACHED_CAMERA_COUNT = 16
NO_PLANE = 0.0, 0.0, 0.0, samples.LARGE
CAMERA_BASIS = 1, 0, 0, 0, 0, 1, 0, -1, 0  # the rows are right, forward and up
IDENTITY = 1, 0, 0, 0, 1, 0, 0, 0, 1


class _BoxFitter:
    """The kernel with its own arrays, for one thread at a time. Binding costs more than copying the grid."""

    def __init__(self, camera: Intrinsics, rig: Rig | None) -> None:
        structs: Any = samples.Grid, samples.Samples, fitting.Scene, fitting.Fit, fitting.Measures
        grid_type, samples_type, *element_types = structs
        grid, scratch = grid_type(), samples_type()
        rows, columns = ((2 * np.arange(GRID_SIDE) + 1) * side // (2 * GRID_SIDE) for side in camera.size[::-1])
        rays, grid.depth_offset = compute_depth_rays(camera, rig, np.ix_(rows, columns))
        self._labels, self._depth = (np.empty((GRID_SIDE, GRID_SIDE), dtype) for dtype in (np.uint8, np.float32))
        grid.labels, grid.depth = wrap_host_array(self._labels), wrap_host_array(self._depth)
        grid.rays = wp.array(rays, dtype=wp.vec3, device="cpu")
        width, height = (max(1.0, side / GRID_SIDE) for side in camera.size)
        grid.cell_angle = wp.vec2(width / camera.fx, height / camera.fy)
        for name, variable in samples_type.vars.items():
            setattr(scratch, name, wp.zeros(samples.MAX_SAMPLES, dtype=variable.type.dtype, device="cpu"))
        boxes, scenes, fits, measures = (
            wp.zeros(MAX_OBJECTS, dtype=dtype, device="cpu") for dtype in (wp.vec4i, *element_types)
        )
        self._boxes, self._scene = boxes.numpy(), scenes.numpy()[:1].view(np.float32)
        self._measures = measures.numpy().view(np.float32).reshape(MAX_OBJECTS, -1)
        self._sides = camera.size * 2
        self._step = bind_kernel(fitting.fit_boxes, 1, boxes, scenes, grid, scratch, fits, measures)

    def fit_boxes(self, instances: Instances, camera_pose: Pose | None) -> list[list[float]]:
        """The fields of `fitting.Measures` for each label."""
        if not (count := len(instances.boxes)):
            return []
        self._labels[:], self._depth[:] = instances.grid_labels, instances.grid_depth
        # The first cell whose pixel is at or after each side.
        self._boxes[:count] = [
            [math.ceil(pixel * GRID_SIDE / side - 0.5) for pixel, side in zip(box, self._sides, strict=True)]
            for box in instances.boxes
        ]
        plane = (*instances.plane.normal, instances.plane.offset_m) if instances.plane else NO_PLANE
        rotations = camera_pose.rotation.ravel().tolist() * 2 if camera_pose else IDENTITY + CAMERA_BASIS
        self._scene[:] = *plane, *rotations, count
        self._step(None)
        return self._measures[:count].tolist()


@lru_cache(CACHED_CAMERA_COUNT)
def _get_idle_fitters(_camera: Intrinsics, _rig: Rig | None) -> deque[_BoxFitter]:
    return deque()


def measure_objects(instances: Instances, frame: Frame, get_depth: Callable[[], np.ndarray]) -> list[SalientObject]:
    """Largest first, with ids from 1. `get_depth` returns full-size aligned metres, for depth in GPU memory."""
    rows: list[list[float]] = [[0.0]] * len(instances.boxes)
    if frame.has_distances:  # also without objects, so that a warm-up frame compiles the kernel
        camera = frame.intrinsics or Intrinsics.create_nominal(*instances.labels.shape[::-1])
        with borrow_item(_get_idle_fitters(camera, frame.rig), lambda: _BoxFitter(camera, frame.rig)) as fitter:
            rows = fitter.fit_boxes(instances, frame.camera_pose)
    if not rows:
        return []
    pixels = copy_pixels(instances, frame, [row[0] > 0 for row in rows], get_depth)
    areas, objects = instances.areas, []
    for index in sorted((index for index, area in enumerate(areas) if area), key=lambda index: -areas[index]):
        region = len(objects) + 1, instances.boxes[index], areas[index], instances.scores[index]
        measures = _read_measures(rows[index], frame, has_plane=instances.plane is not None)
        objects.append(SalientObject(*region, **measures, label=index + 1, _pixels=pixels[index]))
    return objects


def _read_measures(row: list[float], frame: Frame, has_plane: bool) -> dict[str, Any]:
    """The fields of a `SalientObject` in one row of `fitting.Measures`."""
    if not (row[0] and frame.intrinsics):
        return {"depth_m": row[0] or None}
    x, y, z = frame.camera_pose.position if frame.camera_pose else (0.0, 0.0, 0.0)
    return {
        "depth_m": row[0],
        "height_m": row[1] if has_plane else None,
        "position_m": (row[4] + x, row[5] + y, row[6] + z),
        "extent_m": (row[7], row[8], row[9]),
        "pose": Pose((row[10] + x, row[11] + y, row[12] + z), (row[16], row[17], row[18], row[19])),
        "size_m": (row[13], row[14], row[15]),
        "evidence": BoxEvidence(row[20:29], row[29:35], int(row[2]), row[3] > 0),
    }
