import json
import subprocess
import sys
import threading
from urllib.request import urlopen

import pyrealsense2
import pytest

from helpers.frames import CollectingSink, decode_frame_number
from helpers.plugged_camera import PluggedCamera, create_steady_frames
from helpers.waiting import wait_until
from rgbd_saliency.stream import RealSenseCamera, Recording, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import WebView
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig

pytestmark = pytest.mark.usefixtures("usb", "short_timeouts")


def create_small_frames(tick):
    return [(stream_type, image[:24, :32].copy(), tick) for stream_type, image, _ in create_steady_frames(tick)]


def read_until(stream, state):
    results = []
    wait_until(lambda: results.append(stream.read(0.02)) or stream.state == state)
    return [result for result in results if result]


@pytest.mark.integration
def test_camera_reconnects_with_sinks_open(tiny_model_path, usb, caplog):
    caplog.set_level("INFO", "rgbd_saliency")
    sink = CollectingSink()
    with PluggedCamera():
        stream = SaliencyStream("realsense", tiny_model_path, sinks=[sink])
        assert stream.state == "starting"
        results = [next(stream) for _ in range(5)]
        assert stream.state == "streaming"
    with stream, PluggedCamera(serial="000001"):  # a camera with another serial number is not used
        results += read_until(stream, "stalled") + read_until(stream, "reconnecting")
        assert stream.read(0.3) is None
        assert not sink.closed
        with PluggedCamera():  # its frame numbers and its clock start again
            results += [next(stream) for _ in range(5)]
            assert stream.state == "streaming"
    numbers = [result.frame for result in results]
    assert numbers == sorted(set(numbers)) == sink.frames
    assert {result.camera for result in results} == {"012345"}
    assert (stream.state, stream.summary.reconnections) == ("ended", 1)
    for phrase in ("sent no new colour or depth", "012345 is not connected", "Streaming from"):
        assert caplog.text.count(phrase) == 1


@pytest.mark.integration
def test_camera_restarts_on_frozen_colour(tiny_model_path, caplog):
    with PluggedCamera() as plugged, SaliencyStream("realsense", tiny_model_path) as stream:
        results = [next(stream)]
        frozen = create_steady_frames(5000)[1]
        plugged.create_pushes = lambda tick: [create_steady_frames(tick)[0], frozen]
        results += read_until(stream, "reconnecting")
        plugged.create_pushes = create_steady_frames
        results += read_until(stream, "streaming")
    numbers = [decode_frame_number(result.rgb) for result in results]
    assert len(numbers) == len(set(numbers))
    assert stream.summary.repeated > 5
    assert "sent no new colour." in caplog.text


def test_camera_backoff_doubles_up_to_limit():
    source, delays = RealSenseCamera("012345", wait=True), []
    source._stop_event.wait = lambda seconds: delays.append(seconds) or len(delays) == 6
    assert list(source.frames()) == []
    assert delays == [0.02, 0.04, 0.08, 0.16, 0.16, 0.16]


@pytest.mark.integration
def test_wait_accepts_initially_absent_camera(tiny_model_path):
    view = WebView(port=0)
    with SaliencyStream(RealSenseCamera(wait=True), tiny_model_path, sinks=[view]) as stream:
        assert (stream.read(0.2), stream.state) == (None, "waiting")
        with PluggedCamera():
            assert next(stream).camera == "012345"
            with urlopen(f"{view.url}status") as reply:
                assert json.load(reply)["cameras"][0]["name"] == "012345"
    assert stream.summary.reconnections == 0


@pytest.mark.integration
def test_wait_accepts_initially_busy_camera(tiny_model_path):
    with PluggedCamera() as plugged, SaliencyStream(RealSenseCamera(wait=True), tiny_model_path) as stream:
        with plugged.camera.start_sensors(lambda frame: None):
            read_until(stream, "waiting")
        assert next(stream).frame == 0


@pytest.mark.integration
@pytest.mark.parametrize("missing_part", ["colour sensor", "calibration"])
def test_wait_retries_partly_enumerated_camera(missing_part, tiny_model_path, monkeypatch, caplog):
    def fail_calibration(*_):
        raise RuntimeError("hwmon command failed")

    query_sensors = pyrealsense2.device.query_sensors
    with PluggedCamera(), monkeypatch.context() as patch:
        if missing_part == "calibration":
            patch.setattr(pyrealsense2.stream_profile, "get_extrinsics_to", fail_calibration)
        else:
            patch.setattr(pyrealsense2.device, "query_sensors", lambda device: query_sensors(device)[:1])
        with SaliencyStream(RealSenseCamera(wait=True), tiny_model_path) as stream:
            wait_until(lambda: not stream.read(0.02) and "Still trying" in caplog.text)
            patch.undo()
            assert next(stream).camera == "012345"


@pytest.mark.integration
def test_camera_suggests_reset_after_failed_starts(tiny_model_path, monkeypatch):
    starts, start = [], pyrealsense2.sensor.start
    monkeypatch.setattr(pyrealsense2.sensor, "start", lambda *arguments: starts.append(start(*arguments)))
    with PluggedCamera(create_pushes=lambda tick: []), pytest.raises(SaliencyError, match="devices --reset 012345"):
        SaliencyStream("realsense", tiny_model_path).run()
    assert len(starts) == 3 * 2


