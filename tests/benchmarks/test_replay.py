import itertools

import numpy as np
import pytest

from helpers.frames import SMALL_RIG, create_numbered_pair
from rgbd_saliency.benchmarks.replay import FORMATS


@pytest.mark.parametrize("name", FORMATS)
def test_baseline_reader_returns_written_frames(name, tmp_path):
    file_format, pairs = FORMATS[name], [create_numbered_pair(index) for index in range(4)]
    file_format.write(path := tmp_path / file_format.file_name, SMALL_RIG, pairs)
    frame, expected = list(itertools.islice(file_format.read_baseline(path), 4))[3], pairs[3]
    if file_format.is_sdk:
        frame = [np.array(image.get_data()) for image in (frame.get_color_frame(), frame.get_depth_frame())]
    rgb, depth = frame
    assert np.abs(rgb - expected[0].astype(int)).mean() <= (10 if "JPEG" in name else 0)
    np.testing.assert_array_equal(depth, expected[1])
