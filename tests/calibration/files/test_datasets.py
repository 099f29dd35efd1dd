"""The calibration formats of datasets and devices, and errors that would otherwise be misread."""

import json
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
    format_ros_echo,
    format_viewer_metadata,
    pad_matrix,
    write_text,
)
from helpers.frames import assert_same_rig
from rgbd_saliency.calibration import Intrinsics, Rig, project, read_calibration
from rgbd_saliency.calibration.files import serialise_calibration
from rgbd_saliency.stream import SaliencyError

SIZE = 640, 480
CAMERA = Intrinsics(*SIZE, 525.5, 526.25, 319.5, 241.75)
TERMS = (0.12, -0.2, 0.003, -0.002, 0.08)
DISTORTED = replace(CAMERA, distortion="brown_conrady", coefficients=TERMS)
DEPTH = Intrinsics(848, 480, 425.0, 426.0, 420.5, 243.0)
RIG = Rig(DISTORTED, DEPTH, cv2.Rodrigues(np.radians([2.0, -3.0, 5.0]))[0], (0.05, -0.01, 0.004))
K = CAMERA.matrix
FLAT = json.loads(format_flat(CAMERA))
NATIVE = json.dumps(serialise_calibration(DISTORTED, 0.00025))


def read_from_text(directory, text, name="camera.txt"):
    return read_calibration(write_text(directory / name, text))


def assert_same_camera(actual, expected):
    assert (actual.width, actual.height) == (expected.width, expected.height)
    np.testing.assert_allclose(actual.matrix, expected.matrix, atol=1e-6)
    np.testing.assert_allclose(actual.coefficients, expected.coefficients, atol=1e-9)


def format_orb_slam(prefix, factor_key):
    values = dict(zip(("fx", "fy", "cx", "cy"), FLAT.values(), strict=False))
    values |= dict(zip(("k1", "k2", "p1", "p2", "k3"), TERMS, strict=True))
    lines = [f"{prefix}.{key}: {value}" for key, value in values.items()]
    rest = f"Camera.width: 640\nCamera.height: 480\nCamera.RGB: 1\n{factor_key}: 5000.0\nViewer.PointSize:2\n"
    return '%YAML:1.0\nCamera.type: "PinHole"\n' + "\n".join([*lines, rest])


@pytest.mark.parametrize(
    "text",
    [
        format_matrix(K),
        format_matrix(K.T),
        format_matrix(K, ", "),
        format_matrix(K, ","),
        format_matrix(K, ";").replace(".", ","),
        format_matrix(K, "\t").replace(".", ","),
        format_matrix(K * [1, -1, 1]),
        format_matrix([K.ravel()]),
        format_matrix(pad_matrix(K)),
        format_matrix(pad_matrix(K)[:3]),
        "Bench camera\n\n" + format_matrix(K),
        f"K = {K!r}",
        json.dumps(K.tolist()),
        "525.5 526.25 319.5 241.75",
        format_flat(CAMERA),
        json.dumps({"K": K.tolist()}),
        json.dumps({"intrinsics": FLAT}),
        json.dumps({"color": {"K": K.tolist()}, "width": 640, "height": 480}),
        json.dumps({"fl_x": 525.5, "fl_y": 526.25, "cx": 319.5, "cy": 241.75, "w": 640, "h": 480, "frames": []}),
        json.dumps({"K": list(K.T.flat), "w": 640, "h": 480, "dw": 256, "dh": 192}),
        "cx: 319.5\ncy: 241.75\nfx: 525.5\nfy: 526.25\n",
        "fx = 525.5\nfy = 526.25\ncx = 319.5\ncy = 241.75\n",
        "colorWidth = 640\ncolorHeight = 480\nfx_color = 525.5\nfy_color = 526.25\nmx_color = 319.5\nmy_color = 241.75",
        format_viewer_metadata("Color", CAMERA),
    ],
)
def test_read_calibration_reads_a_pinhole_camera_in_each_notation(text, tmp_path):
    calibration = read_from_text(tmp_path, text)
    assert_same_camera(calibration.apply(SIZE, SIZE), CAMERA)
    assert calibration.depth_scale is None


