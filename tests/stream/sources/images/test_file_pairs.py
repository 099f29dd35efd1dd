import numpy as np
import pytest

from helpers.frames import (
    assert_numbered,
    create_numbered_pair,
    decode_frame_number,
)
from helpers.image_directories import (
    write_files,
)
from rgbd_saliency.stream import ImageFolder


@pytest.mark.parametrize(
    ("colour", "depth"),
    [
        ("color/{}.png", "depth/{}.png"),
        ("RGB/{}.BMP", "Depth/{}.tiff"),
        ("{}.color.png", "{}.depth.png"),
        ("{}_RGB.png", "{}_Depth.PNG"),
    ],
)
def test_image_folder_pairs_files_by_stem_in_natural_order(colour, depth, tmp_path):
    directory = tmp_path / "données [1]"
    for number in (10, 2, 1):
        names = colour.format(f"v1.{number}"), depth.format(f"v1.{number}")
        write_files(directory, dict(zip(names, create_numbered_pair(number), strict=True)))
    for unrelated in ("Thumbs.db", "._v1.1.png", "notes.txt"):
        (directory / colour).with_name(unrelated).write_text("unrelated")
    frames = list(ImageFolder(directory).frames())
    assert [(frame.name, decode_frame_number(frame.rgb)) for frame in frames] == [
        ("v1.1", 1),
        ("v1.2", 2),
        ("v1.10", 10),
    ]
    np.testing.assert_array_equal(frames[2].depth, create_numbered_pair(10)[1])


@pytest.mark.parametrize(
    ("colour", "depth"),
    [("color_{}.png", "depth_{}.png"), ("rgb{}.png", "Depth{}.png"), ("rgb/rgb_{}.png", "depth/{}_depth.png")],
)
def test_image_folder_strips_the_kind_from_stems(colour, depth, tmp_path):
    for number in (10, 9):
        names = colour.format(number), depth.format(number)
        write_files(tmp_path, dict(zip(names, create_numbered_pair(number), strict=True)))
    frames = list(ImageFolder(tmp_path).frames())
    assert [frame.name for frame in frames] == ["9", "10"]
    assert_numbered(frames, [9, 10])
