"""Batches of augmented photographs and rendered scenes, created on the training device."""

from collections import defaultdict
from collections.abc import Sequence
from functools import partial

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ...models.network import Network
from ..cuda_graph import CudaGraphFunction
from ..data import Batch, get_pair_index
from ..datasets import LabelledPair
from ..processes import Process
from ..recipes import Recipe
from ..teacher import Teacher
from .augmentation import Augmenter, compute_nearness, convert_to_bytes, reduce_windows
from .bank import ImageBank, get_source_side
from .layouts import describe_scenes
from .rendering import render_scenes, upload_array

# A backdrop's salient objects are not the scene's subject. At full weight, the network would learn to ignore rooms.
BACKDROP_OBJECT_WEIGHT = 0.4
PHOTOGRAPH_BOUNDARY_WEIGHT = 0.1  # photographs have no instance ids, but mostly show one object
BOUNDARY_RADIUS = 2  # network pixels from another object. Thinner boundaries are predicted with gaps


class SceneSamples:
    """A batch depends only on the seed and its sample indexes. `teacher` is distilled on the photographs.

    Its target has four channels: the mask, the mask's weight, the boundaries and their weight.
    """

    def __init__(
        self, pairs: Sequence[LabelledPair], size: int, recipe: Recipe, process: Process, teacher: Network | None
    ) -> None:
        self._size, self._recipe = size, recipe
        bank_indexes = {pair: index for index, pair in enumerate(dict.fromkeys(pairs))}
        self._bank_indexes = [bank_indexes[pair] for pair in pairs]
        self._bank = ImageBank([*bank_indexes], get_source_side(size), process.device)
        self._device = device = self._bank.planes.device
        self._teacher = teacher and Teacher(teacher, process)
        # Every version of torch lets a CUDA graph use the default generator, and reads its seed at each replay.
        self._generator = torch.cuda.default_generators[device.index] if device.type == "cuda" else torch.Generator()
        # A graph has fixed shapes, and the batches of a run have up to two scene counts.
        self._graphs = defaultdict(partial(CudaGraphFunction, self._create_samples, device))

    @torch.no_grad()
    def create_batch(self, sample_indexes: range) -> Batch:
        recipe, bank, count = self._recipe, self._bank, len(sample_indexes)
        seeds = np.random.SeedSequence([recipe.seed, sample_indexes[0]]).generate_state(count + 1).tolist()
        self._generator.manual_seed(seeds.pop())
        # Rounded at random, so that a small batch still has both kinds of sample on average.
        scene_count = int(count * recipe.scene_fraction + seeds[-1] / 2**32)
        descriptions = describe_scenes(seeds[:scene_count], bank.pools)
        renderings = render_scenes(
            descriptions, bank.planes, bank.inverse_depth, recipe.scene_supersampling * self._size
        )
        pair_indexes = (get_pair_index(recipe.seed, i, len(self._bank_indexes)) for i in sample_indexes[scene_count:])
        indexes = upload_array(np.array([self._bank_indexes[index] for index in pair_indexes], np.int64), self._device)
        create_samples = self._graphs[scene_count, count] if indexes.is_cuda else self._create_samples
        rgb, nearness, target = create_samples(renderings, indexes)
        return rgb, nearness, target

    def _create_samples(self, renderings: Tensor, indexes: Tensor) -> Sequence[Tensor]:
        """The samples of the renderer's output, followed by those of the bank's photographs at `indexes`."""
        if indexes.is_cuda:
            rgb, nearness, target = self._augment_samples(renderings, indexes)
        else:
            samples = [self._augment_samples(rendering[None], indexes[:0]) for rendering in renderings]
            samples += [self._augment_samples(renderings[:0], index[None]) for index in indexes]
            rgb, nearness, target = (torch.cat(tensors) for tensors in zip(*samples, strict=True))
        if self._teacher and len(indexes):
            photographs = slice(len(renderings), None)
            saliency = self._teacher.predict_saliency(rgb[photographs] / 255, nearness[photographs].float())
            mask = (target[photographs, :1] / 255).lerp(saliency, self._recipe.teacher_share)
            target[photographs, :1] = convert_to_bytes(mask)
        return [planes.permute(0, 2, 3, 1) for planes in (rgb, nearness, target)]

    def _augment_samples(self, renderings: Tensor, indexes: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        parts = [self._split_renderings(renderings)] if len(renderings) else []
        parts += [self._reframe_photographs(indexes)] if len(indexes) else []
        rgb, inverse_depth, target, is_clean = (torch.cat(tensors) for tensors in zip(*parts, strict=True))
        augmenter = Augmenter(len(rgb), self._size, self._generator)
        rgb, inverse_depth = augmenter.simulate_camera(rgb, inverse_depth, target[:, :1], is_clean)
        return convert_to_bytes(rgb), compute_nearness(inverse_depth).half(), convert_to_bytes(target)

    def _reframe_photographs(self, indexes: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """Colour, inverse depth, the target, and whether the depth is free of sensor noise."""
        augmenter = Augmenter(len(indexes), self._size, self._generator)
        planes, inverse_depth, is_clean = augmenter.vary_photographs(*self._bank.read_photographs(indexes))
        mask = planes[:, 3:]
        constants = (torch.full_like(mask, value) for value in (1, 0, PHOTOGRAPH_BOUNDARY_WEIGHT))
        return planes[:, :3], inverse_depth, torch.cat([mask, *constants], 1), is_clean

    def _split_renderings(self, renderings: Tensor) -> tuple[Tensor, Tensor, Tensor, Tensor]:
        """As `_reframe_photographs`."""
        factor = self._recipe.scene_supersampling
        *_, ids, inverse_depth, backdrop_mask = renderings.split(1, 1)
        radius = BOUNDARY_RADIUS * factor
        largest = reduce_windows(ids, radius, torch.maximum, 0)
        smallest = reduce_windows(ids.masked_fill(ids == 0, torch.inf), radius, torch.minimum, torch.inf)
        weight = 1 - (1 - BACKDROP_OBJECT_WEIGHT) * backdrop_mask
        target = torch.cat([ids > 0, weight, (ids > 0) & (largest > smallest), torch.ones_like(ids)], 1)
        rgb, target = (F.avg_pool2d(planes, factor) if factor > 1 else planes for planes in (renderings[:, :3], target))
        is_clean = torch.ones(len(renderings), 1, 1, 1, dtype=torch.bool, device=self._device)
        return rgb, inverse_depth[..., ::factor, ::factor], target, is_clean
