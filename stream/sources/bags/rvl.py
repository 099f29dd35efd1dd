"""RVL, the run-length and variable-length depth codec of ROS's compressedDepth transport.

The stream alternates a count of zeros, a count of readings, and each reading's difference from the one before, in
zigzag form. A number takes three bits from each nibble, lowest first, and a nibble's top bit says that another follows.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import numpy as np
import warp as wp

from ....support.warp_launch import bind_kernel, wrap_host_array
from ...frame import MAX_SIDE

wp.set_module_options({"enable_backward": False})

HEADER_BYTES = 8  # width and height
MAX_NUMBER_BITS = wp.constant(30)


@wp.func
def read_number(words: wp.array[int], nibble_index: int) -> tuple[int, int]:
    """Returns the number (-1 on overflow or at the end of the stream) and the index of the next nibble."""
    value, shift, index = int(0), int(0), int(nibble_index)
    while (index >> 3) < words.shape[0] and shift < MAX_NUMBER_BITS:
        nibble = words[index >> 3] >> (28 - 4 * (index & 7))
        value |= (nibble & 7) << shift
        shift += 3
        index += 1
        if (nibble & 8) == 0:
            return value, index
    return -1, index


@wp.kernel
def decode_runs(pixels: wp.array[wp.uint16], words: wp.array[int], is_complete: wp.array[int]) -> None:
    """Each number's position depends on all before it, so one thread decodes one image into zeroed `pixels`."""
    pixel_index, nibble_index, reading = int(0), int(0), int(0)
    while pixel_index < pixels.shape[0]:
        zero_count, count_index = read_number(words, nibble_index)
        reading_count, first_index = read_number(words, count_index)
        nibble_index = first_index
        if wp.min(zero_count, reading_count) < 0 or zero_count + reading_count > pixels.shape[0] - pixel_index:
            return
        pixel_index += zero_count
        for _reading_index in range(reading_count):
            zigzag, next_index = read_number(words, nibble_index)
            if zigzag < 0:
                return
            nibble_index = next_index
            reading = (reading + ((zigzag >> 1) ^ -(zigzag & 1))) & 0xFFFF
            pixels[pixel_index] = wp.uint16(reading)
            pixel_index += 1
    is_complete[0] = 1


def decode_rvl(data: np.ndarray) -> np.ndarray:
    """Decodes bytes to a uint16 image, with the GIL released. Raises ValueError for corrupt data."""
    words = np.frombuffer(data, "<i4", data.size // 4).copy()  # the copy is aligned
    width, height = words[:2].tolist() if data.size > HEADER_BYTES else (0, 0)
    if not (0 < width <= MAX_SIDE and 0 < height <= MAX_SIDE):
        raise ValueError(f"an RVL image is {width}x{height}, and each side must be from 1 to {MAX_SIDE} pixels")
    pixels, is_complete = np.zeros(width * height, np.uint16), np.zeros(1, np.int32)
    bind_kernel(decode_runs, 1, wrap_host_array(pixels), wrap_host_array(words[2:]), wrap_host_array(is_complete))(None)
    if not is_complete[0]:
        raise ValueError(f"RVL data does not decode to {width}x{height} pixels")
    return pixels.reshape(height, width)
