"""Size-limited decompression of messages, chunks and files."""

import bz2
import sys
from pathlib import Path

from lz4.frame import LZ4FrameDecompressor

from ..images.decoding import MAX_BYTES

if sys.version_info >= (3, 14):
    from compression import zstd
else:
    from backports import zstd  # pyright: ignore[reportMissingImports]  it is not installed on 3.14

ZSTD_MAGIC = b"\x28\xb5\x2f\xfd"
DECOMPRESSORS = {"bz2": bz2.BZ2Decompressor, "lz4": LZ4FrameDecompressor, "zstd": zstd.ZstdDecompressor}
BLOCK_BYTES = 2**23
MAX_FILE_RATIO = 1000


class TooLargeError(Exception):
    def __init__(self) -> None:
        super().__init__(f"a message or chunk is over the limit of {MAX_BYTES // 10**6} MB")


def decompress_bytes(method: str, data: bytes | memoryview, expected_size: int = BLOCK_BYTES) -> bytes:
    """Data of `expected_size` bytes is decompressed in one call, which saves joining its blocks."""
    if method not in DECOMPRESSORS:
        raise ValueError(f"the compression {method[:20]!r} is not supported")
    if expected_size > MAX_BYTES:
        raise TooLargeError
    decompressor = DECOMPRESSORS[method]()
    blocks = [decompressor.decompress(data, expected_size + 1)]
    while not decompressor.eof:
        if not blocks[-1]:
            raise ValueError("compressed data is truncated")
        blocks.append(decompressor.decompress(b"", BLOCK_BYTES))
        if sum(map(len, blocks)) > MAX_BYTES:
            raise TooLargeError
    return b"".join(blocks)


def decompress_message(message: bytes | memoryview) -> bytes | memoryview:
    """SDK 2.58.2, and `ros2 bag record` on request, compress each ROS 2 message."""
    return decompress_bytes("zstd", message) if message[:4] == ZSTD_MAGIC else message


def decompress_file(path: Path, directory: Path) -> Path:
    """Decompresses a .zstd file into `directory`, and returns the new path."""
    max_bytes = max(MAX_BYTES, MAX_FILE_RATIO * path.stat().st_size)
    with zstd.open(path) as source, (directory / path.stem).open("wb") as target:
        while block := source.read(BLOCK_BYTES):
            if target.tell() + len(block) > max_bytes:
                raise ValueError(f"{path.name} expands past the limit of {MAX_FILE_RATIO} times its size")
            target.write(block)
    return directory / path.stem
