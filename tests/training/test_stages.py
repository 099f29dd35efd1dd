import pytest

from helpers.training_sets import write_shipped_sets
from rgbd_saliency.models.presets import PRESETS
from rgbd_saliency.training.shipped_recipes import SHIPPED_RECIPES
from rgbd_saliency.training.stages import StageBuilder


@pytest.fixture(scope="module")
def build_stages(tmp_path_factory):
    data_root = write_shipped_sets(tmp_path_factory.mktemp("sets"))
    builder = StageBuilder(far_is_bright=False, depth_scale=0.001, has_teacher=True)
    return lambda name, **overrides: builder.build_shipped_stages(SHIPPED_RECIPES[name], data_root, overrides)


@pytest.mark.parametrize("name", SHIPPED_RECIPES)
def test_shipped_recipe_ends_at_preset_size_with_distinct_seeds(name, build_stages):
    stages = build_stages(name)
    assert stages[-1].config.size == PRESETS[name].size
    assert len({stage.recipe.seed for stage in stages}) == len(stages)


def test_overrides_apply_to_every_stage_and_seed_is_added(build_stages):
    default, stages = build_stages("hct-lite"), build_stages("hct-lite", epochs=2, size="64", seed="10")
    assert {(stage.recipe.epochs, stage.recipe.steps, stage.config.size) for stage in stages} == {(2, 0, 64)}
    assert [stage.recipe.seed for stage in stages] == [stage.recipe.seed + 10 for stage in default]