@pytest.mark.parametrize("matrix", [K, pad_matrix(K), pad_matrix(K)[:3]])
def test_read_calibration_reads_a_numpy_matrix(matrix, tmp_path):
    np.save(tmp_path / "K.npy", matrix)
    assert_same_camera(read_calibration(tmp_path / "K.npy").apply(SIZE, SIZE), CAMERA)


@pytest.mark.parametrize(
    ("text", "camera", "scale"),
    [
        (format_orb_slam("Camera", "DepthMapFactor"), DISTORTED, 0.0002),
        (format_orb_slam("Camera1", "RGBD.DepthMapFactor"), DISTORTED, 0.0002),
        (
            format_flat(CAMERA, model="distortion.inverse_brown_conrady", coeffs=TERMS, depth_scale=1e-4),
            DISTORTED,
            1e-4,
        ),
        (format_flat(CAMERA, depth_scale=0.1), CAMERA, 0.0001),
        (format_flat(CAMERA, depth_scale=1.0), CAMERA, 0.001),
        (format_flat(CAMERA, depthScale=4000), CAMERA, 0.00025),
        (format_flat(CAMERA, depth_unit="mm"), CAMERA, 0.001),
        (json.dumps({"camera": FLAT | {"scale": 6553.5}}), CAMERA, 1 / 6553.5),
        (json.dumps({"cam": FLAT | {"png_depth_scale": 6553.5}, "scale": 1}), CAMERA, 1 / 6553.5),
        (format_bop({7: (CAMERA, 0.1)}), CAMERA, 0.0001),
        (format_ros(DISTORTED) + "DepthMapFactor: 1000.0\n", DISTORTED, 0.001),
        (NATIVE.replace("{", '{"serial": "012345", ', 1), DISTORTED, 0.00025),
    ],
)
def test_read_calibration_converts_each_depth_scale_to_metres(text, camera, scale, tmp_path):
    calibration = read_from_text(tmp_path, text)
    assert_same_camera(calibration.apply(SIZE, SIZE), camera)
    assert calibration.depth_scale == pytest.approx(scale)


def test_read_calibration_reads_an_orb_slam_fisheye(tmp_path):
    text = format_orb_slam("Camera1", "DepthMapFactor").replace("PinHole", "KannalaBrandt8") + "Camera1.k4: 0.01\n"
    camera = read_from_text(tmp_path, text).apply(SIZE, None)
    assert (camera.distortion, camera.coefficients) == ("kannala_brandt4", (0.12, -0.2, 0.08, 0.01, 0))


def test_read_calibration_selects_an_enumerated_mode_by_size(tmp_path):
    calibration = read_from_text(tmp_path, format_enumerated_device(RIG))
    assert_same_rig(calibration.apply(SIZE, (848, 480)), RIG)
    assert_same_camera(calibration.apply((320, 240), (424, 240)).depth, DEPTH.resize(424, 240))
    assert calibration.apply(SIZE, SIZE) == DISTORTED  # depth has colour's size only once it is aligned
    with pytest.raises(SaliencyError, match="320x240, 640x480, and the images are 1280x720"):
        calibration.apply((1280, 720), (848, 480))


def test_read_calibration_rejects_two_enumerated_devices(tmp_path):
    text = format_enumerated_device(RIG) + format_enumerated_device(replace(RIG, colour=replace(CAMERA, fx=600)))
    with pytest.raises(SaliencyError, match="several 640x480 modes"):
        read_from_text(tmp_path, text).apply(SIZE, (848, 480))


def test_read_calibration_reads_sdk_extrinsics_by_columns(tmp_path):
    extrinsics = {"rotation": list(np.transpose(RIG.rotation).flat), "translation": RIG.translation}
    fields = {"color": FLAT | {"coeffs": TERMS}, "depth": json.loads(format_flat(DEPTH)), "depth_to_color": extrinsics}
    assert_same_rig(read_from_text(tmp_path, json.dumps(fields)).apply(SIZE, (848, 480)), RIG)


