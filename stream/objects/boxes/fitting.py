"""The kernels that measure every object of a frame."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import warp as wp

from ..instances import MAX_OBJECTS
from .filtering import filter_samples
from .orientation import (
    create_basis,
    create_yaw_basis,
    estimate_yaw,
    find_dominant_normal,
    minimise_footprint,
    order_axes,
)
from .round_shapes import ALL_AXES, NO_AXIS, complete_sides, find_protrusion, is_irregular, select_round_shape
from .samples import Grid, Samples, get_cell_side, get_noise, measure_surface, rotate_samples, sample_cells
from .sides import Sides, compute_view_sine, compute_volume, get_size, measure_sides

wp.set_module_options({"enable_backward": False, "max_unroll": 0})  # unrolling only slows its compilation

MIN_SIDE = wp.constant(0.001)
MIN_WALL_SINE = wp.constant(0.3)  # at a steeper view, the lower end of a vertical face is not resolved
MAX_HIDDEN_HEIGHT = wp.constant(3.0)  # times the visible size, below an object that is seen from above
MAX_UPRIGHT_VOLUME_RATIO = wp.constant(1.3)
MIN_OCCLUDED_FRACTION = wp.constant(0.01)  # of the points, that border an occluder


@wp.struct
class Scene:
    """Only floats, so that the host writes it as one row."""

    plane: wp.vec4  # without one, the normal is zero and the offset is large
    to_world: wp.mat33  # the rotation alone, since float32 cannot hold a position on a large map
    reference: wp.mat33  # the basis of an object without an orientation of its own
    object_count: float


@wp.struct
class Fit:
    """An object in the camera's frame."""

    depth: float  # 0 without a reading
    position: wp.vec3
    extent: wp.vec3
    basis: wp.mat33
    sides: Sides
    symmetry_axis: int
    is_occluded: int


@wp.struct
class Measures:
    """Only floats, so that the host reads it as one row. Positions and axes are rotated to the world."""

    depth: float
    height: float
    symmetry_axis: float
    is_occluded: float
    position: wp.vec3
    extent: wp.vec3
    centre: wp.vec3
    size: wp.vec3
    quaternion: wp.vec4
    axes: wp.mat33
    low_sigmas: wp.vec3
    high_sigmas: wp.vec3


@wp.func
def get_up(scene: Scene) -> wp.vec3:
    return wp.vec3(scene.plane[0], scene.plane[1], scene.plane[2])


@wp.func
def has_plane(scene: Scene) -> bool:
    return wp.length_sq(get_up(scene)) > 0.0


@wp.func
def fit_object(grid: Grid, scene: Scene, label: wp.uint8, box: wp.vec4i, samples: Samples) -> Fit:
    fit = Fit()
    count, reading_count, ray = sample_cells(grid, label, box, samples)
    if count == 0:
        return fit
    depth, extent = measure_surface(grid, samples, count)
    noise, cell_side = get_noise(depth), get_cell_side(grid, depth)
    counts = filter_samples(grid, label, scene.plane, samples, count, reading_count, depth)
    is_occluded = float(counts.cut_points) > MIN_OCCLUDED_FRACTION * float(counts.points)
    up = get_up(scene)
    if not has_plane(scene):
        up = find_dominant_normal(samples, counts.normals, noise)
    upright = create_basis(up, scene.reference)
    rotate_samples(samples, counts, upright)
    rotation = create_yaw_basis(estimate_yaw(samples, counts, noise))
    rotate_samples(samples, counts, rotation)
    basis, sides = rotation * upright, measure_sides(samples, counts, noise, cell_side)
    shape = select_round_shape(samples, counts, sides, noise, is_occluded, -scene.plane[3])
    fit.symmetry_axis = wp.where(has_plane(scene) and shape.axis < 2, NO_AXIS, shape.axis)
    if not has_plane(scene) and shape.axis == NO_AXIS and is_irregular(samples, counts.normals, sides, noise):
        # Its dominant normal is arbitrary, so it is assumed to be upright unless that enlarges the box.
        rotate_samples(samples, counts, scene.reference * wp.transpose(basis))
        rotation = create_yaw_basis(minimise_footprint(samples, counts.points))
        rotate_samples(samples, counts, rotation)
        upright_sides = measure_sides(samples, counts, noise, cell_side)
        if compute_volume(upright_sides) < MAX_UPRIGHT_VOLUME_RATIO * compute_volume(sides):
            basis, sides = rotation * scene.reference, upright_sides
    if shape.axis >= 2:
        protrusion = find_protrusion(samples, counts.points, shape, noise)
        if wp.length_sq(protrusion) > 0.0:
            rotation = create_yaw_basis(wp.atan2(protrusion[1], protrusion[0]))
            fit.symmetry_axis = NO_AXIS
        else:
            is_free = shape.axis == ALL_AXES and not has_plane(scene)
            rotation = wp.where(is_free, scene.reference, upright) * wp.transpose(basis)
        rotate_samples(samples, counts, rotation)
        basis, sides = rotation * basis, measure_sides(samples, counts, noise, cell_side)
        shape.centre = rotation * shape.centre
    if shape.axis != NO_AXIS:
        bottom = sides.positions[0, 2]
        sides = complete_sides(sides, shape, noise, is_occluded)
        if has_plane(scene):  # a dome does not continue below the plane
            sides.positions[0, 2] = wp.max(sides.positions[0, 2], wp.min(bottom, -scene.plane[3]))
    fit.depth = depth
    fit.position = ray * depth
    fit.extent = extent
    fit.basis = basis
    fit.sides = sides
    fit.is_occluded = wp.where(is_occluded, 1, 0)
    return fit


