import numpy as np
import pytest

from rgbd_saliency.engines.model_source import get_onnx_path
from rgbd_saliency.engines.validation import ParityError, Reference, compare_maps, compute_fp32_maps

pytestmark = pytest.mark.integration

RNG = np.random.default_rng(0)


@pytest.fixture(scope="module", params=["hct-lite", "tffm-lite"])
def maps(request):
    return compute_fp32_maps(get_onnx_path(request.param))


def compare_changed_maps(change, maps, reference):
    return compare_maps({name: change(values) for name, values in maps.items()}, reference, "It", "Fix it.")


def test_compare_maps_accepts_noise_far_above_fp16_rounding(maps):
    def add_logit_noise(values):
        odds = np.exp(RNG.normal(0.3, 0.5, values.shape)) * values / (1 - values + 1e-6)
        return odds / (1 + odds)

    assert all(0.1 < maps[name].mean() < 0.3 for name in ("ball", "box", "no-depth"))
    assert compare_changed_maps(add_logit_noise, maps, Reference.from_maps(maps)).startswith("matches FP32")


CORRUPTIONS = {
    "all zero": (np.zeros_like, "differs"),
    "all one": (np.ones_like, "differs"),
    "scrambled": (lambda values: RNG.permuted(values), "differs"),
    "transposed": (np.transpose, "differs"),
    "halved": (lambda values: values / 2, "differs"),
    "one NaN": (lambda values: np.insert(values.ravel()[1:], 7, np.nan).reshape(values.shape), "NaN"),
    "logits": (lambda values: 8 * values - 4, "not 0 to 1"),
}


@pytest.mark.parametrize("corruption", CORRUPTIONS)
def test_compare_maps_rejects_wrong_maps(corruption, maps):
    change, message = CORRUPTIONS[corruption]
    with pytest.raises(ParityError, match=f"{message}.*Fix it"):
        compare_changed_maps(change, maps, Reference.from_maps(maps))


def test_compare_maps_names_the_failing_frame(maps):
    with pytest.raises(ParityError, match="covered-camera"):
        compare_maps(maps | {"covered-camera": maps["ball"] * np.nan}, Reference.from_maps(maps), "It", "")


def test_compare_maps_without_a_reference_rejects_only_degenerate_maps(maps):
    assert "no FP32 reference" in compare_changed_maps(np.transpose, maps, None)
    with pytest.raises(ParityError, match="constant output"):
        compare_changed_maps(np.zeros_like, maps, None)
