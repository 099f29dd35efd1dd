"""An exponential moving average (EMA) of the saliency map, in the static regions of the image."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import warp as wp

from ...support.vectorisation import assume_non_negative, clamp, create_row_buffer, maximum
from ...support.warp_launch import Step, bind_per_pixel, get_column_range, get_row
from .array_types import FloatImage, Vec3Image, Vec4Image
from .colour import NetworkColour

wp.set_module_options({"enable_backward": False})

CELL_SIZE = wp.constant(4)  # network pixels per side of a motion cell, which averages out noise
RADIUS = wp.constant(2)  # cells around a moving cell whose saliency may also have changed
DIAMETER = wp.constant(2 * RADIUS + 1)  # Warp unrolls a range of a constant, but not of an expression
# A cell's colour change, as a fraction of its brightness, is noise below the first and motion above the second.
NOISE_CHANGE = wp.constant(0.08)
MOTION_CHANGE = wp.constant(0.25)
BRIGHTNESS_OFFSET = wp.constant(0.08)  # added to the brightness, so that noise in black is not motion
COLOUR_EMA_WEIGHT = wp.constant(0.5)  # of the reference colour, so that slow motion accumulates
CUT_FRACTION = wp.constant(0.4)  # a larger fraction of moving cells is a scene cut


@wp.func
def average_cells(
    means: wp.array[wp.vec3], sums: wp.array[float], image: NetworkColour, y: int, first: int, end: int
) -> None:
    """The RGB of a row of cells, in 0..1. `sums` is a row buffer of one value per network pixel."""
    height = image.planes.shape[1]
    width = image.planes.shape[2]
    for channel in range(image.planes.shape[0]):
        u = CELL_SIZE * first
        while u < wp.min(CELL_SIZE * end, width):
            total = float(0.0)
            for dy in range(CELL_SIZE):
                total += get_row(image.planes[channel], wp.min(CELL_SIZE * y + dy, height - 1))[u]
            sums[u] = total
            u += 1
        while u < CELL_SIZE * end:  # the last cell repeats the image's edge
            sums[u] = sums[width - 1]
            u += 1
        gain = image.std[channel] / float(CELL_SIZE * CELL_SIZE)
        x = int(first)
        while x < end:
            total = float(0.0)
            for dx in range(CELL_SIZE):
                total += sums[assume_non_negative(CELL_SIZE * x + dx)]
            means[x][channel] = total * gain + image.mean[channel]
            x += 1


@wp.kernel
def detect_motion(
    span: int,
    history: Vec3Image,
    means: Vec3Image,
    sums: FloatImage,
    motion: FloatImage,
    moving_count: wp.array[int],
    image: NetworkColour,
    ema_weight: wp.array[float],
) -> None:
    y, lane = wp.tid()
    colours = get_row(means, y)
    references = get_row(history, y)
    scores = get_row(motion, y + RADIUS)
    has_history = ema_weight[0] < 1.0
    count = int(0)
    x, end = get_column_range(lane, span)
    average_cells(colours, get_row(sums, y), image, y, x, end)
    while x < end:
        colour = colours[x]
        previous = references[x]
        change = wp.length(colour - previous) / (wp.length(wp.max(colour, previous)) + BRIGHTNESS_OFFSET)
        scores[x + RADIUS] = clamp((change - NOISE_CHANGE) * (1.0 / (MOTION_CHANGE - NOISE_CHANGE)), 0.0, 1.0)
        count += wp.where(change > NOISE_CHANGE, 1, 0)
        references[x] = wp.where(has_history, wp.lerp(previous, colour, COLOUR_EMA_WEIGHT), colour)
        x += 1
    if count > 0:
        wp.atomic_add(moving_count, 0, count)


@wp.kernel
def dilate_motion(
    span: int, weights: Vec4Image, motion: FloatImage, moving_count: wp.array[int], ema_weight: wp.array[float]
) -> None:
    """`weights` repeats each cell's weight for its columns, so that `update_average` reads it in order."""
    y, lane = wp.tid()
    is_cut = float(moving_count[0]) > CUT_FRACTION * float(weights.shape[0] * weights.shape[1])
    min_weight = wp.where(is_cut, 1.0, ema_weight[0])
    targets = get_row(weights, y)
    x, end = get_column_range(lane, span)
    while x < end:
        weight = min_weight
        for dy in range(DIAMETER):
            for dx in range(DIAMETER):
                weight = maximum(get_row(motion, y + dy)[assume_non_negative(x + dx)], weight)
        targets[x] = wp.vec4(weight)
        x += 1


@wp.kernel
def update_average(
    span: int, saliency: FloatImage, history: FloatImage, weights: FloatImage, moving_count: wp.array[int]
) -> None:
    y, lane = wp.tid()
    if y == 0 and lane == 0:
        moving_count[0] = 0
    values = get_row(saliency, y)
    previous = get_row(history, y)
    row_weights = get_row(weights, y // CELL_SIZE)
    x, end = get_column_range(lane, span)
    while x < end:
        weight = row_weights[x]
        value = wp.where(weight < 1.0, wp.lerp(previous[x], values[x], weight), values[x])
        values[x] = value
        previous[x] = value
        x += 1


class Smoother:
    """The smoothing state of one source."""

    def __init__(self, size: tuple[int, int], device: wp.Device) -> None:
        grid_shape = [-(-side // CELL_SIZE) for side in size]
        self._saliency = wp.zeros(size, dtype=float, device=device)
        self._colour = wp.zeros(grid_shape, dtype=wp.vec3, device=device)
        self._moving_count = wp.zeros(1, dtype=int, device=device)
        self._weights = wp.zeros(grid_shape, dtype=wp.vec4, device=device)
        self._motion = wp.zeros([side + 2 * RADIUS for side in grid_shape], dtype=float, device=device)  # zero-padded

    def build_steps(self, saliency: wp.array, image: NetworkColour, ema_weight: wp.array) -> list[Step]:
        """The steps modify `saliency` in place, and must run in frame order. An `ema_weight` of 1 resets the EMA."""
        (rows, columns), device = self._weights.shape, saliency.device
        means = create_row_buffer((rows, columns), wp.vec3, device)
        sums, count = create_row_buffer((rows, CELL_SIZE * columns), float, device), self._moving_count
        pixel_weights = self._weights.view(wp.float32).reshape((rows, -1))
        return [
            bind_per_pixel(detect_motion, self._colour, means, sums, self._motion, count, image, ema_weight),
            bind_per_pixel(dilate_motion, self._weights, self._motion, count, ema_weight),
            bind_per_pixel(update_average, saliency, self._saliency, pixel_weights, count),
        ]
