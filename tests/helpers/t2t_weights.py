"""A synthetic state dict with the layout of the published T2T-ViT_t-14 file."""

import math

import torch


def create_official_tensors():
    """Random values with the names and shapes that the official code saves. Tests cannot download the real file."""
    shapes = {"cls_token": (1, 1, 384), "pos_embed": (1, 197, 384)}
    layers = {"tokens_to_token.project": (384, 576), "norm": (384,), "head": (1000, 384)}
    blocks = {"tokens_to_token.attention1": (147, 64, 64), "tokens_to_token.attention2": (576, 64, 64)}
    for prefix, (width_in, width, hidden) in (blocks | {f"blocks.{n}": (384, 384, 1152) for n in range(14)}).items():
        shapes[f"{prefix}.attn.qkv.weight"] = (3 * width, width_in)
        layers |= {f"{prefix}.norm1": (width_in,), f"{prefix}.attn.proj": (width, width), f"{prefix}.norm2": (width,)}
        layers |= {f"{prefix}.mlp.fc1": (hidden, width), f"{prefix}.mlp.fc2": (width, hidden)}
    for name, shape in layers.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    assert (len(shapes), sum(map(math.prod, shapes.values()))) == (184, 21_541_070)
    return {name: torch.rand(shape) for name, shape in shapes.items()}
