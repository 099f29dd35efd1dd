import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.calibration_files import (
    format_bop,
    format_enumerated_device,
    format_flat,
    format_matrix,
    format_ros,
    pad_matrix,
)
from helpers.frames import (
    SMALL_RIG,
    align_with_sdk,
    assert_numbered,
    create_numbered_pair,
    read_bottle_rig,
)
from helpers.image_directories import (
    CAMERA,
    DEPTH,
    RGB,
    RIG,
    draw_box_scene,
    read_first_frame,
    write_files,
    write_pair,
    write_sequence,
)
from rgbd_saliency.calibration import Rig, align_depth
from rgbd_saliency.calibration.files import serialise_calibration, write_calibration
from rgbd_saliency.stream import ImageFolder, SaliencyError, SaliencyStream, read_calibration


def test_image_folder_accepts_a_size_change_only_without_a_calibration(tmp_path):
    for number, size in enumerate([(64, 48), (32, 24)]):
        rgb, depth = create_numbered_pair(number, *size)
        write_files(tmp_path, {f"rgb/{number}.png": rgb, f"depth/{number}.png": depth})
    assert_numbered(list(ImageFolder(tmp_path).frames())[1:], [1], 32, 24)
    with pytest.raises(SaliencyError, match=r"1\.png.*32x24, but its intrinsics are for 64x48"):
        list(ImageFolder(tmp_path, calibration=SMALL_RIG).frames())


@pytest.mark.integration
def test_image_folder_aligns_real_depth_as_the_sdk_does(recordings, tiny_model_path):
    rig = read_bottle_rig(recordings / "bottle")
    first, _ = SaliencyStream(
        ImageFolder(recordings / "bottle", calibration=read_calibration(*(recordings / "bottle").glob("*.yaml"))),
        tiny_model_path,
    )
    raw = cv2.imread(str(recordings / "bottle/depth_camera_image_200.png"), cv2.IMREAD_UNCHANGED)
    expected = align_with_sdk(rig, np.where(raw == 65535, 0, raw).astype(np.uint16))
    assert np.mean(np.rint(first.depth * 1000) == expected) > 0.999


def test_stream_command_requires_a_calibration_for_another_aspect_ratio(command, tmp_path, tiny_model_path):
    write_files(tmp_path / "set", {"rgb/a.png": RGB, "depth/a.png": DEPTH[:, :40]})
    write_calibration(tmp_path / "rig.json", replace(SMALL_RIG, depth=SMALL_RIG.depth.resize(40, 48)))
    arguments = "stream", "--images", "set", "--model", tiny_model_path, "--masks", "masks"
    status, output = command(*arguments)
    assert status == 1
    assert "--calibration" in output
    assert command(*arguments, "--calibration", "rig.json")[0] == 0


@pytest.mark.parametrize(
    ("name", "text", "scale"),
    [
        ("rig.json", json.dumps(serialise_calibration(CAMERA, 0.00025)), 0.00025),
        ("scene_camera.json", format_bop({0: (CAMERA, 0.1)}), 0.0001),
        ("d435.json", format_flat(CAMERA, depth_scale=4000), 0.00025),
        ("../../cam_params.json", json.dumps({"camera": json.loads(format_flat(CAMERA, scale=6553.5))}), 1 / 6553.5),
        ("../camera-intrinsics.txt", format_matrix(CAMERA.matrix), 0.001),
        ("intrinsic/intrinsic_color.txt", format_matrix(pad_matrix(CAMERA.matrix)), 0.001),
        ("settings.yaml", format_flat(CAMERA, DepthMapFactor=1.0), 0.001),
    ],
)
def test_image_folder_uses_the_calibration_beside_the_images(name, text, scale, tmp_path):
    directory = write_pair(tmp_path / "dataset/scene", {name: text})
    frame, notices = read_first_frame(directory)
    np.testing.assert_array_equal(frame.intrinsics.matrix, CAMERA.matrix)
    assert frame.depth_scale == pytest.approx(scale)
    assert name.rpartition("/")[2] in notices
    assert ("assumed" in notices) == (scale == 0.001)
    assert (directory / name).resolve() in ImageFolder(directory).input_files


