"""Each format is written as its tool writes it, and must project known points to the same pixels as OpenCV."""

import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pytest

from helpers.calibration_files import (
    FORMATS,
    format_kalibr,
    format_open3d,
    format_ros,
    format_ros_echo,
    write_in_format,
    write_opencv_storage,
    write_text,
)
from helpers.frames import assert_same_rig, read_bottle_rig
from helpers.mutations import YAML_ALIAS_BOMB
from helpers.random_rigs import create_random_rig
from rgbd_saliency.calibration import Intrinsics, Rig, project, read_calibration, write_calibration
from rgbd_saliency.calibration.files import serialise_calibration
from rgbd_saliency.calibration.rig import LENS_MODELS, build_pose_matrix
from rgbd_saliency.stream import SaliencyError

COLOUR = Intrinsics(1280, 720, 910.0, 912.0, 648.5, 351.25, "brown_conrady", (0.1, -0.2, 0.003, -0.002))
DEPTH = Intrinsics(848, 480, 425.0, 426.0, 420.5, 243.0)
RIG = Rig(COLOUR, DEPTH, cv2.Rodrigues(np.radians([2.0, -3.0, 5.0]))[0], (0.05, -0.01, 0.004))
SIZES = (1280, 720), (848, 480)
POINTS = np.array([(0.3, -0.2, 1.0), (-0.5, 0.3, 1.5), (0.0, 0.0, 0.4)])
WORLD_TO_DEPTH = Rig(COLOUR, DEPTH, cv2.Rodrigues(np.array([0.3, 1.0, -0.4]))[0], (2, 3, -1)).pose


def assert_projects_like_opencv(rig, coefficients=COLOUR.coefficients):
    pose = cv2.Rodrigues(np.array(RIG.rotation))[0], np.array(RIG.translation)
    expected = cv2.projectPoints(POINTS, *pose, COLOUR.matrix, np.array(coefficients, float))[0][:, 0]
    np.testing.assert_allclose(project(rig.colour, POINTS @ rig.pose[:3, :3].T + rig.pose[:3, 3]), expected, atol=0.01)
    np.testing.assert_allclose(rig.depth.matrix, DEPTH.matrix)


def test_native_file_round_trips(tmp_path):
    write_calibration(tmp_path / "rig.json", RIG, 0.0001)
    calibration = read_calibration(tmp_path / "rig.json")
    assert (calibration.apply(*SIZES), calibration.depth_scale) == (RIG, 0.0001)


def test_write_calibration_rejects_existing_file(tmp_path):
    write_calibration(tmp_path / "rig.json", RIG)
    with pytest.raises(SaliencyError, match="`overwrite=True`"):
        write_calibration(tmp_path / "rig.json", RIG)


def test_native_file_reads_version_1_fixtures(root):
    complete, aligned = (
        read_calibration(root / f"tests/fixtures/calibration-1{suffix}.json") for suffix in ("", "-aligned")
    )
    rig = complete.apply(*SIZES)
    assert (rig.colour, rig.depth, rig.translation, complete.depth_scale) == (COLOUR, DEPTH, RIG.translation, 0.001)
    np.testing.assert_allclose(rig.rotation, RIG.rotation, rtol=0, atol=1e-15)
    assert (aligned.apply(*SIZES), aligned.depth_scale) == (replace(COLOUR, distortion="inverse_brown_conrady"), None)


@pytest.mark.parametrize("seed", range(20))
def test_native_file_round_trips_random_rigs(seed, tmp_path):
    rig = create_random_rig(np.random.default_rng(seed), LENS_MODELS)
    for geometry, scale in ((rig, 0.00025), (rig.colour, None)):
        write_calibration(tmp_path / "rig.json", geometry, scale, overwrite=True)
        calibration = read_calibration(tmp_path / "rig.json")
        assert (calibration.apply(*get_sizes(rig)), calibration.depth_scale) == (geometry, scale)


