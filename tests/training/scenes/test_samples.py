"""The image bank, the renderer and the batches of rendered scenes."""

from dataclasses import replace
from random import Random

import pytest
import torch
from torch.testing import assert_close

from helpers.training_sets import write_scene_training_sets
from rgbd_saliency.models.presets import PRESETS, create_network
from rgbd_saliency.rendering.description import ELLIPSOID
from rgbd_saliency.training.cuda_graph import WARM_UP_CALLS
from rgbd_saliency.training.datasets import find_labelled_pairs
from rgbd_saliency.training.processes import Process
from rgbd_saliency.training.recipes import RECIPES
from rgbd_saliency.training.scenes import layouts, objects, samples
from rgbd_saliency.training.scenes.bank import ImageBank
from rgbd_saliency.training.scenes.objects import Material
from rgbd_saliency.training.scenes.rendering import render_scenes

CPU = Process(torch.device("cpu"))
SIZE = 64


@pytest.fixture(scope="module")
def sets(tmp_path_factory):
    return write_scene_training_sets(tmp_path_factory.mktemp("sets"))


@pytest.fixture(scope="module")
def pairs(sets):
    people = [replace(pair, shows_people=True) for pair in find_labelled_pairs(sets / "people", requires_depth=False)]
    return [*find_labelled_pairs(sets / "labelled"), *people, *find_labelled_pairs(sets / "rooms", reads_masks=False)]


@pytest.fixture(scope="module")
def scene_samples(pairs):
    return samples.SceneSamples(pairs, SIZE, RECIPES["scenes"], CPU, None)


def render_kind(scene_samples, kind, count=6):
    bank = scene_samples._bank
    descriptions = layouts.describe_scenes(range(count), bank.pools, kind)
    return scene_samples._split_renderings(render_scenes(descriptions, bank.planes, bank.inverse_depth, 2 * SIZE))


def test_bank_sorts_photographs_into_pools(pairs):
    pools = ImageBank(pairs, SIZE, CPU.device).pools
    assert [backdrop.image for backdrop in pools.backdrops] == [4, 5, 6]
    (person,) = pools.people
    assert (person.window.image, person.is_cropped) == (3, False)
    assert person.aspect_ratio == pytest.approx(21 / 41, abs=0.05)
    assert person.window.centre == pytest.approx((0.5, 0.5), abs=0.02)


@pytest.mark.integration
def test_renderer_outputs_true_depth_masks_and_boundaries(scene_samples, monkeypatch):
    def arrange_two_spheres(layout):
        layout._distance, layout._pitch, layout._target_z, layout._tangents = 2, 0, 1, (0.5, 0.5)
        layout._back_wall_y = 0.5
        grey = Material((0.5,) * 3, (0.5,) * 3)
        layout.objects.primitives += [
            (ELLIPSOID, instance_id, centre, objects.create_quaternion(0), (0.3,) * 3, 0, grey)
            for instance_id, centre in ((1, (0, 0, 1)), (2, (0.45, 0.1, 1)))
        ]

    monkeypatch.setattr(layouts.SceneLayout, "_arrange_table", arrange_two_spheres)
    _, inverse_depth, target, _ = render_kind(scene_samples, "table", 1)
    metres, (mask, _, boundaries, _) = 1 / inverse_depth[0, 0], target[0]
    assert (metres[32, 32], metres[4, 4]) == pytest.approx((1.7, 2.5), abs=0.01)
    assert (mask[32, 32], mask[32, 48], mask[32, 16]) == (1, 1, 0)
    columns = torch.nonzero(boundaries > 0.5)[:, 1]
    assert 37 <= columns.min() <= columns.max() <= 43  # the nearer sphere's outline is at column 41.7


@pytest.mark.parametrize("kind", ["table", "floor", "arm", "people", "empty"])
@pytest.mark.integration
def test_scene_kind_has_subject_unless_empty(kind, scene_samples):
    rgb, inverse_depth, target, _ = render_kind(scene_samples, kind)
    assert (target[:, 0].amax((1, 2)) > 0).tolist() == [kind != "empty"] * len(target)
    assert (inverse_depth > 0).float().mean() > 0.7
    assert 0.1 < rgb.mean() < 0.9


def test_layouts_need_no_people_rooms_or_cutouts(pairs):
    pools = replace(ImageBank(pairs[:1], SIZE, CPU.device).pools, surfaces=[], objects=[])
    kinds = {layouts.SceneLayout(Random(seed), pools)._kind for seed in range(100)}
    assert kinds == {"table", "floor", "arm", "empty"}


@pytest.mark.integration
def test_batch_depends_only_on_sample_indexes(scene_samples):
    first, other, repeated = (scene_samples.create_batch(range(start, start + 4)) for start in (8, 12, 8))
    assert_close(repeated, first, atol=0, rtol=0)
    assert not torch.equal(first[0], other[0])
    assert [tuple(tensor.shape) for tensor in first] == [(4, SIZE, SIZE, channels) for channels in (3, 1, 4)]


@pytest.mark.integration
def test_teacher_changes_only_masks_of_photographs(pairs):
    torch.manual_seed(0)
    teacher = create_network(replace(PRESETS["hct-nano"], size=32))
    recipe = replace(RECIPES["scenes"], scene_fraction=0.5, teacher_share=0.5)
    plain, distilled = (
        samples.SceneSamples(pairs, 32, recipe, CPU, network).create_batch(range(4)) for network in (None, teacher)
    )
    assert_close(distilled[:2], plain[:2], atol=0, rtol=0)
    is_changed = (distilled[2] != plain[2]).flatten(1, 2).any(1)
    assert is_changed.nonzero().tolist() == [[2, 0], [3, 0]]


@pytest.mark.gpu
def test_graph_replay_equals_eager_batch(pairs):
    """The first call is eager. The last replays a graph that was captured with another seed."""
    recipe = replace(RECIPES["scenes"], scene_fraction=0.5)
    scene_samples = samples.SceneSamples(pairs, SIZE, recipe, Process(torch.device("cuda")), None)
    starts = [*range(0, 4 * (WARM_UP_CALLS + 2), 4), 0]
    first, *_, other, repeated = (scene_samples.create_batch(range(start, start + 4)) for start in starts)
    assert_close(repeated, first, atol=0, rtol=0)
    assert not torch.equal(first[0], other[0])
