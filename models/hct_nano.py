"""HCT's attention and DCM, arranged for latency.

At this size an engine's latency follows its longest chain of dependent kernels, not its arithmetic. So there is one
DCM, decoder levels are added instead of concatenated, and HCA runs beside the encoder's last stage instead of after it.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .encoders import MobileNetV4Encoder
from .hct import AttentionKind, DisentangledComplement, HierarchicalCrossAttention
from .layers import ConvBlock, upsample_like
from .network import Count, Network, NetworkConfig


@dataclass(frozen=True)
class HCTNanoConfig(NetworkConfig):
    heads: Count
    local_radius: Count
    subpixels: Count  # the final map is this many times as fine as the encoders' finest
    attention: AttentionKind = "hca"

    def __post_init__(self) -> None:
        super().__post_init__()
        if (self.rgb_encoder, self.depth_encoder) != ("mobilenetv4-small", "edges"):
            raise ValueError(
                "rgb_encoder must be mobilenetv4-small and depth_encoder edges, since their feature maps are added"
            )
        if MobileNetV4Encoder.CHANNELS[-1] % self.heads:
            raise ValueError(f"heads must divide {MobileNetV4Encoder.CHANNELS[-1]}")


class HCTNano(Network):
    """Returns saliency logits at strides 16 and 8, and then the final map."""

    def __init__(self, config: HCTNanoConfig, pretrained: bool = False) -> None:
        super().__init__(config, pretrained)
        width4, width8, width16, width32 = self.rgb_encoder.channels
        self.depth_injection = nn.Conv2d(width4, width4, 1, bias=False)
        nn.init.zeros_(self.depth_injection.weight)  # leaves the pretrained encoder's output unchanged at first
        self.rgb_embed = ConvBlock(width16, width32, stride=2)
        grid = config.size // config.encoder_stride
        # A bias would cost a kernel for each query, key and value. The layer norm before them already has one.
        self.hca = HierarchicalCrossAttention(
            width32, config.heads, grid, config.local_radius, config.attention, qkv_bias=False
        )
        self.decode32 = ConvBlock(3 * width32, width16, 1)
        self.decode16 = ConvBlock(width16, width8)
        self.predict16 = nn.Conv2d(width8, 1, 1)
        self.dcm = DisentangledComplement(width8, width4)
        self.decode4 = ConvBlock(width4, width4)
        self.subpixels = config.subpixels
        self.predict = nn.Conv2d(width4, config.subpixels**2, 3, padding=1)
        assert self.predict.bias is not None
        with torch.no_grad():  # equal subpixels at the start avoid a checkerboard
            self.predict.weight.copy_(self.predict.weight[:1].clone())
            self.predict.bias.fill_(-2)

    def encode(self, rgb: Tensor, depth: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Depth enters the colour encoder at stride 4, so that all its later stages see both modalities."""
        depth_maps = self.depth_encoder(depth)
        return self.rgb_encoder(rgb, self.depth_injection(depth_maps[0])), depth_maps

    def decode(self, rgb_maps: list[Tensor], depth_maps: list[Tensor]) -> list[Tensor]:
        (rgb4, rgb8, rgb16, rgb32), (_, depth8, _, depth32) = rgb_maps, depth_maps
        level32 = self.decode32(torch.cat([rgb32, *self.hca(self.rgb_embed(rgb16), depth32)], 1))
        level16 = self.decode16(upsample_like(level32, rgb16) + rgb16)
        logits16 = self.predict16(level16)
        level8 = self.dcm.fuse_modalities(upsample_like(level16, rgb8) + rgb8, depth8, upsample_like(logits16, rgb8))
        level4 = self.decode4(upsample_like(level8, rgb4) + rgb4)
        final = F.pixel_shuffle(self.predict(level4), self.subpixels)
        return [logits16, self.dcm.predict.correct_logits(logits16, level8), final]
