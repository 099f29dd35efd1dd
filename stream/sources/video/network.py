"""A live video stream at a URL as a source."""

import time
from collections.abc import Generator, Iterator
from functools import partial
from typing import Any, cast

from ....calibration.files import CalibrationArgument
from ....support.urls import MediaUrl
from ...media import srt
from ...media.decoding import DisplayTransform, select_video_stream
from ...media.transport import (
    INPUT_SCHEMES,
    PROBE_OPTIONS,
    TIMEOUT_SECONDS,
    ConnectionFailedError,
    call_redacted,
    open_url,
)
from ..replay import pace_frames
from .base import LiveImage, LiveVideo

FORMATS_WITHOUT_TIMESTAMPS = ("mpjpeg", "mjpeg", "jpeg_pipe", "h264", "hevc")
MAX_FRAME_RATE = 240  # a higher rate is the time base of a stream whose rate is unknown
KEY_FRAME_TIMEOUT_SECONDS = 3 * TIMEOUT_SECONDS


class NetworkCamera(LiveVideo):
    """A live video stream without depth, which reconnects after it is lost.

    Args:
        url: An rtsp, rtsps, rtmp, rtmps, srt, udp, http or https URL. Only its scheme, host and port are ever shown.
        calibration: The camera's intrinsics.
        wait: Whether to wait for a stream that is initially unavailable.
        give_up: The maximum seconds of an outage. The default is no limit.

    Raises:
        SaliencyError: `url` is malformed, or the stream is unavailable and `wait` is false.
    """

    _remedy = "Check the URL, its credentials and the server."

    def __init__(
        self, url: str, *, calibration: CalibrationArgument = None, wait: bool = False, give_up: float | None = None
    ) -> None:
        self._url = MediaUrl(url, INPUT_SCHEMES)
        self.name = str(self._url)
        srt.validate_url(self._url)
        super().__init__(calibration, wait, give_up)

    def _read_images(self) -> Generator[LiveImage, None, None]:
        with open_url(self._url, "r", PROBE_OPTIONS) as container:
            images: Any = self._decode_images(container)
            if container.format.name == "hls":  # it delivers bursts, of which only the last image would be kept
                images = cast(Any, pace_frames(images))
            yield from images

    def _decode_images(self, container: Any) -> Iterator[LiveImage]:
        if not container.streams.video:
            raise ConnectionFailedError(f"{self.name} has no video stream.")
        stream = select_video_stream(container, self.name)
        stream.codec_context.thread_type = "SLICE"  # frame threads add one frame of latency each
        has_timestamps = container.format.name not in FORMATS_WITHOUT_TIMESTAMPS
        rate = stream.guessed_rate or stream.average_rate
        if has_timestamps and rate and rate <= MAX_FRAME_RATE:
            self.frame_period = 1 / float(rate)
        transform, packets, last_frame_time = None, container.demux(), time.monotonic()
        while (frames := call_redacted(self._url, partial(_decode_next_packet, packets, stream))) is not None:
            for frame in frames:
                transform, last_frame_time = transform or DisplayTransform(stream, frame), time.monotonic()
                timing = (frame.time, "source") if has_timestamps and frame.pts is not None else None
                yield LiveImage(partial(transform.convert_frame, frame), *timing or (time.time(), "system_time"))
            if time.monotonic() - last_frame_time > KEY_FRAME_TIMEOUT_SECONDS:
                raise ConnectionFailedError(f"{self.name} sent no decodable frame for {KEY_FRAME_TIMEOUT_SECONDS:g} s.")
        raise ConnectionFailedError(f"The stream {self.name} has ended.")


def _decode_next_packet(packets: Iterator[Any], stream: Any) -> list[Any] | None:
    """None at the end of the stream."""
    from av.error import InvalidDataError

    if (packet := next(packets, None)) is None:
        return None
    try:
        return packet.decode() if packet.stream.index == stream.index else []
    except InvalidDataError:  # after a lost packet, or before the first key frame
        return []
