import pytest

from rgbd_saliency.training.recipes import RECIPES


def test_paper_recipes_have_published_learning_rates():
    hct, tffm = RECIPES["hct"], RECIPES["tffm"]
    assert [hct.learning_rate * hct.compute_rate_factor(step, 1000) for step in (0, 1000)] == pytest.approx(
        [1e-4, 1e-6]
    )
    assert {tffm.learning_rate * tffm.compute_rate_factor(step, tffm.steps) for step in (0, 70_000, 149_999)} == {1e-4}
