"""Each object's colour histogram, and the sides on which it is occluded, from the grid of the instance segmentation."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import math
from collections.abc import Sequence

import numpy as np
import warp as wp

from ....support.warp_launch import bind_kernel, get_row, wrap_host_array
from ..instances import MAX_OBJECTS, Instances
from ..salient_object import SalientObject
from ..segmentation.segmenter import GRID_SHAPE
from .observation import MIN_DEPTH_STEP

wp.set_module_options({"enable_backward": False, "max_unroll": 3})

# The histogram's axes are the fractions of red and green, which shading does not change, and the log of the intensity.
CHROMA_BINS, INTENSITY_BINS = 16, 6
BIN_COUNT = CHROMA_BINS * CHROMA_BINS * INTENSITY_BINS
DARK_OFFSET = 10.0  # added to each channel, so that noise gives black no hue
SAMPLES_PER_SIDE = 12
EDGE_BAND = 0.15  # the fraction of a box within which an outline counts as that side
EDGE_CELLS = 3  # the masks and depth disagree by less than this number of cells
MIN_OCCLUDED_FRACTION = 0.3  # of a side's samples


@wp.func
def compute_spline_weights(position: float, bin_count: int) -> tuple[int, wp.vec3]:
    """The first of three bins, and their quadratic B-spline weights. `position` is from 0 to 1."""
    scaled = wp.clamp(position, 0.0, 0.999) * float(bin_count - 2)
    t = scaled - wp.floor(scaled)
    return int(scaled), wp.vec3(0.5 * (1.0 - t) * (1.0 - t), 0.5 + t - t * t, 0.5 * t * t)


@wp.func
def add_colour(histogram: wp.array[float], colour: wp.vec3ub) -> None:
    shifted = wp.vec3(colour) + wp.vec3(DARK_OFFSET)
    total = shifted[0] + shifted[1] + shifted[2]
    intensity = wp.log(total / (3.0 * DARK_OFFSET)) / wp.static(math.log(1 + 255 / DARK_OFFSET))
    red, red_weights = compute_spline_weights(shifted[0] / total, CHROMA_BINS)
    green, green_weights = compute_spline_weights(shifted[1] / total, CHROMA_BINS)
    level, level_weights = compute_spline_weights(intensity, INTENSITY_BINS)
    for i in range(3):
        for j in range(3):
            for k in range(3):
                index = wp.max(((red + i) * CHROMA_BINS + green + j) * INTENSITY_BINS + level + k, 0)
                histogram[index] = histogram[index] + red_weights[i] * green_weights[j] * level_weights[k]


@wp.func
def clamp_cell(labels: wp.array2d[wp.uint8], cell: wp.vec2i) -> wp.vec2i:
    return wp.vec2i(wp.clamp(cell[0], 0, labels.shape[1] - 1), wp.clamp(cell[1], 0, labels.shape[0] - 1))


@wp.func
def is_outline_occluded(
    labels: wp.array2d[wp.uint8], depth: wp.array2d[float], cell: wp.vec2i, inward: wp.vec2i, mean_depth: float
) -> bool:
    """Whether a nearer surface borders the outline at `cell`. Without readings, any other object counts."""
    inner = clamp_cell(labels, cell + inward * (EDGE_CELLS - 1))
    inner_depth = depth[inner[1], inner[0]]
    limit = (1.0 - MIN_DEPTH_STEP) * wp.where(inner_depth > 0.0, wp.min(inner_depth, mean_depth), mean_depth)
    for distance in range(1, EDGE_CELLS + 1):
        outer = clamp_cell(labels, cell - inward * distance)
        reading, label = depth[outer[1], outer[0]], labels[outer[1], outer[0]]
        if mean_depth > 0.0:
            if reading > 0.0 and reading < limit:
                return True
        elif label != wp.uint8(0) and label != labels[cell[1], cell[0]]:
            return True
    return False


@wp.kernel
def describe_objects(
    appearances: wp.array2d[float],
    occlusions: wp.array2d[wp.bool],
    rows: wp.array2d[float],
    labels: wp.array2d[wp.uint8],
    depth: wp.array2d[float],
    rgb: wp.array2d[wp.vec3ub],
) -> None:
    """A row has a box in cells, a label and a depth. The label 0 marks an unused row."""
    index = wp.tid()
    row, histogram = rows[index], get_row(appearances, index)
    if row[4] == 0.0:
        return
    for bin_index in range(BIN_COUNT):
        histogram[bin_index] = 0.0
    first = clamp_cell(labels, wp.vec2i(int(row[0] + 0.5), int(row[1] + 0.5)))
    last = clamp_cell(labels, wp.vec2i(int(row[2] - 0.5), int(row[3] - 0.5)))
    label, size = wp.uint8(row[4]), wp.max(last - first, wp.vec2i(0)) + wp.vec2i(1)
    step = wp.vec2i(size[0] // SAMPLES_PER_SIDE + 1, size[1] // SAMPLES_PER_SIDE + 1)
    sample_count = float(0.0)
    for y in range(first[1] + step[1] // 2, last[1] + 1, step[1]):
        for x in range(first[0] + step[0] // 2, last[0] + 1, step[0]):
            if labels[y, x] == label:
                add_colour(histogram, rgb[y, x])
                sample_count += 1.0
    if sample_count == 0.0:  # the object is thinner than the sampling step
        add_colour(histogram, rgb[(first[1] + last[1]) // 2, (first[0] + last[0]) // 2])
    scale = 1.0 / wp.max(sample_count, 1.0)
    for bin_index in range(BIN_COUNT):
        histogram[bin_index] = wp.sqrt(histogram[bin_index] * scale)
    for side in range(4):
        axis = side % 2
        start, inward, along = wp.vec2i(first), wp.vec2i(0), wp.vec2i(0)
        start[axis] = wp.where(side < 2, first[axis], last[axis])
        inward[axis] = wp.where(side < 2, 1, -1)
        along[1 - axis] = 1
        counts = wp.vec2(0.0)
        for offset in range(step[1 - axis] // 2, size[1 - axis], step[1 - axis]):
            for distance in range(int(EDGE_BAND * float(size[axis])) + 2):
                cell = clamp_cell(labels, start + along * offset + inward * distance)
                if labels[cell[1], cell[0]] == label:
                    counts += wp.vec2(wp.where(is_outline_occluded(labels, depth, cell, inward, row[5]), 1.0, 0.0), 1.0)
                    break
        occlusions[index, side] = counts[0] / wp.max(counts[1], 1.0) >= MIN_OCCLUDED_FRACTION


class AppearanceExtractor:
    """The bound kernel, for one thread at a time. Binding it would cost more than copying the grid."""

    def __init__(self) -> None:
        self._appearances = np.empty((MAX_OBJECTS, BIN_COUNT), np.float32)
        self._occlusions = np.empty((MAX_OBJECTS, 4), bool)
        self._rows = np.empty((MAX_OBJECTS, 6), np.float32)
        self._labels, self._depth = np.empty(GRID_SHAPE, np.uint8), np.empty(GRID_SHAPE, np.float32)
        self._rgb = np.empty((*GRID_SHAPE, 3), np.uint8)
        arrays = self._appearances, self._occlusions, self._rows, self._labels, self._depth, self._rgb
        self._step = bind_kernel(describe_objects, MAX_OBJECTS, *map(wrap_host_array, arrays))

    def extract(self, objects: Sequence[SalientObject], instances: Instances) -> tuple[np.ndarray, list[list[bool]]]:
        """Each object's appearance, and whether its left, top, right and bottom sides are occluded.

        An appearance is the square root of a normalised histogram, so a dot product is a Bhattacharyya coefficient.
        """
        count, (height, width) = len(objects), instances.labels.shape
        if objects:
            scale_x, scale_y, rows = GRID_SHAPE[1] / width, GRID_SHAPE[0] / height, []
            for item in objects:
                x0, y0, x1, y1 = item.box
                rows.append((x0 * scale_x, y0 * scale_y, x1 * scale_x, y1 * scale_y, item.label, item.depth_m or 0.0))
            self._rows[:count], self._rows[count:] = rows, 0.0
            self._labels[:], self._depth[:] = instances.grid_labels, instances.grid_depth
            self._rgb[:] = instances.grid_rgb
            self._step(None)
        return self._appearances[:count].copy(), self._occlusions[:count].tolist()
