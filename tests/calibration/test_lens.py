import cv2
import numpy as np
import pyrealsense2 as rs
import pytest

from rgbd_saliency.benchmarks.software_camera import convert_to_sdk_intrinsics
from rgbd_saliency.calibration import Intrinsics, Rig, align_depth, deproject, project
from rgbd_saliency.calibration.lens import compute_field_of_view

BROWN = (-0.055, 0.065, 0.002, -0.001, -0.021)
LENSES = [
    ("none", BROWN),
    ("brown_conrady", BROWN),
    ("inverse_brown_conrady", BROWN),
    ("modified_brown_conrady", BROWN),
    ("kannala_brandt4", (-0.005, 0.04, -0.04, 0.007)),
    ("kannala_brandt4", ()),
    ("ftheta", (0.92,)),
]
RATIONAL_LENSES = [
    (4.6, 3.1, 1e-4, -2e-4, 0.16, 4.93, 4.63, 0.85),  # a wide-angle depth camera
    (0.48, -2.6, 8e-4, -3e-4, 1.5, 0.36, -2.4, 1.43),
    (0, 0, 0, 0, 0, -0.1, 0, 0),
]
PINHOLE = Intrinsics(64, 48, 50, 50, 32, 24)
PIXELS = np.vstack([np.random.default_rng(0).random((300, 2)) * (1280, 720), [(641, 359), (0, 0), (1279, 719)]])


@pytest.fixture(params=LENSES, ids=lambda lens: lens[0])
def camera(request):
    return Intrinsics(1280, 720, 640, 642, 641, 359, *request.param)


def test_project_matches_sdk(camera):
    points = np.column_stack([(PIXELS - (641, 359)) / 640, np.ones(len(PIXELS))]) * 2.5
    expected = [rs.rs2_project_point_to_pixel(convert_to_sdk_intrinsics(camera), point) for point in points.tolist()]
    np.testing.assert_allclose(project(camera, points), expected, atol=0.01, rtol=0)


def test_deproject_matches_sdk(camera):
    """The SDK cannot deproject the modified model, so its projection must invert the result instead."""
    points, sdk_camera = deproject(camera, PIXELS, 2.5), convert_to_sdk_intrinsics(camera)
    if camera.distortion == "modified_brown_conrady":
        reprojected = [rs.rs2_project_point_to_pixel(sdk_camera, point) for point in points.tolist()]
        np.testing.assert_allclose(reprojected, PIXELS, atol=0.01, rtol=0)
    else:
        expected = [rs.rs2_deproject_pixel_to_point(sdk_camera, pixel, 2.5) for pixel in PIXELS.tolist()]
        np.testing.assert_allclose(points * 640 / 2.5, np.multiply(expected, 640 / 2.5), atol=0.01, rtol=0)


def test_projection_accepts_any_leading_dimensions():
    assert project(PINHOLE, (0, 0, 1)).tolist() == [32, 24]
    assert deproject(PINHOLE, np.zeros((4, 5, 2)), np.full((4, 5), 2)).shape == (4, 5, 3)


def test_project_rejects_wrong_last_dimension():
    with pytest.raises(ValueError, match=r"points has shape \(303, 2\).*must be 3"):
        project(PINHOLE, PIXELS)


def test_field_of_view_matches_sdk():
    assert compute_field_of_view(PINHOLE) == pytest.approx(rs.rs2_fov(convert_to_sdk_intrinsics(PINHOLE)))


@pytest.mark.parametrize("coefficients", RATIONAL_LENSES)
def test_rational_lens_matches_opencv(coefficients):
    camera = Intrinsics(1024, 1024, 504, 505, 515, 508, "brown_conrady", coefficients)
    points = np.column_stack([np.random.default_rng(0).uniform(-1.3, 1.3, (500, 2)), np.ones(500)])  # up to 61 degrees
    expected = cv2.projectPoints(points, np.zeros(3), np.zeros(3), camera.matrix, np.array(coefficients))[0][:, 0]
    np.testing.assert_allclose(project(camera, points), expected, atol=0.01, rtol=0)
    np.testing.assert_allclose(deproject(camera, expected), points, atol=0.01 / camera.fx, rtol=0)
    assert np.isfinite(deproject(camera, PIXELS * 3 - 1000)).all()


def test_align_depth_projects_through_a_rational_lens():
    colour = Intrinsics(240, 240, 118, 118, 120, 121, "brown_conrady", RATIONAL_LENSES[0])
    depth = np.zeros((200, 200), np.uint16)
    depth[18:23, 178:183] = 1000
    rows, columns = align_depth(depth, Rig(colour, Intrinsics(200, 200, 100, 100, 100, 100))).nonzero()
    assert (columns.mean(), rows.mean()) == pytest.approx(project(colour, (0.8, -0.8, 1)).tolist(), abs=0.7)