@pytest.mark.parametrize("name", ["kalibr.yaml", "opencv.yml", "opencv.xml", "opencv.json"])
def test_third_party_file_round_trips_random_rigs(name, tmp_path):
    for seed in range(5):
        rig = create_random_rig(np.random.default_rng(seed), ["brown_conrady"])
        assert_same_rig(read_calibration(write_in_format(tmp_path / name, rig)).apply(*get_sizes(rig)), rig)


def get_sizes(rig):
    return [(camera.width, camera.height) for camera in (rig.colour, rig.depth)]


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize("base64", [False, True])
def test_opencv_file_ignores_unrelated_fields(suffix, base64, tmp_path):
    path = tmp_path / f"camera.{suffix}"
    file = cv2.FileStorage(str(path), cv2.FILE_STORAGE_WRITE | cv2.FILE_STORAGE_BASE64 * base64)
    file.write("calibration_time", "Mon 4 Jan 12:30:00 #2")
    file.writeComment("flags: +fix_k3")
    file.startWriteStruct("corner", cv2.FILE_NODE_MAP | cv2.FILE_NODE_FLOW)
    file.write("x", 1)
    file.endWriteStruct()
    file.write("images", ["left 01.jpg", "C:/views/02.jpg"])
    file.write("image_points", np.zeros((3, 4, 2), np.float32))
    file.write("camera_matrix", COLOUR.matrix.astype(np.float32))
    file.write("distortion_coefficients", np.array([COLOUR.coefficients]))
    file.release()
    assert read_calibration(path).apply(*SIZES) == COLOUR


def test_opencv_yaml_parses_without_space_after_colon(tmp_path):
    text = "%YAML:1.0\n---\nintrinsics: { f_u:425, f_v:426, pp_x:420.5, pp_y:243., width:848, height:480 }\n"
    assert (
        read_calibration(write_text(tmp_path / "c.yml", text)).apply((848, 480), None).matrix.tolist()
        == DEPTH.matrix.tolist()
    )


def test_yaml_file_resolves_aliases(tmp_path):
    zeros = "[0.0, 0.0, 0.0, 0.0]"
    text = f"flat: &flat {zeros}\n" + format_kalibr(*CHAINS[0]).replace(zeros, "*flat")
    assert "*flat" in text
    assert_projects_like_opencv(read_calibration(write_text(tmp_path / "c.yaml", text)).apply(*SIZES))


def test_single_ros_file_replaces_only_colour_camera(tmp_path):
    calibration = read_calibration(write_text(tmp_path / "depth_camera_ost.yaml", format_ros(COLOUR)))
    assert_projects_like_opencv(calibration.apply(*SIZES, replace(RIG, colour=Intrinsics.create_nominal(1280, 720))))
    assert calibration.apply(*SIZES) == COLOUR  # an image folder's depth stays aligned


@pytest.mark.parametrize(
    "files",
    [
        {"b_depth.yaml": format_ros(DEPTH), "a_rgb.yaml": format_ros(COLOUR)},
        {"1.yaml": format_ros_echo(COLOUR, "color"), "2.yaml": format_ros_echo(DEPTH, "depth")},
        {"1.yaml": format_ros(DEPTH), "2.yaml": format_ros(COLOUR)},
    ],
)
def test_two_ros_files_use_source_extrinsics(files, tmp_path):
    calibration = read_calibration(*(write_text(tmp_path / name, text) for name, text in files.items()))
    source_rig = replace(RIG, colour=replace(COLOUR, fx=900), depth=replace(DEPTH, fx=420))
    assert_projects_like_opencv(calibration.apply(*SIZES, source_rig))
    with pytest.raises(SaliencyError, match="Add the extrinsics"):
        calibration.apply(*SIZES)


RIGHT_IMAGER = Rig(DEPTH, DEPTH, translation=(-0.05, 0, 0)).pose
CHAINS = [
    [(DEPTH, "infra1", np.eye(4)), (COLOUR, "color", RIG.pose)],
    [(COLOUR, "rgb", RIG.pose), (DEPTH, "depth", np.eye(4))],
    [(DEPTH, "infra1", np.eye(4)), (replace(DEPTH, fx=1.0), "infra2", RIGHT_IMAGER), (COLOUR, "color", RIG.pose)],
]


