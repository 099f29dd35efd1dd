"""Recognises a directory's layout, and lists each frame's files. A reader returns None for another layout."""

import re
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np

from ....support.errors import SaliencyError
from . import file_pairs, timestamps, tum
from .file_pairs import FilesByStem, index_by_stem, list_files
from .image_files import get_raw_size_files, read_colour
from .timestamps import DEFAULT_PERIOD, FrameFiles, TimedFiles
from .video import VIDEO_NAME, decode_video, read_video_times

SINGLE_FILE_STEMS = {"colour": re.compile("colou?r|rgb|image"), "depth": re.compile("depth(_?map)?")}
NYU_RAW_NAME = re.compile(r"d-\d+\.\d+-\d+\.pgm")


@dataclass(frozen=True)
class Layout:
    directory: Path
    frames: list[FrameFiles]
    is_sequence: bool = False  # whether the timestamps come from a clock
    notices: tuple[str, ...] = ()
    has_index: bool = False

    @property
    def frame_period(self) -> float:
        step = timestamps.get_median_step([frame.timestamp for frame in self.frames]) if self.is_sequence else 0
        return step or DEFAULT_PERIOD

    def list_images(self) -> Iterator[Path]:
        for files in self.frames:
            yield from (files.colour, files.depth, *get_raw_size_files(files.depth))

    def would_include(self, path: Path) -> bool:
        """Whether a new file at the resolved `path` would change the layout."""
        first = self.frames[0]
        is_video = first.video_index is not None and VIDEO_NAME.fullmatch(path.name)
        if path.parent == self.directory.resolve() and (is_video or tum.INDEX_NAME.fullmatch(path.name)):
            return True
        listed = {"colour": first.colour, "depth": first.depth}
        return any(file_pairs.would_be_listed(self.directory, path, kind, file) for kind, file in listed.items())


def read_layout(directory: Path) -> Layout:
    file_pairs.check_directory(directory)
    if layout := _read_tum_index(directory):
        return layout
    colours, depths = (file_pairs.find_frame_files(directory, kind) for kind in ("colour", "depth"))
    return (
        _read_single_pair(directory, colours, depths)
        or _read_colour_video(directory, colours, depths)
        or _read_timestamp_names(directory, colours, depths)
        or _read_matching_names(directory, colours, depths)
    )


def open_colour_readers(frames: Sequence[FrameFiles]) -> Generator[Callable[[], np.ndarray], None, None]:
    """For each of `frames`, a function that returns its RGB image."""
    if frames[0].video_index is None:
        return (partial(read_colour, files.colour) for files in frames)
    return decode_video(frames[0].colour, (files.video_index or 0 for files in frames))


def _read_tum_index(directory: Path) -> Layout | None:
    if not (listed := tum.read_indexes(directory)):
        return None
    colours, depths = listed
    is_rounded = timestamps.is_rounded(colours) or timestamps.is_rounded(depths)
    is_integral = all(time.is_integer() for time, _ in colours)
    needs_names = is_rounded or is_integral
    named = [timestamps.parse_name_times([path for _, path in entries]) if needs_names else None for entries in listed]
    if named[0] and named[1] and timestamps.are_timestamps(named[0], named[1]):
        layout = _pair_timed_files(directory, named[0], named[1])  # the names have the digits that the index lacks
    elif is_rounded:
        index_path = tum.find_indexes(directory)[-1]
        notice = f"The timestamps in {index_path} are rounded, so frames are paired in order and spaced evenly."
        layout = Layout(directory, timestamps.pair_rounded_times(colours, depths, index_path), True, (notice,))
    elif is_integral and colours == named[0] and timestamps.are_frame_numbers(colours):  # as ICL-NUIM lists them
        layout = Layout(directory, timestamps.pair_by_time(colours, depths, 1 / DEFAULT_PERIOD), True)
    else:
        layout = _pair_timed_files(directory, colours, depths)
    return replace(layout, has_index=True)


def _read_single_pair(directory: Path, colours: FilesByStem, depths: FilesByStem) -> Layout | None:
    """rgb.png and depth.png. Unnumbered files beside them, such as depth_preview.png, are not frames."""
    if any(path.parent != directory or re.search(r"\d", stem) for stem, path in colours.items()):
        return None
    has_other_pairs = (colours.keys() & depths.keys()) - {"image"}
    colours, depths = (
        index_by_stem(("0", path) for path in list_files(directory, kind) if pattern.fullmatch(path.stem.lower()))
        for kind, pattern in SINGLE_FILE_STEMS.items()
    )
    return _pair_named_files(directory, colours, depths) if colours and depths and not has_other_pairs else None


