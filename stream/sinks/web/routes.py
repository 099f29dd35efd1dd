"""The view's HTTP and WebSocket handlers."""

import asyncio
import dataclasses
import json
import time
from concurrent.futures import Executor
from importlib.resources import files
from pathlib import PurePath
from typing import Any
from urllib.parse import quote

from aiohttp import WSCloseCode, web

from ....support.errors import InputError
from ....support.files import sanitise_name
from ..file_sink import encode_png
from .auth import HEALTH_PATH, PAGE_FILES, add_headers, create_auth_middleware
from .messages import describe_objects
from .metrics import CONTENT_TYPE, format_metrics
from .mjpeg import send_mjpeg
from .preview import STATUS_SECONDS, CloseRequest, PreviewEncoder, Viewer
from .status import SETTINGS, CameraState, EndedStream, WebState, build_status, describe_look

MAX_VIEWERS = 8
VIEWER_LIMIT_REASON = f"{MAX_VIEWERS} viewers are watching, which is the limit. Close another page."
MAX_MESSAGE_BYTES = 1024
HEARTBEAT_SECONDS = 20.0  # an unresponsive viewer is disconnected after 1.5 times this
CLOSE_TIMEOUT_SECONDS = 2.0  # of the closing handshake
NOT_STARTED_REASON = "The stream did not start. See the terminal for the cause."
MAX_NAME_LENGTH = 48  # of a camera in a file's name, which must fit 255 bytes
NO_OBJECTS = {"objects": []} | dict.fromkeys(("coordinate_frame", "target", "plane", "no_distance_reason"))
PAGES = {"/": "index.html", "/cutout": "cutout.html"}
LOADING_REASON = "The model is still loading. Try again when the camera streams."
NO_FRAME_REASON = "There is no frame yet. Try again when the camera streams."
CONTENT_TYPES = {".html": "text/html", ".css": "text/css", ".js": "text/javascript", ".svg": "image/svg+xml"}


def abort_if_stalled(transport: asyncio.Transport | None) -> None:
    """A graceful close would wait indefinitely for the peer to read."""
    if transport and transport.get_write_buffer_size():
        transport.abort()


