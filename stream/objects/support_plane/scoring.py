"""The evidence that a plane supports the objects, as opposed to a wall, the floor under a table or the top of a box."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportInvalidTypeForm=false

import warp as wp

from ...steps.array_types import Vec4Image
from .candidates import OUTSIDE_WORKSPACE, SAMPLES, PlaneSettings, compute_tolerance, evaluate_plane

wp.set_module_options({"enable_backward": False})

LINES = wp.constant(SAMPLES // 2)  # every other row and column of samples is scanned
FIXED_POINT = wp.constant(64.0)  # integer sums do not depend on the order of atomic additions
MIN_AREA_FRACTION = wp.constant(0.012)  # of the image
MIN_SUPPORT_FRACTION = wp.constant(0.002)
# A sample between these heights in metres changes from evidence for a plane to evidence for a table above it.
LOW_HEIGHT = wp.constant(0.2)
HIGH_HEIGHT = wp.constant(0.4)
NEAR_HEIGHT = wp.constant(0.15)  # m: a person's chest is farther from a wall
NON_SALIENT_WEIGHT = wp.constant(0.1)
MAX_NON_SALIENT_RUN = wp.constant(3.0)  # samples: a wide thing that is not salient may be a low table

# The columns of a plane's evidence. A sample is enclosed if its row or column has inliers on both sides of it.
INLIERS = wp.constant(0)
BELOW = wp.constant(1)
SALIENT_BELOW = wp.constant(2)
SALIENT_ABOVE = wp.constant(3)
SALIENT_NEAR = wp.constant(4)  # above it by less than NEAR_HEIGHT
HIGH = wp.constant(5)  # enclosed, high and not salient
JUST_BELOW = wp.constant(6)  # by up to three times the tolerance
SUPPORT = wp.constant(7)  # enclosed and low: in rows, and in columns
AREA = wp.constant(9)  # inliers that follow an inlier and are not salient: in rows, and in columns
EVIDENCE_COUNT = wp.constant(11)
Evidence = wp.types.vector(EVIDENCE_COUNT, float)


@wp.func
def ramp(value: float, start: float, end: float) -> float:
    """0 at `start` and 1 at `end`."""
    return wp.clamp((value - start) * (1.0 / (end - start)), 0.0, 1.0)


@wp.func
def scan_line(plane: wp.vec3, samples: Vec4Image, line: int, totals: wp.array[int]) -> None:
    """Adds the evidence of a row, or of a column if `line` is at least LINES, to `totals`."""
    is_row = line < LINES
    cells = wp.array(ptr=samples.ptr, shape=(SAMPLES * SAMPLES,), dtype=wp.vec4)
    first = wp.where(is_row, 2 * line * SAMPLES, 2 * (line - LINES))
    stride = wp.where(is_row, 2, 2 * SAMPLES)
    inverse_distance = wp.length(plane)
    inliers, area, was_inlier = float(0.0), float(0.0), float(0.0)
    below = wp.vec3()  # all, salient, and just below
    salient = wp.vec2()  # above, and near
    pending = wp.vec3()  # since the last inlier: low and salient, high, and low
    enclosed = wp.vec2()  # low, and high
    for step in range(LINES):
        sample = cells[first + step * stride]
        level = sample[3]
        if sample[2] > 0.0 and level != OUTSIDE_WORKSPACE:
            residual = sample[2] - evaluate_plane(plane, sample[0], sample[1])
            tolerance = compute_tolerance(sample[2], inverse_distance)
            if residual > tolerance:
                height = residual / (sample[2] * inverse_distance)
                highness = ramp(height, LOW_HEIGHT, HIGH_HEIGHT)
                pending += wp.vec3((1.0 - highness) * level, highness * (1.0 - level), 1.0 - highness)
                salient += wp.vec2(level, wp.where(height < NEAR_HEIGHT, level, 0.0))
            elif residual < -tolerance:
                below += wp.vec3(1.0, level, wp.where(residual > -3.0 * tolerance, 1.0, 0.0))
            else:
                if inliers > 0.0:
                    low = pending[0] + NON_SALIENT_WEIGHT * wp.min(pending[2], MAX_NON_SALIENT_RUN)
                    enclosed += wp.vec2(low, pending[1])
                pending = wp.vec3()
                inliers += 1.0
                area += was_inlier * (1.0 - 0.9 * level)
            was_inlier = wp.where(wp.abs(residual) > tolerance, 0.0, 1.0)
    direction = wp.where(is_row, 0, 1)
    wp.atomic_add(totals, SUPPORT + direction, int(FIXED_POINT * enclosed[0]))
    wp.atomic_add(totals, AREA + direction, int(FIXED_POINT * area))
    if is_row:
        sums = wp.vector(inliers, below[0], below[1], salient[0], salient[1], enclosed[1], below[2])
        for column in range(SUPPORT):
            wp.atomic_add(totals, column, int(FIXED_POINT * sums[column]))


@wp.func
def read_evidence(totals: wp.array[int]) -> Evidence:
    """As fractions of the image."""
    evidence = Evidence()
    for column in range(EVIDENCE_COUNT):
        evidence[column] = float(totals[column]) / (FIXED_POINT * float(LINES * LINES))
    return evidence


@wp.func
def measure_area(evidence: Evidence) -> float:
    """Excludes the strips in which the plane crosses other surfaces, which have as many samples just below them."""
    return wp.min(evidence[AREA], evidence[AREA + 1]) - evidence[JUST_BELOW]


@wp.func
def score_plane(plane: wp.vec3, evidence: Evidence, frame: PlaneSettings, expects_table: bool) -> float:
    """Higher is better, and 0 rejects the plane."""
    area = measure_area(evidence)
    if area < MIN_AREA_FRACTION:
        return 0.0
    normal = -wp.normalize(plane)
    # An upright camera sees a table's normal between the image's up direction and the direction towards itself.
    alignment = wp.length(wp.vec2(wp.min(normal[1], 0.0), wp.min(normal[2], 0.0)))
    uprightness = ramp(-normal[1], 0.3, 0.6) * ramp(alignment, 0.7, 0.9)
    prior = 0.05 + 0.25 * ramp(alignment, 0.85, 0.98) + 0.7 * uprightness
    if frame.has_pose != 0:
        levelness = ramp(wp.dot(frame.rotation[2], normal), 0.85, 0.95)
        prior = wp.max(levelness, 0.1 * prior)
        uprightness = wp.max(levelness, uprightness)
    if uprightness < 0.5:
        # It may be a wall. Items are enclosed by a table or near it, and a person before a wall is neither.
        support = wp.min(evidence[SUPPORT], evidence[SUPPORT + 1])
        salient = evidence[SALIENT_ABOVE] + evidence[SALIENT_BELOW]
        required = 0.5 * salient + MIN_SUPPORT_FRACTION
        if alignment > 0.9:  # as from a camera that looks down
            support = wp.max(support, 0.5 * evidence[SALIENT_NEAR])
            required = 0.2 * salient + wp.where(expects_table, -MIN_SUPPORT_FRACTION, MIN_SUPPORT_FRACTION)
        if support < required:
            return 0.0
    supported = 0.5 * (evidence[SUPPORT] + evidence[SUPPORT + 1]) + MIN_SUPPORT_FRACTION
    contradiction = 0.1 * evidence[HIGH] + evidence[SALIENT_BELOW]
    return prior * wp.sqrt(area) * supported * supported / (supported + contradiction)
