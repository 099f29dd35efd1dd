import numpy as np
import pytest

from helpers.frames import (
    assert_numbered,
)
from helpers.image_directories import (
    EPOCH,
    write_sequence,
)
from rgbd_saliency.stream import ImageFolder


@pytest.mark.parametrize("skew", [0, 0.004])
@pytest.mark.parametrize(
    ("template", "start", "unit"),
    [
        ("{:.6f}", EPOCH, 1),
        ("{:.0f}", EPOCH, 1e3),
        ("frame_{:.3f}", EPOCH, 1e3),
        ("{:.0f}", EPOCH, 1e6),
        ("{:.0f}", EPOCH, 1e9),
        ("{:.3f}", 123_456, 1e3),
        ("{:06.0f}", 0, 1e3),
        ("0000001-{:012.0f}", 0, 1e6),
    ],
)
def test_image_folder_converts_name_timestamps_to_seconds(template, start, unit, skew, tmp_path):
    times = start + np.arange(4) / 30
    names = (
        [f"{kind}/{template.format(time * unit)}.png" for time in times + lag]
        for kind, lag in (("color", 0), ("depth", skew))
    )
    source = ImageFolder(write_sequence(tmp_path, *names))
    frames = list(source.frames())
    assert_numbered(frames, range(4))
    np.testing.assert_allclose([frame.timestamp for frame in frames], times, rtol=0, atol=1e-3)
    assert (source.continuous, source.frame_period) == (True, pytest.approx(1 / 30, abs=1e-3))


@pytest.mark.parametrize("numbers", [(0, 10, 20, 30), (3, 17, 30, 45), [1000 * (EPOCH + 60 * n) for n in range(4)]])
def test_image_folder_keeps_unrelated_images_independent(numbers, tmp_path):
    names = ([f"{kind}/{number}.png" for number in numbers] for kind in ("color", "depth"))
    assert not ImageFolder(write_sequence(tmp_path, *names)).continuous
