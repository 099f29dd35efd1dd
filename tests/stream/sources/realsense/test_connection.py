import subprocess
import sys
from contextlib import closing

import cv2
import numpy as np
import pyrealsense2 as rs
import pytest

from helpers.frames import (
    SMALL_RIG,
    assert_numbered,
    assert_same_rig,
    compute_iou,
    create_numbered_pair,
    decode_frame_number,
)
from helpers.plugged_camera import PluggedCamera, create_steady_frames, read_frames
from helpers.waiting import wait_until
from rgbd_saliency.calibration.align import align_depth
from rgbd_saliency.calibration.files import read_calibration, write_calibration
from rgbd_saliency.stream import CameraSettings, RealSenseCamera, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sources.demo.scene import Scene

pytestmark = pytest.mark.usefixtures("usb")


@pytest.mark.integration
def test_stream_command_reads_sdk_camera(command, tmp_path):
    scene = Scene()
    view = scene.render(0.5)
    with PluggedCamera(scene.rig, lambda tick: [("depth", view.depth, tick), ("color", view.rgb, tick)], period=0.03):
        status, output = command("stream", "--camera", "realsense", "--frames", 5, "--masks", "masks")
    assert status == 0, output
    assert "012345: colour 640x480 at 30, depth 640x480 at 30." in output
    masks = [cv2.imread(str(path), cv2.IMREAD_UNCHANGED) for path in (tmp_path / "masks").iterdir()]
    assert len(masks) == 5
    assert min(compute_iou(mask, view.true_mask) for mask in masks) > 0.8


@pytest.mark.integration
@pytest.mark.parametrize("one_sensor", [False, True])
def test_stream_results_have_camera_serial_scale_clock_and_depth(one_sensor, tiny_model_path):
    with PluggedCamera(depth_scale=0.0001, one_sensor=one_sensor) as plugged:
        for _ in range(2):  # the camera is free again after a run
            source = RealSenseCamera("012345")
            results = list(SaliencyStream(source, tiny_model_path, frames=8))
            for result in results:
                expected = align_depth(create_numbered_pair(decode_frame_number(result.rgb))[1], source.rig, 0.0001)
                np.testing.assert_array_equal(result.depth, expected)
            assert {(result.camera, result.clock) for result in results} == {("012345", "hardware_clock")}
            assert not plugged.is_open
    assert_same_rig(source.rig, SMALL_RIG)


def test_stream_releases_camera_on_consumer_exception(tiny_model_path):
    with PluggedCamera() as plugged:
        with pytest.raises(KeyError), SaliencyStream("realsense", tiny_model_path) as stream:
            raise KeyError(next(stream).frame)
        assert not plugged.is_open


@pytest.mark.parametrize(
    ("name", "conversion"),
    [("bgr8", cv2.COLOR_RGB2BGR), ("rgba8", cv2.COLOR_RGB2RGBA), ("yuyv", cv2.COLOR_RGB2YUV_YUY2)],
)
def test_camera_converts_colour_formats_to_rgb(name, conversion):
    rgb, depth = np.full((48, 64, 3), (200, 90, 30), np.uint8), create_numbered_pair(0)[1]
    stored = cv2.cvtColor(rgb, conversion)
    with PluggedCamera(
        create_pushes=lambda tick: [("depth", depth, tick), ("color", stored, tick)], colour_format=name
    ):
        (frame,) = read_frames(RealSenseCamera(), 1)
    np.testing.assert_allclose(frame.rgb, rgb, atol=2)


@pytest.mark.integration
def test_camera_frames_stay_valid_while_retained():
    with PluggedCamera(period=0.003):
        frames = read_frames(RealSenseCamera(), 100)
    synchronised = [frame for frame in frames if frame.skew == 0]
    assert len(synchronised) > 50
    assert_numbered(synchronised, [decode_frame_number(frame.rgb) for frame in synchronised])


def test_camera_skips_warm_up_frames_without_counting_drops():
    with PluggedCamera():
        source = RealSenseCamera()
        (frame,) = read_frames(source, 1)
    assert 15 <= decode_frame_number(frame.rgb) < 25
    assert (frame.index, source.dropped) == (0, 0)


