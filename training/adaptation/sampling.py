"""Selects diverse frames from sources in bounded memory, and holds out blocks of them."""

import logging
import math
import threading
import time
from collections.abc import Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from ...calibration.align import align_depth
from ...calibration.depth import convert_to_metres
from ...stream import Frame, Source
from ...stream.sources.replay import Replay
from ...support.console import track_progress
from ...support.errors import SaliencyError
from .mask_files import format_frame_name, read_mask_file

logger = logging.getLogger(__name__)

MIN_FRAME_COUNT = 8
GRACE_SECONDS = 10.0  # added to the timeout while a source has given too few frames
MAX_PIXEL_COUNT = 640 * 360  # of a stored frame. It exceeds the teacher's input
CANDIDATES_PER_SAMPLE = 8  # a long recording is decoded at a stride that gives this many
THUMBNAIL_SIZE = 32, 24
DUPLICATE_DISTANCE = 2.0  # the RMS difference of two thumbnails, in 8-bit levels. Sensor noise gives less than 1
HELD_OUT_PERIOD = 5  # one frame in this many is held out
FRAMES_PER_BLOCK = 40  # each run of this many frames has one held-out block


@dataclass
class Sample:
    """A downscaled frame with aligned depth. Its `mask` is from `mask_file`, or else from the teacher."""

    name: str
    frame: Frame
    mask_file: Path | None = None
    mask: np.ndarray | None = None


class Split(NamedTuple):
    training: list[Sample]
    held_out: list[Sample]


class FrameSampler:
    """Keeps at most `capacity` frames, in source order. When it is full, it evicts one of the two most similar."""

    def __init__(self, capacity: int) -> None:
        self.samples: list[Sample] = []
        self.read_count = 0
        self._capacity = capacity
        self._thumbnails: list[np.ndarray] = []
        self._distances = np.empty((0, 0))

    def read_source(self, source: Source, mask_files: Mapping[int, Path], timeout: float, prefix: str = "") -> None:
        """Reads to the end, or for `timeout` seconds from the first frame. `mask_files` is by frame index."""
        if isinstance(source, Replay):
            candidates = _thin_indexes(source.indexes, CANDIDATES_PER_SAMPLE * self._capacity)
            source = source.select_frames(candidates | _thin_indexes(sorted(mask_files), self._capacity))
        deadline, frame_count = math.inf, 0
        # A disconnected camera yields nothing, so the loop would not reach its own check.
        timer = threading.Timer(timeout + GRACE_SECONDS, source.interrupt)
        timer.start()
        try:
            with closing(source.frames()) as frames:
                for frame in track_progress(frames, "Reading frames", source.length):
                    deadline = min(deadline, time.monotonic() + timeout)
                    index, frame_count = frame_count if frame.index is None else frame.index, frame_count + 1
                    self._add_frame(prefix + format_frame_name(frame.name, index), frame, mask_files.get(index))
                    if time.monotonic() > deadline + GRACE_SECONDS * (len(self.samples) < MIN_FRAME_COUNT):
                        break
        finally:
            timer.cancel()
        self.read_count += frame_count
        if source.length and frame_count < source.length and time.monotonic() > deadline:
            fraction = frame_count / source.length
            logger.warning(f"Only the first {fraction:.0%} of {source.name} was read in time. Increase `minutes`.")

    def check_frame_count(self) -> None:
        if self.read_count < MIN_FRAME_COUNT:
            raise SaliencyError(
                f"Adapting needs at least {MIN_FRAME_COUNT} frames, and the source gave {self.read_count}. "
                "Pass a longer recording, or check that the camera is streaming."
            )
        if len(self.samples) < MIN_FRAME_COUNT:
            raise SaliencyError(
                f"The scene is almost static: adapting needs at least {MIN_FRAME_COUNT} distinct frames, and the "
                f"{self.read_count} that were read contain {len(self.samples)}. Move the camera or the objects."
            )

    def _add_frame(self, name: str, frame: Frame, mask_file: Path | None) -> None:
        frame = frame.map_images(np.asarray)
        thumbnail = _compute_thumbnail(frame.rgb)
        distances = np.array([cv2.norm(thumbnail, other) for other in self._thumbnails]) / math.sqrt(thumbnail.size)
        if mask_file is None and (distances < DUPLICATE_DISTANCE).any():
            return
        self._thumbnails.append(thumbnail)
        self._distances = np.pad(self._distances, (0, 1), constant_values=np.inf)
        self._distances[-1, :-1] = self._distances[:-1, -1] = distances
        self.samples.append(sample := Sample(name, frame, mask_file))
        if len(self.samples) > self._capacity:
            self._evict_sample()
        if self.samples[-1] is sample:
            sample.frame = _downscale_frame(frame)
            if mask_file is not None:
                mask, size = read_mask_file(mask_file, frame.rgb), sample.frame.rgb.shape[1::-1]
                sample.mask = cv2.resize(mask, size, interpolation=cv2.INTER_AREA)

    def _evict_sample(self) -> None:
        """Frames with a mask file are evicted last. The second-nearest distance decides within the closest pair."""
        nearest, second_nearest = np.partition(self._distances, 1)[:, :2].T
        index = np.lexsort((second_nearest, nearest, [sample.mask_file is not None for sample in self.samples]))[0]
        del self.samples[index], self._thumbnails[index]
        self._distances = np.delete(np.delete(self._distances, index, 0), index, 1)


