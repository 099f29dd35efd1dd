"""Decodes compressed images from files and messages, after checking the size in their headers."""

import re
import struct
import zlib
from contextlib import suppress

import cv2
import deflate
import numpy as np

from ....support.errors import InputError
from ...frame import MAX_SIDE

MAX_BYTES = 300_000_000  # of an image file, message or chunk. The largest image of four bytes per pixel is 268 MB.
PNG_START = b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR"
PNG_PIXEL_BYTES = {(8, 2): 3, (16, 0): 2}  # by bit depth and colour type: RGB, and 16-bit grey
PNG_HEADER_BYTES, PNG_END = 33, b"\0\0\0\0IEND\xae\x42\x60\x82"
PNG_PLAIN_CHUNKS = {b"IDAT", b"pHYs", b"tEXt", b"tIME"}
MIN_FAST_PNG_PIXELS = 100_000  # a smaller image does not repay loading a kernel
JPEG_MARKER = re.compile(rb"\xff([\x02-\xcf\xd9-\xfe])")  # markers with a length field
JPEG_FRAME_MARKERS = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
TIFF_WIDTH, TIFF_HEIGHT, TIFF_ORIENTATION = 256, 257, 274
EXIF_START = re.compile(rb"(?:Exif\0\0|eXIf|EXIF....)(?=II\*\0|MM\0\*)", re.DOTALL)  # in JPEG, PNG and WebP
NETPBM_SIZE = re.compile(rb"P[2356fF](?:\s|#[^\r\n]*[\r\n])+(\d{1,9})(?:\s|#[^\r\n]*[\r\n])+(\d{1,9})\s")
TIFF_NUMBERS = {1: "B", 3: "H", 4: "I", 8: "h", 9: "i", 16: "Q"}

Size = tuple[int, int]


def decode_colour(data: np.ndarray) -> np.ndarray:
    """As RGB, from any stored format."""
    image = _decode_png_fast(data.data)
    if image is not None and image.ndim == 3:
        return image
    # An EXIF rotation would misalign the colour image with its depth image.
    return cv2.cvtColor(decode_with_opencv(data, cv2.IMREAD_COLOR | cv2.IMREAD_IGNORE_ORIENTATION), cv2.COLOR_BGR2RGB)


def decode_unchanged(data: np.ndarray) -> np.ndarray:
    """With the stored type and number of channels, whose order is unspecified."""
    image = _decode_png_fast(data.data)
    return decode_with_opencv(data, cv2.IMREAD_UNCHANGED) if image is None else image


def decode_with_opencv(data: np.ndarray, flags: int) -> np.ndarray:
    _validate_size(data.data)
    try:
        image = cv2.imdecode(data, flags)
    except cv2.error as error:
        raise ValueError("an image does not decode") from error
    if image is None:
        raise ValueError("an image does not decode")
    return image


def _validate_size(data: memoryview) -> Size:
    width, height = parse_size(data)
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise InputError(f"The image is {width}x{height}. Each side must be from 1 to {MAX_SIDE} pixels: resize it.")
    return width, height


def _decode_png_fast(data: memoryview) -> np.ndarray | None:
    """Decodes RGB and 16-bit grey two to three times as fast as libpng, with the same result.

    Returns None for any other image, for a damaged one, and while its kernel is still compiling.
    """
    if data[:16] != PNG_START:
        return None
    width, height = _validate_size(data)
    with suppress(struct.error, deflate.DeflateError, ValueError):
        bits, colour_type, methods, checksum = struct.unpack_from(">BB3sI", data, 24)
        pixel_bytes = PNG_PIXEL_BYTES.get((bits, colour_type))
        if not pixel_bytes or any(methods) or width * height < MIN_FAST_PNG_PIXELS:
            return None
        from .png_filters import is_kernel_loaded, unfilter_image

        if checksum == zlib.crc32(data[12:29]) and is_kernel_loaded() and (packed := _read_idat(data)):
            stride = 1 + width * pixel_bytes
            rows = np.frombuffer(deflate.zlib_decompress(packed, height * stride), np.uint8).reshape(height, stride)
            return unfilter_image(rows, pixel_bytes)
    return None


