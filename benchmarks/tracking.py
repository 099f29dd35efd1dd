"""Scores of tracking and following: id switches, IDF1, wrong locks and the error of velocities."""

import math
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import replace
from itertools import pairwise
from typing import Any, NamedTuple

import cv2
import numpy as np

from ..stream import Frame, SaliencyStream
from ..stream.objects import SalientObject, Target, Tracker
from ..stream.objects.geometry import measure_objects
from ..stream.objects.instances import MAX_OBJECTS, Instances
from ..stream.objects.segmentation.extraction import MIN_AREA_FRACTION
from ..stream.objects.segmentation.segmenter import GRID_SHAPE
from ..training.assignment import solve_assignment
from .tabletop import Rendering
from .tracking_scenes import SCENARIOS, TARGET_ID, Scenario, create_scenario

FPS, SIZE = 10, (320, 240)
MIN_IOU = 0.5
PANEL_METRES = 0.5


class Truth(NamedTuple):
    instance_ids: np.ndarray
    velocities: dict[int, Any]  # by id


class Output(NamedTuple):
    """The fields of a `Result` that are scored."""

    labels: np.ndarray
    objects: list[SalientObject]
    target: Target | None


class Scores(NamedTuple):
    """Counts over frames, so that sequences can be added."""

    true_count: int = 0
    object_count: int = 0
    identified_count: int = 0  # objects that match the true object to which their id is assigned
    switch_count: int = 0
    target_count: int = 0  # frames in which an object matches the target
    followed_count: int = 0  # those in which it is also the tracked target
    wrong_lock_count: int = 0  # frames in which the tracked target is something else
    velocity_errors: tuple[float, ...] = ()

    @property
    def idf1(self) -> float:
        """As Ristani et al. (2016) define it."""
        return 2 * self.identified_count / max(self.true_count + self.object_count, 1)


def add_scores(scores: Iterable[Scores]) -> Scores:
    return Scores._make(sum(values[1:], values[0]) for values in zip(*scores, strict=True))


def score_sequence(outputs: Iterable[Output], truths: Iterable[Truth]) -> Scores:
    """An object matches a true one if their masks' IoU exceeds 0.5, so each has at most one match."""
    frames, last_ids, pair_counts = [], {}, Counter()
    for (labels, objects, target), truth in zip(outputs, truths, strict=True):
        true_areas = np.bincount(truth.instance_ids.ravel(), minlength=TARGET_ID + 1)
        true_ids = [i for i in range(1, len(true_areas)) if true_areas[i] >= MIN_AREA_FRACTION * labels.size]
        followed_id = target.id if target and target.state == "tracked" else None
        matches, is_wrong_lock = {}, False
        for item in objects:
            overlaps = np.bincount(truth.instance_ids[labels == item.id], minlength=len(true_areas))
            ious = overlaps / (item.area + true_areas - overlaps)
            matches |= {true_id: item for true_id in true_ids if ious[true_id] > MIN_IOU}
            if item.id == followed_id:  # a part of the target, or a group that includes it, is not wrong
                is_wrong_lock = bool(2 * overlaps[TARGET_ID] <= min(item.area, true_areas[TARGET_ID]))
        switch_count = sum(last_ids.get(true_id, item.id) != item.id for true_id, item in matches.items())
        last_ids |= {true_id: item.id for true_id, item in matches.items()}
        pair_counts.update((true_id, item.id) for true_id, item in matches.items())
        velocities = ((item.velocity_mps, truth.velocities.get(true_id)) for true_id, item in matches.items())
        errors = tuple(math.dist(a, b) for a, b in velocities if a is not None and b is not None)
        is_followed = TARGET_ID in matches and matches[TARGET_ID].id == followed_id
        lock_counts = int(TARGET_ID in matches), int(is_followed), int(is_wrong_lock)
        frames.append(Scores(len(true_ids), len(objects), 0, switch_count, *lock_counts, errors))
    rows, columns = ({pair[axis] for pair in pair_counts} for axis in (0, 1))
    counts = np.reshape([pair_counts[row, column] for row in rows for column in columns], (len(rows), len(columns)))
    return add_scores(frames)._replace(identified_count=sum(int(counts[pair]) for pair in solve_assignment(-counts)))


