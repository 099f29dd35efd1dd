from dataclasses import astuple, replace

import cv2
import numpy as np
import pytest

from helpers.frames import create_numbered_pair
from rgbd_saliency.calibration import Intrinsics, read_calibration
from rgbd_saliency.stream import SaliencyError

RGB, DEPTH = create_numbered_pair(0)
PINHOLE = Intrinsics(64, 48, 60, 61, 33, 23)
RAW = replace(PINHOLE, distortion="brown_conrady", coefficients=(-0.2, 0.06, 0, 0, 0))
RECTIFIED = Intrinsics(64, 48, 50, 52, 31, 25)
RATIONAL_TERMS, FISHEYE_TERMS = (4.6, 3.1, 0, 0, 0.16, 4.93, 4.63, 0.85), (0.1, 0.02, -0.01, 0.003)
ROTATION = cv2.Rodrigues(np.radians([1.0, -2.0, 0.5]))[0]
ZEROS = {"k": np.zeros(9), "r": np.zeros(9), "p": np.zeros(12), "d": []}


def create_projection(camera, x_offset=0.0):
    return camera.matrix @ np.column_stack([np.eye(3), (x_offset, 0, 0)])


def write_aligned_pair(bag, camera, colour_name="image_raw", depth_topic="aligned_depth_to_color/image_raw", **fields):
    bag.write_image(f"/cam/rgb/{colour_name}", RGB, "rgb8")
    bag.write_image(f"/cam/{depth_topic}", DEPTH, "16UC1")
    bag.write_info("/cam/rgb/camera_info", camera, "color", **fields)


def assert_same_camera(actual, expected):
    assert astuple(actual)[:6] == pytest.approx(astuple(expected)[:6])
    assert actual.coefficients == expected.coefficients
    assert actual.is_pinhole or actual.distortion == expected.distortion


@pytest.mark.parametrize(
    ("camera", "fields"),
    [
        (Intrinsics(128, 96, 120, 122, 66, 46), {"binning_x": 2, "binning_y": 2}),
        (Intrinsics(129, 48, 120, 61, 66, 23), {"binning_x": 2, "binning_y": 1}),
        (Intrinsics(100, 80, 60, 61, 53, 33), {"roi": (20, 10, 48, 64)}),
        (Intrinsics(200, 160, 120, 122, 96, 56), {"roi": (30, 10, 96, 128), "binning_x": 2, "binning_y": 2}),
        (PINHOLE, {"binning_x": 2, "binning_y": 2}),
        (PINHOLE, {"width": 0, "height": 0}),
        (PINHOLE, {"k": np.zeros(9)}),
        (PINHOLE, {"k": [60, 0, 33, 0, 61, 23, 0, 0, 0], "r": np.ones(9), "p": np.zeros(12)}),
        (PINHOLE, {"distortion_model": "unknown"}),
    ],
    ids=["binning", "x binning", "roi", "both", "binned already", "no size", "only P", "only K", "unknown model"],
)
@pytest.mark.parametrize("colour_name", ["image_raw", "image_rect"])
def test_read_camera_applies_roi_and_binning(colour_name, camera, fields, bag):
    write_aligned_pair(bag, camera, colour_name, **fields)
    assert_same_camera(bag.replay_frames()[0].intrinsics, PINHOLE)


@pytest.mark.parametrize(
    ("model", "terms", "distortion"),
    [
        ("rational_polynomial", RATIONAL_TERMS, "brown_conrady"),
        ("rational_polynomial", (0.1, *[0] * 13), "brown_conrady"),
        ("plumb_bob", RATIONAL_TERMS, "brown_conrady"),
        ("", (0.1, 0.02), "brown_conrady"),
        ("equidistant", FISHEYE_TERMS, "kannala_brandt4"),
        ("Fisheye", FISHEYE_TERMS, "kannala_brandt4"),
    ],
)
def test_read_camera_preserves_lens_model(model, terms, distortion, bag):
    write_aligned_pair(bag, PINHOLE, distortion_model=model, d=terms)
    assert bag.replay_frames()[0].intrinsics == replace(PINHOLE, distortion=distortion, coefficients=terms)


@pytest.mark.parametrize(
    ("colour_name", "depth_topic", "projection", "expected"),
    [
        ("image_rect_color", "depth_registered/image_rect", create_projection(RECTIFIED), RECTIFIED),
        ("image_rect", "stereo/depth", create_projection(RECTIFIED), RECTIFIED),
        ("image_rect", "aligned_depth_to_color/image_raw", np.zeros(12), PINHOLE),
        ("image_raw", "depth_registered/image_raw", create_projection(RECTIFIED), RAW),
        ("image_corrected", "depth_registered/image", create_projection(RECTIFIED), RAW),
        ("image_rect_raw", "aligned_depth_to_color/image_raw", create_projection(RAW), RAW),  # a D405's colour
    ],
)
def test_recording_selects_k_or_p_by_topic_name(colour_name, depth_topic, projection, expected, bag):
    write_aligned_pair(bag, RAW, colour_name, depth_topic, p=projection, r=ROTATION)
    (frame,) = bag.replay_frames()
    assert frame.rig is None
    assert_same_camera(frame.intrinsics, expected)