@wp.func
def find_support(fits: wp.array[Fit], scene: Scene, index: int) -> float:
    """The z of the highest surface below an object's centre: another object's top, or the plane."""
    positions, support = fits[index].sides.positions, -scene.plane[3]
    centre = wp.transpose(fits[index].basis) * (0.5 * (positions[0] + positions[1]))
    for other in range(int(scene.object_count)):
        if other != index and fits[other].depth > 0.0:
            bounds, point = fits[other].sides.positions, fits[other].basis * centre
            inset = wp.min(point - bounds[0], bounds[1] - point)
            if inset[0] > 0.0 and inset[1] > 0.0 and bounds[1, 2] < point[2]:
                support = wp.max(support, bounds[1, 2])
    return support


@wp.func
def extend_to_support(observed: Sides, support: float, noise: float) -> Sides:
    """Moves the bottom to `support` if it is near that, or if the space between them is hidden."""
    sides, size, gap = observed, get_size(observed), observed.positions[0, 2] - support
    is_seen_from_above = wp.max(compute_view_sine(sides, 0), compute_view_sine(sides, 1)) < MIN_WALL_SINE
    max_gap = wp.max(size) * wp.where(is_seen_from_above, MAX_HIDDEN_HEIGHT, 1.5 * sides.is_cut[0, 2])
    is_touching = gap < 0.004 + 1.5 * noise and gap > -wp.max(3.0 * noise, 0.25 * size[2])
    if is_touching or (gap > 0.0 and gap < max_gap and sides.sigmas[0, 2] > noise):
        sides.positions[0, 2] = wp.min(support, sides.positions[1, 2])
        sides.sigmas[0, 2] = wp.where(is_touching, 0.15 * noise, 0.5 * gap)
    return sides


@wp.func
def describe_fit(fit: Fit, sides: Sides, scene: Scene) -> Measures:
    measures, size = Measures(), wp.max(get_size(sides), wp.vec3(MIN_SIDE))
    # A round footprint has no longer side, so noise must not choose its x axis.
    is_round = fit.symmetry_axis >= wp.where(has_plane(scene), 2, ALL_AXES)
    order = order_axes(fit.basis, wp.where(is_round, wp.vec3(), size), scene.reference, has_plane(scene))
    axes = order * fit.basis * wp.transpose(scene.to_world)
    measures.depth = fit.depth
    measures.extent = fit.extent
    measures.is_occluded = float(fit.is_occluded)
    measures.height = sides.positions[1, 2] + scene.plane[3]
    measures.position = scene.to_world * fit.position
    measures.centre = scene.to_world * (wp.transpose(fit.basis) * (0.5 * (sides.positions[0] + sides.positions[1])))
    measures.size = wp.abs(order * size)
    measures.axes = axes
    measures.symmetry_axis = float(fit.symmetry_axis)
    quaternion = wp.quat_from_matrix(wp.transpose(axes))
    measures.quaternion = wp.vec4(quaternion[0], quaternion[1], quaternion[2], quaternion[3]) * wp.sign(quaternion[3])
    for axis in range(3):
        source = int(wp.argmax(wp.abs(order[axis])))
        end = wp.where(order[axis, source] > 0.0, 0, 1)
        measures.low_sigmas[axis] = sides.sigmas[end, source]
        measures.high_sigmas[axis] = sides.sigmas[1 - end, source]
        if source == fit.symmetry_axis:
            measures.symmetry_axis = float(axis)
    return measures


@wp.kernel
def fit_boxes(
    boxes: wp.array[wp.vec4i],
    scenes: wp.array[Scene],
    grid: Grid,
    samples: Samples,
    fits: wp.array[Fit],
    measures: wp.array[Measures],
) -> None:
    """One thread, because the objects share `samples`. `boxes` are in cells, by label."""
    scene = scenes[0]
    object_count = wp.min(int(scene.object_count), MAX_OBJECTS)
    for index in range(object_count):
        fits[index] = fit_object(grid, scene, wp.uint8(index + 1), boxes[index], samples)
    for index in range(object_count):
        fit = fits[index]
        sides = fit.sides
        if has_plane(scene) and fit.depth > 0.0:
            sides = extend_to_support(sides, find_support(fits, scene, index), get_noise(fit.depth))
        measures[index] = describe_fit(fit, sides, scene)
