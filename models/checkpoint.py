"""Checkpoints (safetensors files with their network's configuration in a versioned header) and other weight files."""

import argparse
import json
import pickle
from dataclasses import asdict
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file, save
from torch import Tensor

from ..support.errors import SaliencyError
from ..support.files import write_atomically
from .encoders import DinoEncoder, check_state_dict
from .hub import compute_hub_checksum
from .network import Network, NetworkConfig
from .presets import ARCHITECTURES, create_network
from .settings import validate_settings

FORMAT_VERSION = 3  # older versions only lack settings that have defaults
HEADER_KEY = "rgbd_saliency"


def _get_hub_encoders(network: Network) -> dict[str, DinoEncoder]:
    return {name: child for name, child in network.named_children() if isinstance(child, DinoEncoder)}


def _compute_hub_checksums(network: Network) -> dict[str, str]:
    return {
        prefix: compute_hub_checksum({name: tensor.cpu().numpy() for name, tensor in encoder.get_hub_tensors().items()})
        for prefix, encoder in _get_hub_encoders(network).items()
    }


def get_stored_tensors(network: Network) -> dict[str, Tensor]:
    """The network's state without the frozen weights that it reads from the model hub."""
    encoders = _get_hub_encoders(network)
    hub_names = {f"{prefix}.{name}" for prefix, encoder in encoders.items() for name in encoder.get_hub_tensors()}
    return {name: tensor for name, tensor in network.state_dict().items() if name not in hub_names}


def save_checkpoint(network: Network, path: Path) -> None:
    """Stores weights in FP16, as the engines use them. Batch-norm statistics stay FP32: a variance can overflow."""
    parameter_names = {name for name, _ in network.named_parameters()}
    tensors = {
        name: tensor.half() if name in parameter_names else tensor
        for name, tensor in get_stored_tensors(network).items()
    }
    header = {
        "version": FORMAT_VERSION,
        "architecture": next(
            name for name, config_class in ARCHITECTURES.items() if isinstance(network.config, config_class)
        ),
        "config": asdict(network.config),
        "hub_sha256": _compute_hub_checksums(network),
    }
    write_tensors(path, tensors, HEADER_KEY, header)


def read_config(path: Path) -> NetworkConfig:
    header = read_header(path, HEADER_KEY, FORMAT_VERSION, "checkpoint")
    if (config_class := ARCHITECTURES.get(str(header.get("architecture")))) is None:
        raise SaliencyError(f"{path} has an unknown architecture. Upgrade rgbd-saliency to read it.")
    return validate_settings(config_class, header.get("config"), f"{path} has an invalid configuration")


def load_checkpoint(path: Path) -> Network:
    config = read_config(path)
    tensors = load_file(path)
    try:
        with torch.device("meta"):  # shapes only, so that no setting can allocate more memory than the file's size
            check_state_dict(get_stored_tensors(create_network(config)), tensors)
        network = create_network(config).eval()
        network.load_state_dict(tensors, strict=False)  # the missing keys came from the model hub
        _check_hub_weights(network, path)
        _check_output(network)
    except ValueError as error:
        raise SaliencyError(f"{path} does not match its own configuration: {error}. Copy it again.") from error
    return network


def _check_hub_weights(network: Network, path: Path) -> None:
    if read_header(path, HEADER_KEY, FORMAT_VERSION, "checkpoint").get("hub_sha256", {}) != _compute_hub_checksums(
        network
    ):
        raise SaliencyError(
            f"{path} was trained on DINOv2 weights that differ from those in the model cache. "
            "Delete that model from ~/.cache/huggingface, so that it is downloaded again."
        )


@torch.no_grad()
def _check_output(network: Network) -> None:
    """Tensors of the right shapes may still contain NaN, or belong to an encoder with a different stride."""
    try:
        logits = network(*network.create_zero_inputs()).final
    except RuntimeError as error:
        raise ValueError(f"its network does not run ({error})") from error
    if not all(tensor.isfinite().all() for tensor in (logits, *network.state_dict().values())):
        raise ValueError("its weights or its output contain NaN or infinity")


def write_tensors(path: Path, tensors: dict[str, Tensor], key: str, header: dict[str, Any]) -> None:
    contiguous = {name: tensor.cpu().contiguous() for name, tensor in tensors.items()}
    write_atomically(path, save(contiguous, {key: json.dumps(header)}))


def read_header(path: Path, key: str, newest_version: int, file_kind: str) -> dict[str, Any]:
    try:
        with safe_open(path, "pt") as file:
            header = json.loads((file.metadata() or {})[key])
        if header["version"] > newest_version:
            raise SaliencyError(f"{path} has {file_kind} format {header['version']}. Upgrade rgbd-saliency to read it.")
    except (SafetensorError, KeyError, TypeError, ValueError, RecursionError) as error:
        raise SaliencyError(
            f"{path} is corrupt or is not a {file_kind}. Pass a file that `rgbd-saliency train` wrote."
        ) from error
    return header


def read_state_dict(path: Path) -> dict[str, Tensor]:
    """The state dict in a third party's safetensors or PyTorch file. It executes no code from the file."""
    try:
        if path.suffix.lower() == ".safetensors":
            content = load_file(path)
        else:
            with torch.serialization.safe_globals([argparse.Namespace]):  # timm's scripts store their arguments
                content = torch.load(path, "cpu", weights_only=True)
    except (SafetensorError, pickle.UnpicklingError, RuntimeError, EOFError, KeyError) as error:
        raise SaliencyError(
            f"{path} is corrupt, or contains Python objects, which are not loaded because they can run code. "
            "Download it again, or save only its weights as safetensors."
        ) from error
    for wrapper in ("state_dict_ema", "state_dict"):
        if isinstance(content, dict) and wrapper in content:
            content = content[wrapper]
    if not (isinstance(content, dict) and all(isinstance(value, Tensor) for value in content.values())):
        raise SaliencyError(f"{path} contains no state dict. Save the model's state_dict() in it.")
    return {str(name).removeprefix("module."): tensor for name, tensor in content.items()}
