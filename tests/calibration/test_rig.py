import math
from dataclasses import replace

import numpy as np
import pytest

from helpers.frames import SMALL_RIG
from rgbd_saliency.stream import Intrinsics
from rgbd_saliency.support.errors import InputError


@pytest.mark.parametrize(
    ("pose", "message"),
    [
        ({"rotation": np.zeros(9)}, "no rotation"),
        ({"translation": (0, math.nan, 0)}, "three numbers"),
        ({"translation": (15, 0, 0)}, "in metres"),
    ],
)
def test_rig_rejects_invalid_pose(pose, message):
    with pytest.raises(InputError, match=message):
        replace(SMALL_RIG, **pose)


def test_intrinsics_drops_trailing_zero_terms():
    terms = -0.055, 0.065, 0.002, -0.001, -0.021
    assert Intrinsics(64, 48, 50, 50, 32, 24, "brown_conrady", (*terms, *[0] * 9)).coefficients == terms


@pytest.mark.parametrize(("distortion", "term_count"), [("brown_conrady", 12), ("inverse_brown_conrady", 8)])
def test_intrinsics_rejects_too_many_terms(distortion, term_count):
    with pytest.raises(InputError, match=f"has {term_count} terms"):
        Intrinsics(64, 48, 50, 50, 32, 24, distortion, (0.1,) * term_count)


@pytest.mark.parametrize("focal", [0.82, 1.93, 50])
def test_intrinsics_rejects_focal_length_in_millimetres(focal):
    with pytest.raises(InputError, match="from millimetres"):
        Intrinsics(640, 480, focal, focal, 320, 240)


@pytest.mark.parametrize("focal", [0, -50, math.inf, math.nan])
def test_intrinsics_rejects_non_positive_or_non_finite_focal_length(focal):
    with pytest.raises(InputError, match="describes no camera"):
        Intrinsics(64, 48, 50, focal, 32, 24)
