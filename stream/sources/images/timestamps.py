"""Recognises timestamps in file names and indexes, infers their unit, and pairs files by them."""

import bisect
import itertools
import re
from collections import Counter
from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ....support.defaults import EPOCH_SECONDS
from ....support.errors import SaliencyError
from ..base import Source
from .file_pairs import get_natural_order

DEFAULT_PERIOD = Source.frame_period
UNIT_NAMES = {1: "seconds", 10**3: "milliseconds", 10**6: "microseconds", 10**9: "nanoseconds"}
MAX_PERIOD_SECONDS = 8  # a longer step is in the next smaller unit, where it means at most 125 fps
MAX_SEQUENCE_PERIOD_SECONDS = 1  # files that pair by name and are further apart are unrelated images
MAX_FRAME_NUMBER = 1e6
MIN_DISTINCT_FRACTION = 0.9  # of the timestamps; with fewer distinct values, they were rounded
LAST_NUMBER = re.compile(r"(?<![\d.])(\d{1,19}(?:\.\d+)?)\D*$")
COUNTER_AND_MICROSECONDS = re.compile(r"\d{7}-(\d{12})")  # SUN3D and Redwood

TimedFiles = list[tuple[float, Path]]


class FrameFiles(NamedTuple):
    stem: str
    timestamp: float
    colour: Path
    depth: Path
    skew: float = 0.0
    video_index: int | None = None  # if `colour` is a video


def parse_name_times(paths: Sequence[Path]) -> TimedFiles | None:
    """The last number of each name, in an unknown unit. None unless each name has a distinct number."""
    entries = []
    for path in paths:
        if match := COUNTER_AND_MICROSECONDS.fullmatch(path.stem):
            entries.append((int(match[1]) / 1e6, path))
        elif match := LAST_NUMBER.search(path.stem):
            entries.append((float(match[1]), path))
    return sorted(entries) if len(dict(entries)) == len(paths) else None


def are_timestamps(colours: TimedFiles, depths: TimedFiles) -> bool:
    """Whether the numbers from `parse_name_times` come from a clock, and not from a frame counter."""
    first, path = colours[0]
    has_fraction = re.search(r"\d\.\d{3,}\D*$", path.stem) or COUNTER_AND_MICROSECONDS.fullmatch(path.stem)
    if has_fraction or _get_epoch_unit(first) not in (None, 1) or (first >= 1e8 and not first.is_integer()):
        return True
    steps = np.diff([time for time, _ in colours])
    if len(steps) < 2 or (step := np.median(steps)) < MAX_PERIOD_SECONDS or np.mean(abs(steps / step - 1) < 0.3) < 0.7:
        return False
    # A counter that was exported at a stride starts low, and has the same numbers in both streams.
    is_camera_rate = any(abs(step * rate / unit - 1) < 0.025 for rate in (15, 30, 60) for unit in UNIT_NAMES)
    is_unmatched = 2 * len(dict(colours).keys() & dict(depths).keys()) < min(len(colours), len(depths))
    return bool(is_camera_rate or is_unmatched or (first > MAX_FRAME_NUMBER and np.ptp(steps) < step))


def are_frame_numbers(entries: TimedFiles) -> bool:
    return entries[0][0] < MAX_FRAME_NUMBER and get_median_step([time for time, _ in entries]) < MAX_PERIOD_SECONDS


def find_time_unit(colours: TimedFiles, depths: TimedFiles) -> int:
    """Units per second: by the magnitude of an epoch time, or else by the step between frames."""
    unit, step = _get_epoch_unit(colours[0][0]), get_median_step([time for time, _ in colours])
    # A device's millisecond clock can have the magnitude of epoch seconds, but its streams are at least a unit apart.
    if unit and (unit > 1 or np.median([frame.skew for frame in pair_by_time(colours[:50], depths)]) < 0.5):
        return unit
    return next((unit for unit in UNIT_NAMES if step / unit < MAX_PERIOD_SECONDS), 1)


def get_median_step(times: Sequence[float]) -> float:
    """0 if there are no two different times."""
    steps = np.diff(np.unique(times))
    return float(np.median(steps)) if steps.size else 0.0


def pair_by_time(colours: TimedFiles, depths: TimedFiles, unit: float = 1) -> list[FrameFiles]:
    """Each colour file with the nearest depth file. Both lists are sorted, and `unit` is their units per second."""
    frames = []
    for time, colour in colours:
        after = bisect.bisect(depths, time, key=lambda entry: entry[0])
        skew, depth = min((abs(other - time), path) for other, path in depths[max(0, after - 1) : after + 1])
        frames.append(FrameFiles(colour.stem, time / unit, colour, depth, skew / unit))
    return frames


def is_rounded(entries: TimedFiles) -> bool:
    return len(dict(entries)) < MIN_DISTINCT_FRACTION * len(entries)


def pair_rounded_times(colours: TimedFiles, depths: TimedFiles, index_path: Path) -> list[FrameFiles]:
    """For an index whose times repeat: pairs by name, or else in order, and spreads the frames evenly in time."""
    colours, depths = (
        sorted(entries, key=lambda entry: (entry[0], get_natural_order(entry[1].stem))) for entries in (colours, depths)
    )
    counts = Counter(time for time, _ in colours)
    resolution = get_median_step(list(counts))
    by_stem = {path.stem: path for _, path in depths}
    if all(path.stem in by_stem for _, path in colours) and len(by_stem) == len(depths):
        depth_paths = [by_stem[path.stem] for _, path in colours]
    elif len(colours) == len(depths):
        depth_paths = [path for _, path in depths]
    else:
        raise SaliencyError(
            f"The timestamps in {index_path} are rounded: {len(colours)} colour images have {len(counts)} values, so "
            f"they cannot be paired with {len(depths)} depth images by time or in order. Write times with decimals."
        )
    # The first and last intervals are incomplete, so only those between them show the rate.
    inner_counts = list(counts.values())[1:-1]
    period = resolution / float(np.mean(inner_counts)) if inner_counts else DEFAULT_PERIOD
    times = itertools.count(colours[0][0], period)
    return [
        FrameFiles(path.stem, next(times), path, depth) for (_, path), depth in zip(colours, depth_paths, strict=True)
    ]


def _get_epoch_unit(time: float) -> int | None:
    return next((unit for unit in UNIT_NAMES if EPOCH_SECONDS[0] <= time / unit < EPOCH_SECONDS[1]), None)
