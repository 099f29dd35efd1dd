"""Named network configurations, and the networks that they describe."""

from dataclasses import replace

from .hct import HCT, HCTConfig
from .hct_nano import HCTNano, HCTNanoConfig
from .network import Network, NetworkConfig
from .tffm import TFFM, TFFMConfig

MOBILENET = "mobilenetv3_large_100.ra_in1k"

_hct = HCTConfig(
    size=224,
    rgb_encoder="t2t-vit-t-14",
    depth_encoder="t2t-vit-t-14",
    encoder_stride=16,
    heads=6,
    local_radius=1,
    lateral_widths=(64, 64, 64),
    dcm_widths=(64, 64, 64, 64),
    subpixels=4,
)
_hct_without_dcm = replace(_hct, fusion="concatenation")
_hct_without_fpt = replace(_hct_without_dcm, fpt=False)
_tffm = TFFMConfig(
    size=256,
    rgb_encoder="vgg16.tv_in1k",
    depth_encoder="vgg16.tv_in1k",
    encoder_stride=16,
    width=128,
    heads=8,
    feed_forward_width=512,
    fusion_blocks=4,
)

PRESETS: dict[str, NetworkConfig] = {
    "hct-nano": HCTNanoConfig(
        size=256,
        rgb_encoder="mobilenetv4-small",
        depth_encoder="edges",
        encoder_stride=32,
        heads=4,
        local_radius=1,
        subpixels=4,
    ),
    "hct-lite": HCTConfig(
        size=256,
        rgb_encoder=MOBILENET,
        depth_encoder="plain",
        encoder_stride=32,
        heads=3,
        local_radius=1,
        lateral_widths=(24, 32, 16),
        dcm_widths=(48, 48, 32, 16),
        depth_pyramid_kernel=1,
        subpixels=2,
    ),
    "tffm-lite": TFFMConfig(
        size=256,
        rgb_encoder=MOBILENET,
        depth_encoder="plain",
        encoder_stride=32,
        width=64,
        heads=2,
        feed_forward_width=128,
        fusion_blocks=2,
        detail_width=16,
    ),
    "hct-dino": HCTConfig(
        size=336,
        rgb_encoder="dinov2-small",
        depth_encoder="plain",
        encoder_stride=14,
        heads=3,
        local_radius=1,
        lateral_widths=(32, 32, 16),
        dcm_widths=(48, 64, 32, 16),
        depth_pyramid_kernel=1,
        subpixels=2,
    ),
    "hct": _hct,
    "tffm": _tffm,
    # Table 2 of the HCT paper, down to its last row, which is `hct`.
    "hct-base": replace(_hct_without_fpt, attention="global"),
    "hct-base-ca": replace(_hct_without_fpt, attention="none"),
    "hct-hca": _hct_without_fpt,
    "hct-hca-fpt": _hct_without_dcm,
    # Tables 2 and 3 of the TWFEM and TFFM paper. Model 5, with T = 4, is `tffm`.
    "tffm-msmmf": replace(_tffm, enhancement="none", fusion_blocks=0),
    "tffm-t0": replace(_tffm, fusion_blocks=0),
    "tffm-no-twfem": replace(_tffm, enhancement="none"),
    "tffm-no-progression": replace(_tffm, enhancement="parallel"),
    "tffm-t2": replace(_tffm, fusion_blocks=2),
    "tffm-t5": replace(_tffm, fusion_blocks=5),
}
ARCHITECTURES: dict[str, type[NetworkConfig]] = {"hct": HCTConfig, "hct-nano": HCTNanoConfig, "tffm": TFFMConfig}


def create_network(config: NetworkConfig, pretrained: bool = False) -> Network:
    if isinstance(config, HCTConfig):
        return HCT(config, pretrained)
    if isinstance(config, HCTNanoConfig):
        return HCTNano(config, pretrained)
    assert isinstance(config, TFFMConfig)
    return TFFM(config, pretrained)
