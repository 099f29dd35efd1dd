"""Decodes the colour frames of a directory that stores them as a video file."""

import re
from collections.abc import Callable, Generator, Iterable
from functools import partial
from pathlib import Path

import numpy as np

from ....support.errors import SaliencyError
from ...media.decoding import convert_to_rgb, open_video_file

VIDEO_NAME = re.compile(r"(colou?r|rgb)\.(mp4|mov|mkv|avi)", re.IGNORECASE)
# An edit list hides frames that have depth images. Other formats, such as playlists, could open further files.
DEMUXER_OPTIONS = {"ignore_editlist": "1", "format_whitelist": "mov,matroska,avi"}


def read_video_times(path: Path) -> list[float]:
    """Each frame's seconds since the first, without decoding."""
    with open_video_file(path, options=DEMUXER_OPTIONS) as (container, stream):
        timestamps = [packet.pts for packet in container.demux(stream) if packet.size]
        if None in timestamps:
            return [index / float(stream.average_rate) for index in range(len(timestamps))]
        timestamps.sort()
        return [float((timestamp - timestamps[0]) * stream.time_base) for timestamp in timestamps]


def decode_video(path: Path, indexes: Iterable[int]) -> Generator[Callable[[], np.ndarray], None, None]:
    """For each of the ascending `indexes`, a function that converts that frame to RGB."""
    with open_video_file(path, options=DEMUXER_OPTIONS) as (container, stream):
        stream.codec_context.thread_type = "AUTO"
        frames = enumerate(container.decode(stream))
        for index in indexes:
            frame = next((frame for position, frame in frames if position == index), None)
            if frame is None:
                raise SaliencyError(f"{path} is damaged: it ends before frame {index}. Copy it again.")
            yield partial(convert_to_rgb, frame)
