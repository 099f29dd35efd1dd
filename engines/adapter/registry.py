"""Registration of third-party ONNX files. The cache stores each one's `AdapterConfig`, keyed by its content."""

import json
import logging
from dataclasses import asdict, replace
from pathlib import Path

from ...support.errors import SaliencyError
from .. import cache
from ..validation import compute_fp32_maps, require_probabilities
from .config import AdapterConfig

logger = logging.getLogger(__name__)

ADAPTER_VERSION = 1  # increment it with any change to the graphs that `adapt_model` produces


def register_model(source: cache.HashedFile, config: AdapterConfig) -> None:
    """Adapts and tests the model, then stores `config`, so that every command accepts the original file."""
    has_options = config != AdapterConfig()
    if satisfies_contract(source.path):
        if has_options:
            raise SaliencyError(f"{source.path} satisfies the model contract already. Omit the adapter options.")
    elif has_options or read_registration(source) is None:
        _validate_adaptation(source.path, get_adapted_path(source, config))
        path = cache.get_entry_path(_create_registration_name(source))
        # After a silent failure, an earlier registration would stay in effect.
        cache.write_entry(path, json.dumps(asdict(config)).encode(), required=True)


def read_registration(source: cache.HashedFile) -> AdapterConfig | None:
    path = next(cache.find_entries(_create_registration_name(source)), None)
    if path is None or (data := cache.read_entry(path)) is None:
        return None
    config = AdapterConfig(**{"is_legacy": True} | json.loads(data))
    return replace(config, size=config.size and tuple(config.size))


def satisfies_contract(path: Path) -> bool:
    from ..onnx_graph.reading import read_spec

    try:
        read_spec(path)
    except SaliencyError:
        return False
    return True


def get_adapted_path(source: cache.HashedFile, config: AdapterConfig) -> Path:
    from ..onnx_graph.reading import hash_external_weights
    from .wrapping import adapt_file

    settings = ADAPTER_VERSION, config, hash_external_weights(source.path)
    name = cache.create_entry_name(source.path.stem, ".onnx", *settings, source=source)
    return cache.get_or_create(name, lambda: adapt_file(source.path, config))


def _create_registration_name(source: cache.HashedFile) -> str:
    return cache.create_entry_name("conventions", ".flags", source=source)


def _validate_adaptation(source_path: Path, adapted_path: Path) -> None:
    try:
        maps = compute_fp32_maps(adapted_path)
    except SaliencyError as error:
        logger.warning(f"{source_path} does not run on the CPU. If its size is dynamic, check `size`. {error}")
        return
    hint = 'Pass `activation="sigmoid"` if its output is logits, and check `colour_norm` and `depth_norm`.'
    require_probabilities(maps, str(source_path), hint)
