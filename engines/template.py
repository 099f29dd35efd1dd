"""Templates, from which a shipped checkpoint and any frozen hub weights are assembled into ONNX without torch.

A template is the exporter's ONNX file, gzipped, in which each weight is empty and names its source in `doc_string`.
"""

import gzip
import json
import math
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path

import numpy as np
import onnx
from onnx import numpy_helper
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file

from ..models.hub import POSITIONS_NAME, compute_hub_checksum, download_dino_weights
from ..support.errors import SaliencyError
from .cache import compute_checksum
from .contract import METADATA_KEY

TRANSPOSED_SUFFIX = ".T"
Tensors = dict[str, np.ndarray]


@dataclass(frozen=True)
class Folding:
    """How the stored tensors become the graph's weights. It is JSON in the `doc_string` of the template's model."""

    checkpoint_sha256: str
    batch_norm_pairs: list[tuple[str, str, float]]  # a convolution's name, its norm's name, and epsilon
    positions_sha256: str = ""  # `hub_sha256` omits the position table
    position_resampling: list[list[float]] = field(default_factory=list)  # from the hub's patch grid to the model's


def fill_template(template_path: Path, checkpoint_path: Path) -> bytes:
    """The serialised ONNX model. The hub weights are downloaded unless they are in the hub's cache."""
    model = onnx.load_from_string(gzip.decompress(template_path.read_bytes()))
    folding = Folding(**json.loads(model.doc_string))
    if folding.checkpoint_sha256 != compute_checksum(checkpoint_path.read_bytes()):
        raise SaliencyError(f"{template_path} was not generated from {checkpoint_path}. Reinstall rgbd-saliency.")
    weights = _compute_weights(checkpoint_path, folding)
    for tensor in model.graph.initializer:
        if tensor.doc_string:
            tensor.CopyFrom(numpy_helper.from_array(weights[tensor.doc_string], tensor.name))
    model.ClearField("doc_string")
    return model.SerializeToString()


def create_template(exported_model: bytes, checkpoint_path: Path) -> bytes:
    """The template of a checkpoint's export. Weights are matched by value, as the exporter renames some."""
    from ..models.checkpoint import load_checkpoint
    from ..models.encoders import DINO_PATCH
    from ..models.export import compute_position_resampling, find_batch_norm_pairs

    network = load_checkpoint(checkpoint_path)
    folding = Folding(compute_checksum(checkpoint_path.read_bytes()), find_batch_norm_pairs(network))
    if read_hub_checksums(checkpoint_path):
        positions = load_file(download_dino_weights())[POSITIONS_NAME]
        resampling = compute_position_resampling(math.isqrt(positions.shape[1] - 1), network.config.size // DINO_PATCH)
        folding = replace(
            folding, positions_sha256=compute_checksum(positions.tobytes()), position_resampling=resampling
        )
    model, weights = onnx.load_from_string(exported_model), _compute_weights(checkpoint_path, folding)
    for tensor in model.graph.initializer:
        expected = numpy_helper.to_array(tensor)
        if source_name := next((name for name, weight in weights.items() if _is_equal(weight, expected)), None):
            tensor.ClearField("raw_data")
            tensor.doc_string = source_name
    model.doc_string = json.dumps(asdict(folding))
    return gzip.compress(model.SerializeToString(), mtime=0)


def read_hub_checksums(checkpoint_path: Path) -> dict[str, str]:
    """By the name of each encoder whose weights are on the hub."""
    with safe_open(checkpoint_path, "np") as file:
        return json.loads(file.metadata()[METADATA_KEY]).get("hub_sha256", {})


def _is_equal(weight: np.ndarray, expected: np.ndarray) -> bool:
    """To one FP16 rounding step, since numpy and torch sum in different orders. One row rejects most candidates."""
    if (weight.shape, weight.dtype) != (expected.shape, expected.dtype):
        return False
    return all(np.allclose(weight[rows], expected[rows], 1e-3, 2e-7) for rows in (slice(1), slice(None)))


def _compute_weights(checkpoint_path: Path, folding: Folding) -> Tensors:
    """What `simplify_network` computes, in FP16. Each matrix also appears transposed, as MatMul takes it."""
    weights: Tensors = {name: tensor.astype(np.float32) for name, tensor in load_file(checkpoint_path).items()}
    for encoder_name, checksum in read_hub_checksums(checkpoint_path).items():
        hub_tensors = _read_hub_tensors(checksum, folding.positions_sha256)
        hub_tensors[POSITIONS_NAME] = _resample_positions(hub_tensors[POSITIONS_NAME], folding.position_resampling)
        weights |= {f"{encoder_name}.transformer.{name}": tensor for name, tensor in hub_tensors.items()}
    for layer in [name.rpartition(".adapter_up")[0] for name in weights if ".adapter_up" in name]:
        update = weights.pop(f"{layer}.adapter_up.weight") @ weights.pop(f"{layer}.adapter_down.weight")
        weights[f"{layer}.weight"] = weights[f"{layer}.weight"] + update
    for conv, norm, epsilon in folding.batch_norm_pairs:
        gain = weights.pop(f"{norm}.weight") / np.sqrt(weights.pop(f"{norm}.running_var") + np.float32(epsilon))
        offset = weights.get(f"{conv}.bias", 0) - weights.pop(f"{norm}.running_mean")
        weights[f"{conv}.weight"] *= gain[:, None, None, None]
        weights[f"{conv}.bias"] = offset * gain + weights.pop(f"{norm}.bias")
    # A scalar is a norm's count of batches, which may overflow FP16.
    weights = {name: weight.astype(np.float16) for name, weight in weights.items() if weight.ndim}
    return weights | {name + TRANSPOSED_SUFFIX: weight.T for name, weight in weights.items() if weight.ndim == 2}


def _read_hub_tensors(checksum: str, positions_checksum: str) -> Tensors:
    path = download_dino_weights()
    # The path is REPOSITORY/snapshots/REVISION/FILE, and links to a file elsewhere in REPOSITORY.
    message = (
        f"{path} is corrupt, or differs from the weights that the model was trained on. "
        f"Delete {path.parents[2]}, so that it is downloaded again."
    )
    try:
        tensors = load_file(path)
        checksums = compute_hub_checksum(tensors), compute_checksum(tensors[POSITIONS_NAME].tobytes())
    except (SafetensorError, KeyError, TypeError) as error:
        raise SaliencyError(message) from error
    if checksums != (checksum, positions_checksum):
        raise SaliencyError(message)
    return tensors


def _resample_positions(table: np.ndarray, resampling: list[list[float]]) -> np.ndarray:
    """`table` is 1 x tokens x width: the class token, and then a square grid of patches."""
    matrix = np.array(resampling, np.float32)
    grid = table[0, 1:].reshape(matrix.shape[1], matrix.shape[1], -1)
    resampled = np.einsum("ia,abc,jb->ijc", matrix, grid, matrix, optimize=True)
    return np.concatenate([table[:, :1], resampled.reshape(1, -1, table.shape[2])], 1)
