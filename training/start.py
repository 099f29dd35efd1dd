"""The settings and the initial network of a training run."""

import logging
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path

import torch

from ..engines.model_source import find_model_file
from ..models.checkpoint import get_stored_tensors, load_checkpoint, read_config, read_state_dict
from ..models.encoders import DinoEncoder, T2TEncoder
from ..models.network import Network, NetworkConfig
from ..models.presets import PRESETS, create_network
from ..models.settings import override_settings
from ..support.errors import SaliencyError
from .recipes import RECIPES, Recipe, get_default_recipe
from .shipped_recipes import SHIPPED_RECIPES

logger = logging.getLogger(__name__)

DEFAULT_PRESET = "hct-lite"


def resolve_settings(
    preset: str | None, checkpoints: Sequence[str], recipe_name: str | None, overrides: dict[str, object]
) -> tuple[NetworkConfig, Recipe]:
    """Without a preset, the configuration is that of the first of `checkpoints`, and the recipe is `fine-tune`."""
    if preset is None and checkpoints:
        config, default_name = read_config(find_model_file(checkpoints[0])), "fine-tune"
    else:
        preset = preset or DEFAULT_PRESET
        if preset not in PRESETS:
            raise SaliencyError(
                f"There is no preset '{preset}'. Choose from {', '.join(PRESETS)}, or fine-tune a checkpoint."
            )
        config, default_name = PRESETS[preset], get_default_recipe(preset)
    if (recipe := RECIPES.get(recipe_name or default_name)) is None:
        raise SaliencyError(
            f"There is no recipe '{recipe_name}'. Choose from {', '.join([*RECIPES, *SHIPPED_RECIPES])}."
        )
    setting_names = [*asdict(config), *asdict(recipe)]
    if unknown := sorted(overrides.keys() - setting_names):
        raise SaliencyError(f"There is no setting '{unknown[0]}'. Choose from {', '.join(setting_names)}.")
    if "epochs" in overrides:
        overrides = {"steps": 0} | overrides
    recipe = override_settings(recipe, overrides)
    # Only rendered scenes have instance ids. Without them, a checkpoint's boundaries can be kept but not learned.
    allows_boundaries = recipe.scene_fraction > 0 or config.has_boundaries
    config = override_settings(config, {"has_boundaries": allows_boundaries} | overrides)
    if config.has_boundaries and not allows_boundaries:
        raise SaliencyError('has_boundaries needs rendered scenes to learn from. Pass `recipe="scenes"`.')
    return config, recipe


def create_initial_network(
    config: NetworkConfig, seed: int, checkpoints: Sequence[str], encoder_weights: Path | None, pretrained: bool
) -> Network:
    """Weights come from `checkpoints`; otherwise the encoders' come from `encoder_weights` or the model hub."""
    torch.manual_seed(seed)
    network = create_network(config, pretrained and not checkpoints and encoder_weights is None)
    _check_stride(network)
    if checkpoints:
        _load_matching_tensors(network, checkpoints)
    if encoder_weights is not None:
        _load_encoders(network, encoder_weights)
    elif not checkpoints:
        for encoder in network.pretrained_encoders:
            if pretrained and isinstance(encoder, T2TEncoder):
                raise SaliencyError(
                    "The model hub lacks T2T-ViT's ImageNet weights. Download 81.7_T2T_ViTt_14.pth.tar from "
                    "github.com/yitu-opensource/T2T-ViT and pass it as `encoder_weights`, or pass `pretrained=False`."
                )
            if not pretrained and isinstance(encoder, DinoEncoder):
                raise SaliencyError("DINOv2 is frozen, so it needs pretrained weights. Omit `pretrained=False`.")
            encoder.is_pretrained = pretrained
    return network


def create_next_network(config: NetworkConfig, seed: int, previous: Network | None) -> Network:
    """A later stage's network, with the weights of `previous` as its checkpoint has them. None awaits a resume file."""
    torch.manual_seed(seed)
    network = create_network(config)
    if previous is not None:
        parameter_names = {name for name, _ in previous.named_parameters()}
        tensors = get_stored_tensors(previous).items()
        rounded = {name: tensor.half() if name in parameter_names else tensor for name, tensor in tensors}
        network.load_state_dict(rounded, strict=False)  # a stage may add the boundary head
    return network


@torch.no_grad()
def _check_stride(network: Network) -> None:
    """A setting may name any timm encoder, and the attention's masks and positions must match its deepest map."""
    size, stride = network.config.size, network.config.encoder_stride
    side = network.eval().rgb_encoder(torch.zeros(1, 3, size, size))[-1].shape[-1]
    if side * stride != size:
        raise SaliencyError(f"This encoder's stride is not {stride}. Set encoder_stride={round(size / side)}.")


def _load_matching_tensors(network: Network, checkpoints: Sequence[str]) -> None:
    """Averages several checkpoints. That helps if they are stages or branches of one run (Wortsman et al. 2022)."""
    expected, matches = get_stored_tensors(network), defaultdict(list)
    for checkpoint in checkpoints:
        loaded = get_stored_tensors(load_checkpoint(find_model_file(checkpoint)))
        for name, tensor in expected.items():
            if name in loaded and loaded[name].shape == tensor.shape:
                matches[name].append(loaded[name].float())
            elif name.startswith("rgb_encoder."):
                raise SaliencyError(f"{checkpoint} has a different colour encoder. Change `model` or the checkpoint.")
    network.load_state_dict({name: torch.stack(tensors).mean(0) for name, tensors in matches.items()}, strict=False)
    if unmatched := sorted({name.split(".")[0] for name in expected.keys() - matches.keys()}):
        logger.warning("The checkpoint matches only in part. Random weights remain in %s.", ", ".join(unmatched))


def _load_encoders(network: Network, path: Path) -> None:
    tensors, config = read_state_dict(path), network.config
    try:
        network.rgb_encoder.load_backbone(tensors)
        if config.depth_encoder == config.rgb_encoder:
            network.depth_encoder.load_backbone(tensors)
    except ValueError as error:
        raise SaliencyError(f"{path} does not match {config.rgb_encoder}: {error}. Pass another file.") from error
