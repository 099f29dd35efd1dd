import av
import numpy as np
import pytest

from helpers.calibration_files import (
    format_matrix,
)
from helpers.frames import (
    create_numbered_pair,
)
from helpers.image_directories import (
    CAMERA,
    DEPTH,
    write_files,
)
from rgbd_saliency.stream import Excerpt, ImageFolder, SaliencyError


@pytest.fixture
def video_directory(tmp_path):
    with av.open(str(tmp_path / "rgb.mp4"), "w") as container:
        stream = container.add_stream("mpeg4", 60, width=64, height=48)
        for number in range(4):
            image = av.VideoFrame.from_ndarray(np.full((48, 64, 3), (50 * number, 0, 200), np.uint8), format="rgb24")
            container.mux(stream.encode(image))
        container.mux(stream.encode())
    files = {f"depth/{number:06}.png": create_numbered_pair(number, 32, 24)[1] for number in range(4)}
    return write_files(tmp_path, files | {"camera_matrix.csv": format_matrix(CAMERA.matrix, ", ")})


def test_image_folder_pairs_a_colour_video_by_frame_number(video_directory):
    (video_directory / "depth/000002.png").unlink()
    source = ImageFolder(video_directory, excerpt=Excerpt(1))
    for frame, number in zip(source.frames(), (1, 3), strict=True):
        np.testing.assert_allclose(frame.rgb.mean((0, 1)), (50 * number, 0, 200), atol=8)
        np.testing.assert_array_equal(frame.depth, create_numbered_pair(number, 32, 24)[1])
        assert (frame.timestamp, frame.intrinsics) == (pytest.approx(number / 60), CAMERA)
    assert video_directory / "rgb.mp4" in source.input_files


def test_image_folder_rejects_a_video_with_too_few_frames(video_directory):
    with pytest.raises(SaliencyError, match="4 frames, which do not match the 5 depth images"):
        ImageFolder(write_files(video_directory, {"depth/000009.png": DEPTH}))
