"""Alignment of depth to the colour camera, with the algorithm of the RealSense SDK.

The two opposite corners of each depth pixel are projected, and the rectangle between them is filled. Where depth is the
denser image, only the first corner's pixel is. The nearest reading wins, and keeps its depth-camera distance.
Unlike the SDK's wheel, it applies both cameras' lens models.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import threading
from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import Any

import numpy as np
import warp as wp

from ..support.errors import InputError
from ..support.vectorisation import VECTOR_WIDTH, clamp, maximum, minimum
from ..support.warp_launch import Step, bind_per_pixel, get_column_range, get_row, run_steps, wrap_host_array
from .depth import NO_READING, build_sampling_steps, build_zeroing_step, metres
from .footprint import (
    Footprints,
    create_footprints,
    on_image_plane,
    scatter_footprints,
    store_pixel,
    store_rectangle,
    truncate,
)
from .lens_alignment import build_lens_projection_step
from .rig import Intrinsics, Rig

wp.set_module_options({"enable_backward": False})

# Depth and colour sizes for which the SDK fills rectangles whatever the pixel densities are.
ALWAYS_FILLED = {((640, 480), (640, 360)), ((640, 240), (320, 180))}
ALIGNMENT_CACHE_SIZE = 8
FRUSTUM_MARGIN = 2  # pixels: one because coordinates round toward zero, and one for float error
MIN_FRUSTUM_SLOPE = 1e-9
HALF_PIXEL = np.array([[1, 0, 0.5], [0, 1, 0.5], [0, 0, 1]])


@wp.kernel
def clear_depth(span: int, target: wp.array2d[float]) -> None:
    y, lane = wp.tid()
    targets = get_row(target, y)
    x, end = get_column_range(lane, span)
    while x < end:
        targets[x] = NO_READING
        x += 1


@wp.func
def find_visible_columns(readings: wp.array[Any], unit: float, y: int, frustum: wp.mat44) -> wp.vec2i:
    """The first and the end column that can project into the colour image, at the distances in this row.

    A depth camera's view is often far wider, so this excludes most of its pixels.
    """
    nearest = wp.cast(NO_READING, wp.int32)  # a minimum of integers vectorises
    x = int(0)
    while x < readings.shape[0]:
        nearest = wp.min(nearest, wp.cast(metres(readings[x], unit), wp.int32))
        x += 1
    first = float(0.0)
    end = float(readings.shape[0])
    for side in range(4):
        plane = frustum[side]
        offset = plane[1] * float(y) + plane[2] + maximum(plane[3] / wp.cast(nearest, wp.float32), 0.0)
        crossing = clamp(-offset / plane[0], 0.0, float(readings.shape[0]))
        if plane[0] > 0.0:
            first = maximum(first, crossing)
        else:
            end = minimum(end, crossing)
    return wp.vec2i(int(first) & -VECTOR_WIDTH, wp.min((int(end) + VECTOR_WIDTH) & -VECTOR_WIDTH, readings.shape[0]))


@wp.kernel
def project_depth(
    span: int,
    depth: wp.array2d[Any],
    scale: wp.array[float],
    footprints: Footprints,
    rays: wp.mat33,
    diagonal: wp.vec3,
    translation: wp.vec3,
    frustum: wp.mat44,
) -> None:
    """`diagonal` leads from a pixel's ray to that of its opposite corner. It is zero for single pixels."""
    y, lane = wp.tid()
    readings = get_row(depth, y)
    unit = scale[0]
    row_ray = rays[1] * float(y) + rays[2]
    first, end = get_column_range(lane, span)
    if span > 1:
        columns = find_visible_columns(readings, unit, y, frustum)
        first = wp.max(columns[0], 0)
        end = columns[1]
    x = int(first)
    if not footprints.fills_rectangles:
        while x < end:
            z = metres(readings[x], unit)
            corner = on_image_plane((rays[0] * float(x) + row_ray) * z + translation)
            store_pixel(footprints, y, x, truncate(corner[0]), truncate(corner[1]), z)
            x += 1
    x = wp.max(x, 0)
    while x < end:
        z = metres(readings[x], unit)
        point = (rays[0] * float(x) + row_ray) * z + translation
        store_rectangle(footprints, y, x, on_image_plane(point), on_image_plane(point + diagonal * z), z)
        x += 1
    scatter_footprints(footprints, y, first, end)


for _type in (wp.uint16, wp.float32):
    wp.overload(project_depth, {"depth": wp.array2d[_type]})


def _should_fill_rectangles(depth: Intrinsics, colour: Intrinsics) -> bool:
    def compute_density(camera: Intrinsics) -> np.ndarray:
        size, focal = np.array(camera.size), np.array([camera.fx, camera.fy])
        centre = np.array([camera.ppx, camera.ppy]) + 0.5
        return size / np.degrees(np.arctan2(centre, focal) + np.arctan2(size - centre, focal))

    is_depth_sparser = (compute_density(depth) < compute_density(colour)).any()
    return (depth.size, colour.size) in ALWAYS_FILLED or bool(is_depth_sparser)


