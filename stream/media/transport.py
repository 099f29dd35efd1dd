"""Opens containers on URLs with timeouts, and keeps the URL out of exceptions and FFmpeg's log."""

from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any, Literal, TypeVar

from ...support.errors import SaliencyError
from ...support.urls import MediaUrl
from .srt import SrtSocket

TIMEOUT_SECONDS = 5.0
OUTPUT_FORMATS = {"rtsp": "rtsp", "rtsps": "rtsp", "rtmp": "flv", "rtmps": "flv", "srt": "mpegts", "udp": "mpegts"}
INPUT_SCHEMES = (*OUTPUT_FORMATS, "http", "https")
PROBE_OPTIONS = {"analyzeduration": "500000"}  # microseconds; the default delays a live stream's first frame by 5 s
LOOPBACK_HOSTS = ("127.0.0.1", "::1", "localhost")
MPEGTS_DATAGRAM_BYTES = 7 * 188  # the most transport stream packets that fit in an Ethernet frame

Value = TypeVar("Value")


class ConnectionFailedError(SaliencyError):
    """A device or a URL is unavailable, and a later attempt may succeed."""


def call_redacted(url: MediaUrl, function: Callable[[], Value]) -> Value:
    """Calls `function`, which uses `url`. An I/O error is raised as a ConnectionFailedError without the secrets.

    A context manager cannot do this, as its exception would keep the original one as its context.
    """
    from av.error import FFmpegError
    from av.logging import Capture

    with Capture():  # discards this thread's FFmpeg log, which quotes URLs and authorisation headers
        try:
            return function()
        except (FFmpegError, OSError) as error:
            reason = error.strerror or type(error).__name__
    raise ConnectionFailedError(f"The connection to {url} failed: {reason}.")


@contextmanager
def open_url(url: MediaUrl, mode: Literal["r", "w"], options: dict[str, str]) -> Iterator[Any]:
    """Yields a container. Call its methods through `call_redacted`."""
    import av

    options = _get_protocol_options(url, mode) | options
    is_srt = url.scheme == "srt"
    format_name = OUTPUT_FORMATS[url.scheme] if mode == "w" or is_srt else None

    def open_container() -> Any:
        target: Any = cleanup.enter_context(closing(SrtSocket(url, TIMEOUT_SECONDS))) if is_srt else url.reveal()
        return av.open(target, mode, format_name, container_options=options, timeout=TIMEOUT_SECONDS)

    with ExitStack() as cleanup:
        container = call_redacted(url, open_container)
        try:
            yield container
        finally:
            with suppress(ConnectionFailedError):  # the trailer cannot be written to a broken connection
                call_redacted(url, container.close)


def _get_protocol_options(url: MediaUrl, mode: str) -> dict[str, str]:
    if url.scheme in ("rtsp", "rtsps"):
        # PyAV's timeout does not apply to the RTSP muxer, which owns its socket.
        return {"rtsp_transport": "tcp", "timeout": str(round(TIMEOUT_SECONDS * 1e6))}
    if url.scheme == "udp" and mode == "w":
        return {"pkt_size": str(MPEGTS_DATAGRAM_BYTES)}
    if url.scheme == "udp":  # without localaddr, FFmpeg listens on every interface
        return {"overrun_nonfatal": "1"} | ({"localaddr": url.host} if url.host in LOOPBACK_HOSTS else {})
    return {"tcp_nodelay": "1"} if url.scheme in ("rtmp", "rtmps") else {}
