"""Minimum scores just below the model card's, so that a change to the code or the weights cannot lose accuracy."""

import numpy as np
import pytest

from helpers import bare_surfaces
from helpers.frames import compute_iou
from rgbd_saliency.engines.model_source import find_int8_path, resolve_model
from rgbd_saliency.stream import Detector
from rgbd_saliency.stream.sources.demo.scene import Scene
from rgbd_saliency.training.datasets import find_labelled_pairs
from rgbd_saliency.training.evaluation import Prediction, score_set
from rgbd_saliency.training.metrics import summarise_scores

pytestmark = pytest.mark.integration

MIN_ECSSD_SCORES = {"hct-nano": 0.888, "hct-lite": 0.915, "tffm-lite": 0.91, "hct-dino": 0.935}


@pytest.fixture(params=["hct-nano", "hct-lite", "tffm-lite", pytest.param("hct-dino", marks=pytest.mark.long)])
def model(request):
    if request.param == "hct-dino":
        request.getfixturevalue("dinov2")
    return request.param


def compute_s_measure(detector, pairs):
    return summarise_scores(score_set("ECSSD", [Prediction(pair, detector) for pair in pairs]).scores)["s_measure"]


def compute_max_marked_fraction(model, scenes):
    detector = Detector(model)
    return max((detector.predict(*scene).saliency > 127).mean() for scene in scenes)


@pytest.mark.long
def test_model_reaches_minimum_score_on_ecssd(model, ecssd):
    pairs = find_labelled_pairs(ecssd)
    assert len(pairs) == 1000
    assert compute_s_measure(Detector(model, outputs=()), pairs) >= MIN_ECSSD_SCORES[model]


@pytest.mark.parametrize(("model", "min_score"), [("hct-lite", 0.924), ("tffm-lite", 0.915)])
def test_model_reaches_minimum_score_on_ecssd_subset(model, min_score, ecssd):
    assert compute_s_measure(Detector(model, outputs=()), find_labelled_pairs(ecssd)[::8]) >= min_score


@pytest.mark.parametrize(
    ("model", "dataset", "min_score"),
    [
        ("hct-nano", "Cameras-val", 0.9),
        ("hct-nano", "NLPR-val", 0.886),
        pytest.param("hct-dino", "Cameras-val", 0.92, marks=pytest.mark.long),
        ("hct-lite", "Cameras-val", 0.895),
        ("hct-lite", "NLPR-val", 0.912),
        ("tffm-lite", "Cameras-val", 0.887),
        ("tffm-lite", "NLPR-val", 0.909),
    ],
)
def test_model_reaches_minimum_score_on_real_depth(model, dataset, min_score, extract_dataset):
    assert compute_s_measure(Detector(model, outputs=()), find_labelled_pairs(extract_dataset(dataset))) >= min_score


@pytest.mark.long
@pytest.mark.parametrize("model", ["hct-nano", "hct-lite"])
def test_int8_changes_s_measure_by_under_0_003(model, ecssd, extract_dataset):
    int8_path = find_int8_path(resolve_model(model))
    for directory in (ecssd, extract_dataset("Cameras-val"), extract_dataset("NLPR-val")):
        int8_score, fp32_score = (
            compute_s_measure(Detector(name, "cpu", precision="fp32", outputs=()), find_labelled_pairs(directory))
            for name in (int8_path, model)
        )
        assert int8_score == pytest.approx(fp32_score, abs=0.003)


@pytest.mark.gpu
def test_fp16_on_gpu_loses_under_0_002_s_measure(model, ecssd):
    pairs = find_labelled_pairs(ecssd)
    fp16_score, fp32_score = (
        compute_s_measure(Detector(model, "tensorrt", precision=precision, outputs=()), pairs)
        for precision in ("fp16", "fp32")
    )
    assert fp16_score > fp32_score - 0.002


def test_recorded_walls_and_floors_are_not_salient(model, recordings):
    assert compute_max_marked_fraction(model, bare_surfaces.load_recorded_surfaces(recordings)) < 0.01


def test_plain_and_textured_planes_are_not_salient(model):
    assert compute_max_marked_fraction(model, bare_surfaces.create_synthetic_surfaces()) < 0.01


def test_model_finds_demo_objects_in_dim_light_and_without_depth(model):
    detector, scene = Detector(model), Scene(848, 480)
    for view in map(scene.render, (0, 1, 2)):
        for rgb, depth in ((view.rgb, view.depth), (view.rgb // 5, view.depth), (view.rgb, np.zeros_like(view.depth))):
            assert compute_iou(detector.predict(rgb, depth, rig=scene.rig).saliency, view.true_mask) > 0.8