@pytest.mark.parametrize("chain", CHAINS)
def test_kalibr_chain_reads_in_either_order(chain, tmp_path):
    assert_projects_like_opencv(
        read_calibration(write_text(tmp_path / "camchain.yaml", format_kalibr(*chain))).apply(*SIZES)
    )


def test_open3d_extrinsic_is_column_major_world_to_camera(tmp_path):
    colour = write_text(tmp_path / "color.json", format_open3d(COLOUR, RIG.pose @ WORLD_TO_DEPTH))
    depth = write_text(tmp_path / "depth.json", format_open3d(DEPTH, WORLD_TO_DEPTH))
    assert_projects_like_opencv(read_calibration(colour, depth).apply(*SIZES), np.zeros(5))


def test_read_calibration_reads_real_files(recordings):
    camera = read_calibration(recordings / "pointing/cam_params_realsense.json").apply((640, 480), (640, 480))
    assert (camera.fx, camera.ppx, camera.ppy) == pytest.approx((617.25, 317.392, 245.980), abs=0.001)
    opencv = read_calibration(*(recordings / "bottle").glob("*.yaml")).apply((960, 540), (848, 480))
    assert_same_rig(opencv, read_bottle_rig(recordings / "bottle"))


INVERSE_POSE = np.linalg.inv(RIG.pose)
FORWARD = {"R": RIG.rotation, "T": RIG.translation}
LENS = np.array(COLOUR.coefficients)


@pytest.mark.parametrize("suffix", ["yml", "xml", "json"])
@pytest.mark.parametrize(
    "fields",
    [
        {"M1": DEPTH.matrix, "D1": np.zeros(8), "M2": COLOUR.matrix, "D2": LENS, **FORWARD},
        {"K1": COLOUR.matrix, "D1": LENS, "K2": DEPTH.matrix, "R": INVERSE_POSE[:3, :3], "T": INVERSE_POSE[:3, 3]},
        {
            "rgb_camera_matrix": COLOUR.matrix,
            "rgb_distortion_coeffs": LENS,
            "ir_camera_matrix": DEPTH.matrix,
            **FORWARD,
        },
        {"K_color": COLOUR.matrix, "D_color": LENS, "K_depth": DEPTH.matrix, **FORWARD, "R": np.radians([2, -3, 5])},
    ],
)
def test_opencv_stereo_pose_maps_first_camera_to_second(fields, suffix, tmp_path):
    assert_projects_like_opencv(
        read_calibration(write_opencv_storage(tmp_path / f"stereo.{suffix}", **fields)).apply(*SIZES)
    )


def test_opencv_intrinsics_and_extrinsics_files_are_merged(tmp_path):
    first = write_opencv_storage(tmp_path / "intrinsics.yml", M1=DEPTH.matrix, M2=COLOUR.matrix, D2=LENS)
    second = write_opencv_storage(tmp_path / "extrinsics.yml", **FORWARD, R1=np.eye(3), P1=np.eye(3, 4))
    assert_projects_like_opencv(read_calibration(second, first).apply(*SIZES))


def test_opencv_fisheye_reads_as_kannala_brandt(tmp_path):
    fields = {"camera_matrix": COLOUR.matrix, "distortion_coefficients": LENS[:4], "fisheye_model": 1}
    camera = read_calibration(
        write_opencv_storage(tmp_path / "c.yml", image_width=1280, image_height=720, **fields)
    ).apply(*SIZES)
    expected = cv2.fisheye.projectPoints(POINTS[None], np.zeros(3), np.zeros(3), COLOUR.matrix, LENS[:4])[0]
    np.testing.assert_allclose(project(camera, POINTS), expected.reshape(-1, 2), atol=0.01)


def test_apply_rejects_reversed_extrinsics(tmp_path):
    path = write_opencv_storage(
        tmp_path / "c.yml", K_color=COLOUR.matrix, K_depth=DEPTH.matrix, R=INVERSE_POSE[:3, :3], T=INVERSE_POSE[:3, 3]
    )
    with pytest.raises(SaliencyError, match="reverse"):
        read_calibration(path).apply(*SIZES, RIG)