class Routes:
    """Pixel work runs on `encoders` for previews, and otherwise on `worker`, so that it delays no preview."""

    def __init__(self, state: WebState, encoders: Executor, worker: Executor) -> None:
        self._state, self._encoders, self._worker = state, encoders, worker
        self._files = {file.name: file.read_bytes() for file in (files(__package__ or "") / "page").iterdir()}
        self._viewers: dict[Viewer, asyncio.Task[None]] = {}
        self._mjpeg_tasks: set[asyncio.Task[web.StreamResponse]] = set()
        self._previews: dict[int, PreviewEncoder] = {}
        self._status_text, self._status_expiry = "", 0.0

    def create_application(self, token: str | None) -> web.Application:
        app = web.Application(middlewares=[create_auth_middleware(token)], client_max_size=MAX_MESSAGE_BYTES)
        for path in (*PAGES, PAGE_FILES + "{name}"):
            app.router.add_get(path, self._serve_page)
        app.router.add_get("/video.mjpg", self._serve_mjpeg, allow_head=False)
        app.router.add_get(HEALTH_PATH, self._serve_health)
        app.router.add_get("/live", self._serve_websocket)
        app.router.add_get("/status", self._serve_status)
        app.router.add_get("/metrics", self._serve_metrics)
        app.router.add_get("/snapshot.png", self._serve_snapshot)
        app.router.add_post("/look", self._set_look)
        app.router.add_post("/follow", self._set_target)
        app.on_response_prepare.append(add_headers)
        return app

    async def close_viewers(self) -> None:
        """Sends each viewer the final state, and waits until it has acknowledged the close frame."""
        state, self._status_expiry = self._state, 0.0
        reason = "The stream has ended with an error." if state.error else "The stream has ended."
        for viewer in self._viewers:
            viewer.close(CloseRequest(reason if state.cameras else NOT_STARTED_REASON, len(state.cameras)))
        if tasks := [*self._viewers.values(), *self._mjpeg_tasks]:
            await asyncio.wait(tasks, timeout=CLOSE_TIMEOUT_SECONDS)

    def _count_viewers(self) -> int:
        return len(self._viewers) + len(self._mjpeg_tasks)

    async def _serve_page(self, request: web.Request) -> web.Response:
        if (name := PAGES.get(request.path) or request.match_info["name"]) not in self._files:
            raise web.HTTPNotFound()
        return web.Response(body=self._files[name], content_type=CONTENT_TYPES[PurePath(name).suffix], charset="utf-8")

    async def _serve_websocket(self, request: web.Request) -> web.WebSocketResponse:
        socket = web.WebSocketResponse(heartbeat=HEARTBEAT_SECONDS, max_msg_size=MAX_MESSAGE_BYTES, compress=False)
        await socket.prepare(request)
        if self._count_viewers() >= MAX_VIEWERS:  # a page can read a reason for closing, but not a rejected handshake
            await socket.close(code=WSCloseCode.TRY_AGAIN_LATER, message=VIEWER_LIMIT_REASON.encode())
            return socket
        message_type = "cutout" if "cutout" in request.query else "page"
        viewer, transport = Viewer(socket, self._get_cached_status, self._get_preview, message_type), request.transport
        self._viewers[viewer] = asyncio.create_task(viewer.serve_page())
        try:
            await self._viewers[viewer]
        finally:
            del self._viewers[viewer]
            abort_if_stalled(transport)
        return socket

    async def _serve_mjpeg(self, request: web.Request) -> web.StreamResponse:
        index, camera = self._find_camera(request)
        if camera.latest is None:
            raise web.HTTPServiceUnavailable(text=NO_FRAME_REASON)
        if self._count_viewers() >= MAX_VIEWERS:
            raise web.HTTPServiceUnavailable(text=VIEWER_LIMIT_REASON)
        task, transport = asyncio.create_task(send_mjpeg(request, self._get_preview(index))), request.transport
        self._mjpeg_tasks.add(task)
        try:
            return await task
        finally:
            self._mjpeg_tasks.remove(task)
            if not camera.has_stopped:  # otherwise the last frame may still be in transit
                abort_if_stalled(transport)

    async def _serve_health(self, _: web.Request) -> web.Response:
        return web.Response(text="ok") if self._state.is_healthy() else web.Response(text="no frames", status=503)

    def _find_camera(self, request: web.Request) -> tuple[int, CameraState]:
        """The camera that the query names, or else the first, with its index."""
        if not (cameras := list(self._state.cameras.values())):
            raise web.HTTPServiceUnavailable(text=NO_FRAME_REASON)
        names = [camera.name for camera in cameras]
        if (name := request.query.get("camera", names[0])) not in names:
            raise web.HTTPNotFound(text=f"There is no camera {name!r}. Choose from {names}.")
        return names.index(name), cameras[names.index(name)]

    def _get_cached_status(self) -> str:
        if time.monotonic() >= self._status_expiry:
            self._status_expiry = time.monotonic() + STATUS_SECONDS
            self._status_text = json.dumps(build_status(self._state, self._count_viewers()))
        return self._status_text

    def _get_preview(self, index: int) -> PreviewEncoder:
        if index not in self._previews:
            camera = dict(enumerate(self._state.cameras.values()))[index]  # unlike a list, it rejects -1
            self._previews[index] = PreviewEncoder(camera, index, self._encoders)
        return self._previews[index]

    async def _serve_status(self, _: web.Request) -> web.Response:
        status, loop = build_status(self._state, self._count_viewers()), asyncio.get_running_loop()
        for report, camera in zip(status["cameras"], self._state.cameras.values(), strict=False):
            result = camera.latest
            report["frame"] = result and int(result.frame)
            report.update(await loop.run_in_executor(self._worker, describe_objects, result) if result else NO_OBJECTS)
        return web.json_response(status)

    async def _serve_metrics(self, _: web.Request) -> web.Response:
        body = format_metrics(self._state, self._count_viewers())
        return web.Response(body=body, headers={"Content-Type": CONTENT_TYPE})

    async def _serve_snapshot(self, request: web.Request) -> web.Response:
        index, camera = self._find_camera(request)
        if (result := camera.latest) is None:
            raise web.HTTPServiceUnavailable(text=NO_FRAME_REASON)
        if (frame := request.query.get("frame")) is not None:
            result = self._get_preview(index).find_result(frame)
            if result is None:
                raise web.HTTPGone(text=f"Frame {frame!r} is not retained. Omit frame to get the latest.")
        png = await asyncio.get_running_loop().run_in_executor(self._worker, lambda: encode_png(result.overlay))
        file_name = quote(f"{sanitise_name(camera.name)[-MAX_NAME_LENGTH:]}-{result.frame:06d}.png")
        headers = {"Content-Disposition": f"attachment; filename*=UTF-8''{file_name}"}
        return web.Response(body=png, content_type="image/png", headers=headers)

    async def _set_look(self, request: web.Request) -> web.Response:
        changes = await _read_json(request)
        if not isinstance(changes, dict) or not changes.keys() <= set(SETTINGS):
            raise web.HTTPBadRequest(text=f"Send a JSON object with any of {', '.join(SETTINGS)}.")
        if (stream := self._state.stream) is None:
            raise web.HTTPServiceUnavailable(text=LOADING_REASON)
        try:
            stream.look = look = dataclasses.replace(stream.look, **changes)
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        self._state.redraw_last_frames()
        self._status_expiry = 0.0
        return web.json_response(describe_look(look))

    async def _set_target(self, request: web.Request) -> web.Response:
        body = await _read_json(request)
        if not isinstance(body, dict) or body.keys() != {"target"}:
            raise web.HTTPBadRequest(text='Send {"target": an object\'s id, [x, y], "nearest", or null to release}.')
        if (stream := self._state.stream) is None:
            raise web.HTTPServiceUnavailable(text=LOADING_REASON)
        index, camera = self._find_camera(request)
        if isinstance(stream, EndedStream) or camera.has_stopped:
            raise web.HTTPConflict(text="The source has ended, so there is nothing to follow.")
        selector: Any = tuple(body["target"]) if isinstance(body["target"], list) else body["target"]
        try:
            stream.follow(selector, list(stream.states)[index])
        except InputError as error:
            raise web.HTTPBadRequest(text=str(error)) from error
        return web.Response(status=204)


async def _read_json(request: web.Request) -> Any:
    """None if the body is invalid."""
    try:
        return json.loads(await request.read())
    except (ValueError, RecursionError):
        return None