def _read_idat(data: memoryview) -> bytearray | None:
    """The joined IDAT chunks. None if a checksum is wrong, or a chunk changes the pixels' interpretation."""
    packed, position = bytearray(), PNG_HEADER_BYTES
    while data[position : position + len(PNG_END)] != PNG_END:
        length, kind = struct.unpack_from(">I4s", data, position)
        body, position = data[position + 8 : position + 8 + length], position + length + 12
        checksum = int.from_bytes(data[position - 4 : position], "big")
        if kind not in PNG_PLAIN_CHUNKS or checksum != deflate.crc32(body, zlib.crc32(kind)):
            return None
        if kind == b"IDAT":
            packed += body
    return packed


def parse_size(data: memoryview) -> Size:
    """Width and height. Raises ValueError for a header that is damaged, or of another format."""
    start = bytes(data[:16])
    try:
        if start == PNG_START:
            return struct.unpack_from(">II", data, 16)
        if start.startswith(b"\xff\xd8\xff"):
            return _parse_jpeg_size(data)
        if start.startswith(b"BM"):
            return _parse_bmp_size(data)
        if start.startswith(b"RIFF") and start[8:12] == b"WEBP":
            return _parse_webp_size(data)
        if start.startswith((b"II", b"MM")):
            tags = _read_tiff_tags(data, TIFF_WIDTH, TIFF_HEIGHT)
            return tags[TIFF_WIDTH], tags[TIFF_HEIGHT]
        if match := NETPBM_SIZE.match(data[:4096]):
            return int(match[1]), int(match[2])
    except (struct.error, KeyError, OverflowError) as error:
        raise ValueError("an image's header is damaged") from error
    raise ValueError("an image is not PNG, JPEG, BMP, WebP, TIFF or Netpbm")


def parse_orientation(data: bytes) -> int:
    """The EXIF orientation, from 1 to 8 if it is valid. A missing or damaged tag gives 1, which is upright."""
    with suppress(struct.error, KeyError, OverflowError):
        if match := EXIF_START.search(data):
            return _read_tiff_tags(memoryview(data)[match.end() :], TIFF_ORIENTATION)[TIFF_ORIENTATION]
    return 1


def _parse_jpeg_size(data: memoryview) -> Size:
    position = 2
    while marker := JPEG_MARKER.search(data, position):
        length, _, height, width = struct.unpack_from(">HBHH", data, marker.end())
        if marker[1][0] in JPEG_FRAME_MARKERS:
            return width, height
        position = marker.end() + length
    raise ValueError("a JPEG has no frame")


def _parse_bmp_size(data: memoryview) -> Size:
    (header_bytes,) = struct.unpack_from("<I", data, 14)
    width, height = struct.unpack_from("<HH" if header_bytes == 12 else "<ii", data, 18)
    return width, abs(height)  # a top-down image has a negative height


def _parse_webp_size(data: memoryview) -> Size:
    if data[12:16] == b"VP8X":
        return int.from_bytes(data[24:27], "little") + 1, int.from_bytes(data[27:30], "little") + 1
    if data[12:16] == b"VP8L":
        (bits,) = struct.unpack_from("<I", data, 21)
        return (bits & 0x3FFF) + 1, (bits >> 14 & 0x3FFF) + 1
    width, height = struct.unpack_from("<HH", data, 26)
    return width & 0x3FFF, height & 0x3FFF


def _read_tiff_tags(data: memoryview, *tags: int) -> dict[int, int]:
    order = "<" if data[:2] == b"II" else ">"
    is_big = struct.unpack_from(f"{order}H", data, 2) == (43,)
    pointer, counter, entry = (
        order + layout for layout in (("8xQ", "Q", "HH8x8s") if is_big else ("4xI", "H", "HH4x4s"))
    )
    (directory,) = struct.unpack_from(pointer, data)
    (count,) = struct.unpack_from(counter, data, directory)
    entries = data[directory + struct.calcsize(counter) :][: count * struct.calcsize(entry)]
    values: dict[int, int] = {}
    for tag, kind, value in struct.iter_unpack(entry, entries):
        if tag in tags:
            values.setdefault(tag, struct.unpack_from(order + TIFF_NUMBERS[kind], value)[0])
    return values
