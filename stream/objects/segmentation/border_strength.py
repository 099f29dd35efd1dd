"""The strength of the border between two regions. They are separate objects if it reaches 1."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import numpy as np
import warp as wp

from . import fragment_tables as columns
from .blocks import BLOCK_ANGLE
from .fragment_tables import LEVELS

wp.set_module_options({"enable_backward": False})

TYPICAL_THICKNESS = wp.constant(10.0)  # blocks of the smaller region for each block of the border
ITEM_SIZE_M = wp.constant(0.25)  # the square root of the visible area of a large item on a table
DEFAULT_INVERSE_DEPTH = wp.constant(0.7)  # 1/m, for regions without a reading
DARK_LEVEL = wp.constant(40.0)  # of the sum of a colour's channels, below which its hue is noise
FULL_COLOUR_CHANGE = wp.constant(0.33)  # between two chromaticities
MIN_FRONT_FRACTION = wp.constant(0.25)  # of an object's outline, that is in front of its surroundings
MIN_BACKGROUND_STEP = wp.constant(0.5)  # the mean step from an object to the background that its mask covers
MAX_BACKGROUND_BOUNDARY = wp.constant(0.1)  # the mean of the boundary map there

RegionRow = wp.array[wp.int64]
BorderRow = wp.array[int]


@wp.struct
class EdgeWeights:
    boundary: float
    interior: float  # the fraction of the boundary map inside the regions that is subtracted from it
    confirmed_by_depth: float
    confirmed_by_colour: float
    step: float
    crease: float
    gap: float  # the fraction of the border that the mask does not cover
    convexity: float  # the evidence is cancelled where the surface's convexity times this reaches 1
    thickness_exponent: float
    size_exponent: float
    neck: float
    full_step: float
    sliver_thickness: float  # below it, a full step has less weight


def create_weights(**fields: float) -> np.ndarray:
    """The floats of one `EdgeWeights`. Omitted fields are 0."""
    record = np.zeros(1, EdgeWeights.numpy_dtype())
    for name, value in fields.items():
        record[name] = value
    return record.view(np.float32)


# Tuned on rendered scenes, and to real frames of separate objects, robot arms and people.
WITH_BOUNDARIES = create_weights(
    boundary=1.1,
    interior=0.35,
    confirmed_by_depth=1.1,
    confirmed_by_colour=1.1,
    step=0.4,
    crease=0.45,
    gap=0.7,
    convexity=1.5,
    thickness_exponent=0.25,
    size_exponent=1.0,
    neck=0.6,
    full_step=1.1,
    sliver_thickness=5.0,
)
GEOMETRY_ONLY = create_weights(
    step=1.1,
    crease=1.8,
    gap=1.0,
    convexity=0.8,
    thickness_exponent=0.3,
    size_exponent=1.25,
    neck=0.6,
    full_step=1.3,
    sliver_thickness=5.0,
)


@wp.func
def compute_border_mean(border: BorderRow, column: int) -> float:
    return float(border[column]) / (float(border[columns.LENGTH]) * LEVELS)


@wp.func
def compute_interior_mean(region: RegionRow) -> float:
    return float(region[columns.INTERIOR_SUM]) / (float(region[columns.BLOCK_SUM]) * LEVELS)


@wp.func
def compute_chromaticity(region: RegionRow) -> wp.vec3:
    colour = wp.vec3(float(region[columns.RED_SUM]), float(region[columns.GREEN_SUM]), float(region[columns.BLUE_SUM]))
    return colour / (colour[0] + colour[1] + colour[2] + DARK_LEVEL * float(region[columns.BLOCK_SUM]))


@wp.func
def compute_width(region: RegionRow) -> float:
    """In blocks: the width of a strip, or about the radius of a disc."""
    size = float(region[columns.BLOCK_SUM])
    return 2.0 * size / wp.max(float(region[columns.OUTLINE_LENGTH]), 4.0 * wp.sqrt(size))


@wp.func
def compute_size_m(first: RegionRow, second: RegionRow) -> float:
    """The square root of the visible area of both regions."""
    reading_count = float(first[columns.READING_COUNT] + second[columns.READING_COUNT])
    inverse_sum = float(first[columns.INVERSE_DEPTH_SUM] + second[columns.INVERSE_DEPTH_SUM]) / LEVELS
    distance = (reading_count + 1.0) / (inverse_sum + DEFAULT_INVERSE_DEPTH)
    return wp.sqrt(float(first[columns.BLOCK_SUM] + second[columns.BLOCK_SUM])) * BLOCK_ANGLE * distance


@wp.func
def compute_strength(first: RegionRow, second: RegionRow, border: BorderRow, weights: EdgeWeights) -> float:
    step, crease = compute_border_mean(border, columns.STEP_SUM), compute_border_mean(border, columns.CREASE_SUM)
    gap, length = compute_border_mean(border, columns.GAP_SUM), float(border[columns.LENGTH])

    # In clutter the map is high everywhere, so a boundary must stand out from the interiors.
    interior = wp.max(compute_interior_mean(first), compute_interior_mean(second))
    boundary = wp.max(compute_border_mean(border, columns.BOUNDARY_SUM) - weights.interior * interior, 0.0)
    colour_change = wp.min(
        wp.length(compute_chromaticity(first) - compute_chromaticity(second)) / FULL_COLOUR_CHANGE, 1.0
    )
    confirmation = weights.confirmed_by_depth * wp.max(step, crease) + weights.confirmed_by_colour * colour_change
    evidence = weights.boundary * boundary + confirmation * wp.sqrt(boundary)
    evidence += wp.max(weights.step * step, weights.crease * crease) + weights.gap * gap
    evidence *= wp.max(1.0 - weights.convexity * wp.max(compute_border_mean(border, columns.CONVEXITY_SUM), 0.0), 0.0)

    # A sliver along a border is seldom an object. People and robots are large, and have edges between their parts.
    thickness = float(wp.min(first[columns.BLOCK_SUM], second[columns.BLOCK_SUM])) / length
    evidence *= wp.pow(thickness / TYPICAL_THICKNESS, weights.thickness_exponent)
    evidence *= wp.pow(wp.min(ITEM_SIZE_M / compute_size_m(first, second), 1.0), weights.size_exponent)

    # Whatever their size, two regions are apart if they barely touch, or if a step runs along their whole border.
    neck = weights.neck * wp.min(compute_width(first), compute_width(second)) / wp.max(length * (1.0 - gap), 1.0)
    full_step = weights.full_step * step * wp.min(thickness / weights.sliver_thickness, 1.0)
    return wp.max(evidence, wp.max(neck, full_step))


@wp.func
def is_background(region: RegionRow, front: RegionRow, border: BorderRow, sign: float) -> bool:
    """Background inside the mask lies behind an object, and continues outside. `sign` is 1 if `front` is the first."""
    if sign * compute_border_mean(border, columns.SIGNED_STEP_SUM) < MIN_BACKGROUND_STEP:
        return False
    if compute_border_mean(border, columns.BOUNDARY_SUM) > MAX_BACKGROUND_BOUNDARY:
        return False
    outline, length = float(region[columns.OUTLINE_LENGTH]), float(border[columns.LENGTH])
    if outline == 0.0:  # it is seen through the object if their border is long enough to enclose it
        return length >= 4.0 * wp.sqrt(float(region[columns.BLOCK_SUM]))
    is_poster = region[columns.AREA] > front[columns.AREA] and outline > 2.0 * length
    return float(region[columns.FRONT_LENGTH]) <= MIN_FRONT_FRACTION * outline and not is_poster