def split_samples(samples: Sequence[Sample]) -> Split:
    """Holds out blocks of consecutive samples. The sample on each side of a block is in neither set."""
    period = len(samples) // max(1, len(samples) // FRAMES_PER_BLOCK)
    block_length = max(2, period // HELD_OUT_PERIOD)
    has_file = np.array([sample.mask_file is not None for sample in samples])

    def assign_samples(start: int) -> tuple[np.ndarray, np.ndarray]:
        is_held_out = (np.arange(len(samples)) - start) % period < block_length
        return np.convolve(is_held_out, np.ones(3), "same") == 0, is_held_out

    def rank_start(start: int) -> tuple[int, int]:
        """Mask files are scarce, so the blocks should have their share of them and waste none. Then, centre them."""
        training_count, held_out_count = (has_file[flags].sum() for flags in assign_samples(start))
        expected_count = has_file.sum() // HELD_OUT_PERIOD
        error = abs(held_out_count - expected_count) + has_file.sum() - training_count - held_out_count
        return error, abs(2 * start + block_length - period)

    assignment = assign_samples(min(range(1, period - block_length), key=rank_start))
    return Split(*([samples[index] for index in np.flatnonzero(flags).tolist()] for flags in assignment))


def _thin_indexes(indexes: Sequence[int], max_count: int) -> set[int]:
    return set(indexes[:: len(indexes) // (max_count + 1) + 1])


def _compute_thumbnail(rgb: np.ndarray) -> np.ndarray:
    """Zero-mean, so that a drift in exposure or white balance does not make a frame distinct."""
    thumbnail = cv2.resize(rgb, THUMBNAIL_SIZE, interpolation=cv2.INTER_AREA).astype(np.float32)
    return thumbnail - thumbnail.mean((0, 1))


def _downscale_frame(frame: Frame) -> Frame:
    """A copy whose depth is aligned float metres, relative 8-bit nearness or None."""
    height, width = frame.rgb.shape[:2]
    scale = min(1, math.sqrt(MAX_PIXEL_COUNT / (width * height)))
    size, depth = (math.ceil(scale * width), math.ceil(scale * height)), frame.depth
    if depth is not None and frame.has_distances:
        depth = align_depth(depth, frame.rig, frame.depth_scale) if frame.rig else depth
        depth = convert_to_metres(depth, frame.depth_scale, size[::-1])
    elif depth is not None:
        depth = cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST_EXACT)
    return Frame(cv2.resize(frame.rgb, size, interpolation=cv2.INTER_AREA), depth, 1.0)
