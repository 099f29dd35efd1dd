"""The host's part of instance segmentation, which also runs the device's steps if a frame did not request objects."""

import math
from collections import deque
from functools import lru_cache
from typing import NamedTuple

import cv2
import numpy as np
import warp as wp

from ....calibration.align import build_alignment_steps
from ....calibration.rig import Rig
from ....support.concurrency import borrow_item
from ....support.warp_launch import run_steps, wrap_host_array
from ...frame import Frame
from ...steps.working_range import WorkingRange
from ..instances import Instances, map_labels
from ..options import ObjectOptions
from ..support_plane.estimator import create_plane_history, read_plane
from .border_strength import GEOMETRY_ONLY, WITH_BOUNDARIES
from .depth_ranges import BackgroundRemover
from .fragment_tables import AREA, BOTTOM, NEGATED_LEFT, NEGATED_TOP, RIGHT, SALIENCY_SUM
from .merging import FragmentMerger
from .segmenter import GRID_SHAPE, Segmenter, SegmenterInputs, get_record_type

MIN_AREA_FRACTION = 0.001  # of the image; a smaller region is noise
CACHED_KEY_COUNT = 4

# Binding kernels takes far longer than running them, so threads share the bindings that are not in use.
_idle_kernels: deque[tuple[FragmentMerger, BackgroundRemover]] = deque()


def view_record(buffer: np.ndarray, frame: Frame) -> np.ndarray:
    """The fields of a `Segmenter`'s buffer, without a copy."""
    return np.ndarray((), get_record_type(frame.rgb.shape[:2]), buffer)


def extract_instances(record: np.ndarray, frame: Frame, has_boundaries: bool, working_range: WorkingRange) -> Instances:
    """Merges a record's fragments into objects, which are labelled from the largest."""
    fragments, grid_depth = record["fragments"], record["grid_depth"]
    weights = WITH_BOUNDARIES if has_boundaries else GEOMETRY_ONLY
    min_area = math.ceil(MIN_AREA_FRACTION * fragments.size)
    with borrow_item(_idle_kernels, lambda: (FragmentMerger(), BackgroundRemover())) as (merger, remover):
        lookup, rows = merger.merge(record["fragment_table"], record["border_table"], weights, min_area)
        grid_labels = cv2.LUT(record["grid_fragments"], lookup)
        depth_ranges = remover.remove(grid_labels, grid_depth, len(rows))
    depth_ranges = [(max(near, working_range.near), min(far, working_range.far)) for near, far in depth_ranges]
    boxes = [(-row[NEGATED_LEFT], -row[NEGATED_TOP], row[RIGHT], row[BOTTOM]) for row in rows]
    labels = map_labels(fragments, lookup, boxes)
    areas, scores = [row[AREA] for row in rows], [row[SALIENCY_SUM] / (255 * row[AREA]) for row in rows]
    plane = read_plane(record["plane"], frame)
    return Instances(labels, boxes, areas, scores, grid_labels, grid_depth, record["grid_rgb"], plane, depth_ranges)


class _HostKey(NamedTuple):
    size: tuple[int, ...]
    depth_layout: tuple[tuple[int, ...], np.dtype] | None  # None without distances
    rig: Rig | None
    working_range: WorkingRange
    options: ObjectOptions


class _HostSegmenter:
    """A `Segmenter` on the CPU with its own inputs, for one thread at a time."""

    def __init__(self, key: _HostKey) -> None:
        self._rgb, self._mask = np.empty((*key.size, 3), np.uint8), np.empty(key.size, np.uint8)
        self._saliency = np.empty(GRID_SHAPE, np.float32)
        self._depth = key.depth_layout and np.empty(*key.depth_layout)
        self._settings = np.ones(3, np.float32)
        scale, threshold, plane_weight = (wrap_host_array(setting) for setting in self._settings[:, None])
        metres, steps = None, []
        if self._depth is not None:
            metres = wp.empty(GRID_SHAPE, dtype=float, device="cpu")
            steps += build_alignment_steps(key.rig, wrap_host_array(self._depth), scale, metres)
            steps += key.working_range.build_marking_steps(metres)
        rgb, mask, saliency = map(wrap_host_array, (self._rgb, self._mask, self._saliency))
        inputs = SegmenterInputs(rgb, mask, saliency, metres, threshold, create_plane_history("cpu"), plane_weight)
        self._segmenter = segmenter = Segmenter(inputs, key.options)
        self._steps = [*steps, *segmenter.fitting_steps, *segmenter.support.tracking_steps, *segmenter.steps]

    def segment(self, frame: Frame, mask: np.ndarray, threshold: float, boundaries: np.ndarray | None) -> np.ndarray:
        self._rgb[:], self._mask[:], self._settings[:2] = frame.rgb, mask, (frame.depth_scale, int(threshold * 255))
        np.divide(cv2.resize(self._mask, GRID_SHAPE), np.float32(255), out=self._saliency)
        if self._depth is not None:
            self._depth[:] = frame.depth
        self._segmenter.boundaries.numpy()[:] = 0 if boundaries is None else boundaries
        for target, content in self._segmenter.support.get_uploads(frame, threshold):
            wp.copy(target, content)
        run_steps(self._steps)
        return view_record(self._segmenter.buffer.numpy().copy(), frame)


@lru_cache(CACHED_KEY_COUNT)
def _get_idle_segmenters(_key: _HostKey) -> deque[_HostSegmenter]:
    return deque()


def segment_on_host(
    frame: Frame,
    mask: np.ndarray,
    threshold: float,
    working_range: WorkingRange,
    options: ObjectOptions,
    boundaries: np.ndarray | None,
) -> np.ndarray:
    """The record that a program would have made. `boundaries` is that field of an earlier record of the frame."""
    depth_layout = (frame.depth.shape, frame.depth.dtype) if frame.depth is not None and frame.has_distances else None
    key = _HostKey(mask.shape, depth_layout, frame.rig, working_range, options)
    with borrow_item(_get_idle_segmenters(key), lambda: _HostSegmenter(key)) as segmenter:
        return segmenter.segment(frame, mask, threshold, boundaries)
