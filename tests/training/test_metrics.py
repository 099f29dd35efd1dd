import cv2
import numpy as np
import pytest
from py_sod_metrics import MAE, Emeasure, Fmeasure, Smeasure

from rgbd_saliency.training.metrics import compute_mean_curves, score_image, summarise_scores

pytestmark = pytest.mark.filterwarnings("ignore:This class will be removed", "ignore::RuntimeWarning")


def create_random_case(seed):
    """Empty, full and partial masks, under noisy, constant, binary and perfect maps."""
    rng = np.random.default_rng(seed)
    field = cv2.resize(rng.random((4, 5)), (57, 41))
    mask = np.uint8(255) * (field > [-1, 2, 0.5, 0.6, 0.3][seed % 5])
    noisy = np.clip(200 * field + rng.normal(0, 20, field.shape), 10, 240).astype(np.uint8)
    kinds = [noisy, np.full_like(noisy, seed * 7 % 256), np.uint8(255) * (noisy > 100), mask, 255 - mask, noisy // 9]
    return kinds[seed // 5 % 6], mask


def compute_reference_scores(cases):
    metrics = Smeasure(), Fmeasure(), Emeasure(), MAE()
    for metric in metrics:
        for saliency, mask in cases:
            metric.step(saliency, mask)
    results = {name: value for metric in metrics for name, value in metric.get_results().items()}
    scores = {"s_measure": results["sm"], "mae": results["mae"]}
    for name in "fe":
        scores |= {f"max_{name}": results[f"{name}m"]["curve"].max(), f"adaptive_{name}": results[f"{name}m"]["adp"]}
    return scores, results["pr"]


def compute_scores(cases):
    images = [score_image(*case) for case in cases]
    scores = summarise_scores(images)
    scores.pop("marked_in_empty_scenes", None)
    return scores, compute_mean_curves(images)


@pytest.mark.parametrize("seed", range(60))
def test_image_scores_equal_pysodmetrics(seed):
    assert compute_scores([create_random_case(seed)])[0] == pytest.approx(
        compute_reference_scores([create_random_case(seed)])[0], abs=1e-6
    )


def test_set_scores_and_curves_equal_pysodmetrics():
    cases = [create_random_case(seed) for seed in range(30)]
    (scores, curves), (expected, expected_curves) = compute_scores(cases), compute_reference_scores(cases)
    assert scores == pytest.approx(expected, abs=1e-6)
    np.testing.assert_allclose(curves["precision"][::-1], expected_curves["p"], atol=1e-6)
    np.testing.assert_allclose(curves["recall"][::-1], expected_curves["r"], atol=1e-6)


@pytest.mark.parametrize("corner", [np.s_[0, 0], np.s_[-1, -1], np.s_[-1], np.s_[:, -1], np.s_[3:5, 3:5]])
def test_scores_of_tiny_edge_objects_equal_pysodmetrics_without_nan(corner):
    saliency, mask = create_random_case(0)[0], np.zeros((41, 57), np.uint8)
    mask[corner] = 255
    scores, expected = compute_scores([(saliency, mask)])[0], compute_reference_scores([(saliency, mask)])[0]
    if np.isnan(expected["s_measure"]):  # a centroid in the last row or column leaves it an empty quadrant
        assert 0 < scores.pop("s_measure") < 1
        del expected["s_measure"]
    assert scores == pytest.approx(expected, abs=1e-6)


def test_marked_fraction_of_empty_scene_precedes_stretching():
    faint, empty = np.tile(np.arange(100, dtype=np.uint8), (10, 1)), np.zeros((10, 100), np.uint8)
    assert score_image(faint, empty).marked_if_empty == 0
    assert summarise_scores([score_image(faint + 38, empty)])["marked_in_empty_scenes"] == pytest.approx(0.1)