def test_read_calibration_scales_and_crops_an_azure_kinect(tmp_path):
    def describe_camera(location, size, translation_x):
        parameters = [0.5, 0.51, 0.48, 0.64, 0.3, -2.4, 1.4, 0.2, -2.3, 1.3, 0, 0, 0.001, 0.002]
        return {
            "Intrinsics": {"ModelParameters": parameters, "ModelType": "CALIBRATION_LensDistortionModelBrownConrady"},
            "Location": f"CALIBRATION_CameraLocation{location}",
            "Rt": {"Rotation": list(np.eye(3).flat), "Translation": [translation_x, 0, 0]},
            **dict(zip(("SensorWidth", "SensorHeight"), size, strict=True)),
        }

    cameras = [describe_camera("D0", (1024, 1024), 0), describe_camera("PV0", (4096, 3072), -0.032)]
    calibration = read_from_text(tmp_path, json.dumps({"CalibrationInformation": {"Cameras": cameras}}))
    rig = calibration.apply((1280, 720), (640, 576))
    assert (rig.depth.fx, rig.depth.ppx, rig.depth.ppy) == pytest.approx((491.52, 319.5, 341.74))
    assert rig.translation == (-0.032, 0, 0)
    matrix, points = np.array([[614.4, 0, 639.5], [0, 614.4, 369.1], [0, 0, 1]]), np.array([[0.6, -0.3, 1.0]])
    terms = np.array([0.3, -2.4, 0.002, 0.001, 1.4, 0.2, -2.3, 1.3])
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), matrix, terms)[0][:, 0]
    np.testing.assert_allclose(project(rig.colour, points), expected, atol=0.01)
    assert calibration.apply((1280, 720), (1280, 720)) == rig.colour


def test_read_calibration_reads_a_sens_info_file(tmp_path):
    text = "m_versionNumber = 4\nm_sensorName = Structure Sensor\nm_depthShift = 1000\n"
    for name, camera in (("Color", CAMERA), ("Depth", DEPTH)):
        text += f"m_{name.lower()}Width = {camera.width}\nm_{name.lower()}Height = {camera.height}\n"
        text += f"m_calibration{name}Intrinsic = {format_matrix([pad_matrix(camera.matrix).ravel()])}"
    calibration = read_from_text(tmp_path, text)
    assert (calibration.apply(SIZE, (848, 480)), calibration.depth_scale) == (Rig(CAMERA, DEPTH), 0.001)


@pytest.mark.parametrize(
    ("name", "native_size"),
    [("intrinsic_color.txt", (1296, 968)), ("camera_matrix.csv", (1920, 1440)), ("metadata.json", (960, 720))],
)
def test_read_calibration_scales_only_where_the_format_implies_it(name, native_size, tmp_path):
    matrix = CAMERA.resize(*native_size).matrix
    record3d = json.dumps({"K": list(matrix.T.flat), "w": native_size[0], "h": native_size[1]})
    calibration = read_from_text(tmp_path, record3d if name == "metadata.json" else format_matrix(matrix), name)
    assert_same_camera(calibration.apply((320, 240), None), CAMERA.resize(320, 240))
    with pytest.raises(SaliencyError, match="wrong image size"):
        read_from_text(tmp_path, format_matrix(matrix)).apply((320, 240), None)


def test_calibration_treats_two_cameras_with_one_view_as_aligned(tmp_path):
    colour = write_text(tmp_path / "intrinsic_color.txt", format_matrix(pad_matrix(K)))
    depth = write_text(tmp_path / "intrinsic_depth.txt", format_matrix(pad_matrix(CAMERA.resize(160, 120).matrix)))
    assert read_calibration(colour, depth).apply(SIZE, (160, 120)) == CAMERA


