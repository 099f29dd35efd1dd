"""Convolutional, DINOv2 and T2T-ViT encoders. Each maps an image to four feature maps, finest first."""

import logging
from collections.abc import Iterable
from itertools import pairwise
from typing import Any

import timm
import torch
from huggingface_hub import try_to_load_from_cache
from huggingface_hub.errors import EntryNotFoundError
from timm.layers.mlp import Mlp
from timm.layers.pos_embed import resample_abs_pos_embed
from timm.models.vision_transformer import Block
from torch import Tensor, nn
from torch.nn import functional as F

from ..support.errors import SaliencyError
from .hub import DINO_TRANSFORMER, configure_hub_client
from .layers import ConvBlock, DepthEdgeStem, Normalise, compute_sinusoids, convert_to_map

logger = logging.getLogger(__name__)

STAGE_COUNT = 5  # VGG16 lists its last pooling as a sixth

DINO_CNN = "mobilenetv3_large_100.ra_in1k"
DINO_PATCH = 14
DINO_FIRST_ADAPTED_BLOCK = 6  # of 12. Earlier blocks need no backward pass, which saves a third of the training time
DINO_OUTPUTS = [7, -1]  # block indexes
ADAPTER_RANK = 32

T2T_TOKEN_WIDTH = 64
T2T_WIDTH = 384
T2T_STRIDE = 16


class Encoder(nn.Module):
    """Takes normalised colour, or one channel of nearness."""

    channels: list[int]  # the widths of the four maps
    is_pretrained = True  # such an encoder learns at a lower rate, and keeps its batch-norm statistics

    def __init__(self) -> None:
        super().__init__()
        self.normalise = Normalise()

    def convert_to_colour(self, image: Tensor) -> Tensor:
        return self.normalise(image) if image.shape[1] == 1 else image

    def load_backbone(self, tensors: dict[str, Tensor]) -> None:
        """Loads the weights of the image classifier that this encoder derives from. Raises ValueError on a mismatch."""
        raise ValueError("this encoder cannot load weights from a file")


def create_timm_model(name: str, pretrained: bool, **options: Any) -> Any:
    if not timm.is_model(name) or ":" in name:
        raise SaliencyError(f"timm has no model '{name}'. Choose from `timm.list_models()`.")
    pretrained = pretrained and torch.get_default_device().type != "meta"  # meta tensors have no values
    if pretrained:
        configure_hub_client()
        # Given the cached file, timm makes no connection.
        if isinstance(cached := try_to_load_from_cache(f"timm/{name}", "model.safetensors"), str):
            options["pretrained_cfg_overlay"] = {"file": cached}
        else:
            logger.info("Downloading the weights of timm/%s from huggingface.co. This happens once.", name)
    logging.getLogger("timm").setLevel(logging.ERROR)  # it warns that an encoder has no classifier
    try:
        return timm.create_model(name, pretrained=pretrained, **options)
    except (EntryNotFoundError, OSError) as error:
        raise SaliencyError(
            f"Cannot download timm/{name} from huggingface.co ({type(error).__name__}). Connect this machine once, "
            "or copy ~/.cache/huggingface from a machine that has the model."
        ) from error
    except (RuntimeError, AssertionError) as error:  # an unknown tag, or a model without feature maps
        raise SaliencyError(f"timm cannot create an encoder from '{name}' ({error}). Choose another model.") from error


def load_state_strictly(module: nn.Module, tensors: dict[str, Tensor]) -> None:
    check_state_dict(module.state_dict(), tensors)
    module.load_state_dict(tensors)


def check_state_dict(expected: dict[str, Tensor], tensors: dict[str, Tensor]) -> None:
    """The checks of `load_state_dict`, reporting only the first mismatch."""
    for name, tensor in expected.items():
        if name not in tensors:
            raise ValueError(f"it has no tensor {name}")
        if tensors[name].shape != tensor.shape:
            raise ValueError(f"its {name} has shape {tuple(tensors[name].shape)}, not {tuple(tensor.shape)}")
        if tensor.is_floating_point() and not tensors[name].is_floating_point():
            raise ValueError(f"its {name} is {tensors[name].dtype}")
    if unexpected := sorted(tensors.keys() - expected.keys()):
        raise ValueError(f"it has an unknown tensor {unexpected[0]}")


class TimmEncoder(Encoder):
    """The last four stages of a timm backbone."""

    def __init__(self, name: str, pretrained: bool) -> None:
        super().__init__()
        self.backbone = create_timm_model(name, pretrained, features_only=True)
        self.channels = self.backbone.feature_info.channels()[:STAGE_COUNT][-4:]
        if len(self.channels) < 4:
            raise SaliencyError(f"'{name}' has {len(self.channels)} feature maps. Choose a timm model with 4 or more.")

    def forward(self, image: Tensor) -> list[Tensor]:
        return self.backbone(self.convert_to_colour(image))[:STAGE_COUNT][-4:]

    def load_backbone(self, tensors: dict[str, Tensor]) -> None:
        expected = self.backbone.state_dict()
        # As an encoder, timm renames VGG's layers and drops the classifier.
        renamed = {name.replace("features.", "features_"): tensor for name, tensor in tensors.items()}
        load_state_strictly(self.backbone, {name: tensor for name, tensor in renamed.items() if name in expected})


