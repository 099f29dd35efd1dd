"""A video file as a source."""

import bisect
import itertools
from array import array
from collections.abc import Callable, Generator, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any, TypeVar

import numpy as np

from ....calibration.files import CalibrationArgument, get_calibration_paths
from ....support.errors import SaliencyError
from ....support.urls import MediaUrl, is_url
from ...frame import Frame
from ...media.decoding import DisplayTransform, open_video_file, select_video_stream
from ...media.transport import INPUT_SCHEMES, PROBE_OPTIONS, call_redacted, open_url
from ..replay import Excerpt, LazyFrame, Replay
from .base import ColourFrameFactory

HTTP_SCHEMES = ("http", "https")
# Other formats, such as playlists, could open further files.
FILE_OPTIONS = {"format_whitelist": "mov,matroska,avi,mpegts,flv,mpeg,ogg,asf,gif,yuv4mpegpipe,h264,hevc,mjpeg,mxf,nut"}

Item = TypeVar("Item")


class VideoReplay(Replay):
    """Replays a video file without depth, oriented as a player shows it. Timestamps are seconds from its first frame.

    Args:
        path: A file, or its http or https URL.
        excerpt: The frames to replay. The default is all.
        calibration: The intrinsics of the displayed images.

    Raises:
        SaliencyError: The file is missing, is not a video, or has no frame in `excerpt`.
    """

    has_depth = False

    def __init__(
        self, path: str | Path, *, excerpt: Excerpt | None = None, calibration: CalibrationArgument = None
    ) -> None:
        self._location = location = MediaUrl(str(path), HTTP_SCHEMES) if is_url(path) else Path(path)
        self.name = location.name if isinstance(location, Path) else str(location)
        self.input_files = list(get_calibration_paths(calibration))
        if isinstance(location, Path):
            if not location.is_file():
                raise SaliencyError(f"{location} does not exist, or is not a regular file. Check the path.")
            self.input_files.append(location)
        self._factory = ColourFrameFactory(calibration)
        with self._open_video() as (container, stream):
            self._read_index(container, stream)
        super().__init__(len(self._timestamps), excerpt)

    @contextmanager
    def _open_video(self) -> Iterator[tuple[Any, Any]]:
        if isinstance(self._location, Path):
            # With `options`, av 17 crashes on a format that declares its streams late, such as FLV.
            with open_video_file(self._location, container_options=FILE_OPTIONS) as (container, stream):
                yield container, stream
        else:
            with open_url(self._location, "r", {}) as container:
                yield container, select_video_stream(container, self.name)

    def _call_demuxer(self, function: Callable[[], Item]) -> Item:
        return function() if isinstance(self._location, Path) else call_redacted(self._location, function)

    def _read_items(self, items: Iterator[Any]) -> Iterator[Any]:
        while (item := self._call_demuxer(partial(next, items, None))) is not None:
            yield item

    def _read_index(self, container: Any, stream: Any) -> None:
        """Reads every packet's presentation timestamp (pts), without decoding."""
        pts_values, self._key_frame_pts, packet_count, frame_count = array("q"), array("q"), 0, 0
        for packet in self._read_items(container.demux(stream)):
            packet_count += bool(packet.size)
            if packet.size and not packet.is_discard:  # an edit list hides the discarded ones
                frame_count += 1
                if packet.pts is not None:
                    pts_values.append(packet.pts)
                    self._key_frame_pts.extend([packet.pts] * packet.is_keyframe)
        if not frame_count:
            raise SaliencyError(f"{self.name} has no video frames. Copy it again.")
        self._pts = np.unique(pts_values)
        # AVI stores no pts for reordered frames. Concatenated transport streams restart their clock.
        is_reordered_avi = container.format.name == "avi" and stream.codec_context.has_b_frames
        is_monotonic = all(a < b for a, b in itertools.pairwise(self._key_frame_pts))
        self._has_pts = len(self._pts) == frame_count and is_monotonic and not is_reordered_avi
        self.frame_period = 1 / float(stream.guessed_rate or stream.average_rate or 30)
        self._timestamps = np.arange(frame_count) * self.frame_period
        if self._has_pts and frame_count > 1:
            self._timestamps = (self._pts - self._pts[0]) * float(stream.time_base)
            self.frame_period = float(self._timestamps[-1]) / (frame_count - 1)
        if "mp4" in container.format.name and stream.frames > packet_count:
            self.notices = (f"{self.name} is truncated or trimmed: it has {frame_count} of {stream.frames} frames.",)

    def _get_timestamp(self, index: int) -> float:
        return float(self._timestamps[index])

    def _iterate_frames(self, first_index: int) -> Generator[LazyFrame, None, None]:
        transform = None
        for seek_pts in self._list_seek_targets(first_index):
            with self._open_video() as (container, stream):
                stream.codec_context.thread_type = "AUTO"
                if seek_pts is not None and not self._seek(container, stream, seek_pts):
                    continue
                for index, frame in self._number_frames(self._read_items(container.decode(stream))):
                    if transform is None and seek_pts is not None and index > first_index:
                        break  # the demuxer has sought past the key frame
                    transform = transform or DisplayTransform(stream, frame)
                    if index >= first_index:
                        yield LazyFrame(index, partial(self._load_frame, transform, frame, index))
            if transform:
                return
        raise SaliencyError(f"{self.name} has no frame that can be decoded. Copy it again.")

    def _list_seek_targets(self, index: int) -> list[int | None]:
        """The last two key frames up to frame `index`, nearest first, and then None for the start of the file."""
        end = bisect.bisect_right(self._key_frame_pts, self._pts[index]) if self._has_pts else 0
        return [*reversed(self._key_frame_pts[max(1, end - 2) : end]), None]

    def _seek(self, container: Any, stream: Any, pts: int) -> bool:
        """False if the input is not seekable, as on an HTTP server without range requests."""
        from av.error import FFmpegError

        try:
            self._call_demuxer(partial(container.seek, pts, stream=stream))
        except (FFmpegError, SaliencyError):
            return False
        return True

    def _number_frames(self, frames: Iterator[Any]) -> Iterator[tuple[int, Any]]:
        index = -1
        for frame in frames:
            has_pts = self._has_pts and frame.pts is not None
            index = int(self._pts.searchsorted(frame.pts)) if has_pts else index + 1
            if index < len(self._timestamps):  # a file that is still being written has grown since it was indexed
                yield index, frame

    def _load_frame(self, transform: DisplayTransform, frame: Any, index: int) -> Frame:
        return self._factory.create_frame(transform.convert_frame(frame), self._get_timestamp(index))


def is_video_file_url(text: str) -> bool:
    """Whether `text` is an HTTP URL of a video with a duration, unlike a live stream. It connects to find out."""
    url = MediaUrl(text, INPUT_SCHEMES)
    if url.scheme not in HTTP_SCHEMES:
        return False
    with open_url(url, "r", PROBE_OPTIONS) as container:
        return bool(container.duration)