@pytest.mark.parametrize(
    ("projection", "expected_fx"), [([500, 0, 320, 0, 0, 500, 240, 0, 0, 0, 1, 0], 500), ([0] * 12, 525.5)]
)
def test_camera_info_uses_p_for_rectified_images_unless_it_is_zero(projection, expected_fx, tmp_path):
    calibration = read_from_text(tmp_path, format_ros(DISTORTED) + f"projection_matrix:\n  data: {projection}\n")
    assert calibration.apply(SIZE, None) == DISTORTED
    rectified = calibration.select_rectified().apply(SIZE, None)
    assert (rectified.fx, rectified.is_pinhole) == (expected_fx, True)


def test_camera_info_applies_roi_and_binning(tmp_path):
    extra = "binning_x: 2\nbinning_y: 2\nroi: {x_offset: 100, y_offset: 40, width: 400, height: 300}\n---"
    calibration = read_from_text(tmp_path, format_ros_echo(CAMERA, "color").replace("---", extra))
    assert_same_camera(calibration.apply((200, 150), None), Intrinsics(200, 150, 262.75, 263.125, 109.75, 100.875))
    assert_same_camera(calibration.apply(SIZE, None), CAMERA)


def test_camera_info_keeps_a_rational_lens(tmp_path):
    text = format_ros(DISTORTED).replace("plumb_bob", "rational_polynomial").replace("0.08]", "0.08, 0.1, 0.2, 0.3]")
    assert read_from_text(tmp_path, text).apply(SIZE, None).coefficients == (*TERMS, 0.1, 0.2, 0.3)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (NATIVE.replace("depth_scale", "depth_scael"), "'depth_scael' is unknown. Write 'depth_scale'"),
        (NATIVE.replace("depth_scale", "factor"), "'factor' is unknown"),
        (NATIVE.replace('"depth_scale": 0.00025', '"units": "cm"'), "'units' is unknown"),
        (NATIVE.replace('"ppx"', '"k1": 0.1, "ppx"'), "'k1' is unknown"),
        (format_flat(CAMERA, depht_scale=0.0001), "'depht_scale' is unknown"),
        (format_flat(CAMERA, depth_scale=0.001, DepthMapFactor=5000), "different depth units"),
        (format_ros(CAMERA).replace("[0.0, 0.0, 0.0, 0.0, 0.0]", "[0,12, -0,2, 0, 0, 0]"), "decimal commas"),
        (NATIVE.replace("0.12, -0.2, 0.003, -0.002, 0.08", "0,12, -0,2"), "decimal commas"),
        ("cam: {fx: 525,5, fy: 526,25, cx: 319,5, cy: 241,75}", "525,5 has a decimal comma"),
        (format_orb_slam("Camera", "DepthMapFactor").replace("0.12", "0,12"), "0,12 has a decimal comma"),
        (format_flat(CAMERA, fx=35, fy=35), "from millimetres"),
        (format_matrix([[3.6, 0, 320], [0, 3.6, 240], [0, 0, 1]]), "from millimetres"),
        (format_flat(CAMERA, distortion_model="double_sphere"), "double_sphere"),
        (format_matrix(K).replace("241.75", "n/a"), "no 3x3.*n/a"),
        (format_matrix(RIG.pose), "not \\[fx 0 cx"),
        (format_ros(CAMERA).replace(str(K.ravel().tolist()), str([0] * 9)), "uncalibrated"),
        ('{"name": "bench"}', "neither a camera matrix nor fx"),
    ],
)
def test_read_calibration_rejects_ambiguous_content(text, message, tmp_path):
    with pytest.raises(SaliencyError, match=f"camera.txt.*{message}"):
        read_from_text(tmp_path, text).apply(SIZE, SIZE)


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-le", "cp1252"])
def test_read_calibration_names_the_file_and_utf8_for_other_encodings(encoding, tmp_path):
    (tmp_path / "camera.yaml").write_text("# caméra\n" * (encoding == "cp1252") + format_ros(CAMERA), encoding)
    with pytest.raises(SaliencyError, match=r"camera\.yaml.*not UTF-8 text"):
        read_calibration(tmp_path / "camera.yaml")
