"""Live previews over a WebSocket. Each is encoded on demand, once for all viewers that request it."""

import asyncio
import json
from collections import deque
from collections.abc import Callable, Coroutine
from concurrent.futures import Executor
from contextlib import suppress
from typing import NamedTuple

from aiohttp import WSCloseCode, WSMsgType, web

from ...result import Result
from .messages import MessageType, Preview
from .status import CameraState

MAX_PREVIEW_FPS = 40  # above 30, so that jitter drops no frames of a 30 fps camera
MAX_REDUCTION = 4
RETAINED_RESULTS = 4  # for snapshots: the one on a page's screen, and those in transit to it
STATUS_SECONDS = 0.25
MAX_PENDING_REQUESTS = 2  # for one camera; the second hides the round trip


class PreviewEncoder:
    """Encodes one camera's previews."""

    def __init__(self, camera: CameraState, index: int, encoders: Executor) -> None:
        self._camera, self._index, self._encoders = camera, index, encoders
        self._loop = asyncio.get_running_loop()
        self._update_event, self._encoding_lock = asyncio.Event(), asyncio.Lock()
        self._preview: Preview | None = None
        self._recent_results: deque[Result] = deque(maxlen=RETAINED_RESULTS)
        self._fresh_until = 0.0

    def find_result(self, frame: str) -> Result | None:
        """The result with this frame index, if it was sent recently."""
        return next((result for result in self._recent_results if str(result.frame) == frame), None)

    async def encode_next(self, sent_revision: int, height: int, message_type: MessageType) -> tuple[int, bytes]:
        """The revision and message of a preview after `sent_revision`, for display at `height` pixels."""
        camera, now = self._camera, self._loop.time
        while not self.has_update(sent_revision):
            self._update_event.clear()
            camera.on_update = self._notify_loop
            if not self.has_update(sent_revision):  # one may have arrived just before the callback was set
                await self._update_event.wait()
        requested_at = now()
        async with self._encoding_lock:
            preview = self._preview
            may_replace = camera.has_stopped or requested_at > self._fresh_until
            if not preview or preview.revision == sent_revision or (self.has_update(preview.revision) and may_replace):
                await asyncio.sleep(self._fresh_until - now())
                self._fresh_until = now() + 1 / MAX_PREVIEW_FPS
                future = self._loop.run_in_executor(self._encoders, self._prepare_preview)
                preview = self._preview = await future
            reduction = 1 if camera.has_stopped else _compute_reduction(preview.height, height)
            if (message_type, reduction) not in preview.messages:
                camera.encoded_count += message_type == "cutout" or ("jpeg", reduction) not in preview.messages
                await self._loop.run_in_executor(self._encoders, preview.encode_message, message_type, reduction)
                self._fresh_until = max(self._fresh_until, now())  # requests that arrived meanwhile share it
            if message_type == "page" and preview.result not in self._recent_results:
                self._recent_results.appendleft(preview.result)
            return preview.revision, preview.messages[message_type, reduction]

    def is_final(self, sent_revision: int) -> bool:
        return self._camera.has_stopped and not self.has_update(sent_revision)

    def has_update(self, sent_revision: int) -> bool:
        return self._camera.revision > sent_revision

    def _notify_loop(self) -> None:
        with suppress(RuntimeError):  # the view has just closed, which is no reason to end the stream
            self._loop.call_soon_threadsafe(self._update_event.set)

    def _prepare_preview(self) -> Preview:
        revision, result = self._camera.revision, self._camera.latest
        assert result is not None
        return Preview(revision, result, self._index)


def _compute_reduction(height: int, display_height: int) -> int:
    """Integer factors are fast to apply, and viewers can share them. Upscaling by a seventh is not noticeable."""
    return max(1, min(int(height / display_height + 0.25), MAX_REDUCTION))


class CloseRequest(NamedTuple):
    reason: str
    camera_count: int


