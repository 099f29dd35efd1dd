"""Camera augmentation for every recipe, on any device: framing, sensor noise and lighting. It never synchronises."""

from collections.abc import Callable
from functools import cache, reduce

import torch
from torch import Tensor
from torch.nn import functional as F

from ...stream.steps.nearness import HOLE, MIN_SPAN, MIN_SPAN_OF_NEAR, TAIL_FRACTION


def compute_nearness(inverse_depth: Tensor) -> Tensor:
    """The rule of `stream/steps/nearness.py` for a batch, with sorted samples instead of its histogram."""
    values = inverse_depth[..., ::4, ::4].flatten(1)
    count, ordered = (values > 0).sum(1, keepdim=True), values.sort(1, descending=True).values
    near, far = (
        ordered.gather(1, (count * fraction).long()).view(-1, 1, 1, 1)
        for fraction in (TAIL_FRACTION, 1 - TAIL_FRACTION)
    )
    span = torch.maximum(near - far, (MIN_SPAN_OF_NEAR * near).clamp(min=MIN_SPAN))
    return torch.where(inverse_depth > 0, ((inverse_depth - far) / span).clamp(0, 1), HOLE)


def convert_to_bytes(planes: Tensor) -> Tensor:
    return (255 * planes).add_(0.5).byte()


def reduce_windows(images: Tensor, radius: int, combine: Callable[[Tensor, Tensor], Tensor], padding: float) -> Tensor:
    """Combines each pixel's square neighbourhood. On a CPU, pooling with stride 1 is ten times as slow."""
    side, images = images.shape[-1], F.pad(images, (radius,) * 4, value=padding)
    for axis in (2, 3):
        images = reduce(combine, (images.narrow(axis, start, side) for start in range(2 * radius + 1)))
    return images


