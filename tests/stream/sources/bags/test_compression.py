import bz2
from functools import cache

import lz4.frame
import pytest

from rgbd_saliency.stream.sources.bags.compression import BLOCK_BYTES, decompress_bytes, zstd


@cache
def compress_sample(library, size):
    data = (b"start" + bytes(size))[:size]
    return data, library.compress(data)


@pytest.mark.parametrize("size", [0, BLOCK_BYTES, 2 * BLOCK_BYTES + 1])
@pytest.mark.parametrize(("method", "library"), [("bz2", bz2), ("lz4", lz4.frame), ("zstd", zstd)])
def test_decompress_bytes_restores_data(method, library, size):
    data, compressed = compress_sample(library, size)
    assert decompress_bytes(method, compressed) == data


@pytest.mark.parametrize("size", [0, BLOCK_BYTES, 2 * BLOCK_BYTES + 1])
@pytest.mark.parametrize(("method", "library"), [("bz2", bz2), ("lz4", lz4.frame), ("zstd", zstd)])
def test_decompress_bytes_rejects_truncated_data(method, library, size):
    with pytest.raises(ValueError, match="truncated"):
        decompress_bytes(method, compress_sample(library, size)[1][:-1])