class Viewer:
    """One page's WebSocket: it sends the status periodically, and a preview for each request."""

    def __init__(
        self,
        socket: web.WebSocketResponse,
        get_status: Callable[[], str],
        get_preview: Callable[[int], PreviewEncoder],
        message_type: MessageType,
    ) -> None:
        self._socket, self._get_status, self._get_preview = socket, get_status, get_preview
        self._message_type: MessageType = message_type
        self._requests: dict[int, asyncio.Queue[int]] = {}  # heights, by camera
        self._sent_revisions: dict[int, int] = {}  # of the latest preview, by camera
        self._tasks: list[asyncio.Task[None]] = []
        self._done: asyncio.Future[CloseRequest | None] = asyncio.get_running_loop().create_future()

    async def serve_page(self) -> None:
        """Runs until the page leaves, any of its tasks fails, or `close` has taken effect."""
        self._start_task(self._send_status())
        self._start_task(self._receive_requests())
        with suppress(ConnectionError, ReferenceError):  # the page or the stream has gone
            try:
                close_request = await self._done
            finally:
                for task in self._tasks:
                    task.cancel()
            if close_request:
                # While another task is receiving, aiohttp closes the transport without the closing handshake. The
                # page's next request then resets the connection, and the browser discards what it has not read.
                await asyncio.wait(self._tasks)
                with suppress(ReferenceError):
                    await self._send_final_state(close_request.camera_count)
                await self._socket.close(code=WSCloseCode.GOING_AWAY, message=close_request.reason.encode())

    def close(self, close_request: CloseRequest | None) -> None:
        if not self._done.done():
            self._done.set_result(close_request)

    async def _send_final_state(self, camera_count: int) -> None:
        await self._socket.send_str(self._get_status())
        for camera in range(camera_count if self._message_type == "page" else 0):  # a cut-out is cleared instead
            if self._get_preview(camera).has_update(self._sent_revisions.get(camera, 0)):
                await self._send_preview(camera, height=1)  # a last frame has its full size at any height

    def _start_task(self, coroutine: Coroutine[None, None, None]) -> None:
        self._tasks.append(asyncio.create_task(coroutine))
        self._tasks[-1].add_done_callback(self._finish_task)

    def _finish_task(self, task: asyncio.Task[None]) -> None:
        error = None if task.cancelled() else task.exception()
        if error and not self._done.done():
            self._done.set_exception(error)
        self.close(None)

    async def _receive_requests(self) -> None:
        async for message in self._socket:
            if message.type is WSMsgType.ERROR:
                return
            try:
                self._queue_request(**json.loads(message.data))
            except (ValueError, TypeError, LookupError, RecursionError):
                expected = b'Send {"camera": its index in the status, "height": pixels}.'
                await self._socket.close(code=WSCloseCode.UNSUPPORTED_DATA, message=expected)

    def _queue_request(self, camera: int, height: int) -> None:
        if not (isinstance(camera, int) and isinstance(height, int) and height > 0):
            raise ValueError
        if camera not in self._requests:
            self._get_preview(camera)  # raises LookupError for an unknown index
            self._requests[camera] = asyncio.Queue(MAX_PENDING_REQUESTS)
            self._start_task(self._send_previews(camera))
        with suppress(asyncio.QueueFull):
            self._requests[camera].put_nowait(height)

    async def _send_status(self) -> None:
        while True:
            await self._socket.send_str(self._get_status())
            await asyncio.sleep(STATUS_SECONDS)

    async def _send_previews(self, camera: int) -> None:
        while True:
            await self._send_preview(camera, await self._requests[camera].get())

    async def _send_preview(self, camera: int, height: int) -> None:
        sent_revision = self._sent_revisions.get(camera, 0)
        revision, message = await self._get_preview(camera).encode_next(sent_revision, height, self._message_type)
        await self._socket.send_bytes(message)
        self._sent_revisions[camera] = revision
