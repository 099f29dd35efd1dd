import json

import numpy as np
import pytest

from helpers.calibration_files import (
    format_matrix,
    format_ros,
)
from helpers.image_directories import (
    CAMERA,
    DEPTH,
    EPOCH,
    RGB,
    assert_millimetres,
    read_first_frame,
    write_files,
    write_pair,
)
from rgbd_saliency.calibration.files import serialise_calibration
from rgbd_saliency.stream import ImageFolder, SaliencyError

FAR_DEPTH = DEPTH // 2 + 500  # 0.75 to 2.5 m, which is a plausible scene in any of the units
TUM_INDEXES = {"rgb.txt": f"{EPOCH}.1 rgb/{EPOCH}.100000.png", "depth.txt": f"{EPOCH}.105 depth/{EPOCH}.105000.png"}


def test_image_folder_infers_the_float_unit_from_most_readings(tmp_path):
    millimetres = DEPTH.astype(np.float32)
    millimetres[0, 0] = 0.5
    np.save(write_files(tmp_path, {"0.color.png": RGB}) / "0.depth.npy", millimetres)
    with pytest.raises(SaliencyError, match=r"0\.depth\.npy.*`depth_scale=0\.001"):
        read_first_frame(tmp_path)
    assert_millimetres(read_first_frame(tmp_path, depth_scale=0.001)[0], millimetres)
    write_files(tmp_path, {"rig.json": json.dumps(serialise_calibration(CAMERA, 0.001))})
    assert_millimetres(read_first_frame(tmp_path)[0], millimetres)
    np.save(tmp_path / "0.depth.npy", DEPTH / 1000)  # the camera's scale does not apply to depth in metres
    assert_millimetres(read_first_frame(tmp_path)[0], DEPTH)


def write_tum_pair(directory, depth, files):
    return write_files(directory, {f"rgb/{EPOCH}.100000.png": RGB, f"depth/{EPOCH}.105000.png": depth} | files)


@pytest.mark.parametrize(
    ("files", "offset"),
    [
        ({"rgb.txt": TUM_INDEXES["rgb.txt"]}, 1),
        ({"depth.txt": TUM_INDEXES["depth.txt"]}, 1),
        ({"groundtruth.txt": ""}, 1),
        ({}, 0),
    ],
)
def test_image_folder_recognises_tum_without_both_indexes(files, offset, tmp_path):
    frame, notices = read_first_frame(write_tum_pair(tmp_path, FAR_DEPTH * 5 + offset * (DEPTH % 2), files))
    assert frame.depth_scale == 0.0002
    assert "5000 units" in notices


def test_image_folder_prefers_a_stated_scale_to_the_tum_unit(tmp_path):
    write_tum_pair(tmp_path, DEPTH, TUM_INDEXES | {"camera.yaml": format_ros(CAMERA) + "DepthMapFactor: 1000.0"})
    assert_millimetres(read_first_frame(tmp_path)[0], DEPTH)


@pytest.mark.parametrize(("depth", "files"), [(DEPTH + 3000, {}), (DEPTH // 3, TUM_INDEXES)])
def test_image_folder_rejects_an_ambiguous_tum_unit(depth, files, tmp_path):
    with pytest.raises(SaliencyError, match=r"`depth_scale=0\.001` .*`depth_scale=0\.0002"):
        ImageFolder(write_tum_pair(tmp_path, depth, files))
    assert_millimetres(read_first_frame(tmp_path, depth_scale=0.001)[0], depth)


def test_image_folder_recognises_the_replica_unit(tmp_path):
    write_files(tmp_path, {"results/frame000000.jpg": RGB, "results/depth000000.png": DEPTH, "traj.txt": ""})
    assert read_first_frame(tmp_path / "results")[0].depth_scale == 1 / 6553.5


def test_image_folder_decodes_rotated_bits(tmp_path):
    millimetres = DEPTH.copy()
    millimetres[:4] = 8500  # its top bit wraps around
    frame, notices = read_first_frame(write_pair(tmp_path, {}, (millimetres << 3) | (millimetres >> 13)))
    assert_millimetres(frame, millimetres)
    assert "SUN RGB-D" in notices


def test_image_folder_distinguishes_rotated_bits_from_8_mm_steps(tmp_path):
    assert_millimetres(read_first_frame(write_pair(tmp_path, {}, DEPTH // 8 * 8))[0], DEPTH // 8 * 8)
    near = DEPTH // 8 + 400
    with pytest.raises(SaliencyError, match=r"`depth_scale=0\.001` .*`depth_scale=0\.000125"):
        ImageFolder(write_pair(tmp_path, {}, near << 3))
    scene = {
        "image/img_0063.png": RGB,
        "depth/0000064.png": near << 3,
        "intrinsics.txt": format_matrix([CAMERA.matrix.flat]),
    }
    assert_millimetres(read_first_frame(write_files(tmp_path / "scene", scene))[0], near)
