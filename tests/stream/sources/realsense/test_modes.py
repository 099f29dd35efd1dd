import json

import pytest

from helpers.plugged_camera import PluggedCamera
from rgbd_saliency.stream import CameraSettings, RealSenseCamera, SaliencyError
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig

pytestmark = pytest.mark.usefixtures("usb")


def create_camera_with_modes(modes, usb="3.2", **options):
    plugged = PluggedCamera(**options)
    plugged.info["usb_type_descriptor"] = usb
    for width, height, rate in modes:
        added = plugged.camera.add_modes(create_d435_like_rig(width, height), rate)
        base = plugged.camera.profiles
        added["depth"].register_extrinsics_to(base["color"], base["depth"].get_extrinsics_to(base["color"]))
    return plugged


USB3 = [(1280, 720, 30), (640, 480, 30), (640, 480, 60), (848, 480, 60), (848, 480, 30)]
USB2 = [(848, 480, 10), (1280, 720, 6), (640, 480, 30)]


@pytest.mark.parametrize(
    ("modes", "settings", "expected"),
    [
        (USB3, {}, (848, 848, 30)),
        (USB2, {}, (640, 640, 30)),
        (USB3, {"fps": 60}, (848, 848, 60)),
        (USB3, {"resolution": (1280, 720)}, (1280, 1280, 30)),
        (USB2, {"resolution": (1280, 720)}, (1280, 1280, 6)),
        (USB3, {"resolution": (1280, 720), "depth_resolution": (640, 480)}, (1280, 640, 30)),
    ],
)
def test_choose_modes_matches_settings(modes, settings, expected):
    with create_camera_with_modes(modes):
        source = RealSenseCamera(settings=CameraSettings(**settings))
    assert (source.rig.colour.width, source.rig.depth.width, round(1 / source.frame_period)) == expected


@pytest.mark.parametrize(
    ("settings", "expected"), [({}, (640, 15)), ({"fps": 30}, (640, 30)), ({"resolution": (424, 240)}, (424, 30))]
)
def test_choose_modes_limits_default_rate_to_usb2_bandwidth(settings, expected):
    with create_camera_with_modes([*USB2, (640, 480, 15), (424, 240, 15), (424, 240, 30)], usb="2.1"):
        source = RealSenseCamera(settings=CameraSettings(**settings))
    assert (source.rig.colour.width, round(1 / source.frame_period)) == expected


def test_choose_modes_lists_supported_modes_on_mismatch(command):
    with create_camera_with_modes(USB2, usb="2.1"):
        status, output = command("stream", "--camera", "realsense", "--resolution", "1280x720", "--fps", 30)
    assert status == 1
    for expected in ("1280x720 colour at 30 fps", "USB 2.1", "1280x720 at 6, 848x480 at 10, 640x480 at 30"):
        assert expected in output


def test_choose_modes_rejects_two_sizes_on_shared_sensor():
    with create_camera_with_modes(USB3, one_sensor=True), pytest.raises(SaliencyError, match="does not offer"):
        RealSenseCamera(settings=CameraSettings((1280, 720), (640, 480)))


def test_devices_command_lists_modes(command):
    with create_camera_with_modes(USB2, usb="2.1", serial="222"), create_camera_with_modes(USB3, serial="111"):
        status, output = command("devices")
    assert status == 0
    for expected in ("realsense:111", "realsense:222", "5.16.0.1", "USB 2.1 link", "848x480  60, 30 fps", "RGB8"):
        assert expected in output


def test_devices_command_prints_json(command):
    with create_camera_with_modes(USB2, usb="2.1", serial="222"), create_camera_with_modes(USB3, serial="111"):
        first, second = json.loads(command("devices", "--json")[1])["cameras"]
    assert (first["serial"], first["usb"], second["modes"]["depth"]["1280x720"]) == ("111", "3.2", [6])


def test_devices_command_reports_no_camera(command):
    assert "No RealSense camera" in command("devices")[1]


def test_devices_command_reports_failed_reset(command):
    with PluggedCamera(serial="111"):  # a software device does not support a reset
        status, output = command("devices", "--reset", "111")
    assert status == 1
    assert "Unplug it" in output