@pytest.mark.integration
def test_give_up_fails_run_and_keeps_masks(command, tiny_model_path, tmp_path):
    with PluggedCamera(create_pushes=lambda tick: create_steady_frames(tick) * (tick < 30)):
        status, output = command(
            "stream", "--camera", "realsense", "--model", tiny_model_path, "--give-up", 0, "--masks", "m"
        )
    assert status == 1
    assert "sent no new colour or depth" in output
    assert len(list(tmp_path.glob("m/*.png"))) > 5


@pytest.mark.integration
def test_recorder_starts_new_file_after_mode_change(tiny_model_path, tmp_path):
    with PluggedCamera():
        stream = SaliencyStream("realsense", tiny_model_path, record=tmp_path / "out.db3")
        next(stream)
    with stream:
        read_until(stream, "reconnecting")
        with PluggedCamera(create_d435_like_rig(32, 24), create_small_frames):
            assert next(stream).saliency.shape == (24, 32)
    assert [Recording(tmp_path / name).rig.colour.width for name in ("out.db3", "out-2.db3")] == [64, 32]


@pytest.mark.integration
def test_camera_reconnects_while_sensor_stop_blocks(tiny_model_path, monkeypatch):
    released = threading.Event()
    monkeypatch.setattr("rgbd_saliency.stream.sources.realsense.connection.RELEASE_TIMEOUT_SECONDS", 0.1)
    with PluggedCamera():
        stream = SaliencyStream("realsense", tiny_model_path)
        next(stream)
    with stream, monkeypatch.context() as patch:
        stop = pyrealsense2.sensor.stop
        patch.setattr(pyrealsense2.sensor, "stop", lambda sensor: released.wait() and stop(sensor))
        read_until(stream, "reconnecting")
        released.set()
        with PluggedCamera():
            assert next(stream).camera == "012345"
    assert stream.summary.reconnections == 1


@pytest.mark.integration
def test_stream_command_closes_recording_while_sensor_stop_blocks(tiny_model_path, tmp_path, root):
    program = f"""
import sys, time, pyrealsense2
sys.path.insert(0, {str(root / "tests")!r})
from helpers.plugged_camera import PluggedCamera
from rgbd_saliency.cli.main import main
plugged = PluggedCamera().__enter__()
pyrealsense2.context = lambda: plugged.context
pyrealsense2.sensor.stop = lambda sensor: time.sleep(1000)
main("stream")
"""
    arguments = "--camera", "realsense", "--model", tiny_model_path, "--frames", "5", "--record", "out.db3"
    process = subprocess.run(
        [sys.executable, "-c", program, *arguments], cwd=tmp_path, capture_output=True, timeout=120
    )
    assert process.returncode == 0, process.stderr
    assert b"did not stop" in process.stderr
    assert Recording(tmp_path / "out.db3").length >= 5


@pytest.mark.integration
def test_stream_command_separates_outputs_per_camera(command, tiny_model_path, tmp_path):
    outputs = "--masks", "masks", "--video", "out.mp4", "--record", "raw.db3"
    with (
        PluggedCamera(serial="111"),
        PluggedCamera(create_d435_like_rig(32, 24), create_small_frames, "222", depth_scale=0.0001),
    ):
        cameras = "--camera", "realsense", "--camera", "realsense:111"
        status, output = command("stream", *cameras, "--model", tiny_model_path, "--frames", 6, *outputs)
    assert status == 0, output
    for serial, width, scale in (("111", 64, 0.001), ("222", 32, 0.0001)):
        assert f"{serial}: 6 frames" in output
        assert len(list(tmp_path.glob(f"masks/{serial}/*.png"))) == 6
        assert (tmp_path / f"out-{serial}.mp4").stat().st_size
        frame = next(Recording(tmp_path / f"raw-{serial}.db3").frames())
        assert (frame.rig.depth.width, frame.depth_scale) == pytest.approx((width, scale))


@pytest.mark.integration
@pytest.mark.parametrize(("arguments", "expected"), [((), 0), (("--give-up", 0), 1)])
def test_stream_command_continues_after_losing_one_camera(arguments, expected, command, tiny_model_path):
    cameras = "--camera", "realsense:111", "--camera", "realsense:222"
    with (
        PluggedCamera(serial="111"),
        PluggedCamera(create_pushes=lambda tick: create_steady_frames(tick) * (tick < 20), serial="222"),
    ):
        status, output = command("stream", *cameras, "--model", tiny_model_path, "--frames", 150, *arguments)
    assert status == expected
    assert "111: 150 frames" in output
    assert "222 sent no new" in output


@pytest.mark.parametrize(
    ("names", "message"),
    [(["realsense:012345"] * 2, "012345.*each camera once"), (["realsense"] * 2, "2 cameras.*1 found")],
)
def test_stream_rejects_duplicate_camera(names, message):
    with PluggedCamera(), pytest.raises(SaliencyError, match=message):
        SaliencyStream(names)
