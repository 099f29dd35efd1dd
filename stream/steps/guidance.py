"""Mask edges refined by the full-size colour image: joint bilateral upsampling (Kopf et al. 2007).

Depth is not a guide, because its noisy edges reduce the mask's accuracy.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ...support.vectorisation import VECTOR_WIDTH, assume_non_negative, clamp, multiply_add
from ...support.warp_launch import Step, get_column_range, get_row, view_channels_as_columns
from .array_types import ByteImage, FloatImage, load_pixel
from .colour import NetworkColour
from .split_launch import bind_split, select_row

wp.set_module_options({"enable_backward": False})

CONFIDENT_MARGIN = wp.constant(8)  # levels this near to 0 or 255 are skipped, so only edges are processed
STRIDE = wp.constant(2)  # network pixels between the nine taps
COLOUR_SCALE = wp.constant(0.15)  # colours this far apart, in 0..1, have a quarter of the weight
BLOCK_SIZE = wp.constant(32)  # pixels that a CPU checks at once
CENTRE_WEIGHT = wp.constant(0.5)
Batch = wp.types.vector(VECTOR_WIDTH, wp.int32)


@wp.func_native(f"#ifdef __CUDA_ARCH__\nreturn 1;\n#else\nreturn {VECTOR_WIDTH};\n#endif\n")
def get_batch_size() -> int:
    """The pixels that a thread refines at once. The compiler vectorises only a constant count without overhead."""
    ...


@wp.func
def is_uncertain(level: wp.uint8) -> bool:
    return level - wp.uint8(CONFIDENT_MARGIN + 1) < wp.uint8(254 - 2 * CONFIDENT_MARGIN)  # lower levels wrap around


@wp.func
def has_uncertain_level(levels: wp.array[wp.uint8], start: int) -> bool:
    flags = wp.uint8(0)
    offset = int(0)
    while offset < BLOCK_SIZE:
        flags = flags | wp.uint8(is_uncertain(levels[start + offset]))
        offset += 1
    return flags > wp.uint8(0)


@wp.func
def refine_level(level: int, pixel: wp.vec3, y: int, x: int, saliency: FloatImage, guide: NetworkColour) -> int:
    scales = wp.cw_mul(guide.std, guide.std) * (1.0 / (COLOUR_SCALE * COLOUR_SCALE))
    centre = wp.vec3()  # normalised like the guide, which is cheaper than converting nine taps
    for channel in range(3):
        centre[channel] = multiply_add(pixel[channel], guide.gain[channel], guide.offset[channel])
    weight_sum = CENTRE_WEIGHT
    total = float(level) * (CENTRE_WEIGHT / 255.0)
    for dy in range(-1, 2):
        v = wp.clamp(y + STRIDE * dy, 0, saliency.shape[0] - 1)
        for dx in range(-1, 2):
            u = assume_non_negative(wp.max(wp.min(x + STRIDE * dx, saliency.shape[1] - 1), 0))
            distance = float(1.0)
            for channel in range(3):
                difference = centre[channel] - get_row(guide.planes[channel], v)[u]
                distance = multiply_add(difference * scales[channel], difference, distance)
            weight = 1.0 / (distance * distance)
            weight_sum += weight
            total = multiply_add(weight, get_row(saliency, v)[u], total)
    return int(clamp(total / weight_sum, 0.0, 1.0) * 255.0 + 0.5)


@wp.kernel
def refine_edges(
    span: int, mask: ByteImage, rows: wp.vec2i, rgb: ByteImage, saliency: FloatImage, guide: NetworkColour
) -> None:
    """The pixels within one network pixel share their taps, so they are refined as a batch."""
    row_index, lane = wp.tid()
    y = select_row(rows, row_index)
    levels = get_row(mask, y)
    pixels = get_row(rgb, y)
    coarse_y = (2 * y + 1) * saliency.shape[0] // (2 * mask.shape[0])
    step = float(saliency.shape[1]) / float(mask.shape[1])
    x, end = get_column_range(lane, span)
    while x < end:
        stop = wp.min(x + BLOCK_SIZE, end)
        if stop - x == BLOCK_SIZE:  # noqa: SIM102  the next test must not read past the row
            if not has_uncertain_level(levels, assume_non_negative(x)):
                x = stop
        while x < stop:
            if is_uncertain(levels[assume_non_negative(x)]):
                coarse_x = int((float(x) + 0.5) * step)
                first = wp.max(wp.min(x, mask.shape[1] - get_batch_size()), 0)
                refined = Batch()
                index = int(0)
                while index < get_batch_size():
                    column = first + index
                    pixel = load_pixel(pixels, column)
                    refined[index] = refine_level(int(levels[column]), pixel, coarse_y, coarse_x, saliency, guide)
                    index += 1
                while x < wp.min(first + get_batch_size(), end) and int((float(x) + 0.5) * step) == coarse_x:
                    level = levels[assume_non_negative(x)]
                    levels[assume_non_negative(x)] = wp.where(is_uncertain(level), wp.uint8(refined[x - first]), level)
                    x += 1
            else:
                x += 1


def build_guidance_steps(mask: wp.array, rgb: wp.array, saliency: wp.array, guide: NetworkColour) -> list[Step]:
    """Refines `mask`, the upsampled `saliency`, in place. A mask that is narrower than a batch is left unchanged."""
    if mask.shape[1] < VECTOR_WIDTH:
        return []
    return [bind_split(refine_edges, mask, view_channels_as_columns(rgb), saliency, guide)]
