import numpy as np
import pytest

from rgbd_saliency.training.instance_metrics import INSTANCE_MEASURES, score_instances


def draw_rectangles(*rectangles, shape=(100, 100)):
    """Each rectangle is x0, y0, x1, y1. The labels are not consecutive."""
    labels = np.zeros(shape, np.uint16)
    for index, (x0, y0, x1, y1) in enumerate(rectangles):
        labels[y0:y1, x0:x1] = 60000 - 7 * index
    return labels


SQUARE, EMPTY = draw_rectangles((10, 10, 30, 30)), draw_rectangles()


@pytest.mark.parametrize(
    ("labels", "truth", "expected"),
    [
        (SQUARE, SQUARE, [1, 1, 1, 1, 1, 1, 1]),
        (EMPTY, EMPTY, [1, 1, 1, 1, 1, 1, 1]),
        (EMPTY, SQUARE, [1, 0, 0, 1, 0, 0, 0]),
        (SQUARE, EMPTY, [0, 1, 0, 0, 1, 0, 0]),
        (draw_rectangles((30, 10, 50, 30)), SQUARE, [0, 0, 0, 0, 0, 0, 0]),
        (SQUARE[::2, ::2], SQUARE, [1, 1, 1, 1, 1, 1, 1]),
    ],
    ids=["equal", "both empty", "no prediction", "no truth", "adjacent", "half size"],
)
def test_score_instances_handles_limiting_cases(labels, truth, expected):
    measures = score_instances(labels, truth).measures
    assert [measures[name] for name in INSTANCE_MEASURES] == expected


def test_score_instances_matches_merged_objects_to_only_one():
    truth = draw_rectangles((10, 10, 40, 30), (40, 10, 50, 30))
    assert score_instances(draw_rectangles((10, 10, 50, 30)), truth).measures == pytest.approx(
        {
            "overlap_precision": 0.75,
            "overlap_recall": 0.75,
            "overlap_f": 0.75,
            "boundary_precision": 80 / 116,  # the three shared sides, and one pixel beyond each end
            "boundary_recall": 80 / (96 + 56),
            "boundary_f": 160 / (116 + 96 + 56),
            "detected_fraction": 0.5,
            "objects": 1,
            "true_objects": 2,
        }
    )


def test_score_instances_maximises_total_instead_of_best_pair():
    truth = draw_rectangles((0, 0, 60, 10), (60, 0, 85, 10))
    labels = draw_rectangles((0, 0, 22, 10), (22, 0, 85, 10))
    assert score_instances(labels, truth).measures["overlap_f"] == pytest.approx((22 + 25) / 85)


def test_detection_needs_f_strictly_above_threshold():
    fractions = [score_instances(draw_rectangles((10, 10, x, 30)), SQUARE).measures for x in (22, 23)]
    assert [measures["detected_fraction"] for measures in fractions] == [0, 1]


@pytest.mark.parametrize(("shape", "tolerance"), [((240, 320), 2), ((480, 640), 3)])
def test_boundary_tolerance_scales_with_diagonal(shape, tolerance):
    truth = draw_rectangles((50, 50, 150, 150), shape=shape)
    within, beyond = (score_instances(np.roll(truth, shift, 1), truth) for shift in (tolerance, tolerance + 1))
    assert within.measures["boundary_f"] == 1
    assert beyond.measures["boundary_f"] < 0.6


def test_boundary_ignores_holes():
    labels = SQUARE.copy()
    labels[15:25, 15:25] = 0
    measures = score_instances(labels, SQUARE).measures
    assert (measures["boundary_f"], measures["overlap_recall"]) == (1, 0.75)
