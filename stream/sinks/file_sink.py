"""The base of the sinks that write files, which protects existing files, and PNG encoding."""

import struct
import zlib
from pathlib import Path
from typing import BinaryIO

import numpy as np

from ...support.errors import SaliencyError
from ...support.file_registry import FileRegistry, validate_output_path
from ...support.files import reject_existing_path, write_atomically
from .base import Sink

PNG_SIGNATURE = b"\x89PNG\r\n\x1a\n"
PNG_COLOUR_TYPES, PALETTE_COLOUR_TYPE = {1: 0, 3: 2, 4: 6}, 3  # the former by channel count
FILTER_UP = 2


class FileSink(Sink):
    def __init__(self, path: str | Path, overwrite: bool) -> None:
        self.path, self._overwrite = Path(path), overwrite
        validate_output_path(self.path)

    def register_outputs(self, files: FileRegistry) -> None:
        files.add_output(self.path, self.name)

    def _check_path(self) -> None:
        if self.path.is_dir():
            raise SaliencyError(f"{self.path} is a directory. Pass a file path.")
        reject_existing_path(self.path, self._may_open_existing())

    def _may_open_existing(self) -> bool:
        return self._overwrite or self.path.is_fifo() or self.path.is_char_device()  # these store no data

    def _create_file(self, buffering: int = -1) -> BinaryIO:
        """A file may have appeared since the path was checked."""
        self.path.parent.mkdir(parents=True, exist_ok=True)
        self._check_path()
        return self.path.open("wb" if self._may_open_existing() else "xb", buffering)


def encode_png(image: np.ndarray, palette_chunks: bytes = b"") -> bytes:
    """`image` is grey, RGB or RGBA, of 8 or 16 bits. With `palette_chunks`, its 8-bit values are palette indexes.

    ISA-L compresses a mask six times as fast as the zlib in OpenCV, and to the same size.
    """
    from isal import isal_zlib

    height, width, channel_count = np.atleast_3d(image).shape
    rows = np.ascontiguousarray(image, image.dtype.newbyteorder(">")).reshape(height, -1).view(np.uint8)
    filtered = np.empty((height, 1 + rows.shape[1]), np.uint8)
    filtered[:, 0], filtered[0, 1:] = FILTER_UP, rows[0]
    np.subtract(rows[1:], rows[:-1], out=filtered[1:, 1:])
    colour_type = PALETTE_COLOUR_TYPE if palette_chunks else PNG_COLOUR_TYPES[channel_count]
    header = build_png_chunk(b"IHDR" + struct.pack(">IIBB3x", width, height, 8 * image.itemsize, colour_type))
    pixels = build_png_chunk(b"IDAT" + isal_zlib.compress(filtered.data, 1))
    return b"".join([PNG_SIGNATURE, header, palette_chunks, pixels, build_png_chunk(b"IEND")])


def build_png_chunk(content: bytes) -> bytes:
    """`content` is the chunk's type and its data."""
    return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))


def write_png(path: Path, image: np.ndarray) -> None:
    write_atomically(path, encode_png(image))