def test_recording_uses_calibration_p_for_rectified_topics(bag, tmp_path):
    write_aligned_pair(bag, RAW, "image_rect_color", **ZEROS)
    matrices = {"k": RAW.matrix, "d": RAW.coefficients, "p": create_projection(RECTIFIED)}
    lines = [f"{key}: {np.ravel(value).tolist()}\n" for key, value in matrices.items()]
    (tmp_path / "info.yaml").write_text("".join(["width: 64\nheight: 48\ndistortion_model: plumb_bob\n", *lines]))
    source = bag.open_recording(calibration=read_calibration(tmp_path / "info.yaml"))
    assert_same_camera(next(source.frames()).intrinsics, RECTIFIED)
    assert "no distance" not in " ".join(source.notices)


def test_recording_aligns_rectified_depth_to_raw_colour(bag):
    write_aligned_pair(
        bag, RAW, "image_color", "depth_registered/image_rect", p=create_projection(RECTIFIED), r=ROTATION
    )
    rig = bag.open_recording().rig
    assert (rig.colour, rig.depth) == (RAW, RECTIFIED)
    np.testing.assert_allclose(rig.rotation, ROTATION.T)


@pytest.mark.parametrize("colour_frame", ["left", "right"])
def test_read_camera_derives_stereo_baseline_from_p(colour_frame, bag):
    bag.write_image("/stereo/right/image_rect_color", RGB, "rgb8", colour_frame)
    bag.write_image("/stereo/left/depth_rect", DEPTH, "16UC1", "left")
    bag.write_info("/stereo/right/camera_info", RAW, colour_frame, p=create_projection(RECTIFIED, -0.12), r=ROTATION)
    bag.write_info("/stereo/left/camera_info", RAW, "left", p=create_projection(RECTIFIED), r=ROTATION.T)
    rig = bag.open_recording().rig
    assert (rig.colour, rig.depth) == (RECTIFIED, RECTIFIED)
    np.testing.assert_allclose(rig.pose[:3], np.column_stack([np.eye(3), (-0.12, 0, 0)]), atol=1e-9)


def test_read_camera_resizes_intrinsics_with_notice(bag):
    write_aligned_pair(bag, RAW.resize(192, 144))
    source = bag.open_recording()
    assert_same_camera(next(source.frames()).intrinsics, RAW)
    assert "/cam/rgb/camera_info is for 192x144, and the images are 64x48" in source.notices[1]


@pytest.mark.parametrize("topic", ["/cam/rgb/camera_info", "/cam/aligned_depth_to_color/camera_info"])
def test_recording_prefers_valid_camera_info_to_zeros(topic, bag):
    write_aligned_pair(bag, RAW, **ZEROS)
    bag.write_info(topic, RAW, "color")
    assert bag.replay_frames()[0].intrinsics == RAW


@pytest.mark.parametrize(
    ("camera", "fields", "reason"),
    [
        (RAW, ZEROS, "all zeros"),
        (RAW.resize(128, 72), {}, "is for 128x72, and the images are 64x48"),
        (RAW, {"distortion_model": "double_sphere"}, "'double_sphere' is not supported"),
        (RAW, {"d": [0.01] * 12}, "12 terms"),
        (RAW, {"k": [1.9, 0, 33, 0, 1.9, 23, 0, 0, 1]}, "in pixels"),
    ],
)
@pytest.mark.parametrize("is_aligned", [True, False])
def test_recording_reports_unusable_camera_info(is_aligned, camera, fields, reason, bag):
    write_aligned_pair(bag, camera, depth_topic="depth/image" + "_rect_raw" * (not is_aligned), **fields)
    if is_aligned:
        source = bag.open_recording()
        assert next(source.frames()).intrinsics is None
        assert "no distance" in source.notices[1]
        assert reason in source.notices[1]
    else:
        with pytest.raises(SaliencyError, match=reason):
            bag.open_recording()


def test_recording_reports_missing_camera_info(bag):
    bag.write_image("/cam/rgb/image_raw", RGB, "rgb8")
    bag.write_image("/cam/depth_registered/image_raw", DEPTH, "16UC1")
    assert "no distance or size, because /cam/rgb/image_raw has no camera_info" in bag.open_recording().notices[1]


def test_recording_reports_zero_camera_info_in_rgbd_topic(bag):
    header = bag.create_header(0, "color")
    info = bag.create_camera_info(header, RAW)
    for name in "KP" if bag.is_ros1 else "kp":
        getattr(info, name).fill(0)
    images = bag.create_image(header, RGB, "rgb8"), bag.create_image(header, DEPTH, "16UC1")
    bag.write("/cam/rgbd", 0, bag.create_message("realsense2_camera_msgs/RGBD", header, info, info, *images))
    assert "no distance or size, because rgb_camera_info" in bag.open_recording().notices[0]
