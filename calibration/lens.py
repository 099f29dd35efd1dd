"""The lens models of the RealSense SDK and OpenCV, between normalised coordinates (x / z, y / z) and pixels."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

from functools import lru_cache
from typing import Any

import numpy as np
import warp as wp

from ..support.errors import InputError
from ..support.warp_launch import bind_kernel
from .rig import LENS_MODELS, Intrinsics

wp.set_module_options({"enable_backward": False})

BROWN_CONRADY = wp.constant(LENS_MODELS.index("brown_conrady"))
FTHETA = wp.constant(LENS_MODELS.index("ftheta"))
KANNALA_BRANDT = wp.constant(LENS_MODELS.index("kannala_brandt4"))
RATIONAL = wp.constant(len(LENS_MODELS))  # Brown-Conrady with eight terms
EPSILON = wp.constant(1.0e-7)
MIN_RADIAL_SLOPE = wp.constant(0.01)


@wp.struct
class Lens:
    model: int
    c0: float
    c1: float
    c2: float
    c3: float
    c4: float
    denominator: wp.vec3  # k4 to k6 of the rational model
    focal: wp.vec2
    centre: wp.vec2


@wp.func
def evaluate_cubic(terms: wp.vec3, squared: float) -> float:
    return 1.0 + squared * (terms[0] + squared * (terms[1] + squared * terms[2]))


@wp.func
def radial_gain(lens: Lens, squared: float) -> float:
    return evaluate_cubic(wp.vec3(lens.c0, lens.c1, lens.c4), squared)


@wp.func
def tangential_shift(lens: Lens, direction: wp.vec2, squared: float, gain: float) -> wp.vec2:
    """The modified and inverse models compute it after the radial gain, and the plain one before."""
    point = direction * wp.where(lens.model == BROWN_CONRADY, 1.0, gain)
    cross = 2.0 * point[0] * point[1]
    return wp.vec2(
        lens.c2 * cross + lens.c3 * (squared + 2.0 * point[0] * point[0]),
        lens.c3 * cross + lens.c2 * (squared + 2.0 * point[1] * point[1]),
    )


@wp.func
def distort_polynomial(lens: Lens, direction: wp.vec2) -> wp.vec2:
    squared = wp.length_sq(direction)
    gain = radial_gain(lens, squared)
    return direction * gain + tangential_shift(lens, direction, squared, gain)


@wp.func
def apply_rational_model(lens: Lens, direction: wp.vec2) -> wp.vec2:
    squared = wp.length_sq(direction)
    gain = radial_gain(lens, squared) / evaluate_cubic(lens.denominator, squared)
    return direction * gain + tangential_shift(lens, direction, squared, 1.0)


@wp.func
def fisheye_radius(lens: Lens, angle: float) -> float:
    squared = angle * angle
    return angle * (1.0 + squared * (lens.c0 + squared * (lens.c1 + squared * (lens.c2 + squared * lens.c3))))


@wp.func
def distort(lens: Lens, direction: wp.vec2) -> wp.vec2:
    radius = wp.max(wp.length(direction), EPSILON)
    if lens.model == FTHETA:
        return direction * (wp.atan(2.0 * radius * wp.tan(0.5 * lens.c0)) / (lens.c0 * radius))
    if lens.model == KANNALA_BRANDT:
        return direction * (fisheye_radius(lens, wp.atan(radius)) / radius)
    if lens.model == RATIONAL:
        return apply_rational_model(lens, direction)
    return distort_polynomial(lens, direction)


@wp.func
def invert_rational_model(lens: Lens, distorted: wp.vec2) -> wp.vec2:
    """Newton's method along the radius. The SDK's fixed-point iteration converges too slowly for wide-angle lenses."""
    odd_factors = wp.vec3(3.0, 5.0, 7.0)
    numerator_terms = wp.cw_mul(odd_factors, wp.vec3(lens.c0, lens.c1, lens.c4))
    denominator_terms = wp.cw_mul(odd_factors, lens.denominator)
    direction = wp.vec2(distorted)
    for _step in range(20):
        squared = wp.length_sq(direction)
        denominator = evaluate_cubic(lens.denominator, squared)
        gain = radial_gain(lens, squared) / denominator
        # The derivative of radius * gain, by the quotient rule.
        difference = evaluate_cubic(numerator_terms, squared) - gain * evaluate_cubic(denominator_terms, squared)
        slope = gain + difference / denominator
        if wp.min(slope, gain) > MIN_RADIAL_SLOPE:  # else the pixel is outside the image circle, and has no inverse
            residual, radial_axis = apply_rational_model(lens, direction) - distorted, wp.normalize(direction)
            radial_residual = radial_axis * wp.dot(radial_axis, residual)
            direction = direction - radial_residual / slope - (residual - radial_residual) / gain
    return direction


@wp.func
def undistort(lens: Lens, distorted: wp.vec2) -> wp.vec2:
    """Uses the SDK's iteration counts, and its F-theta formula, which is not the exact inverse of `distort`."""
    radius = wp.max(wp.length(distorted), EPSILON)
    if lens.model == FTHETA:
        return distorted * (wp.tan(lens.c0 * radius) / (wp.atan(2.0 * wp.tan(0.5 * lens.c0)) * radius))
    if lens.model == KANNALA_BRANDT:
        angle = radius
        for _step in range(4):
            s = angle * angle
            slope = 1.0 + s * (3.0 * lens.c0 + s * (5.0 * lens.c1 + s * (7.0 * lens.c2 + s * 9.0 * lens.c3)))
            angle -= (fisheye_radius(lens, angle) - radius) / slope
        return distorted * (wp.tan(angle) / radius)
    if lens.model == RATIONAL:
        return invert_rational_model(lens, distorted)
    direction = wp.vec2(distorted)
    for _step in range(10):
        squared = wp.length_sq(direction)
        gain = radial_gain(lens, squared)
        direction = (distorted - tangential_shift(lens, direction, squared, gain)) / gain
    return direction