def _read_colour_video(directory: Path, colours: FilesByStem, depths: FilesByStem) -> Layout | None:
    """As Stray Scanner exports it: depth image N belongs to frame N of rgb.mp4."""
    if colours or not depths:
        return None
    if not (videos := sorted(path for path in directory.iterdir() if VIDEO_NAME.fullmatch(path.name))):
        return None
    if len(videos) > 1:
        raise SaliencyError(f"Both {videos[0]} and {videos[1]} could be the colour video. Remove one.")
    times = read_video_times(videos[0])
    stems = sorted(depths, key=file_pairs.get_natural_order)
    indexes = [int(stem) for stem in stems if stem.isdecimal()]
    if len(stems) == len(times):
        indexes = list(range(len(stems)))
    # An interrupted recorder may have stored one more depth image than video frames.
    if len(indexes) < len(stems) or indexes[-1] > len(times) or indexes[0] >= len(times):
        raise SaliencyError(
            f"{videos[0]} has {len(times)} frames, which do not match the {len(stems)} depth images beside it. "
            "Provide one depth image per frame, or name each by its frame index from 0."
        )
    pairs = [(stem, index) for stem, index in zip(stems, indexes, strict=True) if index < len(times)]
    frames = [FrameFiles(stem, times[index], videos[0], depths[stem], 0.0, index) for stem, index in pairs]
    notice = f"{videos[0]} has {len(times)} frames for {len(stems)} depth images, which are paired by number."
    return Layout(directory, frames, True, (notice,) * (len(stems) != len(times)))


def _read_timestamp_names(directory: Path, colours: FilesByStem, depths: FilesByStem) -> Layout | None:
    colour_times, depth_times = (timestamps.parse_name_times(list(files.values())) for files in (colours, depths))
    if not (colour_times and depth_times and timestamps.are_timestamps(colour_times, depth_times)):
        return None
    layout = _pair_timed_files(directory, colour_times, depth_times)
    if colours.keys() != depths.keys():
        return layout
    stems = {path: stem for stem, path in colours.items()}
    layout = replace(layout, frames=[frame._replace(stem=stems[frame.colour]) for frame in layout.frames])
    return layout if layout.frame_period <= timestamps.MAX_SEQUENCE_PERIOD_SECONDS else None


def _read_matching_names(directory: Path, colours: FilesByStem, depths: FilesByStem) -> Layout:
    if not depths and any(NYU_RAW_NAME.fullmatch(path.name) for path in directory.iterdir()):
        raise SaliencyError(
            f"{directory} is a raw NYU Depth recording, whose .pgm files contain unaligned Kinect disparity. "
            "Convert them to aligned depth with the dataset's toolbox."
        )
    if not colours:  # 0001.jpg beside 0001_depth.png
        paths = (path for path in list_files(directory, "colour") if path != depths.get(path.stem))
        colours = index_by_stem((path.stem, path) for path in paths if path.stem in depths)
    for kind, files in (("colour", colours), ("depth", depths)):
        if not files:
            raise file_pairs.create_no_images_error(directory, kind)
    try:
        return _pair_named_files(directory, colours, depths)
    except SaliencyError:
        if colours.keys() & depths.keys():
            raise
        if matched := file_pairs.match_by_number(colours, depths):
            return _pair_named_files(directory, colours, matched)
        if len(colours) == len(depths) == 1:  # as in a SUN RGB-D scene, whose two files may have unrelated names
            return _pair_named_files(directory, colours, dict(zip(colours, depths.values(), strict=True)))
        raise


def _pair_named_files(directory: Path, colours: FilesByStem, depths: FilesByStem) -> Layout:
    pairs = enumerate(file_pairs.pair_by_stem({"colour": colours, "depth": depths}).items())
    frames = [FrameFiles(stem, index * DEFAULT_PERIOD, colour, depth) for index, (stem, (colour, depth)) in pairs]
    return Layout(directory, frames)


def _pair_timed_files(directory: Path, colours: TimedFiles, depths: TimedFiles) -> Layout:
    unit = timestamps.find_time_unit(colours, depths)
    notices = (f"Timestamps are read as {timestamps.UNIT_NAMES[unit]}.",) * (unit > 1)
    return Layout(directory, timestamps.pair_by_time(colours, depths, unit), True, notices)
