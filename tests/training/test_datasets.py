from pathlib import Path

import cv2
import numpy as np
import pytest

from helpers.frames import write_image, write_labelled_scene
from rgbd_saliency.stream import SaliencyError
from rgbd_saliency.training.datasets import find_labelled_pairs, find_named_sets

RGB = np.full((30, 40, 3), (200, 100, 50), np.uint8)
NEAR = np.tile(np.linspace(0, 255, 40).astype(np.uint8), (30, 1))
MASK = np.uint8(255) * (NEAR > 128)


def write_images(directory, files):
    for name, image in files.items():
        write_image(directory / name, image)
    return directory


@pytest.mark.parametrize(
    "names",
    [
        ("RGB/a.1.jpg", "depth/a.1.bmp", "GT/a.1.png"),
        ("rgb/a.1.JPG", "Depth/a.1.PNG", "gt/a.1.BMP"),
        ("Rgb/a.1.webp", "DEPTH/a.1.webp", "Gt/a.1.webp"),
    ],
)
def test_find_labelled_pairs_reads_benchmark_layouts(names, tmp_path):
    write_images(tmp_path, dict(zip(names, (RGB, NEAR, MASK), strict=True)) | {"contour/a.1.png": MASK})
    for unrelated_name in ("Thumbs.db", ".DS_Store", "._a.1.png", "list.txt"):
        for name in names:
            (tmp_path / name).with_name(unrelated_name).write_text("unrelated")
    (pair,) = find_labelled_pairs(tmp_path)
    frame, mask = pair.read()
    for read, written in ((frame.rgb, RGB), (frame.depth, NEAR), (mask, MASK)):
        np.testing.assert_allclose(read, written, atol=2)


@pytest.mark.parametrize(
    "stored",
    [
        MASK // 255,
        MASK.astype(np.uint16),
        MASK * np.uint16(257),
        (MASK // 255).astype(np.uint16),
        np.dstack([MASK // 2, 0 * MASK, 0 * MASK]),
    ],
    ids=["0 and 1", "255 in 16 bits", "65535", "1 in 16 bits", "dark red"],
)
def test_read_normalises_mask_encodings(stored, tmp_path):
    (pair,) = find_labelled_pairs(write_images(tmp_path, {"RGB/a.png": RGB, "depth/a.png": NEAR, "GT/a.png": stored}))
    np.testing.assert_array_equal(pair.read()[1], MASK)


def test_far_is_bright_inverts_only_8_bit_depth(tmp_path):
    files = {"depth/a.png": 255 - NEAR, "depth/b.png": NEAR * np.uint16(10)}
    write_images(
        tmp_path, files | {f"{kind}/{stem}.png": image for kind, image in (("RGB", RGB), ("GT", MASK)) for stem in "ab"}
    )
    relative, metric = (pair.read()[0].depth for pair in find_labelled_pairs(tmp_path, far_is_bright=True))
    np.testing.assert_array_equal(relative, NEAR)
    np.testing.assert_array_equal(metric, files["depth/b.png"])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"GT/b.png": MASK}, r"GT/b\.png is unpaired: there is no colour file"),
        ({"RGB/b.png": RGB, "depth/b.png": NEAR}, r"RGB/b\.png is unpaired: there is no mask file"),
        ({"GT/a.png": cv2.rotate(MASK, cv2.ROTATE_90_CLOCKWISE)}, r"GT/a\.png: the mask is 30x40"),
        ({"depth/a.png": NEAR[:, :20]}, r"depth/a\.png: depth is 20x30"),
    ],
)
def test_unpaired_or_mismatched_file_is_reported(files, message, tmp_path):
    write_images(tmp_path, {"RGB/a.png": RGB, "depth/a.png": NEAR, "GT/a.png": MASK} | files)
    with pytest.raises(SaliencyError, match=message):
        find_labelled_pairs(tmp_path)[0].read()


def test_parent_directory_is_split_into_named_sets(tmp_path):
    names = ["NJUD/testset", "NJUD/trainset", "NLPR/testset", "SIP"]
    for name in names:
        write_labelled_scene(tmp_path / name, 1)
    assert find_named_sets([tmp_path]) == {name: tmp_path / name for name in names}
    with pytest.raises(SaliencyError, match=r"NJUD/testset, .*NJUD/trainset"):
        find_labelled_pairs(tmp_path / "NJUD")


def test_find_named_sets_disambiguates_equal_names(tmp_path):
    directories = [write_labelled_scene(tmp_path / parent / "set", 1) for parent in ("monday", "tuesday")]
    assert list(find_named_sets([*directories, directories[0] / Path("../set")])) == ["monday/set", "tuesday/set"]
