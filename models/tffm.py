"""The network of Wang et al., at any size: within-modality enhancement (TWFEM), then feature fusion (TFFM)."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Annotated, Literal, NamedTuple

import torch
from pydantic import Field
from torch import Tensor, nn

from .layers import ConvBlock, Correction, compute_sinusoids, convert_to_map, convert_to_tokens, resize_like
from .network import Count, Network, NetworkConfig, Width

Enhancement = Literal["progressive", "parallel", "none"]


class Tokens(NamedTuple):
    features: Tensor  # batch x tokens x width
    positions: Tensor  # tokens x width

    @classmethod
    def concatenate(cls, parts: "list[Tokens]") -> "Tokens":
        return cls(torch.cat([part.features for part in parts], 1), torch.cat([part.positions for part in parts]))


class EfficientAttention(nn.Module):
    """Equation 3: attention whose cost is linear in the token count (Shen et al., WACV 2021)."""

    def __init__(self, width: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.query = nn.Linear(width, width)
        self.key = nn.Linear(width, width, bias=False)  # the softmax over tokens would cancel a bias
        self.value = nn.Linear(width, width)
        self.output = nn.Linear(width, width)

    def forward(self, x: Tokens, y: Tokens) -> Tensor:
        query = self._split_heads(self.query(x.features + x.positions)).softmax(-1)
        key = self._split_heads(self.key(y.features + y.positions)).transpose(-2, -1).softmax(-1)
        attended = query @ (key @ self._split_heads(self.value(y.features)))
        return self.output(attended.transpose(1, 2).flatten(2))

    def _split_heads(self, tokens: Tensor) -> Tensor:
        return tokens.unflatten(-1, (self.heads, -1)).transpose(1, 2)


class DecoderBlock(nn.Module):
    """TD(x, y), equation 2: self-attention, cross-attention to y and an MLP, each with a residual and a layer norm."""

    def __init__(self, width: int, heads: int, feed_forward_width: int) -> None:
        super().__init__()
        self.self_attention = EfficientAttention(width, heads)
        self.cross_attention = EfficientAttention(width, heads)
        self.feed_forward = nn.Sequential(
            nn.Linear(width, feed_forward_width), nn.ReLU(inplace=True), nn.Linear(feed_forward_width, width)
        )
        self.norms = nn.ModuleList(nn.LayerNorm(width) for _ in range(3))

    def forward(self, x: Tokens, y: Tokens) -> Tokens:
        x = Tokens(self.norms[0](x.features + self.self_attention(x, x)), x.positions)
        features = self.norms[1](x.features + self.cross_attention(x, y))
        return Tokens(self.norms[2](features + self.feed_forward(features)), x.positions)


def detr_positions(side: int, width: int) -> Tensor:
    """DETR's encoding of a square map, row by row: y then x, each scaled to 2 pi so that all scales agree."""
    steps = torch.arange(1, side + 1) * (2 * math.pi / side)
    return compute_sinusoids(torch.cartesian_prod(steps, steps).reshape(-1, 2), width // 2).flatten(1)


class WithinModalityEnhancement(nn.Module):
    """TWFEM, equations 7 to 10: refines each of three scales (finest first) by attending to the other two."""

    def __init__(self, create_block: Callable[[], DecoderBlock], kind: Enhancement) -> None:
        super().__init__()
        self.is_progressive = kind == "progressive"
        self.blocks = nn.ModuleList(create_block() for _ in range(0 if kind == "none" else 3))

    def forward(self, scales: Sequence[Tokens]) -> list[Tokens]:
        enhanced = list(scales)
        context = enhanced if self.is_progressive else list(scales)
        for index in reversed(range(len(self.blocks))):
            enhanced[index] = self.blocks[index](
                scales[index], Tokens.concatenate(context[:index] + context[index + 1 :])
            )
        return enhanced


def initial_fusion(rgb: Sequence[Tokens], depth: Sequence[Tokens]) -> Tensor:
    """Equation 11, as a map. Resizing is linear, so the modalities are added first."""
    finest, *coarser = (convert_to_map(x.features + y.features) for x, y in zip(rgb, depth, strict=True))
    return sum((resize_like(features, finest) for features in coarser), finest)


@dataclass(frozen=True)
class TFFMConfig(NetworkConfig):
    width: Width  # the paper's c
    heads: Count
    feed_forward_width: Width
    fusion_blocks: Annotated[int, Field(ge=0, le=32)]  # the paper's T
    enhancement: Enhancement = "progressive"
    detail_width: Annotated[int, Field(ge=0, le=2048)] = 0  # 0 omits the detail head, as the paper does

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.width % 4 or self.width % self.heads:
            raise ValueError("width must be a multiple of 4 and of heads")


class DetailHead(nn.Module):
    """Sharpens the last map with the encoders' finest features, for networks whose tokens are too coarse for edges."""

    def __init__(self, fused_width: int, fine_channels: int, width: int) -> None:
        super().__init__()
        self.reduce = ConvBlock(fused_width, width)
        self.lateral = ConvBlock(fine_channels, width, 1)
        self.refine = nn.Sequential(ConvBlock(2 * width, width), ConvBlock(width, width))
        self.predict = Correction(width, subpixels=2)

    def forward(self, fused: Tensor, fine: Tensor, logits: Tensor) -> Tensor:
        features = torch.cat([resize_like(self.reduce(fused), fine), self.lateral(fine)], 1)
        return self.predict.correct_logits(logits, self.refine(features))


class TFFM(Network):
    """Returns the initial map of equation 12, then each fusion block's map of equation 6."""

    positions: Tensor

    def __init__(self, config: TFFMConfig, pretrained: bool = False) -> None:
        super().__init__(config, pretrained)
        width = config.width
        self.rgb_projections, self.depth_projections = (
            nn.ModuleList(nn.Conv2d(channels, width, 1) for channels in encoder.channels[1:])
            for encoder in (self.rgb_encoder, self.depth_encoder)
        )
        sides = [config.size // config.encoder_stride * factor for factor in (4, 2, 1)]
        self.token_counts = [side**2 for side in sides]
        self.register_buffer("positions", torch.cat([detr_positions(side, width) for side in sides]), persistent=False)
        create_block = partial(DecoderBlock, width, config.heads, config.feed_forward_width)
        self.rgb_twfem = WithinModalityEnhancement(create_block, config.enhancement)
        self.depth_twfem = WithinModalityEnhancement(create_block, config.enhancement)
        self.initial_classifier = nn.Conv2d(width, 1, 1)
        self.fusion_blocks = nn.ModuleList(create_block() for _ in range(config.fusion_blocks))
        self.classifier = nn.Conv2d(width, 1, 1) if config.fusion_blocks else nn.Identity()
        fine_channels = self.rgb_encoder.channels[0] + self.depth_encoder.channels[0]
        self.detail = DetailHead(width, fine_channels, config.detail_width) if config.detail_width else None

    def decode(self, rgb_maps: list[Tensor], depth_maps: list[Tensor]) -> list[Tensor]:
        (rgb_fine, *rgb_maps), (depth_fine, *depth_maps) = rgb_maps, depth_maps
        rgb_scales = self.rgb_twfem(self._project_scales(self.rgb_projections, rgb_maps))
        depth_scales = self.depth_twfem(self._project_scales(self.depth_projections, depth_maps))
        fused_map = initial_fusion(rgb_scales, depth_scales)
        predictions = [self.initial_classifier(fused_map)]
        fused = Tokens(convert_to_tokens(fused_map), rgb_scales[0].positions)
        all_scales = Tokens.concatenate(rgb_scales + depth_scales)
        for block in self.fusion_blocks:
            fused = block(fused, all_scales)
            fused_map = convert_to_map(fused.features)
            predictions.append(self.classifier(fused_map))
        if self.detail is not None:
            predictions.append(self.detail(fused_map, torch.cat([rgb_fine, depth_fine], 1), predictions[-1]))
        return predictions

    def _project_scales(self, projections: nn.ModuleList, maps: list[Tensor]) -> list[Tokens]:
        features = [convert_to_tokens(project(level)) for project, level in zip(projections, maps, strict=True)]
        # Under mixed precision, FP32 positions would promote every sum to FP32.
        return list(map(Tokens, features, self.positions.to(features[0].dtype).split(self.token_counts)))
