import numpy as np
import pytest

from helpers.calibration_files import (
    format_matrix,
)
from helpers.frames import (
    assert_numbered,
)
from helpers.image_directories import (
    DEPTH,
    RGB,
    read_first_frame,
    write_files,
    write_sequence,
)
from rgbd_saliency.stream import ImageFolder, SaliencyError


@pytest.mark.parametrize(
    ("colour", "depth"),
    [
        ("images/{}.png", "depth_maps/depth_{}.png"),
        ("image/frame_{}.png", "DepthImages/00{}.png"),
        ("color_raw/{}.png", "aligned_depth_to_color/{}.png"),
        ("frame00{}.png", "depth00{}.png"),
        ("frame-00{}.color.png", "frame-00{}.depth.pgm"),
        ("rgb_{}.ppm", "sync_depth_{}.png"),
        ("{}_colors.png", "{}_depth.png"),
        ("apple_{}.png", "apple_{}_depth.png"),
        ("scan_Color_{}.png", "scan_Depth_{}.png"),
    ],
)
def test_image_folder_finds_other_layouts(colour, depth, tmp_path):
    write_sequence(tmp_path, map(colour.format, (9, 10)), map(depth.format, (9, 10)))
    write_files(tmp_path, {"masks/9.png": RGB, "depth_vis/9.png": RGB, "frame-009.pose.txt": format_matrix(np.eye(4))})
    assert_numbered(ImageFolder(tmp_path).frames(), range(2))


def test_image_folder_reads_a_single_pair(tmp_path):
    write_files(tmp_path, {"rgb.png": RGB, "depth.png": DEPTH, "depth_vis.png": RGB[..., 0]})
    assert_numbered(ImageFolder(tmp_path).frames(), [0])


@pytest.mark.parametrize(
    ("files", "message"),
    [
        ({"images/0.png": RGB, "frames/0.png": RGB, "depth/0.png": DEPTH}, "Both .*frames and .*images"),
        ({"r-1294886887.7-25.ppm": RGB, "d-1294886887.8-26.pgm": DEPTH}, "NYU.*disparity"),
        ({"a_Color.png": RGB, "a_Depth.raw": DEPTH.tobytes()}, "a_Depth_metadata.csv"),
        ({"a_Color.png": RGB, "a_Depth.raw": b"\0\0", "a_Depth.png": RGB}, "not a 16-bit image of 64x48"),
        ({"rgb/0.png": RGB, "depth/0.exr": b"v/1\x01 damaged"}, r"0\.exr is damaged"),
        ({"rgb.mp4": b"damaged", "depth/0.png": DEPTH}, r"rgb\.mp4 is damaged"),
    ],
)
def test_image_folder_names_the_cause_for_an_unreadable_export(files, message, tmp_path):
    with pytest.raises(SaliencyError, match=message):
        read_first_frame(write_files(tmp_path, files))


@pytest.mark.parametrize(
    ("names", "listed", "unlisted"),
    [
        (
            "color/0.png depth/0.png",
            "color/x.png depth/x.npy RGB/x.png depth.txt",
            "images/x.png x_depth.png color/a.json",
        ),
        ("0.color.png 0.depth.png", "1.color.jpg depth_1.png depth/x.png", "0.png frames/x.png rgb.mp4"),
        ("images/0.png depth_maps/0.png", "images/x.png frames/x.png color/x.png x_depth.png", "depth_vis/x.png"),
        ("frame0.png depth0.png", "frame1.png depth1.png", "0.png"),
    ],
)
def test_would_read_is_true_only_for_paths_that_change_the_input(names, listed, unlisted, tmp_path):
    colour, depth = names.split()
    source = ImageFolder(write_sequence(tmp_path, [colour], [depth]))
    assert set(source.input_files) == {tmp_path / colour, tmp_path / depth}
    candidates = f"{listed} {unlisted} masks/x.png objects.json out.jsonl".split()
    assert [name for name in candidates if source.would_read(tmp_path / name)] == listed.split()


def test_would_read_follows_a_linked_subdirectory(tmp_path):
    write_files(tmp_path, {"set/color/0.png": RGB, "elsewhere/0.png": DEPTH})
    (tmp_path / "set/depth").symlink_to(tmp_path / "elsewhere")
    assert ImageFolder(tmp_path / "set").would_read(tmp_path / "elsewhere/1.png")