class MobileNetV4Encoder(Encoder):
    """MobileNetV4-small without its last two blocks and its wide last convolution."""

    CHANNELS = (32, 64, 96, 128)

    def __init__(self, pretrained: bool) -> None:
        super().__init__()
        backbone = create_timm_model("mobilenetv4_conv_small.e2400_r224_in1k", pretrained)
        self.stem = nn.Sequential(backbone.conv_stem, backbone.bn1, backbone.blocks[0])
        self.stages = nn.ModuleList([*backbone.blocks[1:3], backbone.blocks[3][:-2]])
        self.channels = list(self.CHANNELS)

    def forward(self, image: Tensor, injected: Tensor | float = 0.0) -> list[Tensor]:
        """`injected` is added to the finest map, before the later stages read it."""
        finest = self.stem(self.convert_to_colour(image)) + injected
        return [finest, *_run_stages(self.stages, finest)]


class PlainEncoder(Encoder):
    """Five strided convolutions. Depth has shape and no texture, so it needs no more."""

    is_pretrained = False

    def __init__(self) -> None:
        super().__init__()
        widths = [1, 8, 16, 32, 48, 64]
        self.stages = nn.ModuleList(ConvBlock(*pair, stride=2) for pair in pairwise(widths))
        self.channels = widths[-4:]

    def forward(self, image: Tensor) -> list[Tensor]:
        return _run_stages(self.stages, image)[-4:]


class EdgeEncoder(Encoder):
    """As `PlainEncoder`, but wider, and with a first layer that amplifies small depth steps."""

    is_pretrained = False

    def __init__(self) -> None:
        super().__init__()
        self.channels = [32, 64, 64, 128]
        blocks = (ConvBlock(*widths, stride=2) for widths in pairwise([DepthEdgeStem.CHANNELS, *self.channels]))
        self.stem, self.stages = DepthEdgeStem(), nn.ModuleList(blocks)

    def forward(self, image: Tensor) -> list[Tensor]:
        return _run_stages(self.stages, self.stem(image))


def _run_stages(stages: Iterable[nn.Module], features: Tensor) -> list[Tensor]:
    """Every stage's output."""
    return [features := stage(features) for stage in stages]


class AdaptedLinear(nn.Module):
    """A frozen linear layer plus a learned low-rank update (LoRA, Hu et al. 2021)."""

    def __init__(self, frozen: nn.Linear) -> None:
        super().__init__()
        self.frozen = frozen
        self.adapter_down = nn.Linear(frozen.in_features, ADAPTER_RANK, bias=False)
        self.adapter_up = nn.Linear(ADAPTER_RANK, frozen.out_features, bias=False)
        nn.init.zeros_(self.adapter_up.weight)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.frozen(tokens) + self.adapter_up(self.adapter_down(tokens))

    @torch.no_grad()
    def fold_weights(self) -> nn.Linear:
        self.frozen.weight += self.adapter_up.weight @ self.adapter_down.weight
        return self.frozen


class DinoEncoder(Encoder):
    """DINOv2-small, frozen, with trainable low-rank adapters.

    The transformer computes the two deep maps. Its patches are too coarse for edges, so a CNN computes the others.
    """

    def __init__(self, size: int, pretrained: bool) -> None:
        super().__init__()
        if size % DINO_PATCH:
            raise SaliencyError(f"DINOv2 does not support size {size}. Choose a multiple of {DINO_PATCH}.")
        # No checkpoint stores these weights, so they are always read from the hub.
        self.transformer = create_timm_model(DINO_TRANSFORMER, True, img_size=size).requires_grad_(False)
        for block in self.transformer.blocks[DINO_FIRST_ADAPTED_BLOCK:]:
            for parent, name in ((block.attn, "qkv"), (block.attn, "proj"), (block.mlp, "fc1"), (block.mlp, "fc2")):
                setattr(parent, name, AdaptedLinear(getattr(parent, name)))
        cnn: Any = create_timm_model(DINO_CNN, pretrained).requires_grad_(False)
        self.quarter = nn.Sequential(cnn.conv_stem, cnn.bn1, cnn.blocks[0], cnn.blocks[1])
        self.eighth = cnn.blocks[2]
        self.channels = [24, 40, self.transformer.embed_dim, self.transformer.embed_dim]

    def forward(self, image: Tensor) -> list[Tensor]:
        image = self.convert_to_colour(image)
        quarter = self.quarter(image)
        deep = self.transformer.forward_intermediates(image, DINO_OUTPUTS, norm=True, intermediates_only=True)
        return [quarter, self.eighth(quarter), *deep]

    def get_hub_tensors(self) -> dict[str, Tensor]:
        tensors = self.transformer.state_dict(prefix="transformer.")
        return {name: tensor for name, tensor in tensors.items() if "adapter_" not in name}


