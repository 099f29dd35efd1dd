"""A teacher's maps: for each batch in distillation, and once for each unlabelled room."""

import hashlib
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import torch
from torch import Tensor
from torch.nn import functional as F

from ..models.checkpoint import get_stored_tensors
from ..models.layers import Normalise, resize_like
from ..models.network import Network
from ..support.console import track_progress
from ..support.files import write_atomically
from .datasets import LabelledPair
from .inputs import compute_network_inputs
from .processes import Process

LABEL_SHARPENING = 1.5  # multiplies the logits


class Teacher:
    def __init__(self, network: Network, process: Process) -> None:
        self._network, self._process = process.move_to_device(network).eval(), process
        self._normalise = Normalise().to(process.device)

    def predict_saliency(self, rgb: Tensor, nearness: Tensor) -> Tensor:
        """Probabilities at the size of the inputs. `rgb` is in 0..1."""
        size = self._network.config.size
        resized = F.interpolate(self._normalise(rgb), size, mode="bilinear")
        logits = self._predict_logits(resized, F.interpolate(nearness, size, mode="nearest-exact"))
        return resize_like(logits, rgb).sigmoid()

    def write_label(self, pair: LabelledPair, path: Path) -> None:
        """A PNG at the teacher's size, from the mean of its logits for the image and for its mirror image."""
        inputs = compute_network_inputs(pair.read()[0], self._network.config.size)
        rgb, nearness = (torch.from_numpy(image).to(self._process.device) for image in inputs)
        logits = self._predict_logits(*(torch.stack([image, image.flip(2)]) for image in (rgb, nearness)))
        logits = resize_like((logits[:1] + logits[1:].flip(3)) * (LABEL_SHARPENING / 2), rgb)
        label = (255 * logits.sigmoid()).round().byte()[0, 0].cpu().numpy()
        write_atomically(path, cv2.imencode(".png", label)[1].tobytes())

    @torch.no_grad()
    def _predict_logits(self, rgb: Tensor, nearness: Tensor) -> Tensor:
        with self._process.create_autocast():
            return self._network(rgb, nearness).final.float()


def label_rooms(
    pairs: Sequence[LabelledPair], network: Network, directory: Path, process: Process
) -> list[LabelledPair]:
    """`pairs`, with a `label_file` in `directory` for each that has no mask. Only missing files are computed."""
    teacher_digest = _compute_network_digest(network)
    rooms = dict.fromkeys(pair for pair in pairs if pair.mask_file is None)
    paths = {room: directory / _compute_label_name(room, teacher_digest) for room in rooms}
    if missing := [room for room, path in paths.items() if not path.exists()]:
        teacher = Teacher(network, process)
        # Processes that share `directory` divide the work, because each starts with different rooms.
        start = len(missing) * process.rank // process.world_size
        for room in track_progress(missing[start:] + missing[:start], "Labelling rooms", len(missing)):
            if not paths[room].exists():
                teacher.write_label(room, paths[room])
    return [replace(pair, label_file=paths[pair]) if pair in paths else pair for pair in pairs]


def _compute_network_digest(network: Network) -> bytes:
    digest = hashlib.sha256(repr(network.config).encode())
    for tensor in get_stored_tensors(network).values():
        digest.update(tensor.cpu().numpy().tobytes())
    return digest.digest()


def _compute_label_name(room: LabelledPair, teacher_digest: bytes) -> str:
    """The hash covers every input of the label, so a stale file is never read."""
    digest = hashlib.sha256(teacher_digest + repr((LABEL_SHARPENING, room.far_is_bright, room.depth_scale)).encode())
    for path in filter(None, (room.colour_file, room.depth_file)):
        digest.update(path.read_bytes())
    return f"{room.colour_file.stem[:40]}-{digest.hexdigest()[:16]}.png"
