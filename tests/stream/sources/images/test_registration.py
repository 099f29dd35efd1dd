import cv2
import numpy as np
import pytest
from PIL import Image

from helpers.image_directories import (
    CAMERA,
    draw_box_scene,
    read_first_frame,
    write_files,
)


def write_tagged_pair(directory, rgb, depth, orientation, suffix=".jpg"):
    """`rgb` is upright. `inverse` is the Pillow transpose by which it is stored under this orientation."""
    inverse = {2: 0, 3: 3, 4: 1, 5: 5, 6: 2, 7: 6, 8: 4}
    image = Image.fromarray(rgb)
    image = image.transpose(Image.Transpose(inverse[orientation])) if orientation in inverse else image
    exif = Image.Exif()
    exif[274] = orientation
    image.save(write_files(directory, {"0.depth.png": depth}) / f"0.color{suffix}", exif=exif, quality=95)
    return np.asarray(image)


@pytest.mark.parametrize(
    ("orientation", "suffix"), [*((number, ".jpg") for number in range(1, 9)), (3, ".png"), (6, ".webp")]
)
def test_image_folder_orients_colour_to_match_depth(orientation, suffix, tmp_path):
    rgb, depth = draw_box_scene()
    stored = write_tagged_pair(tmp_path, rgb, depth, orientation, suffix)
    frame, notices = read_first_frame(tmp_path, calibration=CAMERA)
    assert cv2.absdiff(frame.rgb, rgb).mean() < 4
    assert ("is applied" in notices) == (orientation > 1)
    write_files(tmp_path, {"0.depth.png": np.where(stored[..., 0] > 100, 900, 2000).astype(np.uint16)})
    assert cv2.absdiff(read_first_frame(tmp_path)[0].rgb, stored).mean() < 4


def test_image_folder_reports_an_assumed_orientation(tmp_path):
    stored = write_tagged_pair(tmp_path, draw_box_scene()[0], np.full((48, 64), 1000, np.uint16), 3)
    frame, notices = read_first_frame(tmp_path)
    assert cv2.absdiff(frame.rgb, stored).mean() < 4
    assert "assumed to match the stored pixels" in notices