class TokenAttention(nn.Module):
    def __init__(self, width_in: int) -> None:
        super().__init__()
        self.scale = width_in**-0.5  # from the input's width, unlike other attention
        self.qkv = nn.Linear(width_in, 3 * T2T_TOKEN_WIDTH, bias=False)
        self.proj = nn.Linear(T2T_TOKEN_WIDTH, T2T_TOKEN_WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        query, key, value = self.qkv(tokens)[:, None].chunk(3, -1)
        # The skip connection carries the value, as the input has a different width.
        return (value + self.proj(F.scaled_dot_product_attention(query, key, value, scale=self.scale)))[:, 0]


class TokenTransformer(nn.Module):
    def __init__(self, width_in: int) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width_in)
        self.attn = TokenAttention(width_in)
        self.norm2 = nn.LayerNorm(T2T_TOKEN_WIDTH)
        self.mlp = Mlp(T2T_TOKEN_WIDTH)

    def forward(self, tokens: Tensor) -> Tensor:
        tokens = self.attn(self.norm1(tokens))
        return tokens + self.mlp(self.norm2(tokens))


def unfold_patches(features: Tensor, kernel: int, stride: int, padding: int) -> Tensor:
    """Overlapping patches as tokens."""
    return F.unfold(features, kernel, stride=stride, padding=padding).transpose(1, 2)


class TokensToToken(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.attention1 = TokenTransformer(3 * 7 * 7)
        self.attention2 = TokenTransformer(T2T_TOKEN_WIDTH * 3 * 3)
        self.project = nn.Linear(T2T_TOKEN_WIDTH * 3 * 3, T2T_WIDTH)

    def forward(self, image: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        quarter = convert_to_map(self.attention1(unfold_patches(image, 7, 4, 2)))
        eighth = convert_to_map(self.attention2(unfold_patches(quarter, 3, 2, 1)))
        return quarter, eighth, self.project(unfold_patches(eighth, 3, 2, 1))


class T2TEncoder(Encoder):
    """T2T-ViT_t-14 of Yuan et al., ICCV 2021. Attribute names are those of the official checkpoint.

    It has three maps. The finest is returned twice, because HCT's pyramid concatenates it at two ratios.
    """

    pos_embed: Tensor

    def __init__(self, size: int) -> None:
        super().__init__()
        if size % T2T_STRIDE:
            raise SaliencyError(f"T2T-ViT does not support size {size}. Choose a multiple of {T2T_STRIDE}.")
        self.grid = size // T2T_STRIDE
        self.tokens_to_token = TokensToToken()
        self.cls_token = nn.Parameter(0.02 * torch.randn(1, 1, T2T_WIDTH))
        self.register_buffer("pos_embed", compute_sinusoids(torch.arange(1 + 14 * 14.0), T2T_WIDTH)[None])
        self.blocks = nn.Sequential(*(Block(T2T_WIDTH, 6, mlp_ratio=3, norm_layer=nn.LayerNorm) for _ in range(14)))
        self.norm = nn.LayerNorm(T2T_WIDTH)
        self.channels = [T2T_TOKEN_WIDTH, T2T_TOKEN_WIDTH, T2T_TOKEN_WIDTH, T2T_WIDTH]

    def forward(self, image: Tensor) -> list[Tensor]:
        quarter, eighth, tokens = self.tokens_to_token(self.convert_to_colour(image))
        tokens = torch.cat([self.cls_token.expand(len(tokens), -1, -1), tokens], 1)
        positions = resample_abs_pos_embed(self.pos_embed, [self.grid, self.grid], antialias=False)
        return [quarter, quarter, eighth, convert_to_map(self.norm(self.blocks(tokens + positions))[:, 1:])]

    def load_backbone(self, tensors: dict[str, Tensor]) -> None:
        if any(name.endswith(("attention1.kqv.weight", "attention1.w")) for name in tensors):
            raise ValueError("it is the Performer variant, T2T-ViT-14, and HCT needs T2T-ViT_t-14")
        load_state_strictly(self, {name: tensor for name, tensor in tensors.items() if not name.startswith("head.")})


def create_encoder(name: str, size: int, pretrained: bool) -> Encoder:
    """`name` is a case below, or a timm model. `pretrained` downloads its weights if the model hub has them."""
    match name:
        case "plain":
            return PlainEncoder()
        case "edges":
            return EdgeEncoder()
        case "mobilenetv4-small":
            return MobileNetV4Encoder(pretrained)
        case "t2t-vit-t-14":
            return T2TEncoder(size)
        case "dinov2-small":
            return DinoEncoder(size, pretrained)
    return TimmEncoder(name, pretrained)
