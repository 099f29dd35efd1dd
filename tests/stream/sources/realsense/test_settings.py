import itertools
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyrealsense2 as rs
import pytest

from helpers.frames import SMALL_RIG, decode_frame_number
from helpers.plugged_camera import PluggedCamera
from rgbd_saliency.stream import CameraSettings, RealSenseCamera, SaliencyStream
from rgbd_saliency.stream.sources.demo.scene import Scene

pytestmark = pytest.mark.usefixtures("usb")
OPTIONS = {
    ("depth", "visual_preset"): (0, 5, 0),
    ("depth", "emitter_enabled"): (0, 2, 1),
    ("depth", "exposure"): (1, 165_000, 8500),
    ("depth", "enable_auto_exposure"): (0, 1, 1),
    ("color", "exposure"): (1, 10_000, 156),
    ("color", "enable_auto_exposure"): (0, 1, 1),
}


def create_camera_with_options(one_sensor=False):
    plugged = PluggedCamera(one_sensor=one_sensor)
    for (stream_type, name), limits in OPTIONS.items():
        if stream_type == "depth" or not one_sensor:
            plugged.add_option(stream_type, name, *limits)
    return plugged


def test_apply_options_restores_exposure_and_emitter_on_close():
    settings = CameraSettings(exposure=4, depth_exposure=2.5, emitter=False, preset="high-accuracy")
    with create_camera_with_options() as plugged:
        with closing(RealSenseCamera(settings=settings).frames()) as frames:
            assert decode_frame_number(next(frames).rgb) < 10  # a fixed exposure needs no warm-up
            assert [plugged.get_option(*key) for key in OPTIONS] == [3, 0, 2500, 0, 40, 0]
        assert [plugged.get_option(*key) for key in OPTIONS] == [3, 1, 8500, 1, 156, 1]


@pytest.mark.parametrize(("exposure", "expected"), [(None, 0), ("auto", 0), (100, 1)])
def test_apply_options_disables_auto_exposure_priority(exposure, expected):
    plugged = create_camera_with_options()
    plugged.add_option("color", "auto_exposure_priority", 0, 1, 1)
    with plugged:
        with closing(RealSenseCamera(settings=CameraSettings(exposure=exposure, warm_up=0)).frames()) as frames:
            next(frames)
            assert plugged.get_option("color", "auto_exposure_priority") == expected
        assert plugged.get_option("color", "auto_exposure_priority") == 1


def test_preset_updates_depth_scale(monkeypatch):
    """As in SDK 2.58, the preset resets the firmware's units, and frames follow only a write of `depth_units`."""
    plugged, set_option = PluggedCamera(depth_scale=0.0001), rs.options.set_option
    plugged.add_option("depth", "visual_preset", 0, 5, 0)

    def set_firmware_option(sensor, option, value):
        if option == rs.option.depth_units:
            plugged.camera.depth_scale = value
        else:
            plugged.camera.sensors["depth"].add_read_only_option(rs.option.depth_units, 0.001)
            set_option(sensor, option, value)

    monkeypatch.setattr(rs.options, "set_option", set_firmware_option)
    with plugged:
        source = RealSenseCamera(settings=CameraSettings(preset="default", warm_up=0))
        with closing(source.frames()) as frames:
            assert (next(frames).depth_scale, source.depth_scale) == pytest.approx((0.001, 0.001))


def test_exposure_uses_microseconds_on_shared_sensor():
    with create_camera_with_options(one_sensor=True) as plugged:
        source = RealSenseCamera(settings=CameraSettings(exposure=4))
        with closing(source.frames()) as frames:
            next(frames)
            assert plugged.get_option("depth", "exposure") == 4000


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--exposure 5000", "Choose from 0.1 to 1000"),
        ("--filter blur", "hole-filling"),
        ("--filter spatial:size=3", "filter_magnitude"),
        ("--filter threshold:max_distance=far", "OPTION=NUMBER"),
        ("--filter decimation:filter_magnitude=99", "Choose from 1 to 8"),
    ],
)
def test_stream_command_rejects_invalid_setting_and_releases_camera(arguments, message, command, tiny_model_path):
    with create_camera_with_options() as plugged:
        status, output = command(
            "stream", "--camera", "realsense", "--wait", "--model", tiny_model_path, *arguments.split()
        )
        assert (plugged.is_open, plugged.get_option("color", "enable_auto_exposure")) == (False, 1)
    assert status == 1
    assert message in output


def test_stream_command_names_unsupported_setting(command, tiny_model_path):
    with PluggedCamera():
        status, output = command("stream", "--camera", "realsense", "--model", tiny_model_path, "--no-emitter")
    assert status == 1
    assert "does not support --emitter" in output


def read_filtered_frame(create_depth, filters, count=3):
    rgb = np.zeros((48, 64, 3), np.uint8)
    plugged = PluggedCamera(create_pushes=lambda tick: [("depth", create_depth(tick), tick), ("color", rgb, tick)])
    plugged.camera.sensors["depth"].add_read_only_option(rs.option.stereo_baseline, 50)
    with plugged, closing(RealSenseCamera(settings=CameraSettings(filters=filters)).frames()) as frames:
        return list(itertools.islice(frames, count))[-1]


def test_threshold_filter_applies_options():
    ramp = np.tile(np.linspace(500, 3000, 64).astype(np.uint16), (48, 1))
    frame = read_filtered_frame(lambda tick: ramp, ["threshold:min_distance=1,max_distance=2"])
    np.testing.assert_array_equal(frame.depth, np.where((ramp >= 1000) & (ramp <= 2000), ramp, 0))


@pytest.mark.parametrize("name", ["spatial", "temporal"])
def test_smoothing_filters_reduce_noise_without_bias(name):
    frame = read_filtered_frame(
        lambda tick: np.random.default_rng(tick).normal(1000, 2, (48, 64)).round().astype(np.uint16), [name]
    )
    assert frame.depth.std() < 1.4
    assert frame.depth.mean() * frame.depth_scale == pytest.approx(1, abs=0.002)


def test_hole_filling_filter_fills_holes():
    depth = np.full((48, 64), 1000, np.uint16)
    depth[20:24, 30:34] = 0
    assert read_filtered_frame(lambda tick: depth, ["hole-filling"]).depth.min() == 1000


def test_decimation_filter_updates_depth_intrinsics(tiny_model_path):
    scene = Scene(320, 240)
    view = scene.render(1)
    with PluggedCamera(scene.rig, lambda tick: [("depth", view.depth, tick), ("color", view.rgb, tick)]):
        source = RealSenseCamera(settings=CameraSettings(filters=["decimation"]))
        (result,) = SaliencyStream(source, tiny_model_path, frames=1)
    assert (source.rig.depth.width, source.rig.depth.fx) == pytest.approx((160, scene.rig.depth.fx / 2))
    is_valid = result.depth > 0
    assert is_valid.mean() > 0.7
    assert np.mean(np.abs(result.depth / view.true_depth - 1)[is_valid] < 0.05) > 0.93


def test_calibration_overrides_camera_rig():
    rig = replace(SMALL_RIG, translation=(0.05, 0, 0))
    with PluggedCamera(), closing(RealSenseCamera(calibration=rig).frames()) as frames:
        assert next(frames).rig == rig
