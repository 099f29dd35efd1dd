"""The HTTP server's threads, start-up and shutdown."""

import asyncio
import logging
import socket
import threading
from concurrent.futures import Future, ThreadPoolExecutor

from aiohttp import web
from aiohttp.http import HttpProcessingError

from .routes import CLOSE_TIMEOUT_SECONDS, Routes, abort_if_stalled
from .status import WebState

THREAD_NAME = "saliency-web"
ENCODER_COUNT = 2
MAX_CONNECTIONS = 128  # each takes a descriptor, which the camera and the files need too
IDLE_SECONDS = 75
REQUEST_GRACE_SECONDS = 0.05
SHUTDOWN_SECONDS = CLOSE_TIMEOUT_SECONDS + 3.0

logger = logging.getLogger(__name__)
# A malformed request is answered with its reason, and needs no traceback in the terminal.
logger.addFilter(lambda record: not (record.exc_info and isinstance(record.exc_info[1], HttpProcessingError)))


class _RejectingProtocol(asyncio.Protocol):
    def connection_made(self, transport: asyncio.BaseTransport) -> None:
        assert isinstance(transport, asyncio.Transport)
        reason = f"{MAX_CONNECTIONS} connections are open, which is the limit. Close some."
        transport.write(f"HTTP/1.1 503 Service Unavailable\r\nContent-Length: {len(reason)}\r\n\r\n{reason}".encode())
        transport.close()


class Server:
    """Serves from a dedicated thread, and takes ownership of `listener`."""

    def __init__(self, listener: socket.socket, token: str | None, state: WebState) -> None:
        self._listener, self._token, self._state = listener, token, state
        self._closed: Future[None] = Future()
        self._thread = threading.Thread(target=self._run_loop, name=THREAD_NAME, daemon=True)
        self._thread.start()

    def close(self) -> None:
        self._closed.set_result(None)
        # The garbage collector may close a stream from any thread, and the server's cannot wait for themselves.
        if not threading.current_thread().name.startswith(THREAD_NAME):
            self._thread.join(SHUTDOWN_SECONDS)

    def _run_loop(self) -> None:
        with (
            self._listener,
            ThreadPoolExecutor(ENCODER_COUNT, f"{THREAD_NAME}-encoder") as encoders,
            ThreadPoolExecutor(1, f"{THREAD_NAME}-worker") as worker,
        ):
            asyncio.run(self._serve_routes(Routes(self._state, encoders, worker)))

    async def _serve_routes(self, routes: Routes) -> None:
        runner = web.AppRunner(
            routes.create_application(self._token),
            access_log=None,  # it would contain the token
            logger=logger,
            handler_cancellation=True,
            keepalive_timeout=IDLE_SECONDS,
            shutdown_timeout=REQUEST_GRACE_SECONDS,
        )
        await runner.setup()
        server = runner.server
        assert server is not None
        tcp_server = await asyncio.get_running_loop().create_server(
            lambda: server() if len(server.connections) < MAX_CONNECTIONS else _RejectingProtocol(), sock=self._listener
        )
        await asyncio.wrap_future(self._closed)
        tcp_server.close()
        await routes.close_viewers()
        for connection in server.connections:
            abort_if_stalled(connection.transport)
        await runner.cleanup()
        for camera in self._state.cameras.values():
            camera.on_update = camera.latest = None
