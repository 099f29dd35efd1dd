"""The kernels of the tint, outline and spotlight styles, and the parameters of every style.

Colour images are rows of bytes, three per pixel. Blending is in 16-bit fixed point.
"""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ...support.vectorisation import clamp, shift_rounding
from ...support.warp_launch import get_column_range, get_row
from .array_types import ByteImage
from .split_launch import select_row

wp.set_module_options({"enable_backward": False})

SOFTNESS = wp.constant(0.4)  # the span of saliency, around the threshold, across which an edge fades
LINE_SHARPNESS = wp.constant(3.0)  # keeps an outline visible where saliency is uncertain
OPAQUE_SLOPE = wp.constant(195)  # the squared gradient of alpha, divided by 256, at which the outline is opaque
LUMA_WEIGHTS = wp.constant(wp.vec3us(77, 150, 29))  # of BT.601, in 1/256


@wp.struct
class OverlayParameters:
    """In a device array, as a captured graph would freeze an argument."""

    threshold: float
    strength: float
    colour: wp.vec3us
    tint: float
    dimming: float
    greying: float
    line: float


ParameterBuffer = wp.array[OverlayParameters]


@wp.func
def compute_alpha(level: wp.uint8, threshold: float, sharpness: float, opaque: float) -> float:
    """From 0 to `opaque`. For any `threshold`, level 0 is outside and 255 inside."""
    gain = opaque * sharpness / wp.min(SOFTNESS, 2.0 * wp.min(threshold, 1.0 - threshold))
    return clamp((float(level) - 255.0 * threshold) * (gain / 255.0) + 0.5 * opaque, 0.0, opaque)


@wp.func
def convert_to_weight(fraction: float) -> wp.uint16:
    """In 1/256."""
    return wp.uint16(fraction * 256.0 + 0.5)


@wp.kernel
def compute_padded_alpha(
    span: int, mask: ByteImage, rows: wp.vec2i, padded: ByteImage, uniforms: ParameterBuffer
) -> None:
    """`padded` has a zero margin, so that `draw_highlight` needs no bounds checks."""
    row_index, lane = wp.tid()
    y = select_row(rows, row_index)
    margin = wp.max((padded.shape[0] - mask.shape[0]) // 2, 0)
    levels = get_row(mask, y)
    targets = get_row(padded, y + margin)
    threshold = uniforms[0].threshold
    x, end = get_column_range(lane, span)
    while x < end:
        targets[x + margin] = wp.uint8(compute_alpha(levels[x], threshold, LINE_SHARPNESS, 255.0) + 0.5)
        x += 1


@wp.kernel
def draw_highlight(
    span: int,
    mask: ByteImage,
    rows: wp.vec2i,
    padded: ByteImage,
    rgb: ByteImage,
    overlay: ByteImage,
    uniforms: ParameterBuffer,
) -> None:
    """Tints the foreground, dims the background and draws the outline.

    The three cover a pixel in 1/128, which yields the weights of the pixel, its grey and the tint in 1/256.
    Only one of those is rounded up, so that their sum cannot overflow.
    """
    row_index, lane = wp.tid()
    y = select_row(rows, row_index)
    margin = wp.max((padded.shape[0] - mask.shape[0]) // 2, 0)
    above = get_row(padded, y)
    alphas = get_row(padded, y + margin)
    below = get_row(padded, y + 2 * margin)
    pixels = get_row(rgb, y)
    targets = get_row(overlay, y)
    parameters = uniforms[0]
    outside_pixel = convert_to_weight((1.0 - parameters.greying) * (1.0 - parameters.dimming))
    outside_grey = convert_to_weight(1.0 - parameters.dimming) - outside_pixel
    inside_tint = convert_to_weight(parameters.tint)
    inside_pixel = wp.uint16(256) - inside_tint
    line_gain = convert_to_weight(parameters.line * 128.0 / float(OPAQUE_SLOPE))
    x, end = get_column_range(lane, span)
    while x < end:
        dx = wp.uint16(alphas[x + 2 * margin]) - wp.uint16(alphas[x])  # it may wrap around, but its square does not
        dy = wp.uint16(below[x + margin]) - wp.uint16(above[x + margin])
        slope = ((dx * dx) >> wp.uint16(8)) + ((dy * dy) >> wp.uint16(8))
        line = shift_rounding(wp.min(slope, wp.uint16(OPAQUE_SLOPE)) * line_gain, 8)
        inside = shift_rounding((wp.uint16(128) - line) * wp.uint16(alphas[x + margin]), 8)
        outside = wp.uint16(128) - line - inside
        pixel_weight = shift_rounding(outside * outside_pixel + inside * inside_pixel, 7)
        grey_weight = (outside * outside_grey) >> wp.uint16(7)
        tint_weight = ((inside * inside_tint) >> wp.uint16(7)) + line + line
        pixel = wp.vec3us(wp.uint16(pixels[3 * x]), wp.uint16(pixels[3 * x + 1]), wp.uint16(pixels[3 * x + 2]))
        luma = wp.uint16(0)
        for channel in range(3):
            luma += pixel[channel] * LUMA_WEIGHTS[channel]
        grey = shift_rounding(luma, 8) * grey_weight
        for channel in range(3):
            total = grey + pixel[channel] * pixel_weight + parameters.colour[channel] * tint_weight
            targets[3 * x + channel] = wp.uint8(shift_rounding(total, 8))
        x += 1