def build_alignment_steps(rig: Rig | None, depth: wp.array, scale: wp.array, target: wp.array) -> list[Step]:
    """Fills `target`, the colour view at any size, with metres. Without a rig, depth is already in that view."""
    if rig is None or rig.is_aligned:
        return build_sampling_steps(depth, scale, target)
    colour = rig.colour.resize(target.shape[1], target.shape[0])
    fill = _should_fill_rectangles(rig.depth, colour)
    is_pinhole = colour.is_pinhole and rig.depth.is_pinhole
    build_projection_step = _build_pinhole_projection_step if is_pinhole else build_lens_projection_step
    arrays = depth, scale, create_footprints(depth, target, fill)
    return [bind_per_pixel(clear_depth, target), build_projection_step(replace(rig, colour=colour), fill, *arrays)]


def _build_pinhole_projection_step(rig: Rig, fill: bool, *arrays: Any) -> Step:
    # One matrix maps a depth pixel's top left corner to the colour image, and adds half a pixel for rounding.
    projection = HALF_PIXEL @ rig.colour.matrix
    rays = projection @ rig.rotation @ np.linalg.inv(HALF_PIXEL @ rig.depth.matrix)
    diagonal, translation = rays[:, 0] + rays[:, 1] if fill else np.zeros(3), projection @ rig.translation
    frustum = _compute_frustum(rig.colour, rays, diagonal, translation)
    geometry = wp.mat33(rays.T), wp.vec3(diagonal), wp.vec3(translation), wp.mat44(frustum)
    return bind_per_pixel(project_depth, *arrays, *geometry)


def _compute_frustum(colour: Intrinsics, rays: np.ndarray, diagonal: np.ndarray, translation: np.ndarray) -> np.ndarray:
    """For each side of the colour image, the factors of (x, y, 1, 1 / z) whose sum is positive for a visible pixel."""
    right, bottom = colour.width + FRUSTUM_MARGIN, colour.height + FRUSTUM_MARGIN
    normals = np.array([[1, 0, FRUSTUM_MARGIN], [0, 1, FRUSTUM_MARGIN], [-1, 0, right], [0, -1, bottom]])
    planes = normals @ np.column_stack([rays, translation])
    planes[:, 2] += np.maximum(normals @ diagonal, 0)
    planes[np.abs(planes[:, 0]) < MIN_FRUSTUM_SLOPE, 0] = MIN_FRUSTUM_SLOPE  # the kernel divides by it
    return planes


def check_raw_depth(depth: np.ndarray, rig: Rig) -> None:
    if depth.dtype not in (np.uint16, np.float32):
        raise InputError(f"depth is {depth.dtype}, which has no distances to align. Pass uint16 or float32 depth.")
    rig.depth.check_image_size(depth, "depth")


def align_depth(depth: np.ndarray, rig: Rig, depth_scale: float = 0.001) -> np.ndarray:
    """Aligns raw depth to the colour camera. It releases the GIL.

    Args:
        depth: HxW uint16 units or float metres, of the size of `rig.depth`. 0 and masked values are no reading.
        rig: The calibration of both cameras.
        depth_scale: Metres per unit of uint16 depth.

    Returns:
        Float32 metres of the size of `rig.colour`, with 0 for no reading.

    Raises:
        InputError: `depth` has another type or size.
    """
    depth = np.ma.filled(depth, 0)
    depth = depth.astype(np.float32, copy=False) if depth.dtype.kind == "f" else depth
    check_raw_depth(depth, rig)
    return _bind_alignment(rig, depth.dtype, threading.get_ident())(depth, depth_scale)


@lru_cache(ALIGNMENT_CACHE_SIZE)
def _bind_alignment(rig: Rig, dtype: np.dtype, _thread_id: int) -> Callable[[np.ndarray, float], np.ndarray]:
    """Binding the kernels and touching new buffers is slow, so each thread caches its binding."""
    size = rig.colour.height, rig.colour.width
    source, scale = np.empty((rig.depth.height, rig.depth.width), dtype), np.empty(1, np.float32)
    nearest = wp.empty(size, dtype=float, device="cpu")
    steps = build_alignment_steps(rig, wrap_host_array(source), wrap_host_array(scale), nearest)

    def run_alignment(depth: np.ndarray, depth_scale: float) -> np.ndarray:
        source[:], scale[0] = depth, depth_scale
        target = np.empty(size, np.float32)
        run_steps([*steps, build_zeroing_step(nearest, wrap_host_array(target))])
        return target

    return run_alignment
