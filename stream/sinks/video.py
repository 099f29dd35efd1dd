"""The overlay as an H.264 video, in one file or in segments."""

import math
import os
import re
from contextlib import suppress
from pathlib import Path
from typing import Any

from ...support.errors import InputError, SaliencyError
from ...support.files import add_tag
from ..media.encoding import (
    TICKS_PER_SECOND,
    X264_OPTIONS,
    Size,
    add_h264_stream,
    compute_video_size,
    create_video_frame,
)
from ..result import Result
from ..sources import Source
from ..sources.replay import TIME_TOLERANCE, Timeline
from .base import Sink
from .file_sink import FileSink

# A file grows by fragments that play without the rest, so a killed run loses only the last one.
FRAGMENT_MILLISECONDS = 250
# At its end an MP4 gains the index of an unfragmented one.
MP4_OPTIONS = {"movflags": "hybrid_fragmented+empty_moov", "frag_duration": str(FRAGMENT_MILLISECONDS * 1000)}
CONTAINERS = {
    ".mp4": ("mp4", MP4_OPTIONS),
    ".mov": ("mov", MP4_OPTIONS),
    ".mkv": ("matroska", {"cluster_time_limit": str(FRAGMENT_MILLISECONDS)}),
}
ENCODER_OPTIONS = X264_OPTIONS | {"qp": "22"}  # a fixed quantiser avoids the analysis that rate control needs
KEY_FRAME_SECONDS = 2  # a seek decodes from the previous key frame
SEGMENT_DIGITS = 6


class VideoFile(FileSink):
    """The overlay as H.264 with the source's timing. Frames of another size are letterboxed to that of the first.

    Args:
        path: A `.mp4`, `.mov` or `.mkv` file.
        overwrite: Whether to replace an existing file.
        frame_period: The nominal seconds between frames.

    Raises:
        SaliencyError: `path` has another suffix, is a directory, or exists without `overwrite`.
    """

    outputs = ("overlay",)
    drop_cause = "video"

    def __init__(self, path: str | Path, overwrite: bool = False, frame_period: float = 1 / 30) -> None:
        import av  # importing it with the first frame would stall the stream

        super().__init__(path, overwrite)
        self.name, self._frame_period, self._av = f"the video {path}", frame_period, av
        _validate_suffix(self.path)
        self._check_path()
        self._stream: Any = None
        self._seconds = -frame_period
        self._timeline = Timeline(frame_period, 2 / TICKS_PER_SECOND)

    def for_source(self, source: Source, tag: str | None) -> Sink:
        return VideoFile(add_tag(self.path, tag), self._overwrite, source.frame_period) if tag else self

    def write(self, result: Result) -> None:
        image = result.picture
        if self._stream is None:
            self._stream = self._open_stream(compute_video_size(image))
        self._seconds += self._timeline.compute_gap(result.timestamp)
        self._mux_frame(create_video_frame(self._stream, image, self._seconds))

    def _open_stream(self, size: Size) -> Any:
        self._file = self._create_file()  # FFmpeg would read a name with a colon in it as a protocol
        format_name, options = CONTAINERS[self.path.suffix.lower()]
        container = self._av.open(self._file, "w", format_name, container_options={**options, "flush_packets": "1"})
        return add_h264_stream(container, "libx264", ENCODER_OPTIONS, size, self._frame_period, KEY_FRAME_SECONDS)

    def close(self) -> None:
        if self._stream is not None:
            self._mux_frame(None)

    def _mux_frame(self, frame: Any) -> None:
        """None ends the file."""
        stream, valid_size = self._stream, os.fstat(self._file.fileno()).st_size
        try:
            stream.container.mux(stream.encode(frame))
            self._file.flush()
            if frame is None:
                self._stream = None
                stream.container.close()
                self._file.close()
        except OSError:
            self._stream = None
            for part in (self._file, stream.container):  # in this order, nothing more is written
                with suppress(OSError, ValueError):
                    part.close()
            if self.path.is_file():  # players fail at an incomplete fragment
                os.truncate(self.path, valid_size) if valid_size else self.path.unlink()
            raise


class VideoSegments(FileSink):
    """The overlay as consecutive video files: `out-000001.mp4`, `out-000002.mp4` and so on for a `path` of `out.mp4`.

    Numbering continues after the highest existing segment, so no file is ever replaced.

    Args:
        path: A `.mp4`, `.mov` or `.mkv` file name.
        minutes: The duration of each segment, in the source's time.
        frame_period: The nominal seconds between frames.

    Attributes:
        path: The current segment.

    Raises:
        SaliencyError: `path` has another suffix, or `minutes` is not positive.
    """

    outputs = VideoFile.outputs
    drop_cause = VideoFile.drop_cause

    def __init__(self, path: str | Path, minutes: float, frame_period: float = 1 / 30) -> None:
        super().__init__(path, overwrite=False)
        if not 0 < minutes < math.inf:
            raise InputError(f"`minutes` is {minutes}. Pass a positive duration.")
        _validate_suffix(self.path)
        self._base_path, self._minutes, self._frame_period = self.path, minutes, frame_period
        self.name = f"the video segments {add_tag(self.path, 'N' * SEGMENT_DIGITS)}"
        pattern = re.compile(rf"{re.escape(self.path.stem)}-(\d{{{SEGMENT_DIGITS}}}){re.escape(self.path.suffix)}")
        matches = (pattern.fullmatch(path.name) for path in self.path.parent.glob("*"))
        self._number = max((int(match[1]) for match in matches if match), default=0)
        self._segment = self._create_segment()
        self._seconds = -frame_period  # since the segment's nominal start, so that rounding does not accumulate
        self._timeline = Timeline(frame_period, 2 / TICKS_PER_SECOND)

    def for_source(self, source: Source, tag: str | None) -> Sink:
        return VideoSegments(add_tag(self._base_path, tag), self._minutes, source.frame_period) if tag else self

    def write(self, result: Result) -> None:
        self._seconds += self._timeline.compute_gap(result.timestamp)
        if elapsed_count := max(0, math.floor((self._seconds + TIME_TOLERANCE) / (60 * self._minutes))):
            self._seconds -= 60 * self._minutes * elapsed_count
            self._segment.close()
            self._segment = self._create_segment()
        self._segment.write(result)

    def close(self) -> None:
        self._segment.close()

    def _create_segment(self) -> VideoFile:
        while True:
            self._number += 1
            self.path = add_tag(self._base_path, f"{self._number:0{SEGMENT_DIGITS}}")
            if not os.path.lexists(self.path):
                return VideoFile(self.path, frame_period=self._frame_period)


def _validate_suffix(path: Path) -> None:
    if path.suffix.lower() not in CONTAINERS:
        raise SaliencyError(f"Cannot write a video to {path}. Use one of the suffixes {', '.join(CONTAINERS)}.")
