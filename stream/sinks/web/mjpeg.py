"""Live previews as Motion JPEG over HTTP, for programs that run no scripts."""

import asyncio
import socket
from contextlib import suppress

from aiohttp import web

from .preview import PreviewEncoder

BOUNDARY = b"--frame\r\n"
CONTENT_TYPE = "multipart/x-mixed-replace; boundary=frame"
PART_HEADER = b"Content-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n"
FULL_SIZE = 1 << 20  # a display height at which no image is reduced
WRITE_TIMEOUT_SECONDS = 30.0
# The protocol has no acknowledgements. The kernel's default buffer would queue seconds of video for a slow client.
SEND_BUFFER_BYTES = 128 * 1024


async def send_mjpeg(request: web.Request, encoder: PreviewEncoder) -> web.StreamResponse:
    """Runs until the source's last frame, or until the client leaves or stalls. A slow client skips frames."""
    response, revision = web.StreamResponse(headers={"Content-Type": CONTENT_TYPE}), 0
    if request.transport:
        request.transport.get_extra_info("socket").setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, SEND_BUFFER_BYTES)
    with suppress(ConnectionError, asyncio.TimeoutError):
        await response.prepare(request)
        await response.write(BOUNDARY)
        while not encoder.is_final(revision):
            revision, jpeg = await encoder.encode_next(revision, FULL_SIZE, "jpeg")
            # A part ends with the next boundary, or a client would display it only when the next frame arrives.
            part = b"".join((PART_HEADER % len(jpeg), jpeg, b"\r\n", BOUNDARY))
            await asyncio.wait_for(response.write(part), WRITE_TIMEOUT_SECONDS)
    return response
