"""The hierarchical cross-modal transformer (HCT) of Chen and Shen, at any size, and its parts: HCA, FPT and DCM."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Literal

import torch
from torch import Tensor, nn

from .layers import ConvBlock, Correction, convert_to_map, convert_to_tokens, resize_like
from .network import Count, Network, NetworkConfig, Width

# "global" is the cross-attention of the paper's Base, and "gsa" is HCA without its LCA.
AttentionKind = Literal["hca", "gsa", "global", "none"]

REMOTE_MASK_VALUE = -100.0  # as in the paper; finite, so it is safe in FP16
DEEP_TO_SHALLOW_RATIOS = (6, 2, 1)  # of the channels at each level of the pyramid


class AttentionProjections(nn.Module):
    """One modality's input and output projections for an attention step."""

    def __init__(self, width: int, heads: int, qkv_bias: bool = True) -> None:
        super().__init__()
        self.heads = heads
        self.norm = nn.LayerNorm(width)
        self.qkv = nn.Linear(width, 3 * width, qkv_bias)
        self.output = nn.Linear(width, width)

    def project_qkv(self, tokens: Tensor) -> tuple[Tensor, ...]:
        """Query, key and value, each batch x heads x tokens x head width."""
        parts = self.qkv(self.norm(tokens)).chunk(3, -1)
        return tuple(part.unflatten(-1, (self.heads, -1)).transpose(1, 2) for part in parts)

    def merge_heads(self, attended: Tensor) -> Tensor:
        return self.output(attended.transpose(1, 2).flatten(2))


def compute_attention(query: Tensor, key: Tensor, value: Tensor, mask: Tensor | None = None) -> Tensor:
    # Scaling the query first keeps the product inside FP16's range.
    scores = (query * query.shape[-1] ** -0.5) @ key.transpose(-2, -1)
    if mask is not None:
        scores = scores + mask.to(scores.dtype)  # scaled like the scores, it would not suppress strong remote tokens
    return scores.softmax(-1) @ value