def test_image_folder_prefers_arguments_to_sidecars(tmp_path):
    write_pair(tmp_path, {"rig.json": json.dumps(serialise_calibration(RIG, 0.00025))}, np.full_like(DEPTH, 4000))
    frame, _ = read_first_frame(tmp_path, calibration=replace(CAMERA, fx=70))
    assert (frame.rig, frame.intrinsics.fx, frame.depth_scale) == (None, 70, 0.00025)
    frame, _ = read_first_frame(tmp_path, depth_scale=0.002)
    assert (frame.rig, frame.depth_scale) == (RIG, 0.002)


def test_image_folder_uses_each_bop_entry(tmp_path):
    entries = {3: (CAMERA, 0.1), 17: (replace(CAMERA, ppx=-5.0), 1.0)}
    write_sequence(tmp_path, ["rgb/000003.png", "rgb/000017.png"], ["depth/000003.png", "depth/000017.png"])
    write_files(tmp_path, {"scene_camera.json": format_bop(entries), "camera.json": format_flat(CAMERA, depth_scale=2)})
    for calibration in (None, read_calibration(tmp_path / "scene_camera.json")):
        frames = ImageFolder(tmp_path, calibration=calibration).frames()
        assert [(frame.intrinsics.ppx, frame.depth_scale) for frame in frames] == [(31.5, 0.0001), (-5, 0.001)]


@pytest.mark.parametrize(
    ("files", "notice"),
    [
        ({"objects.json": '{"version": 1}\n{"version": 1}', "notes.yaml": "a: [", "K.npy": b"junk"}, "K.npy"),
        ({"rig.json": "{"}, "Ignored: .*rig.json"),
        ({"rig.json": json.dumps(serialise_calibration(CAMERA.resize(640, 480), 0.1))}, "Ignored: .*wrong image size"),
        ({"scene_camera.json": format_bop({5: (CAMERA, 0.1)})}, "Ignored: .*no entry for the image 0"),
        ({"a.json": format_flat(CAMERA), "b.json": format_flat(CAMERA, fx=90)}, "a.json and .*b.json.*`calibration`"),
    ],
)
def test_image_folder_ignores_an_unusable_sidecar(files, notice, tmp_path):
    frame, notices = read_first_frame(write_pair(tmp_path, files))
    assert (frame.intrinsics, frame.depth_scale) == (None, 0.001)
    assert re.search(notice, notices)


def test_image_folder_rejects_sidecars_with_different_scales(tmp_path):
    write_pair(
        tmp_path, {"a.json": format_flat(CAMERA, depth_scale=1000), "b.json": format_flat(CAMERA, depth_scale=5000)}
    )
    with pytest.raises(SaliencyError, match=r"0\.001 m.*0\.0002 m.*`depth_scale`"):
        ImageFolder(tmp_path)


def test_image_folder_applies_a_sidecar_only_to_images_of_its_size(tmp_path):
    write_pair(tmp_path, {"camera.json": format_flat(CAMERA), "color/1.png": RGB[::2, ::2], "depth/1.png": DEPTH})
    assert [frame.intrinsics is None for frame in ImageFolder(tmp_path).frames()] == [False, True]


@pytest.mark.parametrize("is_aligned", [False, True])
@pytest.mark.parametrize(
    "text", [json.dumps(serialise_calibration(RIG)), format_enumerated_device(RIG)], ids=["native", "device"]
)
def test_image_folder_does_not_align_aligned_depth_by_a_sidecar(text, is_aligned, tmp_path):
    rgb, depth = draw_box_scene()
    raw = np.uint16(1000 * align_depth(depth, Rig(RIG.depth, CAMERA, translation=(-0.05, 0, 0))))
    write_files(tmp_path, {"color/0.png": rgb, "depth/0.png": depth if is_aligned else raw, "calibration.txt": text})
    frame, notices = read_first_frame(tmp_path)
    assert (frame.rig is None, "aligned already" in notices, frame.intrinsics.fx) == (is_aligned, is_aligned, 60)


def test_image_folder_uses_p_for_a_rectified_directory(tmp_path):
    text = format_ros(CAMERA) + "projection_matrix: {data: [55, 0, 32, 0, 0, 55, 24, 0, 0, 0, 1, 0]}\n"
    write_files(tmp_path, {"image_rect/0.png": RGB, "depth/0.png": DEPTH, "camera_info.yaml": text})
    assert read_first_frame(tmp_path)[0].intrinsics.fx == 55
