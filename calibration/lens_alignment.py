"""Alignment's projection step with lens distortion. It is a separate module, so that it compiles only when used."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

from functools import lru_cache
from typing import Any

import numpy as np
import warp as wp

from ..support.vectorisation import maximum
from ..support.warp_launch import Step, bind_per_pixel, get_column_range, get_row
from .depth import NO_READING, metres
from .footprint import Footprints, on_image_plane, scatter_footprints, store_rectangle
from .lens import FTHETA, Lens, compute_max_radius, create_lens, deproject, distort, distort_polynomial
from .rig import Intrinsics, Rig

wp.set_module_options({"enable_backward": False})


def _create_projection_kernel(distort_function: Any, is_single_pixel: bool = False) -> Any:
    @wp.kernel
    def project_through_lens(
        span: int,
        depth: wp.array2d[Any],
        scale: wp.array[float],
        footprints: Footprints,
        rays_x: wp.array2d[float],
        rays_y: wp.array2d[float],
        rotation: wp.mat33,
        translation: wp.vec3,
        lens: Lens,
        max_radius_squared: float,
    ) -> None:
        """The rays are those of the pixels' corners."""
        y, lane = wp.tid()
        step = wp.where(footprints.fills_rectangles, 1, 0)  # to the opposite corner
        if wp.static(is_single_pixel):
            step = 0  # so that the compiler removes the second projection
        readings = get_row(depth, y)
        first_x = get_row(rays_x, y)
        first_y = get_row(rays_y, y)
        last_x = get_row(rays_x, y + step)
        last_y = get_row(rays_y, y + step)
        unit = scale[0]
        centre = lens.centre + wp.vec2(0.5)
        start, end = get_column_range(lane, span)
        x = int(start)
        while x < end:
            z = metres(readings[x], unit)
            first = on_image_plane(rotation @ wp.vec3(first_x[x], first_y[x], 1.0) * z + translation)
            last = on_image_plane(rotation @ wp.vec3(last_x[x + step], last_y[x + step], 1.0) * z + translation)
            z = wp.where(maximum(wp.length_sq(first), wp.length_sq(last)) < max_radius_squared, z, NO_READING)
            first = wp.cw_mul(distort_function(lens, first), lens.focal) + centre
            last = wp.cw_mul(distort_function(lens, last), lens.focal) + centre
            store_rectangle(footprints, y, x, first, last, z)
            x += 1
        scatter_footprints(footprints, y, start, end)

    for depth_type in (wp.uint16, wp.float32):
        wp.overload(project_through_lens, {"depth": wp.array2d[depth_type]})
    return project_through_lens


# With no branch on the model in its loop, the common case is vectorised on a CPU.
POLYNOMIAL_KERNEL, GENERAL_KERNEL = _create_projection_kernel(distort_polynomial), _create_projection_kernel(distort)
SINGLE_PIXEL_POLYNOMIAL_KERNEL = _create_projection_kernel(distort_polynomial, is_single_pixel=True)


@lru_cache(8)
def _compute_corner_rays(camera: Intrinsics) -> np.ndarray:
    corners = np.stack(np.meshgrid(np.arange(camera.width + 1), np.arange(camera.height + 1)), axis=-1) - 0.5
    return np.ascontiguousarray(np.moveaxis(deproject(camera, corners)[..., :2], -1, 0))


def build_lens_projection_step(rig: Rig, fill: bool, depth: wp.array, *arrays: Any) -> Step:
    rays = [wp.array(axis, dtype=float, device=depth.device) for axis in _compute_corner_rays(rig.depth)]
    lens = create_lens(rig.colour)
    pose = wp.mat33(np.array(rig.rotation)), wp.vec3(rig.translation)
    polynomial_kernel = POLYNOMIAL_KERNEL if fill else SINGLE_PIXEL_POLYNOMIAL_KERNEL
    kernel = polynomial_kernel if lens.model < FTHETA else GENERAL_KERNEL
    return bind_per_pixel(kernel, depth, *arrays, *rays, *pose, lens, compute_max_radius(rig.colour) ** 2)
