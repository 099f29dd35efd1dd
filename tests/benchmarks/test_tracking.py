from functools import partial

import numpy as np
import pytest

from rgbd_saliency.benchmarks.tracking import (
    Output,
    Truth,
    add_scores,
    measure_tracking,
    score_recording,
    score_scenario,
    score_sequence,
)
from rgbd_saliency.benchmarks.tracking_scenes import SCENARIOS, create_scenario
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.objects import SalientObject, Target
from rgbd_saliency.stream.sources import ImageFolder

create_stream = partial(SaliencyStream, engine="cpu")


def score_rows(rows, true_rows, target=None):
    """Each row is a frame, with one digit for each pixel."""
    images, true_images = ([np.array([[*map(int, row)]]) for row in sequence] for sequence in (rows, true_rows))
    outputs = [
        Output(image, [SalientObject(i, (0, 0, 1, 1), (image == i).sum(), 1) for i in set(image[0]) - {0}], target)
        for image in images
    ]
    return score_sequence(outputs, [Truth(image, {}) for image in true_images])


def test_score_sequence_follows_definitions():
    """Ids 5 and 6 swap after three frames. Then one object is missed, and returns with the id that it last had."""
    scores = score_rows(["5566", "5566", "5566", "6655", "0055", "6655"], ["1122"] * 6)
    assert (scores.switch_count, scores.idf1) == (2, pytest.approx(2 * 6 / (12 + 11)))


def test_score_sequence_needs_more_than_half_overlap():
    assert [score_rows([row], ["1111"]).idf1 for row in ("5500", "5550", "0000")] == [0, 1, 0]


def test_score_sequence_counts_wrong_locks():
    scores = score_rows(["5566", "5555", "5066", "6655"], ["1122"] * 4, Target(5, "tracked"))
    assert (scores.target_count, scores.followed_count, scores.wrong_lock_count) == (2, 1, 1)


@pytest.mark.parametrize("name", SCENARIOS)
def test_scenario_is_seeded_and_starts_with_visible_target(name):
    assert create_scenario(name, 0).actors == create_scenario(name, 0).actors != create_scenario(name, 1).actors
    assert (create_scenario(name, 0).render_frame(0, (64, 48)).instance_ids == 1).sum() > 10


@pytest.mark.integration
def test_pipeline_keeps_ids_of_crossing_objects():
    for scores in score_scenario(create_scenario("crossing", 0), create_stream).values():
        assert (scores.switch_count, scores.wrong_lock_count) == (0, 0)
        assert scores.followed_count > 15


@pytest.mark.long
def test_pipeline_keeps_lock_in_every_scenario():
    rows = dict(measure_tracking(create_stream, seeds=[0]))
    for mode in "true labels", "pipeline":
        scores = add_scores(row[mode] for row in rows.values())
        assert scores.wrong_lock_count == 0
        assert scores.idf1 > 0.95
        assert scores.followed_count > 0.9 * scores.target_count


@pytest.mark.long
def test_pipeline_recovers_person_behind_pasted_panel(recordings):
    scores = score_recording(list(ImageFolder(recordings / "pointing").frames()), create_stream)
    assert scores.wrong_lock_count == 0
    assert scores.followed_count > 0.85 * scores.target_count > 40
