"""The base of every network: its configuration, the colour and depth encoders, and the optional boundary head."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Annotated, ClassVar, NamedTuple

import torch
from pydantic import ConfigDict, Field
from torch import Tensor, nn
from torch.nn import functional as F

from .encoders import Encoder, create_encoder
from .layers import ConvBlock, DepthEdgeStem, resize_like, upsample_like

# Configurations also come from files and the command line, and are checked against these bounds.
Width = Annotated[int, Field(ge=1, le=2048)]
Count = Annotated[int, Field(ge=1, le=32)]
MAX_GRID_SIDE = 80  # of the deepest map; attention and its mask grow with its fourth power
BOUNDARY_WIDTH = 32
BOUNDARY_SUBPIXELS = 2


@dataclass(frozen=True)
class NetworkConfig:
    __pydantic_config__: ClassVar[ConfigDict] = ConfigDict(extra="forbid")

    size: Annotated[int, Field(ge=32, le=1024)]
    rgb_encoder: str
    depth_encoder: str
    encoder_stride: Count  # of the colour encoder's deepest map
    has_boundaries: bool = field(default=False, kw_only=True)

    def __post_init__(self) -> None:
        if self.size % self.encoder_stride:
            raise ValueError(f"size must be a multiple of encoder_stride, {self.encoder_stride}")
        if self.size > MAX_GRID_SIDE * self.encoder_stride:
            raise ValueError(f"size must be at most {MAX_GRID_SIDE} times encoder_stride")


class Logits(NamedTuple):
    saliency: list[Tensor]  # every supervised map, the final one last
    boundaries: Tensor | None  # None unless the configuration `has_boundaries`

    @property
    def final(self) -> Tensor:
        return self.saliency[-1]


class Network(nn.Module):
    """Takes normalised colour and nearness. A subclass implements `decode`."""

    def __init__(self, config: NetworkConfig, pretrained: bool) -> None:
        super().__init__()
        self.config = config
        self.rgb_encoder = create_encoder(config.rgb_encoder, config.size, pretrained)
        self.depth_encoder = create_encoder(config.depth_encoder, config.size, pretrained)
        self.boundary_head = BoundaryHead(self.rgb_encoder.channels) if config.has_boundaries else None

    def forward(self, rgb: Tensor, depth: Tensor) -> Logits:
        rgb_maps, depth_maps = self.encode(rgb, depth)
        saliency = self.decode(rgb_maps, depth_maps)
        return Logits(saliency, None if self.boundary_head is None else self.boundary_head(rgb_maps, depth))

    def decode(self, rgb_maps: list[Tensor], depth_maps: list[Tensor]) -> list[Tensor]:
        """`Logits.saliency`, from the maps of `encode`."""
        raise NotImplementedError

    def encode(self, rgb: Tensor, depth: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Four maps of each modality, finest first, at the colour encoder's sizes."""
        rgb_maps = self.rgb_encoder(rgb)
        return rgb_maps, [resize_like(*pair) for pair in zip(self.depth_encoder(depth), rgb_maps, strict=True)]

    def create_zero_inputs(self) -> tuple[Tensor, Tensor]:
        size = self.config.size
        return torch.zeros(1, 3, size, size), torch.zeros(1, 1, size, size)

    @property
    def pretrained_encoders(self) -> list[Encoder]:
        return [encoder for encoder in (self.rgb_encoder, self.depth_encoder) if encoder.is_pretrained]


class BoundaryHead(nn.Module):
    """Predicts where one salient object borders another, from the three finest colour maps and the depth input.

    It shares nothing with the saliency decoder, so an engine built without boundaries omits it entirely.
    """

    def __init__(self, rgb_channels: Sequence[int]) -> None:
        super().__init__()
        fine_channels, middle_channels, coarse_channels = rgb_channels[:3]
        self.depth_fine = nn.Sequential(DepthEdgeStem(), ConvBlock(DepthEdgeStem.CHANNELS, BOUNDARY_WIDTH, stride=2))
        self.depth_middle = ConvBlock(BOUNDARY_WIDTH, BOUNDARY_WIDTH, stride=2)
        self.coarse = ConvBlock(coarse_channels, BOUNDARY_WIDTH, 1)
        self.middle = nn.Sequential(
            ConvBlock(middle_channels + 2 * BOUNDARY_WIDTH, 2 * BOUNDARY_WIDTH, 1),
            ConvBlock(2 * BOUNDARY_WIDTH, BOUNDARY_WIDTH),
        )
        self.fine = nn.Sequential(
            ConvBlock(fine_channels + 2 * BOUNDARY_WIDTH, BOUNDARY_WIDTH, 1), ConvBlock(BOUNDARY_WIDTH, BOUNDARY_WIDTH)
        )
        self.predict = nn.Conv2d(BOUNDARY_WIDTH, BOUNDARY_SUBPIXELS**2, 3, padding=1)
        assert self.predict.bias is not None
        nn.init.constant_(self.predict.bias, -2)  # boundaries are rare

    def forward(self, rgb_maps: Sequence[Tensor], depth: Tensor) -> Tensor:
        rgb_fine, rgb_middle, rgb_coarse = rgb_maps[:3]
        depth_fine = self.depth_fine(depth)
        coarse = upsample_like(self.coarse(rgb_coarse), rgb_middle)
        middle = self.middle(torch.cat([coarse, rgb_middle, upsample_like(self.depth_middle(depth_fine), coarse)], 1))
        fine = [upsample_like(middle, rgb_fine), rgb_fine, upsample_like(depth_fine, rgb_fine)]
        return F.pixel_shuffle(self.predict(self.fine(torch.cat(fine, 1))), BOUNDARY_SUBPIXELS)