class GlobalSelfAttention(nn.Module):
    """GSA: each modality's values are mixed by the other's self-attention map."""

    def __init__(self, width: int, heads: int, qkv_bias: bool = True) -> None:
        super().__init__()
        self.rgb = AttentionProjections(width, heads, qkv_bias)
        self.depth = AttentionProjections(width, heads, qkv_bias)

    def forward(self, rgb: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        q_r, k_r, v_r = self.rgb.project_qkv(rgb)
        q_d, k_d, v_d = self.depth.project_qkv(depth)
        return rgb + self.rgb.merge_heads(compute_attention(q_d, k_d, v_r)), depth + self.depth.merge_heads(
            compute_attention(q_r, k_r, v_d)
        )


class LocalCrossAttention(nn.Module):
    """LCA: each token queries the other modality, within `radius` tokens of its position."""

    mask: Tensor

    def __init__(self, width: int, heads: int, grid: int, radius: int, qkv_bias: bool = True) -> None:
        super().__init__()
        self.rgb = AttentionProjections(width, heads, qkv_bias)
        self.depth = AttentionProjections(width, heads, qkv_bias)
        is_distant = (torch.arange(grid)[:, None] - torch.arange(grid)).abs() > radius  # along one axis
        is_remote = is_distant[:, None, :, None] | is_distant[None, :, None, :]
        self.register_buffer("mask", is_remote.reshape(grid**2, grid**2) * REMOTE_MASK_VALUE, persistent=False)

    def forward(self, rgb: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        q_r, k_r, v_r = self.rgb.project_qkv(rgb)
        q_d, k_d, v_d = self.depth.project_qkv(depth)
        return (
            rgb + self.rgb.merge_heads(compute_attention(q_r, k_d, v_d, self.mask)),
            depth + self.depth.merge_heads(compute_attention(q_d, k_r, v_r, self.mask)),
        )


class HierarchicalCrossAttention(nn.Module):
    """HCA, equations 1 to 4: GSA, then LCA, on two square feature maps of side `grid`."""

    def __init__(
        self, width: int, heads: int, grid: int, radius: int, kind: AttentionKind = "hca", qkv_bias: bool = True
    ) -> None:
        super().__init__()
        if kind in ("hca", "gsa"):
            self.gsa = GlobalSelfAttention(width, heads, qkv_bias)
        if kind in ("hca", "global"):
            self.lca = LocalCrossAttention(width, heads, grid, radius if kind == "hca" else grid, qkv_bias)

    def forward(self, rgb: Tensor, depth: Tensor) -> tuple[Tensor, Tensor]:
        rgb, depth = convert_to_tokens(rgb), convert_to_tokens(depth)
        for step in self.children():
            rgb, depth = step(rgb, depth)
        return convert_to_map(rgb), convert_to_map(depth)


class FeaturePyramid(nn.Module):
    """FPT: concatenates a modality's deepest map with three shallower ones, in the paper's channel ratios or 1:1.

    All sequences run from deep to shallow. `channels` lists the widths of the four output levels.
    """

    def __init__(
        self, shallow_channels: Sequence[int], lateral_widths: Sequence[int], kernel: int, favours_deep: bool = True
    ) -> None:
        super().__init__()
        ratios = DEEP_TO_SHALLOW_RATIOS if favours_deep else (1, 1, 1)
        deep_widths = [ratio * width for ratio, width in zip(ratios, lateral_widths, strict=True)]
        self.channels = [
            DEEP_TO_SHALLOW_RATIOS[0] * lateral_widths[0],
            *(sum(pair) for pair in zip(deep_widths, lateral_widths, strict=True)),
        ]
        self.laterals = nn.ModuleList(
            ConvBlock(channels, width, 1) for channels, width in zip(shallow_channels, lateral_widths, strict=True)
        )
        self.reductions = nn.ModuleList(
            nn.Identity() if channels == width else ConvBlock(channels, width, kernel)
            for channels, width in zip(self.channels[:-1], deep_widths, strict=True)
        )

    def forward(self, deepest: Tensor, shallower: Sequence[Tensor]) -> list[Tensor]:
        levels = [deepest]
        for reduce, lateral, features in zip(self.reductions, self.laterals, shallower, strict=True):
            levels.append(torch.cat([resize_like(reduce(levels[-1]), features), lateral(features)], dim=1))
        return levels


class DisentangledComplement(nn.Module):
    """DCM, equations 7 to 11: fuses one pyramid level of both modalities to correct the previous level's logits."""

    def __init__(self, channels: int, width: int, subpixels: int = 1) -> None:
        super().__init__()
        self.map_rgb = nn.Conv2d(channels, width, 1)
        self.map_depth = nn.Conv2d(channels, width, 1)
        self.consistent = ConvBlock(width, width)
        self.complement = ConvBlock(width, width)
        self.guided_consistent = ConvBlock(width, width, 1)
        self.guided_complement = ConvBlock(width, width, 1)
        self.fuse = ConvBlock(width, width)
        self.predict = Correction(width, subpixels)

    def forward(self, rgb: Tensor, depth: Tensor, previous_logits: Tensor) -> Tensor:
        previous_logits = resize_like(previous_logits, rgb)
        return self.predict.correct_logits(previous_logits, self.fuse_modalities(rgb, depth, previous_logits))

    def fuse_modalities(self, rgb: Tensor, depth: Tensor, guide_logits: Tensor) -> Tensor:
        """All three arguments have the same height and width."""
        guide = guide_logits.sigmoid()
        rgb, depth = self.map_rgb(rgb), self.map_depth(depth)
        consistent = self.consistent(rgb * depth + rgb)
        complement = self.complement((rgb - depth).abs())
        return self.fuse(self.guided_consistent(consistent * guide) + self.guided_complement(complement * guide))


class ConcatenatedFusion(nn.Module):
    """Replaces a DCM in the paper's ablations."""

    def __init__(self, channels: int, width: int, subpixels: int = 1) -> None:
        super().__init__()
        self.fuse = nn.Sequential(ConvBlock(2 * channels, width, 1), ConvBlock(width, width))
        self.predict = Correction(width, subpixels)

    def forward(self, rgb: Tensor, depth: Tensor, previous_logits: Tensor) -> Tensor:
        return self.predict.correct_logits(previous_logits, self.fuse(torch.cat([rgb, depth], 1)))


@dataclass(frozen=True)
class HCTConfig(NetworkConfig):
    """Widths run from the deepest level to the shallowest."""

    heads: Count
    local_radius: Count
    lateral_widths: tuple[Width, Width, Width]
    dcm_widths: tuple[Width, Width, Width, Width]
    depth_pyramid_kernel: Literal[1, 3] = 3
    subpixels: Count = 1  # the final map is this many times as fine as the last level
    attention: AttentionKind = "hca"
    fpt: bool = True
    fusion: Literal["dcm", "concatenation"] = "dcm"

    def __post_init__(self) -> None:
        super().__post_init__()
        if DEEP_TO_SHALLOW_RATIOS[0] * self.lateral_widths[0] % self.heads:
            raise ValueError("heads must divide six times the first lateral width")


class HCT(Network):
    """Returns the six maps of equation 13: one for each modality after HCA, and one from each DCM."""

    def __init__(self, config: HCTConfig, pretrained: bool = False) -> None:
        super().__init__(config, pretrained)
        rgb_deepest, *rgb_shallower = reversed(self.rgb_encoder.channels)
        depth_deepest, *depth_shallower = reversed(self.depth_encoder.channels)
        widths = config.lateral_widths
        self.rgb_pyramid = FeaturePyramid(rgb_shallower, widths, 3, config.fpt)
        self.depth_pyramid = FeaturePyramid(depth_shallower, widths, config.depth_pyramid_kernel, config.fpt)
        width = self.rgb_pyramid.channels[0]
        self.rgb_embed = ConvBlock(rgb_deepest, width, 1)
        self.depth_embed = ConvBlock(depth_deepest, width, 1)
        grid = config.size // config.encoder_stride
        self.hca = HierarchicalCrossAttention(width, config.heads, grid, config.local_radius, config.attention)
        self.rgb_predict = nn.Conv2d(width, 1, 1)
        self.depth_predict = nn.Conv2d(width, 1, 1)
        fusion = DisentangledComplement if config.fusion == "dcm" else ConcatenatedFusion
        self.dcms = nn.ModuleList(
            map(fusion, self.rgb_pyramid.channels, config.dcm_widths, (1, 1, 1, config.subpixels))
        )

    def decode(self, rgb_maps: list[Tensor], depth_maps: list[Tensor]) -> list[Tensor]:
        (rgb, *rgb_shallower), (depth, *depth_shallower) = rgb_maps[::-1], depth_maps[::-1]
        rgb, depth = self.hca(self.rgb_embed(rgb), self.depth_embed(depth))
        predictions = [self.rgb_predict(rgb), self.depth_predict(depth)]
        logits = (predictions[0] + predictions[1]) / 2
        rgb_levels = self.rgb_pyramid(rgb, rgb_shallower)
        depth_levels = self.depth_pyramid(depth, depth_shallower)
        for dcm, rgb_level, depth_level in zip(self.dcms, rgb_levels, depth_levels, strict=True):
            logits = dcm(rgb_level, depth_level, logits)
            predictions.append(logits)
        return predictions
