"""One result, encoded for each type of viewer."""

import json
import struct
from functools import lru_cache
from typing import Any, Literal

import cv2
import numpy as np

from ....support.lazy import lazy
from ...look import Look
from ...objects import SalientObject
from ...objects.overlay import format_target, get_colour
from ...result import Result
from ...steps.overlay import draw_overlay
from ..file_sink import build_png_chunk, encode_png
from ..object_lines import describe_scene

JPEG_QUALITY = 82
OUTLINE_SIDE = 320  # outlines are traced with at most about this many pixels on the image's long side
ALPHA_PALETTE = build_png_chunk(b"PLTE" + bytes(3 * 256)) + build_png_chunk(b"tRNS" + bytes(range(256)))

# "page" is a header and the overlay's JPEG, "cutout" is a header, the colour image's JPEG and a PNG of its alpha,
# and "jpeg" is the overlay's JPEG alone. A header is JSON, after its length.
MessageType = Literal["page", "cutout", "jpeg"]


def describe_objects(result: Result) -> dict[str, Any]:
    return describe_scene(result) | {"no_distance_reason": _get_no_distance_reason(result)}


def _get_no_distance_reason(result: Result) -> str | None:
    """Why no object of this frame can have a `distance_m`, or None if any with a depth reading has one."""
    if not result.has_depth:
        return "no_depth_frame"
    if not result.has_distances:
        return "relative_depth"
    return "no_calibration" if result.intrinsics is None else None


class Preview:
    """The result that viewers are being sent. `messages` caches them by type and reduction."""

    def __init__(self, revision: int, result: Result, camera_index: int) -> None:
        self.revision, self.result = revision, result
        self.height, width = result.rgb.shape[:2]  # which may be a download from the GPU
        self.messages: dict[tuple[MessageType, int], bytes] = {}
        self._fields = {"camera": camera_index, "frame": int(result.frame), "width": width, "height": self.height}

    def encode_message(self, message_type: MessageType, reduction: int) -> bytes:
        if (message := self.messages.get((message_type, reduction))) is not None:
            return message
        if message_type == "jpeg":
            message = _encode_jpeg(_reduce_image(self.result.picture, reduction))
        elif message_type == "page":
            message = self._page_header + self.encode_message("jpeg", reduction)
        else:
            jpeg = _encode_jpeg(_reduce_image(self.result.rgb, reduction))
            alpha = _encode_alpha(_reduce_image(self.result.saliency, reduction), self.result.look)
            message = _pack_header(self._fields | {"jpeg_bytes": len(jpeg)}) + jpeg + alpha
        return self.messages.setdefault((message_type, reduction), message)

    @lazy
    def _page_header(self) -> bytes:
        result, scene = self.result, describe_objects(self.result)
        for fields, salient_object in zip(scene["objects"], result.objects, strict=True):
            fields["colour"] = f"#{bytes(get_colour(salient_object.id)).hex()}"
            fields["outlines"] = _trace_outlines(salient_object)
        target_text = result.target and format_target(result.target)
        return _pack_header(self._fields | scene | {"style": result.look.style, "target_text": target_text})


def _pack_header(fields: dict[str, Any]) -> bytes:
    header = json.dumps(fields, separators=(",", ":")).encode()
    return struct.pack(">I", len(header)) + header


def _trace_outlines(salient_object: SalientObject) -> list[list[list[int]]]:
    """Polygons in colour pixels, holes included. A page tests a click against those of the frame that it displays."""
    (x0, y0, x1, y1), mask = salient_object.box, salient_object.mask
    step = max(1, max(mask.shape) // OUTLINE_SIDE)
    contours, _ = cv2.findContours(
        mask[y0:y1:step, x0:x1:step].astype(np.uint8), cv2.RETR_LIST, cv2.CHAIN_APPROX_SIMPLE
    )
    return [(cv2.approxPolyDP(contour, 0.8, True)[:, 0] * step + (x0, y0)).tolist() for contour in contours]


def _reduce_image(image: np.ndarray, reduction: int) -> np.ndarray:
    if not 1 < reduction <= min(image.shape[:2]):
        return image
    size = [round(side / reduction) for side in image.shape[1::-1]]
    if reduction > 2:  # halving first prevents aliasing, at a third of the cost of INTER_AREA
        image = cv2.resize(image, None, fx=0.5, fy=0.5)
    return cv2.resize(image, size)


def _encode_jpeg(image: np.ndarray) -> bytes:
    _, jpeg = cv2.imencode(".jpg", cv2.cvtColor(image, cv2.COLOR_RGB2BGR), [cv2.IMWRITE_JPEG_QUALITY, JPEG_QUALITY])
    return jpeg.tobytes()


def _encode_alpha(saliency: np.ndarray, look: Look) -> bytes:
    """A black PNG with the cut-out's alpha. As palette indexes, that is a quarter of the data of RGBA."""
    opacity = look.opacity if look.style == "cutout" else None
    return encode_png(cv2.LUT(saliency, _compute_alpha_table(look.threshold, opacity)), ALPHA_PALETTE)


@lru_cache(4)
def _compute_alpha_table(threshold: float, opacity: float | None) -> np.ndarray:
    """The cut-out's alpha for each level of saliency."""
    levels = np.arange(256, dtype=np.uint8)[None]
    return draw_overlay(Look("cutout", opacity, threshold), np.zeros((1, 256, 3), np.uint8), levels)[..., 3].copy()
