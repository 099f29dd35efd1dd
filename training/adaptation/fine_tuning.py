"""Fine-tunes a network on labelled samples until a deadline, while limiting what it forgets."""

import copy
import math
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
import torch
from torch import nn

from ...models.network import Network
from ...support.console import create_progress
from ...support.errors import SaliencyError
from ..data import Batch
from ..datasets import LabelledPair
from ..processes import Process
from ..recipes import Recipe
from ..scenes.samples import SceneSamples
from ..teacher import Teacher
from ..trainer import Trainer
from .sampling import Sample

FRAMES_PER_BATCH, SCENES_PER_BATCH = 5, 3
MIN_STEP_COUNT = 8  # these run even past the deadline
MAX_STEP_COUNT = 1000  # more steps would only add to the forgetting
# The result lies this far from the original weights to the fine-tuned ones. The remainder is mostly forgetting.
UPDATE_SHARE = 0.85
RECIPE = Recipe(
    epochs=1,
    batch_size=FRAMES_PER_BATCH + SCENES_PER_BATCH,
    learning_rate=3e-4,
    warm_up_share=0.05,
    encoder_rate_share=0.3,
    weight_decay=0,  # it would pull the weights towards zero, and so away from the original ones
    gradient_limit=2.0,
    scene_supersampling=1,
)


class MixedBatches:
    """Augmented frames with their masks, followed by rendered scenes with the maps of the `original` network.

    Those maps hold the network to what it knew, whereas the scenes' true masks would teach it the renderer's style.
    """

    def __init__(self, pairs: Sequence[LabelledPair], original: Network, process: Process) -> None:
        size = original.config.size
        self._frames = SceneSamples(pairs, size, RECIPE, process, None)
        self._scenes = SceneSamples(pairs, size, replace(RECIPE, scene_fraction=1.0, seed=1), process, None)
        self._original = Teacher(original, process)

    def create_batch(self, step: int) -> Batch:
        frames = self._frames.create_batch(range(step * FRAMES_PER_BATCH, (step + 1) * FRAMES_PER_BATCH))
        scenes = self._scenes.create_batch(range(step * SCENES_PER_BATCH, (step + 1) * SCENES_PER_BATCH))
        rgb, nearness, target = (torch.cat(parts) for parts in zip(frames, scenes, strict=True))
        scene_rgb, scene_nearness = (part[FRAMES_PER_BATCH:].permute(0, 3, 1, 2).float() for part in (rgb, nearness))
        saliency = self._original.predict_saliency(scene_rgb / 255, scene_nearness)
        target[FRAMES_PER_BATCH:, ..., 0] = (255 * saliency[:, 0]).round().byte()
        return rgb, nearness, target


def fine_tune_network(
    network: Network, samples: Sequence[Sample], deadline: float, directory: Path, process: Process
) -> int:
    """Updates `network`, and returns the step count. `deadline` is a `time.monotonic`, and `directory` is scratch."""
    student = copy.deepcopy(network)
    student.boundary_head, student.config = None, replace(network.config, has_boundaries=False)
    batches = MixedBatches(write_pairs(samples, directory), copy.deepcopy(student), process)
    _freeze_parameters(student)
    trainer = Trainer(student, RECIPE, process, None, False)
    step, step_count, timed_at = 0, MIN_STEP_COUNT, 0.0
    with create_progress() as progress:
        task = progress.add_task("Fine-tuning", total=None)
        while step < step_count:
            trainer.run_step(batches.create_batch(step), step, step_count, True).item()  # synchronises, for the clock
            step, now = step + 1, time.monotonic()
            if step == 1:  # it compiles kernels, so it is not timed
                timed_at = now
                continue
            # The learning-rate schedule follows the projected step count, so it ends at the deadline on any machine.
            remaining_count = (deadline - now) * (step - 1) / (now - timed_at)
            step_count = int(np.clip(step + remaining_count, MIN_STEP_COUNT, MAX_STEP_COUNT))
            progress.update(task, completed=step, total=step_count)
    if not trainer.is_finite():
        raise SaliencyError("Fine-tuning diverged, so nothing was written. Pass another `model`.")
    for name, parameter in trainer.averaged.named_parameters():
        network.get_parameter(name).detach().lerp_(parameter.cpu(), UPDATE_SHARE)
    return step


def write_pairs(samples: Sequence[Sample], directory: Path) -> list[LabelledPair]:
    """One epoch. Samples with a mask file are repeated until they are at least half of it."""
    file_count = sum(sample.mask_file is not None for sample in samples)
    repeat_count = max(1, math.ceil((len(samples) - file_count) / max(1, file_count)))
    pairs = []
    for index, sample in enumerate(samples):
        frame, mask = sample.frame, sample.mask
        assert mask is not None
        colour_file, depth_file, mask_file = (directory / f"{index}.{suffix}" for suffix in ("bmp", "npy", "png"))
        cv2.imencode(".bmp", frame.rgb[..., ::-1])[1].tofile(colour_file)
        # `read_mask` would take the low probabilities of an empty scene for labels.
        cv2.imencode(".png", mask * (mask.max() > 128))[1].tofile(mask_file)
        if frame.depth is not None:
            np.save(depth_file, frame.depth)
        pair = LabelledPair(colour_file, None if frame.depth is None else depth_file, mask_file, depth_scale=1.0)
        pairs += [pair] * (repeat_count if sample.mask_file else 1)
    return pairs


def _freeze_parameters(network: Network) -> None:
    """Freezes all that the boundary head reads, so its output cannot change, and the layers that do not pay to train.

    Batch norms would take on the statistics of one scene. Depthwise filters have few weights and a slow backward pass.
    """
    rgb_maps, _ = network.encode(*network.create_zero_inputs())
    torch.stack([rgb_map.sum() for rgb_map in rgb_maps[:3]]).sum().backward()
    for parameter in network.parameters():
        if parameter.grad is not None:
            parameter.requires_grad_(False).grad = None
    for module in network.modules():
        if isinstance(module, nn.BatchNorm2d) or (isinstance(module, nn.Conv2d) and module.groups > 1):
            module.requires_grad_(False)