@wp.kernel
def project_points(pixels: wp.array[wp.vec2], points: wp.array[wp.vec3], lens: Lens) -> None:
    index = wp.tid()
    point = points[index]
    pixels[index] = wp.cw_mul(distort(lens, wp.vec2(point[0], point[1]) / point[2]), lens.focal) + lens.centre


@wp.kernel
def deproject_pixels(rays: wp.array[wp.vec3], pixels: wp.array[wp.vec2], lens: Lens) -> None:
    index = wp.tid()
    direction = undistort(lens, wp.cw_div(pixels[index] - lens.centre, lens.focal))
    rays[index] = wp.vec3(direction[0], direction[1], 1.0)


def create_lens(camera: Intrinsics) -> Any:
    lens = Lens()
    if not camera.is_pinhole:
        lens.model = LENS_MODELS.index(camera.distortion)
        lens.c0, lens.c1, lens.c2, lens.c3, lens.c4 = camera.coefficients[:5]
        if denominator := camera.coefficients[5:]:
            lens.model, lens.denominator = RATIONAL, wp.vec3(denominator)
    lens.focal, lens.centre = wp.vec2(camera.fx, camera.fy), wp.vec2(camera.ppx, camera.ppy)
    return lens


def project(camera: Intrinsics, points: Any) -> np.ndarray:
    """Projects `points` (..., 3) in the coordinates of `camera` to float32 pixels (..., 2), with lens distortion.

    Raises:
        InputError: The last dimension of `points` is not 3.
    """
    return _apply_kernel(project_points, camera, points, "points", wp.vec3, wp.vec2)


def deproject(camera: Intrinsics, pixels: Any, depth: Any = 1.0) -> np.ndarray:
    """Deprojects `pixels` (..., 2) to float32 points (..., 3) in the coordinates of `camera`, whose z is `depth`.

    Raises:
        InputError: The last dimension of `pixels` is not 2.
    """
    rays = _apply_kernel(deproject_pixels, camera, pixels, "pixels", wp.vec2, wp.vec3)
    return rays * np.asarray(depth, np.float32)[..., None]


def _apply_kernel(kernel: Any, camera: Intrinsics, values: Any, name: str, in_type: Any, out_type: Any) -> np.ndarray:
    source = np.ascontiguousarray(values, np.float32)
    if source.shape[-1] != in_type._length_:
        raise InputError(f"{name} has shape {source.shape}. Its last dimension must be {in_type._length_}.")
    target = np.empty((*source.shape[:-1], out_type._length_), np.float32)
    if source.size:
        views = (
            wp.array(array.reshape(-1, array.shape[-1]), dtype=dtype, device="cpu", copy=False)
            for array, dtype in ((target, out_type), (source, in_type))
        )
        bind_kernel(kernel, source.size // source.shape[-1], *views, create_lens(camera))(None)
    return target


@lru_cache(8)
def compute_max_radius(camera: Intrinsics) -> float:
    """The normalised radius beyond which the lens model is not monotonic, and folds points back into the image."""
    radii = np.tan(np.radians(np.arange(0, 89.5, 0.25)))
    distorted = project(camera, np.column_stack([radii, np.zeros_like(radii), np.ones_like(radii)]))[:, 0]
    return float(radii[np.argmax(np.append(np.diff(distorted) <= 0, True))])


def compute_field_of_view(camera: Intrinsics) -> tuple[float, float]:
    """Horizontal and vertical, in degrees, with lens distortion."""
    right, bottom = camera.width - 0.5, camera.height - 0.5
    rays = deproject(camera, [(-0.5, camera.ppy), (right, camera.ppy), (camera.ppx, -0.5), (camera.ppx, bottom)])
    angles = np.degrees(np.arctan(rays[:, :2])).tolist()
    return angles[1][0] - angles[0][0], angles[3][1] - angles[2][1]
