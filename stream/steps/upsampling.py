"""Bilinear upsampling of the network's saliency map to a full-size mask."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import numpy as np
import warp as wp

from ...support.vectorisation import VECTOR_WIDTH, Block, clamp
from ...support.warp_launch import Step, bind_per_pixel, get_column_range, get_row
from .array_types import ByteImage, FloatImage
from .split_launch import bind_split, select_row

wp.set_module_options({"enable_backward": False})

BlockImage = wp.array2d[Block]  # a block is consecutive pixels of a row


@wp.func
def find_neighbours(position: int, size: int, source_size: int) -> tuple[int, int, float]:
    """The two source pixels around a pixel's centre, and the weight of the second."""
    centre = wp.max((float(position) + 0.5) * (float(source_size) / float(size)) - 0.5, 0.0)
    first = wp.max(int(centre), 0)
    return first, wp.min(first + 1, source_size - 1), centre - float(first)


@wp.kernel
def upsample_width(
    span: int, wide: BlockImage, saliency: FloatImage, first: wp.array[wp.uint16], weights: BlockImage
) -> None:
    """Each block is a weighted sum of the few source pixels that it overlaps, so no load is a gather."""
    y, lane = wp.tid()
    targets = get_row(wide, y)
    values = get_row(saliency, y)
    x, end = get_column_range(lane, span)
    while x < end:
        tap_weights = get_row(weights, x)
        left = int(first[x])
        total = Block()
        tap = int(0)
        while tap < weights.shape[1]:
            total += tap_weights[tap] * values[left + tap]
            tap += 1
        targets[x] = total
        x += 1


@wp.kernel
def upsample_height(span: int, mask: ByteImage, rows: wp.vec2i, wide: FloatImage) -> None:
    row_index, lane = wp.tid()
    y = select_row(rows, row_index)
    top, bottom, weight = find_neighbours(y, mask.shape[0], wide.shape[0])
    targets = get_row(mask, y)
    upper = get_row(wide, top)
    lower = get_row(wide, bottom)
    x, end = get_column_range(lane, span)
    while x < end:
        targets[x] = wp.uint8(clamp(wp.lerp(upper[x], lower[x], weight), 0.0, 1.0) * 255.0 + 0.5)
        x += 1


def compute_block_taps(source_size: int, target_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each block's first source index, and its linear weights by tap and pixel. The last block is padded."""
    positions = np.minimum(np.arange(0, target_size, VECTOR_WIDTH)[:, None] + np.arange(VECTOR_WIDTH), target_size - 1)
    centres = np.clip((positions + 0.5) * source_size / target_size - 0.5, 0, source_size - 1)
    tap_count = int((np.ceil(centres[:, -1]) - np.floor(centres[:, 0])).max()) + 1
    first = np.minimum(centres[:, 0].astype(int), source_size - tap_count)
    sources = first[:, None] + np.arange(tap_count)
    return first, np.maximum(1 - np.abs(centres[:, None] - sources[..., None]), 0)


def build_upsampling_steps(saliency: wp.array, mask: wp.array) -> list[Step]:
    """Bilinear, one axis at a time: the second, larger pass then reads memory in order."""
    device, (first, weights) = mask.device, compute_block_taps(saliency.shape[1], mask.shape[1])
    taps = wp.array(first, dtype=wp.uint16, device=device), wp.array(weights, dtype=Block, device=device)
    wide = wp.empty((saliency.shape[0], len(first)), dtype=Block, device=device)
    return [
        bind_per_pixel(upsample_width, wide, saliency, *taps),
        bind_split(upsample_height, mask, wide.view(wp.float32).reshape((len(wide), -1))),
    ]
