"""Batches of augmented pairs, read from disk for a DataLoader."""

from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.utils.data import Dataset

from ..support.errors import SaliencyError
from .datasets import LabelledPair, compute_reciprocal
from .inputs import convert_to_nearness
from .recipes import Augmentation
from .scenes.augmentation import Augmenter, convert_to_bytes
from .scenes.bank import TexturePools, find_surface, get_source_side, read_photograph
from .scenes.layouts import describe_scenes
from .scenes.rendering import render_scenes

# Colour, nearness and the target, channels last. As bytes and FP16 they are under a third of their float32 size.
Batch = tuple[Tensor, Tensor, Tensor]

# Benchmarks lack empty views. The pasted and flat samples prevent a plain background, or flat depth, from implying an
# empty mask: a poster or a label is flat too.
KIND_PROBABILITIES = {"photograph": 0.86, "empty": 0.04, "pasted": 0.036, "pasted flat": 0.024, "flat": 0.04}


class SampleDataset(Dataset[Batch | SaliencyError]):
    """Endless shuffled passes over the pairs. A sample depends only on the seed and its index.

    A run therefore resumes exactly, and is independent of the worker count.
    """

    def __init__(self, pairs: Sequence[LabelledPair], size: int, augmentation: Augmentation, seed: int) -> None:
        self.pairs, self.size, self.seed = pairs, size, seed
        self._augment = _augment_as_paper if augmentation == "paper" else _augment_as_camera

    def create_sample(self, sample_index: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        pair = self.pairs[get_pair_index(self.seed, sample_index, len(self.pairs))]
        planes, inverse_depth = self._augment(pair, self.size, np.random.default_rng([self.seed, 0, sample_index]))
        planes = planes.transpose(1, 2, 0)
        return planes[..., :3], convert_to_nearness(compute_reciprocal(inverse_depth))[..., None], planes[..., 3:]

    def __getitem__(self, sample_indexes: range) -> Batch | SaliencyError:  # pyright: ignore[reportIncompatibleMethodOverride]
        thread_count = torch.get_num_threads()
        torch.set_num_threads(1)  # as in a worker, because rounding depends on how an operation is split
        try:
            samples = [self.create_sample(index) for index in sample_indexes]
        except SaliencyError as error:
            return error  # raised in a worker, it would reach the user wrapped in a traceback
        finally:
            torch.set_num_threads(thread_count)
        rgb, nearness, mask = (torch.from_numpy(np.stack(arrays)) for arrays in zip(*samples, strict=True))
        return rgb, nearness.half(), mask


def _augment_as_paper(pair: LabelledPair, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """The planes and inverse depth of VST's augmentation: a crop of 7/8 of each side, and a flip."""
    side = round(size * 8 / 7)
    photograph = read_photograph(pair, side)
    top, left = rng.integers(side - size + 1, size=2)
    step = rng.choice((-1, 1))
    planes, inverse_depth = (
        image[..., top : top + size, left : left + size][..., ::step]
        for image in (photograph.planes, photograph.inverse_depth)
    )
    return planes, inverse_depth.astype(np.float32)


def _augment_as_camera(pair: LabelledPair, size: int, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
    """As `_augment_as_paper`, with the augmentation of the `scenes` recipes and some rendered empty rooms."""
    photograph = read_photograph(pair, get_source_side(size))
    source, source_depth = (torch.from_numpy(image)[None] for image in (photograph.planes, photograph.inverse_depth))
    seed, kind = int(rng.integers(2**32)), rng.choice([*KIND_PROBABILITIES], p=[*KIND_PROBABILITIES.values()])
    augmenter = Augmenter(1, size, torch.Generator().manual_seed(seed))
    inputs = source / 255, source_depth[None].float()
    planes, inverse_depth, is_clean = augmenter.vary_photographs(*inputs, torch.tensor([photograph.is_metric]))
    if kind != "photograph":
        surface = find_surface(photograph.planes[3], 0)
        descriptions = describe_scenes([seed], TexturePools(1, [surface] if surface else []), "empty")
        room, inverse_depth, _ = render_scenes(descriptions, source, source_depth, size).split([4, 1, 1], 1)
        is_clean = torch.ones_like(is_clean)
        if kind == "empty":
            planes = room  # its plane of instance ids is an empty mask
        elif kind != "flat":
            planes, raised_depth = augmenter.paste_objects(*inputs, room, inverse_depth)
            inverse_depth = raised_depth if kind == "pasted" else inverse_depth
    planes[:, :3], inverse_depth = augmenter.simulate_camera(planes[:, :3], inverse_depth, planes[:, 3:], is_clean)
    return convert_to_bytes(planes)[0].numpy(), inverse_depth[0, 0].numpy()


def initialise_worker(_worker_id: int) -> None:
    cv2.setNumThreads(1)  # the workers already use every core


def get_pair_index(seed: int, sample_index: int, pair_count: int) -> int:
    """Each epoch has a different order."""
    epoch, position = divmod(sample_index, pair_count)
    return _compute_epoch_order(seed, epoch, pair_count)[position]


@lru_cache(2)
def _compute_epoch_order(seed: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, 1, epoch]).permutation(count)
