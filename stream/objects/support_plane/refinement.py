"""The least-squares refinement of a plane on its inliers, which also measures the depth noise."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....support.warp_launch import get_row
from ...steps.array_types import Vec4Image
from .candidates import OUTSIDE_WORKSPACE, SAMPLES, compute_tolerance, evaluate_plane

wp.set_module_options({"enable_backward": False})

INLIER_SIGMAS = wp.constant(2.5)
MIN_NOISE = wp.constant(0.0005)  # 1/m
DAMPING = wp.constant(0.1)  # keeps the tilt when only a strip of the plane is visible


@wp.struct
class PlaneFit:
    plane: wp.vec3
    noise: float  # the standard deviation of inverse depth, or 0 before the first refinement
    predicted: wp.vec3  # 0 for a new plane
    is_visible: int


@wp.kernel
def sum_residuals(moments: wp.array[wp.mat44], samples: Vec4Image, fits: wp.array[PlaneFit]) -> None:
    """For each row, the second moments of its inliers' rays and residuals."""
    y = wp.tid()
    fit = fits[0]
    inverse_distance = wp.length(fit.plane)
    row = get_row(samples, y)
    sums = wp.mat44()
    x = y % 2  # a chequerboard has enough samples
    while x < SAMPLES * fit.is_visible:
        sample = row[x]
        residual = sample[2] - evaluate_plane(fit.plane, sample[0], sample[1])
        limit = wp.where(fit.noise > 0.0, INLIER_SIGMAS * fit.noise, compute_tolerance(sample[2], inverse_distance))
        if sample[2] > 0.0 and sample[3] != OUTSIDE_WORKSPACE and wp.abs(residual) < limit:
            terms = wp.vec4(sample[0], sample[1], 1.0, residual)
            sums += wp.outer(terms * (1.0 - 0.9 * sample[3]), terms)
        x += 2
    moments[y] = sums


@wp.func
def solve_fit(fit: PlaneFit, moments: wp.array[wp.mat44]) -> tuple[PlaneFit, wp.mat33]:
    """The corrected fit, and the mean second moments of its inliers' rays."""
    sums = wp.mat44()
    for y in range(SAMPLES):
        sums += moments[y]
    rays = wp.mat33()
    for row in range(3):
        for column in range(3):
            rays[row, column] = sums[row, column]
    products = wp.vec3(sums[0, 3], sums[1, 3], sums[2, 3])
    correction = wp.inverse(rays + wp.diag(wp.vec3(DAMPING))) * products
    weight = wp.max(sums[2, 2], 1.0)
    solved = PlaneFit()
    solved.plane = fit.plane + correction
    solved.noise = wp.sqrt(wp.max((sums[3, 3] - wp.dot(correction, products)) / weight, MIN_NOISE * MIN_NOISE))
    solved.predicted = fit.predicted
    solved.is_visible = fit.is_visible
    return solved, rays / weight


@wp.kernel
def refine_plane(fits: wp.array[PlaneFit], moments: wp.array[wp.mat44]) -> None:
    fit, _rays = solve_fit(fits[0], moments)
    fits[0] = fit