def test_camera_counts_dropped_and_repeated_frames():
    with PluggedCamera(create_pushes=lambda tick: create_steady_frames(tick // 2 * 3), period=0.03):
        source = RealSenseCamera(settings=CameraSettings(warm_up=0))
        indices = [frame.index for frame in read_frames(source, 4)]
    assert (indices, source.dropped) == ([0, 3, 6, 9], 6)
    assert source.repeated in (2, 3)


@pytest.mark.parametrize(
    ("timestamps", "metadata", "exposure", "expected"),
    [
        ([0, 34, 133, 166], {}, None, [0, 1, 4, 5]),
        ([0, 34, 133, 166], {"frame_counter": [1, 2, 3, 4]}, None, [0, 1, 2, 3]),
        ([0, 90, 91, 166], {"backend_timestamp": [500, 533, 567, 667]}, None, [0, 1, 2, 5]),
        ([0, 100, 200, 400], {}, 100, [0, 1, 2, 4]),
        ([0, 33, 9e9, 9e9 + 33], {}, None, [0, 1, 2, 3]),
    ],
    ids=["no counter", "hardware counter", "late callback", "long exposure", "clock step"],
)
def test_dropped_counts_timestamp_gaps_without_a_hardware_counter(timestamps, metadata, exposure, expected):
    def create_pushes(tick):
        if tick >= len(timestamps):
            return []
        for name, values in metadata.items():
            plugged.camera.sensors["color"].set_metadata(getattr(rs.frame_metadata_value, name), values[tick])
        return create_steady_frames(tick)

    plugged = PluggedCamera(create_pushes=create_pushes)
    plugged.camera.get_timestamp = lambda number: 1000 + timestamps[number]
    plugged.add_option("color", "exposure", 1, 10_000, 156)
    plugged.add_option("color", "enable_auto_exposure", 0, 1, 1)
    with plugged:
        source = RealSenseCamera(settings=CameraSettings(exposure=exposure, warm_up=0))
        indices = [frame.index for frame in read_frames(source, 4)]
    assert (indices, source.dropped, source.overflow_count) == (expected, expected[-1] - 3, 0)


def test_dropped_excludes_overflow_of_the_capture_queue():
    pending_numbers = [0]
    with PluggedCamera(create_pushes=lambda _: create_steady_frames(pending_numbers.pop(0)) if pending_numbers else []):
        source = RealSenseCamera(settings=CameraSettings(warm_up=0))
        with closing(source.frames()) as frames:
            assert next(frames).index == 0
            pending_numbers += [*range(1, 5), *range(7, 21)]  # the camera drops 5 and 6
            wait_until(lambda: not pending_numbers)
            index = next(frames).index
    assert index > 10
    assert (source.dropped, source.overflow_count) == (2, index - 3)


def test_input_files_lists_calibration_file(tmp_path):
    write_calibration(path := tmp_path / "rig.json", SMALL_RIG)
    assert list(RealSenseCamera(calibration=read_calibration(path), wait=True).input_files) == [path]


@pytest.mark.integration
def test_connection_names_process_using_busy_camera(tmp_path, monkeypatch):
    port = tmp_path / "usb2/2-1/2-1:1.0/video4linux/video4"
    (tmp_path / "usb2/2-1/2-1:1.3/video4linux/video6").mkdir(parents=True)
    monkeypatch.setattr("rgbd_saliency.stream.sources.realsense.devices.DEVICE_DIRECTORY", tmp_path)
    plugged = PluggedCamera()
    plugged.info["physical_port"] = str(port)
    with plugged, plugged.camera.start_sensors(lambda frame: None):
        with pytest.raises(SaliencyError, match="Close any other process"):
            read_frames(RealSenseCamera(), 1)
        if sys.platform == "linux":
            with (tmp_path / "video6").open("w") as node:
                holder = subprocess.Popen(["cat"], stdin=subprocess.PIPE, stdout=node)
            with holder, pytest.raises(SaliencyError, match=rf"in use by cat \(process {holder.pid}\)"):
                read_frames(RealSenseCamera(), 1)


def test_camera_lists_serials_for_unknown_serial():
    with PluggedCamera(), pytest.raises(SaliencyError, match=r"999.*012345"):
        RealSenseCamera("999")