class Augmenter:
    """Draws independently for each of `count` samples. Outputs are `size` square, and colour is in 0..1.

    On a CPU, a `count` of 1 is fastest: the sample stays in the cache, and effects that it did not draw are skipped.
    """

    def __init__(self, count: int, size: int, generator: torch.Generator) -> None:
        self._count, self._size, self._generator = count, size, generator
        axis = (torch.arange(size, device=generator.device) + 0.5) * (2 / size) - 1
        self._x, self._y = axis.view(1, 1, 1, -1), axis.view(1, 1, -1, 1)

    def draw_uniform(self, low: float, high: float, channels: int = 1) -> Tensor:
        values = torch.empty(self._count, channels, 1, 1, device=self._generator.device)
        return values.uniform_(low, high, generator=self._generator)

    def draw_bernoulli(self, probability: float) -> Tensor:
        return self.draw_uniform(0, 1) < probability

    def draw_noise(self, cells: int, channels: int = 1) -> Tensor:
        """Gaussian noise that changes `cells` times across the image."""
        coarse = torch.empty(self._count, channels, cells, cells, device=self._generator.device)
        return self._upsample_images(coarse.normal_(generator=self._generator))

    def _upsample_images(self, images: Tensor) -> Tensor:
        if images.shape[-1] == self._size:
            return images
        weights = _compute_interpolation_weights(images.shape[-1], self._size, images.device)
        return weights.T @ (images @ weights)

    def vary_photographs(
        self, planes: Tensor, inverse_depth: Tensor, is_metric: Tensor
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Reframes colour and mask planes with their depth. Also returns whether that depth is free of sensor noise."""
        planes, inverse_depth = self.reframe(planes, inverse_depth)
        is_relative = ~is_metric.view(-1, 1, 1, 1)
        inverse_depth = self.vary_relative_depth(inverse_depth, planes[:, 3:], is_relative)
        return planes, inverse_depth, is_relative & self.draw_bernoulli(0.5)

    def simulate_camera(
        self, rgb: Tensor, inverse_depth: Tensor, mask: Tensor, is_clean: Tensor
    ) -> tuple[Tensor, Tensor]:
        inverse_depth = self.add_holes(self.add_sensor_noise(inverse_depth, is_clean), rgb, mask)
        return self.relight(rgb), inverse_depth

    def paste_objects(
        self, planes: Tensor, inverse_depth: Tensor, room: Tensor, room_depth: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Downscales each photograph's salient objects, and puts them at a random position in front of a room."""
        uniform = self.draw_uniform
        scale = uniform(1.05, 3.2)
        axes = self._x * scale * uniform(0.9, 1.4) * uniform(-1, 1).sign(), self._y * scale
        grid = torch.cat(torch.broadcast_tensors(*axes), 1) + uniform(-1, 1, 2) * (scale - 0.7)
        planes, depth = (
            _resample_images(planes, grid, "bilinear", "zeros"),
            _resample_images(inverse_depth, grid, "nearest"),
        )
        mask = planes[:, 3:]
        mean_depth = (depth * mask).sum((2, 3), keepdim=True) / (mask.sum((2, 3), keepdim=True) + 1e-6)
        relief = 0.75 + 0.25 * (depth / (mean_depth + 1e-6)).clamp(0.5, 1.5)
        front = (room_depth * mask).amax((2, 3), keepdim=True).clamp(min=0.2) * uniform(1.03, 1.4)
        rgb = room[:, :3].lerp(planes[:, :3], mask)
        return torch.cat([rgb, mask], 1), torch.where(mask > 0.5, front * relief, room_depth)

    def reframe(self, planes: Tensor, inverse_depth: Tensor) -> tuple[Tensor, Tensor]:
        """A random crop, flip and rotation, and sometimes a zoom out with reflected margins."""
        uniform = self.draw_uniform
        scale = torch.where(self.draw_bernoulli(0.06), uniform(1.1, 1.7), 1.04 - 0.42 * uniform(0, 1) ** 2)
        scales, angle = scale * uniform(0.88, 1.1, 2), uniform(-1, 1) ** 3 * 0.3
        x, y = self._x * scales[:, :1] * uniform(-1, 1).sign(), self._y * scales[:, 1:]
        grid = torch.cat([x * angle.cos() - y * angle.sin(), x * angle.sin() + y * angle.cos()], 1)
        grid = grid + uniform(-1, 1, 2) * ((1 - scales).abs() + 0.04)
        return _resample_images(planes, grid, "bilinear"), _resample_images(inverse_depth, grid, "nearest")

    def vary_relative_depth(self, inverse_depth: Tensor, mask: Tensor, is_relative: Tensor) -> Tensor:
        """Estimated depth is blurred, where a sensor's has steps. So smooth each side of the mask separately."""
        if _may_be_set(is_sharpened := is_relative & self.draw_bernoulli(0.3)):
            sides = torch.cat([inverse_depth * mask, mask, inverse_depth * (1 - mask), 1 - mask], 1)
            sides = self._upsample_images(_sum_windows(F.avg_pool2d(sides, 4), 3) / 49)
            means = sides[:, ::2] / (sides[:, 1::2] + 1e-5)
            is_sharpened = is_sharpened & (sides[:, 1::2].amin(1, keepdim=True) > 0.01)
            sharpened = torch.where(mask > 0.5, means[:, :1], means[:, 1:])
            inverse_depth = torch.where(is_sharpened, sharpened, inverse_depth)
        return _replace_samples(is_relative, inverse_depth, lambda depth: depth.pow(self.draw_uniform(-0.5, 0.6).exp()))

    def add_sensor_noise(self, inverse_depth: Tensor, is_clean: Tensor) -> Tensor:
        """Misalignment, ripple and quantisation. Clean depth also gets ragged or blurred edges, and shadows."""
        uniform, bernoulli, noise = self.draw_uniform, self.draw_bernoulli, self.draw_noise
        grid = torch.cat(torch.broadcast_tensors(self._x, self._y), 1) + uniform(-1, 1, 2) ** 3 * 0.035
        if _may_be_set(is_clean):
            grid += noise(20, 2) * (uniform(0, 0.012) * is_clean) + noise(80, 2) * (uniform(0, 0.007) * is_clean)
        depth = _resample_images(inverse_depth, grid, "nearest")
        is_valid = depth > 0
        for cell, probability in ((2, 0.4), (5, 0.15)):
            if _may_be_set(is_blurred := bernoulli(probability) & is_clean):
                sums = _sum_windows(F.avg_pool2d(torch.cat([depth, depth.sign()], 1), cell), 1) / 9
                sums = self._upsample_images(sums)
                depth = torch.where(is_blurred, sums[:, :1] / (sums[:, 1:] + 1e-6), depth)
        depth = depth * (1 + uniform(0, 1) ** 2 * (0.014 * noise(24) + 0.005 * noise(96)))
        if _may_be_set(is_stereo := is_clean & bernoulli(0.6)):
            # A stereo camera's error is constant in inverse depth, so a distant wall has waves of several centimetres.
            depth = (depth + (noise(8) + 0.7 * noise(18)) * (uniform(0, 0.014) * is_stereo)).clamp_(min=0)
        quantum = uniform(0, 1) ** 2 * 0.012 + 1e-5
        depth = (depth / quantum).round() * quantum
        if _may_be_set(has_shadows := is_clean & bernoulli(0.7)):
            left, right = (torch.maximum(depth.roll(3 * side, 3), 0.88 * depth.roll(7 * side, 3)) for side in (1, -1))
            is_valid &= ~((torch.where(bernoulli(0.5), left, right) > depth * uniform(1.02, 1.25)) & has_shadows)
        return depth * is_valid

    def add_holes(self, inverse_depth: Tensor, rgb: Tensor, mask: Tensor) -> Tensor:
        """In blobs, in dense speckles, on dark surfaces, beyond the range, at the margins, or everywhere."""
        uniform = self.draw_uniform
        blobs = self.draw_noise(14) + 0.5 * self.draw_noise(56)
        is_hole = self.draw_bernoulli(0.07)
        for probability, find_holes in (
            (0.5, lambda: blobs + mask * uniform(-0.5, 1.5) > uniform(0.7, 3.0)),
            (0.08, lambda: 0.6 * blobs + self.draw_noise(40) > uniform(-0.3, 0.8)),
            (0.2, lambda: rgb.amax(1, keepdim=True) + 0.06 * blobs < uniform(0, 0.25)),
            (0.1, lambda: compute_nearness(inverse_depth) < uniform(0, 0.3)),
            (0.25, lambda: self._x * uniform(-1, 1).sign() < uniform(-1, -0.85)),
            (0.12, lambda: torch.maximum(self._x.abs(), self._y.abs()) > uniform(0.85, 1)),
        ):
            if _may_be_set(is_selected := self.draw_bernoulli(probability)):
                is_hole = is_hole | (find_holes() & is_selected)
        return inverse_depth * ~is_hole

    def relight(self, rgb: Tensor) -> Tensor:
        """Saturation, contrast, gamma, exposure, white balance, sharpness and noise."""
        uniform, bernoulli = self.draw_uniform, self.draw_bernoulli
        rgb = torch.lerp(rgb.mean(1, keepdim=True), rgb, uniform(0.5, 1.4) * ~bernoulli(0.03))
        rgb = _replace_samples(bernoulli(0.06), rgb, lambda rgb: rgb.flip(1))
        rgb = ((rgb - 0.45) * uniform(0.7, 1.25) + 0.45).clamp_(1e-3, 1)
        rgb = rgb.log_().mul_(uniform(-0.35, 0.4).exp()).exp_()  # faster than pow
        gain = torch.where(bernoulli(0.1), uniform(0.15, 0.7), uniform(0.75, 1.3)) * (1 + uniform(-1, 1, 3) ** 3 * 0.2)
        rgb = rgb * gain * (1 + self.draw_noise(3) * uniform(0, 0.15))
        if _may_be_set(is_filtered := bernoulli(0.5)):
            blurred = _sum_windows(rgb, 1) / _sum_windows(torch.ones_like(rgb[:1, :1]), 1)
            rgb = torch.lerp(rgb, blurred, uniform(-0.6, 1) * is_filtered)
        return rgb.addcmul_(self.draw_noise(self._size, 3), uniform(0, 1) ** 3 * 0.04).clamp_(0, 1)


def _may_be_set(flags: Tensor) -> bool:
    """On a GPU, reading `flags` would synchronise, and a CUDA graph cannot branch."""
    return not flags.is_cpu or bool(flags.any())


def _replace_samples(is_selected: Tensor, images: Tensor, transform: Callable[[Tensor], Tensor]) -> Tensor:
    return torch.where(is_selected, transform(images), images) if _may_be_set(is_selected) else images


def _sum_windows(images: Tensor, radius: int) -> Tensor:
    return reduce_windows(images, radius, torch.add, 0)


@cache
def _compute_interpolation_weights(side: int, size: int, device: torch.device) -> Tensor:
    """Linear resizing as a `side` x `size` matrix. On a CPU, two products are much faster than `interpolate`."""
    return F.interpolate(torch.eye(side, device=device)[None], size, mode="linear")[0]


def _resample_images(images: Tensor, grid: Tensor, mode: str, padding: str = "reflection") -> Tensor:
    return F.grid_sample(images, grid.permute(0, 2, 3, 1), mode, padding, align_corners=False)