def measure_tracking(
    create_stream: Callable[..., SaliencyStream] = SaliencyStream, seeds: Sequence[int] = (0, 1, 2)
) -> Iterator[tuple[str, dict[str, Scores]]]:
    """Each scenario's scores with true labels, with true labels but no depth, and through the whole pipeline."""
    for name in SCENARIOS:
        rows = [score_scenario(create_scenario(name, seed), create_stream) for seed in seeds]
        yield name, {mode: add_scores(row[mode] for row in rows) for mode in rows[0]}


def score_scenario(scenario: Scenario, create_stream: Callable[..., SaliencyStream]) -> dict[str, Scores]:
    renderings = list(scenario.render_frames(FPS, SIZE))
    frames, truths = [rendering.frame for rendering in renderings], list(describe_truths(renderings))
    labels, pixel = [label_parts(scenario, rendering) for rendering in renderings], find_target_pixel(truths[0])
    outputs = {
        "true labels": track_labels(frames, labels, pixel),
        "no depth": track_labels([replace(frame, depth=None) for frame in frames], labels, pixel),
        "pipeline": track_stream(create_stream(frames, outputs=["objects"], scene="table", follow=pixel)),
    }
    return {mode: score_sequence(sequence, truths) for mode, sequence in outputs.items()}


def describe_truths(renderings: Sequence[Rendering]) -> Iterator[Truth]:
    """Velocities are differences from the previous frame, in the coordinates of the results."""
    yield Truth(renderings[0].instance_ids, {})
    for before, after in pairwise(renderings):
        seconds = (after.frame.timestamp or 0) - (before.frame.timestamp or 0)
        positions = ((i, solid.pose.position, before.solids[i].pose.position) for i, solid in after.solids.items())
        yield Truth(after.instance_ids, {i: np.subtract(end, start) / seconds for i, end, start in positions})


def find_target_pixel(truth: Truth) -> tuple[float, float]:
    y, x = np.argwhere(truth.instance_ids == TARGET_ID).mean(axis=0).tolist()
    return x, y


def label_parts(scenario: Scenario, rendering: Rendering) -> np.ndarray:
    """True labels with two faults of any segmentation: each connected part is an object, and some objects merge."""
    instance_ids, (start, end) = rendering.instance_ids, scenario.merged_seconds
    is_merged, labels = start < (rendering.frame.timestamp or 0) < end, np.zeros(instance_ids.shape, np.int32)
    for instance_id in np.unique(instance_ids[instance_ids > 0]):
        parts = cv2.connectedComponents((instance_ids == instance_id).view(np.uint8))[1]
        labels = np.where(parts > 0, parts + labels.max(), labels)
    if is_merged:
        labels[np.isin(instance_ids, (TARGET_ID, TARGET_ID + 1))] = labels.max() + 1
    return labels


def measure_labels(labels: np.ndarray, frame: Frame) -> tuple[list[SalientObject], Instances]:
    """The tracker's input for an integer image of labels. `frame` has aligned uint16 depth, or none."""
    areas = np.bincount(labels.ravel())
    kept = [label for label in np.argsort(-areas) if label and areas[label] >= MIN_AREA_FRACTION * labels.size]
    kept, lookup = kept[:MAX_OBJECTS], np.zeros(len(areas), np.uint8)
    lookup[kept] = range(1, len(kept) + 1)
    rectangles = (cv2.boundingRect((labels == label).view(np.uint8)) for label in kept)
    boxes = [(x, y, x + width, y + height) for x, y, width, height in rectangles]
    depth = np.zeros(labels.shape, np.float32) if frame.depth is None else frame.depth * np.float32(frame.depth_scale)
    images = lookup[labels], depth, frame.rgb
    grid_labels, grid_depth, grid_rgb = (
        cv2.resize(i, GRID_SHAPE, interpolation=cv2.INTER_NEAREST_EXACT) for i in images
    )
    instances = Instances(
        images[0], boxes, areas[kept].tolist(), [1.0] * len(kept), grid_labels, grid_depth, grid_rgb, None
    )
    return measure_objects(instances, frame, lambda: depth), instances


