"""The selection of the support plane among the candidates, and its state between frames."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ....support.warp_launch import Step, bind_kernel
from ...inference.temporal import RANGE_TIME_CONSTANT_SECONDS
from ...steps.array_types import FloatImage, Vec4Image
from .candidates import (
    CANDIDATE_COUNT,
    SAMPLES,
    PlaneSettings,
    build_candidate_steps,
)
from .refinement import PlaneFit, refine_plane, solve_fit, sum_residuals
from .scoring import (
    BELOW,
    EVIDENCE_COUNT,
    INLIERS,
    LINES,
    MIN_AREA_FRACTION,
    Evidence,
    measure_area,
    read_evidence,
    scan_line,
    score_plane,
)

wp.set_module_options({"enable_backward": False, "max_unroll": 3})  # it compiles sooner, and runs as fast

PREDICTED = wp.constant(CANDIDATE_COUNT)  # the index of the previous frame's plane, after the candidates
# A candidate within these limits of the predicted plane is the same surface.
MIN_MATCH_COSINE = wp.constant(0.985)  # 10 degrees
MAX_MATCH_OFFSET = wp.constant(0.08)  # of the camera's height
# Another plane takes over once it has scored SWITCH_RATIO times as high for SWITCH_SECONDS.
SWITCH_RATIO = wp.constant(3.0)
SWITCH_SECONDS = wp.constant(1.0)
MIN_TABLE_HEIGHT = wp.constant(0.3)  # m: a table over the tracked floor only has to score higher
SEARCH_INTERVAL_SECONDS = wp.constant(0.25)  # while the predicted plane keeps MIN_INLIER_RATIO of its inliers
MIN_INLIER_RATIO = wp.constant(0.95)
TIMEOUT_SECONDS = wp.constant(5.0)  # for a plane that is covered, or supports nothing
MAX_BELOW_INCREASE = wp.constant(0.1)  # of the image: with more new readings beyond it, a plane is gone, not covered


@wp.struct
class PlaneState:
    plane: wp.vec3
    noise: float  # the standard deviation of its inverse depth
    robot_plane: wp.vec4  # the normal and offset in the robot's frame, or 0 without a camera pose
    peak_score: float  # it decays, so that covering the plane does not favour another at once
    below_fraction: float  # when the plane was last visible
    inlier_fraction: float  # at the last search for candidates
    seconds_since_search: float
    unconfirmed_seconds: float
    outscored_seconds: float


@wp.func
def predict_plane(state: PlaneState, frame: PlaneSettings, ema_weight: float) -> wp.vec3:
    if ema_weight >= 1.0:
        return wp.vec3()
    normal = wp.vec3(state.robot_plane[0], state.robot_plane[1], state.robot_plane[2])
    if frame.has_pose == 0 or wp.length_sq(normal) == 0.0:
        return state.plane
    camera_height = wp.dot(normal, frame.position) + state.robot_plane[3]
    return wp.where(camera_height > 0.001, -(wp.transpose(frame.rotation) * normal) / camera_height, wp.vec3())


@wp.func
def compute_elapsed_seconds(ema_weight: float) -> float:
    return -RANGE_TIME_CONSTANT_SECONDS * wp.log(wp.max(1.0 - ema_weight, 1.0e-6))


@wp.kernel
def scan_prediction(
    totals: wp.array2d[int],
    samples: Vec4Image,
    history: wp.array[PlaneState],
    settings: wp.array[PlaneSettings],
    ema_weight: wp.array[float],
) -> None:
    plane = predict_plane(history[0], settings[0], ema_weight[0])
    if wp.length_sq(plane) > 0.0:
        scan_line(plane, samples, wp.tid(), totals[PREDICTED])


@wp.kernel
def schedule_search(
    should_search: wp.array[int], totals: wp.array2d[int], history: wp.array[PlaneState], ema_weight: wp.array[float]
) -> None:
    """The search takes most of the time, and a steady plane seldom needs it."""
    state = history[0]
    evidence = read_evidence(totals[PREDICTED])
    is_due = state.seconds_since_search + compute_elapsed_seconds(ema_weight[0]) > SEARCH_INTERVAL_SECONDS
    is_in_doubt = state.unconfirmed_seconds + state.outscored_seconds > 0.0
    has_changed = (
        measure_area(evidence) < MIN_AREA_FRACTION or evidence[INLIERS] < MIN_INLIER_RATIO * state.inlier_fraction
    )
    should_search[0] = wp.where(is_due or is_in_doubt or has_changed, 1, 0)


@wp.kernel
def scan_candidates(totals: wp.array2d[int], candidates: wp.array[wp.vec3], samples: Vec4Image) -> None:
    index, line = wp.tid()
    if wp.length_sq(candidates[index]) > 0.0:
        scan_line(candidates[index], samples, line, totals[index])


@wp.func
def is_parallel(plane: wp.vec3, other: wp.vec3) -> bool:
    return wp.dot(plane, other) > MIN_MATCH_COSINE * wp.length(plane) * wp.length(other)


@wp.kernel
def select_plane(
    fits: wp.array[PlaneFit],
    totals: wp.array2d[int],
    candidates: wp.array[wp.vec3],
    should_search: wp.array[int],
    history: wp.array[PlaneState],
    settings: wp.array[PlaneSettings],
    ema_weight: wp.array[float],
    expects_table: bool,
) -> None:
    """Also clears `totals` for the next frame."""
    state = history[0]
    frame = settings[0]
    predicted = predict_plane(state, frame, ema_weight[0])
    tracked = predicted
    evidence = read_evidence(totals[PREDICTED])
    best = wp.vec3()
    best_score = float(0.0)
    best_evidence = Evidence()
    for index in range(CANDIDATE_COUNT):
        plane = candidates[index]
        found = read_evidence(totals[index])
        score = score_plane(plane, found, frame, expects_table)
        offset = wp.abs(wp.length(plane) - wp.length(predicted))
        is_match = is_parallel(plane, predicted) and offset < MAX_MATCH_OFFSET * wp.length(plane)
        if is_match and found[INLIERS] > 1.2 * evidence[INLIERS]:  # the camera moved
            tracked = plane
            evidence = found
        if score > best_score:
            best = plane
            best_score = score
            best_evidence = found
    for index in range(CANDIDATE_COUNT + 1):
        for column in range(totals.shape[1]):
            totals[index, column] = 0

    fit = PlaneFit()
    is_kept = wp.length_sq(predicted) > 0.0
    if is_kept:
        seconds = compute_elapsed_seconds(ema_weight[0])
        state.seconds_since_search = wp.where(should_search[0] != 0, 0.0, state.seconds_since_search + seconds)
        state.inlier_fraction = wp.where(should_search[0] != 0, evidence[INLIERS], state.inlier_fraction)
        tracked_score = score_plane(tracked, evidence, frame, expects_table)
        is_visible = measure_area(evidence) >= MIN_AREA_FRACTION
        is_confirmed = tracked_score > 0.0 or (expects_table and is_visible)
        rise = wp.where(is_parallel(best, tracked), 1.0 / wp.length(tracked) - 1.0 / wp.length(best), 0.0)
        is_floor = expects_table and rise < -MIN_TABLE_HEIGHT
        ratio = wp.where(rise > MIN_TABLE_HEIGHT, 1.0, SWITCH_RATIO)
        state.peak_score = wp.max(tracked_score, state.peak_score * wp.exp(-seconds / TIMEOUT_SECONDS))
        is_outscored = is_visible and not is_floor and best_score > ratio * state.peak_score
        state.outscored_seconds = wp.where(is_outscored, state.outscored_seconds + seconds, 0.0)
        state.unconfirmed_seconds = wp.where(is_confirmed, 0.0, state.unconfirmed_seconds + seconds)
        is_gone = not is_visible and evidence[BELOW] > state.below_fraction + MAX_BELOW_INCREASE
        is_expired = state.outscored_seconds > SWITCH_SECONDS or state.unconfirmed_seconds > TIMEOUT_SECONDS
        is_kept = not (is_gone or is_expired)
        state.below_fraction = wp.where(is_visible, evidence[BELOW], state.below_fraction)
        fit.plane = wp.where(is_visible, tracked, predicted)
        fit.predicted = predicted
        fit.is_visible = wp.where(is_visible, 1, 0)
    if not is_kept:
        state = PlaneState()
        state.peak_score = best_score
        state.below_fraction = best_evidence[BELOW]
        state.inlier_fraction = best_evidence[INLIERS]
        fit.plane = best
        fit.predicted = wp.vec3()
        fit.is_visible = wp.where(best_score > 0.0, 1, 0)
    fits[0] = fit
    history[0] = state


@wp.kernel
def update_plane(
    output: FloatImage,
    fits: wp.array[PlaneFit],
    moments: wp.array[wp.mat44],
    history: wp.array[PlaneState],
    settings: wp.array[PlaneSettings],
    ema_weight: wp.array[float],
) -> None:
    """Averages changes within the noise over time, and follows larger ones at once."""
    state = history[0]
    frame = settings[0]
    fit, rays = solve_fit(fits[0], moments)
    if wp.length_sq(fit.predicted) > 0.0:
        change = fit.plane - fit.predicted
        weight = wp.min(ema_weight[0] + wp.dot(change, rays * change) / (fit.noise * fit.noise), 1.0)
        fit.plane = fit.predicted + change * weight
        fit.noise = wp.lerp(state.noise, fit.noise, ema_weight[0] * float(fit.is_visible))
    normal = -wp.normalize(fit.plane)
    offset = wp.where(wp.length_sq(fit.plane) > 0.0, 1.0 / wp.length(fit.plane), 0.0)
    up = frame.rotation * normal
    state.plane = fit.plane
    state.noise = fit.noise
    state.robot_plane = wp.vec4(up[0], up[1], up[2], offset - wp.dot(up, frame.position)) * float(frame.has_pose)
    history[0] = state
    fits[0] = fit
    for axis in range(3):
        output[0, axis] = normal[axis]
    output[0, 3] = offset


def build_tracking_steps(
    output: wp.array,
    fits: wp.array,
    samples: wp.array,
    history: wp.array,
    settings: wp.array,
    ema_weight: wp.array,
    expects_table: bool,
) -> list[Step]:
    """The steps update `history`, so they must run in frame order. They write the plane to `fits` and `output`."""
    totals = wp.zeros((CANDIDATE_COUNT + 1, EVIDENCE_COUNT), dtype=int, device=samples.device)
    moments = wp.zeros(SAMPLES, dtype=wp.mat44, device=samples.device)
    candidates = wp.zeros(CANDIDATE_COUNT, dtype=wp.vec3, device=samples.device)
    should_search = wp.zeros(1, dtype=int, device=samples.device)
    state = history, settings, ema_weight
    summing_step = bind_kernel(sum_residuals, SAMPLES, moments, samples, fits)
    return [
        bind_kernel(scan_prediction, 2 * LINES, totals, samples, *state),
        bind_kernel(schedule_search, 1, should_search, totals, history, ema_weight),
        *build_candidate_steps(samples, candidates, should_search),
        bind_kernel(scan_candidates, (CANDIDATE_COUNT, 2 * LINES), totals, candidates, samples),
        bind_kernel(select_plane, 1, fits, totals, candidates, should_search, *state, expects_table),
        summing_step,
        bind_kernel(refine_plane, 1, fits, moments),
        summing_step,
        bind_kernel(update_plane, 1, output, fits, moments, *state),
    ]
