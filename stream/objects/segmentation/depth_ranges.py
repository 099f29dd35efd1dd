"""Each object's range of distances, which separates it from the background that its mask covers."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false
# pyright: reportReturnType=false

import math

import numpy as np
import warp as wp

from ....calibration.depth import NO_READING
from ....support.warp_launch import bind_kernel, get_row, run_steps, wrap_host_array
from ...steps.array_types import ByteImage, FloatImage
from ..instances import MAX_OBJECTS
from .blocks import GRID_SIDE, has_nonzero
from .fragment_tables import BEHIND_RATIO

wp.set_module_options({"enable_backward": False})

BIN_COUNT = wp.constant(512)
BIN_WIDTH = wp.constant(math.log(1.015))  # so that the bins cover 5 cm to 100 m
FIRST_BIN_METRES = wp.constant(0.05)
MAX_GAP = wp.constant(2)  # bins between two that belong to one cluster
SAMPLE_STEP = wp.constant(2)  # cells
RIM_WIDTH = wp.constant(6)  # cells
DENSE_FRACTION = wp.constant(0.004)  # of an object's samples, in a bin of a cluster
MIN_CLUSTER_FRACTION = wp.constant(0.05)
MIN_BEHIND_FRACTION = wp.constant(0.25)  # of a cluster's surroundings, that must lie behind it

# A bin counts its samples, their neighbours outside the mask, and those of the neighbours that are not level with them.
Histograms = wp.array2d[wp.vec3i]


@wp.kernel
def count_samples(labels: ByteImage, depth: FloatImage, histograms: Histograms) -> None:
    y = wp.tid() * SAMPLE_STEP
    values, distances = get_row(labels, y), get_row(depth, y)
    if not has_nonzero(values, 0, GRID_SIDE):
        return
    for x in range(0, GRID_SIDE, SAMPLE_STEP):
        z = distances[x]
        if values[x] != wp.uint8(0) and z > 0.0:
            counts = wp.vec3i(1, 0, 0)
            for direction in range(4):
                v = wp.clamp(y + RIM_WIDTH * (direction % 2) * (direction - 2), 0, GRID_SIDE - 1)
                u = wp.clamp(x + RIM_WIDTH * (1 - direction % 2) * (direction - 1), 0, GRID_SIDE - 1)
                if get_row(labels, v)[u] == wp.uint8(0):
                    outside = get_row(depth, v)[u]
                    counts += wp.vec3i(0, 1, wp.where(outside == 0.0 or outside > z * BEHIND_RATIO, 1, 0))
            index = wp.clamp(int(wp.log(z / FIRST_BIN_METRES) * (1.0 / BIN_WIDTH)), 0, BIN_COUNT - 1)
            bins = get_row(histograms, int(values[x]) - 1)
            bins[index] = bins[index] + counts


@wp.func
def sum_cluster(bins: wp.array[wp.vec3i], first: int, min_count: int) -> tuple[int, wp.vec3i]:
    """The last bin and the counts of the cluster of bins with at least `min_count` samples that starts at `first`."""
    last, index, counts = int(first), int(first), wp.vec3i()
    while index < wp.min(last + MAX_GAP + 1, BIN_COUNT):
        if bins[index][0] >= min_count:
            last = index
            counts += bins[index]
        index += 1
    return last, counts


@wp.kernel
def select_clusters(histograms: Histograms, ranges: wp.array2d[float]) -> None:
    """An object is the clusters that are in front of their surroundings, or else its largest one."""
    label = wp.tid()
    bins, total = get_row(histograms, label), int(0)
    for index in range(BIN_COUNT):
        total += bins[index][0]
    min_count = int(DENSE_FRACTION * float(total)) + 1
    near, far, first = int(BIN_COUNT), int(-1), wp.where(total > 0, 0, BIN_COUNT)
    largest_first, largest_last, largest = int(0), int(0), wp.vec3i()
    while first < BIN_COUNT:
        if bins[first][0] >= min_count:
            last, counts = sum_cluster(bins, first, min_count)
            is_in_front = float(counts[2]) > MIN_BEHIND_FRACTION * float(counts[1])
            if is_in_front and float(counts[0]) >= MIN_CLUSTER_FRACTION * float(total):
                near, far = wp.min(near, first), last
            if counts[0] > largest[0]:
                largest_first, largest_last, largest = first, last, counts
            first = last
        first += 1
    # A poster has no depth edge either, but is wider than a rim. What is seen through an object has no surroundings.
    is_wide = 2 * largest[1] < largest[0] and (largest[1] > 0 or largest_first < near)
    if far < 0 or is_wide:
        near, far = wp.min(near, largest_first), wp.max(far, largest_last)
    for index in range(near - 1, -1, -1):  # an arm that reaches forward has few samples at each distance
        if bins[index][0] > 0 and near - index <= 2 * MAX_GAP:
            near = index
    ranges[label, 0] = wp.where(
        largest[0] > 0 and near > 1, FIRST_BIN_METRES * wp.exp(float(near - 1) * BIN_WIDTH), 0.0
    )
    is_bounded = largest[0] > 0 and far < BIN_COUNT - 1
    ranges[label, 1] = wp.where(is_bounded, FIRST_BIN_METRES * wp.exp(float(far + 2) * BIN_WIDTH), NO_READING)
    if total > 0:
        for index in range(BIN_COUNT):
            bins[index] = wp.vec3i()


@wp.kernel
def clear_background(labels: ByteImage, depth: FloatImage, ranges: wp.array2d[float]) -> None:
    y = wp.tid()
    values, distances = get_row(labels, y), get_row(depth, y)
    if not has_nonzero(values, 0, GRID_SIDE):
        return
    for x in range(GRID_SIDE):
        if values[x] != wp.uint8(0):
            z, bounds = distances[x], get_row(ranges, int(values[x]) - 1)
            if z > 0.0 and (z < bounds[0] or z > bounds[1]):
                values[x] = wp.uint8(0)


class BackgroundRemover:
    """The bound kernels, for one thread at a time. Binding them would cost more than copying the grid."""

    def __init__(self) -> None:
        self._labels, self._depth = (np.empty((GRID_SIDE, GRID_SIDE), dtype) for dtype in (np.uint8, np.float32))
        self._ranges = np.empty((MAX_OBJECTS, 2), np.float32)
        labels, depth, ranges = map(wrap_host_array, (self._labels, self._depth, self._ranges))
        histograms = wp.zeros((MAX_OBJECTS, BIN_COUNT), dtype=wp.vec3i, device="cpu")
        self._steps = [
            bind_kernel(count_samples, GRID_SIDE // SAMPLE_STEP, labels, depth, histograms),
            bind_kernel(select_clusters, MAX_OBJECTS, histograms, ranges),
            bind_kernel(clear_background, GRID_SIDE, labels, depth, ranges),
        ]

    def remove(self, grid_labels: np.ndarray, grid_depth: np.ndarray, label_count: int) -> list[tuple[float, float]]:
        """Returns each label's near and far metres, and zeroes the labels of the readings outside them."""
        self._labels[:], self._depth[:] = grid_labels, grid_depth
        run_steps(self._steps)
        grid_labels[:] = self._labels
        return [(near, far) for near, far in self._ranges[:label_count].tolist()]
