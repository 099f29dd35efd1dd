"""The kernels of the heat, blur, replace, cutout and panel styles. They compile when one of those is first used.

Colour images are rows of bytes, three per pixel. Blending is in 16-bit fixed point.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ...calibration.depth import NO_READING
from ...support.vectorisation import assume_non_negative, clamp, maximum, minimum, shift_rounding
from ...support.warp_launch import get_column_range, get_row
from .array_types import ByteImage, FloatImage, RgbImage, Vec4Image, load_pixel
from .highlight_kernels import ParameterBuffer, compute_alpha, convert_to_weight
from .split_launch import select_row
from .upsampling import find_neighbours

wp.set_module_options({"enable_backward": False})

BLUR_RADIUS = wp.constant(7)
BLUR_TAPS = wp.constant(2 * BLUR_RADIUS + 1)
BLUR_SAMPLES = wp.constant(4)  # along each side of a downsampled pixel
BlurWeights = wp.types.vector(BLUR_TAPS, float)
HOLE_LEVEL = wp.constant(256)  # the entry after a colour map, which is black


@wp.func
def blend_bytes(first: wp.uint8, second: wp.uint8, weight: wp.uint16) -> wp.uint8:
    """`weight` is that of `second`, in 1/256."""
    return wp.uint8(shift_rounding(wp.uint16(first) * (wp.uint16(256) - weight) + wp.uint16(second) * weight, 8))


@wp.func
def store_map_colour(targets: wp.array[wp.uint8], x: int, colour_map: RgbImage, level: int) -> None:
    """The table lookup prevents vectorisation, so it needs a loop of its own."""
    pixels = wp.array(ptr=targets.ptr, shape=(targets.shape[0] // 3,), dtype=wp.vec3ub)
    pixels[assume_non_negative(x)] = get_row(colour_map, 0)[assume_non_negative(level)]


@wp.kernel
def draw_heat_map(
    span: int,
    mask: ByteImage,
    rows: wp.vec2i,
    rgb: ByteImage,
    overlay: ByteImage,
    colour_map: RgbImage,
    uniforms: ParameterBuffer,
) -> None:
    """Below the threshold the colours fade out, so an empty scene is unchanged."""
    row_index, lane = wp.tid()
    y = select_row(rows, row_index)
    levels = get_row(mask, y)
    pixels = get_row(rgb, y)
    targets = get_row(overlay, y)
    strength = uniforms[0].strength
    gain = strength / (255.0 * uniforms[0].threshold)
    x, end = get_column_range(lane, span)
    while x < end:
        if levels[x] > wp.uint8(0):  # otherwise the blend ignores the target
            store_map_colour(targets, x, colour_map, int(levels[x]))
        x += 1
    x, end = get_column_range(lane, span)
    while x < end:
        weight = convert_to_weight(minimum(float(levels[x]) * gain, strength))
        for channel in range(3):
            targets[3 * x + channel] = blend_bytes(pixels[3 * x + channel], targets[3 * x + channel], weight)
        x += 1


@wp.kernel
def swap_background(
    span: int,
    mask: ByteImage,
    rows: wp.vec2i,
    rgb: ByteImage,
    overlay: ByteImage,
    background: ByteImage,
    uniforms: ParameterBuffer,
) -> None:
    """`background` has the image's width, and is stretched to its height."""
    row_index, lane = wp.tid()
    y = select_row(rows, row_index)
    top, bottom, fraction = find_neighbours(y, mask.shape[0], background.shape[0])
    upper = get_row(background, top)
    lower = get_row(background, bottom)
    levels = get_row(mask, y)
    pixels = get_row(rgb, y)
    targets = get_row(overlay, y)
    parameters = uniforms[0]
    lower_weight = convert_to_weight(fraction)
    index, end = get_column_range(lane, 3 * span)
    while index < end:
        targets[index] = blend_bytes(upper[index], lower[index], lower_weight)
        index += 1
    x, end = get_column_range(lane, span)
    while x < end:
        hidden = convert_to_weight(
            parameters.dimming * (1.0 - compute_alpha(levels[x], parameters.threshold, 1.0, 1.0))
        )
        for channel in range(3):
            targets[3 * x + channel] = blend_bytes(pixels[3 * x + channel], targets[3 * x + channel], hidden)
        x += 1


