"""The sink that serves a stream to browsers."""

import logging
import os
import secrets
import sys
import time
import weakref
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from ....support.concurrency import POLL_SECONDS
from ....support.files import redirect_to_null_device
from ...result import Result
from ...sources import Source, State
from ..base import Sink, StreamHandle
from .address import DEFAULT_HOST, DEFAULT_PORT, create_listener, format_url, is_loopback, resolve_token
from .status import WebState, format_error

logger = logging.getLogger(__name__)


def is_interactive() -> bool:
    """Whether a user can read standard error and press Ctrl-C."""
    if not (os.isatty(0) and os.isatty(2)):
        return False
    try:
        return os.tcgetpgrp(0) == os.getpgrp()  # Ctrl-C does not reach a background job
    except (AttributeError, OSError):  # there is no job control
        return True


def close_standard_output() -> None:
    """Signals end of file to a pipe's reader. The descriptor stays valid."""
    with suppress(AttributeError, OSError, ValueError):  # it is closed already
        sys.stdout.flush()
    redirect_to_null_device(1)


class WebView(Sink):
    """Serves live pages, MJPEG, JSON status and Prometheus metrics at `url`, until it or its stream is closed.

    Args:
        host: The address to listen on.
        port: The TCP port, or 0 for any free port.
        token: The access token, by default from RGBD_SALIENCY_TOKEN. Off loopback, one is generated if neither is set.

    Raises:
        SaliencyError: An argument is invalid, or the address is unavailable.
    """

    name = "the browser view"
    outputs = ("stages",)
    in_background = False  # writing only keeps a reference

    def __init__(self, host: str = DEFAULT_HOST, port: int = DEFAULT_PORT, token: str | None = None) -> None:
        from .server import Server  # aiohttp is slow to import

        token = resolve_token(token)
        listener = create_listener(host, port)
        address, self.port = listener.getsockname()[:2]
        self.token = token or (None if is_loopback(address) else secrets.token_urlsafe(16))
        self.url = format_url(listener, self.token)
        self._state, self._outlives_stream = WebState(), False
        self._other_sinks: list[Sink] = []
        # If its stream fails to load, nothing else would close it.
        self._close_server = weakref.finalize(self, Server(listener, self.token, self._state).close)

    def for_source(self, source: Source, tag: str | None) -> Sink:
        self._state.max_frame_period = max(self._state.max_frame_period, source.frame_period)
        return self

    def attach(self, stream: StreamHandle) -> None:
        self._state.attach(stream)
        self._other_sinks = [sink for sink in stream.sinks if sink is not self]

    def write(self, result: Result) -> None:
        self._state.add_result(result)

    def update_states(self, states: dict[str, State]) -> None:
        self._state.update_states(states)

    def close(self) -> None:
        self._state.detach()
        if not self._outlives_stream:
            self._close_server()

    @contextmanager
    def keep_serving(self) -> Iterator[None]:
        """Wraps the block that runs and closes the stream. The page shows an exception that it raises.

        After the block, an interactive process serves the last frame and the summary until `stream.stop()` or Ctrl-C.
        It closes standard output first.
        """
        state, self._outlives_stream = self._state, True
        try:
            try:
                yield
            except Exception as error:
                state.error = state.error or format_error(error)
                self._wait_for_stop()
                raise
            self._wait_for_stop()
        finally:
            self._close_server()

    def _wait_for_stop(self) -> None:
        sinks = self, *self._other_sinks
        was_stopped = any(sink.finished for sink in sinks)  # by a signal, a window or a closed pipe
        if was_stopped or not (self._state.has_ended and is_interactive()):
            return
        close_standard_output()
        outcome = f" with an error: {self._state.error}\n" if self._state.error else ". "
        logger.info("The stream has ended%sThe last frame and the summary stay at %s until Ctrl-C.", outcome, self.url)
        while not self.finished:
            time.sleep(POLL_SECONDS)
