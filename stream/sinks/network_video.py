"""The overlay as a live H.264 stream at a URL."""

import io
import itertools
import logging
import math
import threading
import time
from contextlib import suppress
from functools import cache
from typing import Any
from urllib.parse import urlsplit

from ...support.concurrency import Backoff, BoundedQueue
from ...support.errors import InputError
from ...support.files import sanitise_name
from ...support.urls import MediaUrl
from ..media import srt
from ..media.encoding import X264_OPTIONS, Size, add_h264_stream, compute_video_size, create_video_frame
from ..media.transport import (
    OUTPUT_FORMATS,
    TIMEOUT_SECONDS,
    ConnectionFailedError,
    call_redacted,
    open_url,
)
from ..memory.capture_lock import CAPTURE_LOCK
from ..result import Result
from ..sources import Source
from .base import Sink

logger = logging.getLogger(__name__)

QUEUE_CAPACITY = 2  # slots can deliver two results together
CLOSE_TIMEOUT_SECONDS = 1.0
SEND_TIMEOUT_SECONDS = TIMEOUT_SECONDS + 1
KEY_FRAME_SECONDS = 1.0  # a new viewer waits for the next key frame
GOP_SECONDS = 10 * KEY_FRAME_SECONDS  # longer, so that the encoder adds no key frames of its own
I_PICTURE_TYPE = 1
MIN_GAP_SECONDS = 0.002  # FLV's timestamps are milliseconds, and must increase
MAX_BITS_PER_PIXEL = 0.2
MIN_BIT_RATE = 1e6
MUXER_OPTIONS = {
    "rtsp": {},
    "flv": {"flush_packets": "1", "flvflags": "no_duration_filesize"},
    # Without the packet's length, a receiver detects the end of a frame only when the next one arrives.
    "mpegts": {"flush_packets": "1", "max_delay": "0", "omit_video_pes_length": "0"},
}
NVENC = "h264_nvenc"
ENCODER_OPTIONS = {
    NVENC: {"preset": "p1", "tune": "ull", "zerolatency": "1", "delay": "0", "bf": "0", "cq": "23", "forced-idr": "1"},
    "libx264": X264_OPTIONS | {"crf": "23", "forced-idr": "1"},
}