@wp.kernel
def draw_cutout(
    span: int, mask: ByteImage, rows: wp.vec2i, rgb: ByteImage, overlay: ByteImage, uniforms: ParameterBuffer
) -> None:
    """Transparent pixels are black, so that a saved cut-out does not contain its background."""
    row_index, lane = wp.tid()
    y = select_row(rows, row_index)
    levels = get_row(mask, y)
    pixels = get_row(rgb, y)
    targets = get_row(overlay, y)
    parameters = uniforms[0]
    x, end = get_column_range(lane, span)
    while x < end:
        transparency = 255.0 - compute_alpha(levels[x], parameters.threshold, 1.0, 255.0)
        alpha = wp.uint8(255.5 - parameters.strength * transparency)
        kept_bits = wp.uint8(wp.where(alpha == wp.uint8(0), 0, 255))
        for channel in range(3):
            targets[4 * x + channel] = pixels[3 * x + channel] & kept_bits
        targets[4 * x + 3] = alpha
        x += 1


@wp.kernel
def draw_panel(
    span: int,
    mask: ByteImage,
    rgb: ByteImage,
    overlay: ByteImage,
    depth: FloatImage,
    colour_map: RgbImage,
    depth_levels: wp.array2d[int],
) -> None:
    """A colour always means the same distance, from 0.3 m to 10 m. `depth_levels` is a row buffer."""
    y, lane = wp.tid()
    width = wp.max(mask.shape[1], 0)
    levels = get_row(mask, y)
    pixels = get_row(rgb, y)
    distances = get_row(depth, y)
    map_levels = get_row(depth_levels, y)
    targets = get_row(overlay, y)
    index, end = get_column_range(lane, 3 * span)
    while index < end:
        targets[index] = pixels[index]
        index += 1
    x, end = get_column_range(lane, span)
    while x < end:
        z = distances[x]
        map_level = int(clamp(376.0 / (1.0 + z) - 34.0, 0.0, 255.0))
        map_levels[x] = wp.where(z > 0.0 and z < NO_READING, map_level, HOLE_LEVEL)
        x += 1
    x, end = get_column_range(lane, span)
    while x < end:
        store_map_colour(targets, width + x, colour_map, map_levels[x])
        x += 1
    x, end = get_column_range(lane, span)
    while x < end:
        level = levels[x]
        for channel in range(3):
            targets[assume_non_negative(3 * (2 * width + x) + channel)] = level
        x += 1


@wp.kernel
def downsample_background(
    span: int, small: Vec4Image, mask: ByteImage, rgb: ByteImage, uniforms: ParameterBuffer
) -> None:
    """Sums colour and weight. The foreground's weight is near 0, so that it does not bleed into the blur."""
    y, lane = wp.tid()
    threshold = uniforms[0].threshold
    step = float(mask.shape[1]) / float(BLUR_SAMPLES * small.shape[1])
    x, end = get_column_range(lane, span)
    while x < end:
        total = wp.vec4()
        for dy in range(BLUR_SAMPLES):
            v = (2 * (BLUR_SAMPLES * y + dy) + 1) * mask.shape[0] // (2 * BLUR_SAMPLES * small.shape[0])
            levels = get_row(mask, v)
            pixels = get_row(rgb, v)
            for dx in range(BLUR_SAMPLES):
                u = assume_non_negative(int((float(BLUR_SAMPLES * x + dx) + 0.5) * step))
                pixel = load_pixel(pixels, u)
                weight = 1.001 - compute_alpha(levels[u], threshold, 1.0, 1.0)
                total += wp.vec4(pixel[0], pixel[1], pixel[2], 1.0) * weight
        small[y, x] = total
        x += 1


@wp.kernel
def blur_and_transpose(span: int, source: Vec4Image, target: Vec4Image, uniforms: ParameterBuffer) -> None:
    y, lane = wp.tid()
    values = get_row(source, y)
    radius = 1.0 + float(BLUR_RADIUS) * uniforms[0].strength
    weights = BlurWeights()
    for tap in range(BLUR_TAPS):
        weight = maximum(1.0 - float((tap - BLUR_RADIUS) * (tap - BLUR_RADIUS)) / (radius * radius), 0.0)
        weights[tap] = weight * weight
    x, end = get_column_range(lane, span)
    while x < end:
        total = wp.vec4()
        for tap in range(BLUR_TAPS):
            total += values[wp.max(wp.min(x + tap - BLUR_RADIUS, source.shape[1] - 1), 0)] * weights[tap]
        target[x, y] = total
        x += 1


@wp.kernel
def upsample_background(span: int, wide: RgbImage, small: Vec4Image) -> None:
    y, lane = wp.tid()
    sums = get_row(small, y)
    x, end = get_column_range(lane, span)
    while x < end:
        left, right, weight = find_neighbours(x, wide.shape[1], small.shape[1])
        total = wp.lerp(sums[left], sums[right], weight)
        colour = total * (1.0 / total[3]) + wp.vec4(0.5)
        wide[y, x] = wp.vec3ub(wp.uint8(colour[0]), wp.uint8(colour[1]), wp.uint8(colour[2]))
        x += 1
