"""The arithmetic of INT8 quantisation: the statistics of a convolution's input, its scales, and its rounded weights."""

import math

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

ACTIVATION_MAX = 255
# Without VNNI, x86 adds two products of a uint8 and an int8 in saturating 16 bits. With 7-bit weights the sum fits.
WEIGHT_MAX = 63
PATCHES_PER_SAMPLE = 64
SAMPLES_PER_UPDATE = 16  # an update of the covariance takes about as long for many patches as for few
MAX_COVARIANCE_SIDE = 2048  # a layer with more weights per filter is rounded to nearest, to bound memory and time
MIN_DAMPING = 0.01  # of the mean variance


class InputStatistics:
    """The range of each channel of a convolution's input, and the moments of the patches that its filters read."""

    def __init__(self, filter_shape: tuple[int, ...]) -> None:
        channel_count, *self._kernel_shape = filter_shape
        self.minimum, self.maximum = np.zeros((2, channel_count))  # a range always includes 0
        self.patch_count, size = 0, math.prod(filter_shape)
        self._sum = np.zeros(size)
        self._product_sum = np.zeros((size, size)) if size <= MAX_COVARIANCE_SIDE else None
        self._pending_patches: list[np.ndarray] = []
        self._random = np.random.default_rng(0)

    def add_sample(self, activation: np.ndarray) -> None:
        """`activation` is channels x height x width."""
        self.minimum = np.minimum(self.minimum, activation.min((1, 2)))
        self.maximum = np.maximum(self.maximum, activation.max((1, 2)))
        windows = sliding_window_view(activation, (len(activation), *self._kernel_shape))[0]
        rows, columns = (self._random.integers(side, size=PATCHES_PER_SAMPLE) for side in windows.shape[:2])
        patches = windows[rows, columns].reshape(PATCHES_PER_SAMPLE, -1)
        self.patch_count += PATCHES_PER_SAMPLE
        self._sum += patches.sum(0)
        if self._product_sum is not None:
            self._pending_patches.append(patches)
            if len(self._pending_patches) == SAMPLES_PER_UPDATE:
                self._update_product_sum()

    @property
    def mean(self) -> np.ndarray:
        return self._sum / self.patch_count

    def compute_covariance(self) -> np.ndarray | None:
        if self._product_sum is None:
            return None
        self._update_product_sum()
        return self._product_sum / self.patch_count - np.outer(self.mean, self.mean)

    def _update_product_sum(self) -> None:
        if self._pending_patches:
            patches = np.concatenate(self._pending_patches)
            self._product_sum += patches.T @ patches
            self._pending_patches.clear()


def compute_activation_scales(statistics: InputStatistics, shares_zero_point: bool) -> tuple[np.ndarray, np.ndarray]:
    """Each channel's scale and zero point, such that level = value / scale + zero point."""
    below, above = -statistics.minimum, statistics.maximum
    if shares_zero_point:
        negative_fractions = np.full(len(below), below.sum() / max((below + above).sum(), 1e-20))
    else:
        negative_fractions = below / np.maximum(below + above, 1e-20)
    zero_points = np.minimum(np.ceil(ACTIVATION_MAX * negative_fractions), ACTIVATION_MAX - 1)
    scales = np.maximum(above / (ACTIVATION_MAX - zero_points), below / np.maximum(zero_points, 1))
    largest = scales.max() or 1.0
    # The geometric mean with the largest scale leaves headroom in channels that calibration seldom activated.
    scales = np.sqrt(np.maximum(scales, largest / ACTIVATION_MAX) * largest)
    return scales.astype(np.float32), zero_points.astype(np.uint8)


def round_weights(
    weight: np.ndarray, bias: np.ndarray, statistics: InputStatistics, scales: np.ndarray, offsets: np.ndarray
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """For the input `value / scales + offsets`: the INT8 weights, each filter's scale, and the corrected bias."""
    scales, offsets = (np.repeat(values.astype(float), weight[0, 0].size) for values in (scales, offsets))
    filters = weight.reshape(len(weight), -1)
    scaled = filters * scales
    steps = np.abs(scaled).max(1, keepdims=True) / WEIGHT_MAX
    steps[steps == 0] = 1
    if (covariance := statistics.compute_covariance()) is None:
        levels = np.round(scaled / steps)
    else:
        levels = _round_with_compensation(scaled / steps, covariance / np.outer(scales, scales), statistics.patch_count)
    # The mean output stays that of the FP32 layer.
    bias = bias + filters @ statistics.mean - (levels * steps) @ (statistics.mean / scales + offsets)
    return levels.reshape(weight.shape).astype(np.int8), steps[:, 0].astype(np.float32), bias.astype(np.float32)


def _round_with_compensation(filters: np.ndarray, covariance: np.ndarray, patch_count: int) -> np.ndarray:
    """GPTQ (Frantar et al. 2023): the weights of correlated inputs compensate for each column's rounding error."""
    size, variances = len(covariance), covariance.diagonal()
    # A covariance from few patches needs more damping. The 1 / 12 is the variance of the input's own rounding error.
    damping = (MIN_DAMPING + 0.1 * size / patch_count) * variances.mean() + 1 / 12
    order = np.argsort(-variances)
    factor = np.linalg.cholesky(np.linalg.inv(covariance[np.ix_(order, order)] + damping * np.eye(size)))
    levels, errors = np.zeros((2, size, len(filters)))
    for index, column in enumerate(order):
        target = filters[:, column] - factor[index, :index] @ errors[:index]
        levels[column] = np.clip(np.round(target), -WEIGHT_MAX, WEIGHT_MAX)
        errors[index] = (target - levels[column]) / factor[index, index]
    return levels.T