def track_labels(frames: Iterable[Frame], labels: Iterable[np.ndarray], selector: Any) -> Iterator[Output]:
    tracker = Tracker()
    tracker.follow(selector)
    for frame, frame_labels in zip(frames, labels, strict=True):
        objects, instances = measure_labels(frame_labels, frame)
        objects, target = tracker.track(objects, instances, frame, 0)
        ids = np.zeros(256, np.uint16)
        ids[[item.label for item in objects]] = [item.id for item in objects]
        yield Output(ids[instances.labels], objects, target)


def track_stream(stream: SaliencyStream) -> Iterator[Output]:
    with stream:
        yield from (Output(result.labels, result.objects, result.target) for result in stream)


def score_recording(
    frames: Sequence[Frame],
    create_stream: Callable[..., SaliencyStream] = SaliencyStream,
    seeds: Iterable[int] = range(4),
) -> Scores:
    """Hides a recording's largest object behind a pasted panel for two thirds of its length, once for each seed.

    `frames` have aligned uint16 depth, and are replayed at `FPS`. The truth is that object's mask without the panel.
    """
    frames = [replace(frame, timestamp=index / FPS) for index, frame in enumerate(frames)]
    masks = [labels == objects[0].id for labels, objects, _ in track_stream(create_stream(frames, outputs=["objects"]))]
    scores = []
    for seed in seeds:
        occluded, truths = zip(*paste_occluder(frames, masks, seed), strict=True)
        outputs = track_stream(create_stream(list(occluded), outputs=["objects"], follow=find_target_pixel(truths[0])))
        scores.append(score_sequence(map(_remove_unlabelled_objects, outputs, truths), truths))
    return add_scores(scores)


def paste_occluder(frames: Sequence[Frame], masks: Sequence[np.ndarray], seed: int) -> Iterator[tuple[Frame, Truth]]:
    """A textured panel slides over `masks` and then away, in colour and in depth. `seed` selects the two sides."""
    rng, (height, image_width) = np.random.default_rng(seed), masks[0].shape
    left, _, width, _ = cv2.boundingRect(np.any(masks, axis=0).view(np.uint8))
    patches = (rng.integers(40, 215, 3) + rng.integers(-40, 40, (8, 8, 3))).astype(np.uint8)
    panel, sides = cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC), (-width, image_width)
    keyframes = np.array([0.04, 0.15, 0.83, 0.94]) * len(frames), (sides[seed % 2], left, left, sides[seed // 2 % 2])
    for index, (frame, mask) in enumerate(zip(frames, masks, strict=True)):
        panel_columns = np.arange(image_width) - round(np.interp(index, *keyframes))
        is_covered = (panel_columns >= 0) & (panel_columns < width)
        rgb, depth = frame.rgb.copy(), np.array(frame.depth)
        rgb[:, is_covered], depth[:, is_covered] = panel[:, panel_columns[is_covered]], PANEL_METRES / frame.depth_scale
        yield replace(frame, rgb=rgb, depth=depth), Truth(TARGET_ID * (mask & ~is_covered), {})


def _remove_unlabelled_objects(output: Output, truth: Truth) -> Output:
    """Keeps the tracked target and the objects that are mostly on a true one."""
    labels, objects, target = output
    overlaps = np.bincount(labels[truth.instance_ids > 0], minlength=labels.max() + 1)
    followed_id = target.id if target and target.state == "tracked" else None
    kept = [item for item in objects if item.id == followed_id or 2 * overlaps[item.id] > item.area]
    return output._replace(objects=kept)
