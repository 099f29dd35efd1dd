import cv2
import numpy as np
import pytest

from rgbd_saliency.calibration import Intrinsics, project
from rgbd_saliency.calibration.targetless.edges import extract_depth_outline


def test_outline_excludes_shadows_speckle_and_the_field_of_view_limit():
    camera, metres = Intrinsics.create_nominal(400, 300), np.ones((300, 400), np.float32)
    metres[:, :20] = 0  # outside the field of view
    metres[:, 100:150], metres[:, 150:200] = 0, 0.5  # a shadow and the surface that casts it
    metres[:, 260:] *= cv2.resize(np.random.default_rng(0).random((75, 35)), (140, 300)) > 0.4
    columns = project(camera, extract_depth_outline(metres, camera).points)[:, 0]
    assert set(np.round(columns[columns < 250], -1)) == {150, 200}
    assert np.count_nonzero(columns > 250) < 250  # the speckle has thousands of border pixels


@pytest.mark.parametrize(("near_m", "far_m"), [(0, 1.5), (1.5, 3)])
def test_outline_excludes_a_slanted_surface_at_a_range_limit(near_m, far_m):
    metres = np.tile(np.linspace(2, 1, 300, dtype=np.float32)[:, None], 400)
    metres[(metres < near_m) | (metres > far_m)] = 0
    assert len(extract_depth_outline(metres, Intrinsics.create_nominal(400, 300)).points) == 0