class VideoPublisher(Sink):
    """Publishes the overlay as low-latency H.264, and reconnects. It drops frames instead of blocking the stream.

    Frames are timed by their arrival, so pass `paced=True` to a stream that replays a file.

    Args:
        url: An rtsp, rtsps, rtmp, rtmps, srt or udp URL. Only its scheme, host and port are ever shown.

    Attributes:
        sent_count: The number of frames sent. All others are counted in `dropped`.

    Raises:
        SaliencyError: `url` is malformed, or has another scheme.
    """

    outputs = ("overlay",)
    drop_cause = "video"
    in_background = False  # the runner's queue would block a file source, and the shutdown, on a stalled server

    def __init__(self, url: str) -> None:
        import av  # importing it with the first frame would stall the stream

        self._url = MediaUrl(url, OUTPUT_FORMATS)
        srt.validate_url(self._url)
        if int(av.__version__.partition(".")[0]) < 19 and self._url.scheme not in ("srt", "udp"):
            logger.warning("An unresponsive server can stall the stream: PyAV before 19 connects with the GIL held.")
        self.name = f"the video stream {self._url}"
        self.sent_count = self._received_count = 0
        self._frame_period = 1 / 30
        self._queue: BoundedQueue[tuple[Result, float]] = BoundedQueue(QUEUE_CAPACITY, drop_oldest=True)
        self._failed_count = 0
        self._stop_event = threading.Event()
        self._error: Exception | None = None
        self._thread: threading.Thread | None = None
        self._send_deadline = math.inf

    def for_source(self, source: Source, tag: str | None) -> Sink:
        publisher = self
        if tag:
            if OUTPUT_FORMATS[self._url.scheme] != "rtsp":
                raise InputError(f"{self._url} carries one source. Use an rtsp URL, which has a path for each.")
            parts = urlsplit(self._url.reveal())
            publisher = VideoPublisher(parts._replace(path=f"{parts.path or '/'}-{sanitise_name(tag)}").geturl())
            publisher.name += f" of {tag}"
        publisher._frame_period = source.frame_period
        return publisher

    def write(self, result: Result) -> None:
        self._raise_pending_error()
        self._received_count += 1
        self._queue.put((result, time.monotonic()))
        # FFmpeg's RTSP muxer ignores a socket timeout, and blocks again on each packet, so its thread is abandoned.
        if is_blocked := time.monotonic() > self._send_deadline:
            logger.warning("The connection to %s failed: a write timed out. Still trying.", self._url)
            self._send_deadline, self._failed_count = math.inf, self._failed_count + 1
        if self._thread is None or is_blocked:
            self._thread = threading.Thread(target=self._run_publisher, name="saliency-publisher", daemon=True)
            self._thread.start()
        self.dropped = self._queue.dropped + self._failed_count

    def close(self) -> None:
        self._stop_event.set()
        self._queue.close()
        if self._thread:
            self._thread.join(CLOSE_TIMEOUT_SECONDS)  # a blocked thread closes its connection after the write timeout
            self._queue.close(discard=True)
            self.dropped = self._received_count - self.sent_count
            if not self.sent_count:
                logger.warning("No frame was published to %s.", self._url)
        self._raise_pending_error()

    def _run_publisher(self) -> None:
        try:
            self._publish_with_retries()
        except Exception as error:
            self._error = error

    def _raise_pending_error(self) -> None:
        error, self._error = self._error, None
        if error:
            raise error

    def _publish_with_retries(self) -> None:
        backoff = Backoff(self._stop_event)
        while self._owns_connection() and (first_item := self._queue.get()):
            previous_sent_count = self.sent_count
            try:
                self._publish_frames(first_item)
            except ConnectionFailedError as error:
                if not self._owns_connection():
                    return
                self._failed_count += 1
                if self.sent_count > previous_sent_count:
                    backoff.reset()
                if not backoff.wait_for_retry(str(error)):
                    return

    def _owns_connection(self) -> bool:
        """False on a thread that `write` has abandoned."""
        return threading.current_thread() is self._thread

    def _publish_frames(self, first_item: tuple[Result, float]) -> None:
        """Runs one connection, until the queue is closed or this thread is abandoned."""
        size = compute_video_size(first_item[0].picture)
        encoder_name = _select_encoder(size)
        max_bit_rate = max(MIN_BIT_RATE, MAX_BITS_PER_PIXEL * size[0] * size[1] / self._frame_period)
        rate_options = {"maxrate": f"{max_bit_rate:.0f}", "bufsize": f"{max_bit_rate / 2:.0f}"}
        options = ENCODER_OPTIONS[encoder_name] | rate_options
        with open_url(self._url, "w", MUXER_OPTIONS[OUTPUT_FORMATS[self._url.scheme]]) as container:
            stream = add_h264_stream(container, encoder_name, options, size, self._frame_period, GOP_SECONDS)
            with CAPTURE_LOCK:  # NVENC allocates GPU memory
                call_redacted(self._url, stream.codec_context.open)
            call_redacted(self._url, container.start_encoding)
            seconds = key_frame_seconds = -math.inf
            for count, (result, arrival_time) in enumerate(itertools.chain([first_item], self._queue)):
                seconds = max(arrival_time - first_item[1], seconds + MIN_GAP_SECONDS)
                frame = create_video_frame(stream, result.picture, seconds)
                if seconds - key_frame_seconds >= KEY_FRAME_SECONDS:  # by time, as the frame rate may be below nominal
                    frame.pict_type, key_frame_seconds = I_PICTURE_TYPE, seconds
                self._send_frame(stream, frame)
                if not self._owns_connection():
                    return
                self.sent_count += 1
                if count == 0:
                    logger.info("Publishing %dx%d H.264 to %s with %s", *size, self._url, encoder_name)

    def _send_frame(self, stream: Any, frame: Any) -> None:
        self._send_deadline = time.monotonic() + SEND_TIMEOUT_SECONDS
        try:
            call_redacted(self._url, lambda: stream.container.mux(stream.encode(frame)))
        finally:
            if self._owns_connection():
                self._send_deadline = math.inf


@cache
def _select_encoder(size: Size) -> str:
    """NVENC if it can open a session of this size, which needs the driver and a GPU that has the encoder."""
    import av
    from av.error import FFmpegError

    if NVENC in av.codecs_available:
        with suppress(FFmpegError), av.open(io.BytesIO(), "w", "h264") as container, CAPTURE_LOCK:
            add_h264_stream(container, NVENC, ENCODER_OPTIONS[NVENC], size, 1 / 30, GOP_SECONDS).codec_context.open()
            return NVENC
    return "libx264"
