"""Small building blocks that the networks share."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

# The colour statistics of ImageNet, which every encoder was first trained on.
MEAN = (0.485, 0.456, 0.406)
STD = (0.229, 0.224, 0.225)


class ConvBlock(nn.Sequential):
    """Convolution, batch norm and ReLU: the papers' "Conv"."""

    def __init__(self, channels_in: int, channels_out: int, kernel: int = 3, stride: int = 1) -> None:
        super().__init__(
            nn.Conv2d(channels_in, channels_out, kernel, stride, kernel // 2, bias=False),
            nn.BatchNorm2d(channels_out),
            nn.ReLU(inplace=True),
        )


class DepthEdgeStem(nn.Module):
    """Stride-2 filters that saturate, so that a 1 cm step on a table is as visible as a silhouette.

    The first group sees nearness itself. The others have zero mean and rising gains, and see only its differences.
    """

    GAINS = (1.0, 4.0, 16.0, 48.0)
    GROUP_SIZE = 4
    CHANNELS = GROUP_SIZE * len(GAINS)

    gains: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.conv = nn.Conv2d(1, self.CHANNELS, 3, 2, 1)
        gains = torch.tensor(self.GAINS).repeat_interleave(self.GROUP_SIZE)
        self.register_buffer("gains", gains.reshape(-1, 1, 1, 1), persistent=False)

    def _compute_weight(self) -> Tensor:
        absolute, relative = self.conv.weight[: self.GROUP_SIZE], self.conv.weight[self.GROUP_SIZE :]
        return torch.cat([absolute, relative - relative.mean((2, 3), keepdim=True)]) * self.gains

    def forward(self, depth: Tensor) -> Tensor:
        with torch.autocast(depth.device.type, enabled=False):  # bfloat16 would quantise the small steps away
            return F.conv2d(depth, self._compute_weight(), self.conv.bias, 2, 1).tanh()

    @torch.no_grad()
    def fold_weights(self) -> nn.Module:
        self.conv.weight.copy_(self._compute_weight())
        return nn.Sequential(self.conv, nn.Tanh())


class Normalise(nn.Module):
    """An image in 0..1 as ImageNet encoders expect it. A single channel becomes a grey image."""

    mean: Tensor
    std: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("mean", torch.tensor(MEAN).reshape(3, 1, 1), persistent=False)
        self.register_buffer("std", torch.tensor(STD).reshape(3, 1, 1), persistent=False)

    def forward(self, image: Tensor) -> Tensor:
        return (image - self.mean) / self.std


class Correction(nn.Conv2d):
    """Adds a prediction to earlier logits. With `subpixels` above 1, each pixel predicts a square of that side."""

    def __init__(self, width: int, subpixels: int) -> None:
        super().__init__(width, subpixels**2, 1)
        self.subpixels = subpixels

    def correct_logits(self, logits: Tensor, features: Tensor) -> Tensor:
        logits = resize_like(logits, features) + self(features)
        return F.pixel_shuffle(logits, self.subpixels) if self.subpixels > 1 else logits


def resize_like(features: Tensor, reference: Tensor, mode: str = "bilinear") -> Tensor:
    if features.shape[-2:] == reference.shape[-2:]:
        return features
    return F.interpolate(features, reference.shape[-2:], mode=mode)


def upsample_like(features: Tensor, reference: Tensor) -> Tensor:
    """By repeating pixels, which an engine fuses with the addition or concatenation that follows."""
    return resize_like(features, reference, "nearest")


def convert_to_tokens(features: Tensor) -> Tensor:
    """Batch x channels x height x width as batch x tokens x channels, row by row."""
    return features.flatten(2).transpose(1, 2)


def convert_to_map(tokens: Tensor) -> Tensor:
    """The inverse of `convert_to_tokens`, for a square map."""
    side = round(tokens.shape[1] ** 0.5)
    return tokens.unflatten(1, (side, side)).permute(0, 3, 1, 2)


def compute_sinusoids(positions: Tensor, width: int) -> Tensor:
    """Channels 2i and 2i + 1 are the sine and cosine of position / 10000^(2i / width)."""
    angles = positions[..., None] / 10000 ** (torch.arange(0, width, 2) / width)
    return torch.stack([angles.sin(), angles.cos()], -1).flatten(-2)