def test_apply_rejects_ambiguous_camera_roles(tmp_path):
    path = write_opencv_storage(tmp_path / "stereo.yml", M1=COLOUR.matrix, M2=COLOUR.matrix, **FORWARD)
    with pytest.raises(SaliencyError, match="does not say which camera is colour"):
        read_calibration(path).apply(SIZES[0], SIZES[0])


EDITS = {
    "windows": lambda text: "\ufeff" + text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "comments": lambda text: "# bench rig\n" + text.replace("\n", " # it's checked: twice\n  // so\n"),
    "blank lines": lambda text: "\n" + text.replace("\n", " \t\n\n").rstrip(),
    "tabs": lambda text: re.sub(r"(?m)^ +", lambda spaces: "\t" * len(spaces[0]), text).replace(": ", ":\t"),
    "pasted from a page": lambda text: "```\n" + text.replace(": ", ":\N{NO-BREAK SPACE}") + "\n```\n",
    "title": lambda text: "Bench rig, second try\n\n" + text,
    "title with a colon": lambda text: "Rig: bench\n" + text,
}


@pytest.mark.parametrize("edit", EDITS)
@pytest.mark.parametrize("name", FORMATS)
def test_read_calibration_ignores_formatting_edits(name, edit, tmp_path):
    clean = write_in_format(tmp_path / name, RIG)
    (path := tmp_path / f"EDITED{clean.suffix.upper()}").write_bytes(EDITS[edit](clean.read_text()).encode())
    assert read_calibration(path).apply(*SIZES) == read_calibration(clean).apply(*SIZES)


NATIVE = json.dumps(serialise_calibration(RIG))


def format_kalibr_with_pose(pose):
    return format_kalibr(CHAINS[0][0], (COLOUR, "color", pose))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (format_ros(COLOUR.resize(640, 360)), "wrong image size.*640x360.*1280x720"),
        (format_kalibr_with_pose(RIG.pose @ np.diag([1, 1, -1, 1])), "no rotation matrix"),
        (format_kalibr_with_pose(RIG.pose @ np.diag([1.1, 1, 1, 1])), "no rotation matrix"),
        (format_kalibr_with_pose(build_pose_matrix(RIG.rotation, (50, -10, 4))), "millimetres"),
        (format_kalibr_with_pose(RIG.pose).replace("pinhole", "omni"), "omni"),
        (format_ros(COLOUR).replace("-0.002, 0.0]", "-0.002, 0, 0, 0, 0, 0.5, 0, 0, 0]"), "12 terms"),
        (format_ros(COLOUR).replace("image_width", "wide"), "lacks 'width'"),
        (format_ros(DEPTH, "depth"), "only the depth camera"),
        ('{"version": 2}', "upgrade"),
        ("%YAML:1.0\nK: [1, 2", "does not parse"),
        (format_ros(COLOUR).replace("910.0", "0.71").replace("912.0", "1.27"), "no real camera.*in pixels"),
        (NATIVE.replace('"depth"', '"dpeth"'), "lacks 'depth'"),
        (NATIVE.replace('"coefficients"', '"coeffs"'), "'coeffs' is unknown"),
        (NATIVE.replace('"distortion"', '"model"'), "lacks 'distortion'"),
        (NATIVE.replace("0.05, -0.01", "NaN, -0.01"), "translation is"),
        pytest.param(f"k: {YAML_ALIAS_BOMB}", "aliases", id="aliases"),
        pytest.param("k: " + "[" * 100_000, "nested too deeply", id="deep"),
        ("a: [", "not a calibration file"),
        ("", "no fields"),
        pytest.param("x" * 2_000_000, "over 1 MB", id="huge"),
    ],
)
def test_read_calibration_names_invalid_file_and_cause(text, message, tmp_path):
    with pytest.raises(SaliencyError, match=f"wrong.yaml.*{message}"):
        read_calibration(write_text(tmp_path / "wrong.yaml", text)).apply(*SIZES)
