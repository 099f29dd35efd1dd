"""The network's colour input: area-resized and normalised."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import math
from collections.abc import Sequence

import numpy as np
import warp as wp

from ...support.vectorisation import (
    Block,
    assume_non_negative,
    create_row_buffer,
    disable_loop_vectorisation,
    multiply_add,
    shift_rounding,
)
from ...support.warp_launch import Step, bind_per_pixel, get_column_range, get_row, view_channels_as_columns
from .array_types import ByteImage, FixedImage, FloatImage

wp.set_module_options({"enable_backward": False})

TAP_GROUP = wp.constant(3)  # taps are unrolled in groups, and padded with zero weights
# A row's weight is a multiple of 1/256 plus this many lower bits, so that every product and sum fits 16 bits.
LOW_BITS = wp.constant(6)


@wp.kernel
def resize_height(span: int, target: FixedImage, image: ByteImage, first: wp.array[int], weights: FixedImage) -> None:
    """`target` has eight fractional bits."""
    y, lane = wp.tid()
    sums = get_row(target, y)
    for tap in range(0, weights.shape[1], TAP_GROUP):
        top = first[y] + tap
        factors = wp.vec3us(weights[y, tap], weights[y, tap + 1], weights[y, tap + 2])
        kept_bits = wp.uint16(wp.where(tap == 0, 0, 0xFFFF))
        x, end = get_column_range(lane, span)
        while x < end:
            high = sums[x] & kept_bits
            low = wp.uint16(0)
            for step in range(TAP_GROUP):
                value = wp.uint16(get_row(image, wp.min(top + step, image.shape[0] - 1))[x])
                high += value * (factors[step] >> wp.uint16(LOW_BITS))
                low += value * (factors[step] & wp.uint16((1 << LOW_BITS) - 1))
            sums[x] = high + shift_rounding(low, LOW_BITS)
            x += 1


@wp.kernel
def resize_width_and_normalise(
    span: int,
    red: FloatImage,
    green: FloatImage,
    blue: FloatImage,
    sums: FloatImage,
    image: FixedImage,
    first: wp.array2d[int],
    weights: FloatImage,
    gain: wp.vec3,
    offset: wp.vec3,
) -> None:
    """`sums` is a row buffer. It has a fourth, unused channel, so that a pixel fills a vector register."""
    y, lane = wp.tid()
    values = get_row(image, y)
    totals = get_row(sums, y)
    lefts = get_row(first, 0)
    index, end = get_column_range(lane, 4 * span)
    while index < end:
        totals[index] = 0.0
        index += 1
    for tap in range(0, weights.shape[0], TAP_GROUP):
        x, end = get_column_range(lane, span)
        while x < end:
            disable_loop_vectorisation()
            total = Block()  # the compiler would split a vec4 into two halves
            for channel in range(4):
                total[channel] = totals[assume_non_negative(4 * x + channel)]
            for step in range(TAP_GROUP):
                weight = get_row(weights, tap + step)[x]
                address = values.ptr + wp.uint64(2 * (lefts[x] + 3 * (tap + step)))
                pixel = wp.array(ptr=address, shape=(4,), dtype=wp.uint16)
                for channel in range(4):
                    total[channel] = multiply_add(float(pixel[channel]), weight, total[channel])
                for channel in range(4):  # the compiler vectorises only expressions this close to a store
                    totals[assume_non_negative(4 * x + channel)] = total[channel]
            x += 1
    reds = get_row(red, y)
    greens = get_row(green, y)
    blues = get_row(blue, y)
    x, end = get_column_range(lane, span)
    while x < end:
        reds[x] = multiply_add(totals[assume_non_negative(4 * x)], gain[0], offset[0])
        greens[x] = multiply_add(totals[assume_non_negative(4 * x + 1)], gain[1], offset[1])
        blues[x] = multiply_add(totals[assume_non_negative(4 * x + 2)], gain[2], offset[2])
        x += 1


@wp.struct
class NetworkColour:
    """A network's colour input, with its normalisation."""

    planes: wp.array3d[float]
    mean: wp.vec3
    std: wp.vec3
    gain: wp.vec3  # with `offset`, it normalises a pixel from 0..255
    offset: wp.vec3


def create_network_colour(planes: wp.array, mean: Sequence[float], std: Sequence[float]) -> NetworkColour:
    colour = NetworkColour()
    colour.planes, colour.mean, colour.std = planes, wp.vec3(mean), wp.vec3(std)
    colour.gain, colour.offset = wp.vec3(1 / (255 * np.array(std))), wp.vec3(-np.array(mean) / std)
    return colour


def compute_area_taps(source_size: int, target_size: int) -> tuple[np.ndarray, np.ndarray]:
    """Each target pixel's first source index and weights along one axis. Upscaling gives linear interpolation."""
    radius = max(source_size / target_size, 1.0) / 2
    centres = (np.arange(target_size) + 0.5) * source_size / target_size
    starts, ends = np.maximum(centres - radius, 0), np.minimum(centres + radius, source_size)
    first = np.floor(starts)
    edges = first[:, None] + np.arange(TAP_GROUP * math.ceil((ends - first).max() / TAP_GROUP))
    weights = np.maximum(np.minimum(edges + 1, ends[:, None]) - np.maximum(edges, starts[:, None]), 0)
    return first.astype(int), weights / weights.sum(1, keepdims=True)


def build_colour_steps(rgb: wp.array, planes: wp.array, mean: Sequence[float], std: Sequence[float]) -> list[Step]:
    """Fills the 3xHxW `planes` from an RGB image. Height goes first, as that pass vectorises and shrinks the next."""
    device, size, channel_count = rgb.device, planes.shape[1:], 3 * rgb.shape[1]
    (tops, row_weights), (lefts, column_weights) = map(compute_area_taps, rgb.shape, size)
    row_weights = np.diff(np.rint((256 << LOW_BITS) * row_weights.cumsum(1)), prepend=0)  # so that their sum is exact
    row_taps = wp.array(tops, dtype=int, device=device), wp.array(row_weights, dtype=wp.uint16, device=device)
    column_taps = [wp.array(3 * lefts[None], dtype=int, device=device)]
    column_taps.append(wp.array(np.ascontiguousarray(column_weights.T / 256), dtype=float, device=device))
    padded = wp.zeros((size[0], channel_count + 3 * len(column_weights.T)), dtype=wp.uint16, device=device)
    colour = create_network_colour(planes, mean, std)
    channels, sums = (planes[0], planes[1], planes[2]), create_row_buffer((size[0], 4 * size[1]), float, device)
    return [
        bind_per_pixel(resize_height, padded[:, :channel_count], view_channels_as_columns(rgb), *row_taps),
        bind_per_pixel(resize_width_and_normalise, *channels, sums, padded, *column_taps, colour.gain, colour.offset),
    ]
