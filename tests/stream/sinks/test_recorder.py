import itertools
import shutil
import signal
import sqlite3
import subprocess
import sys
import threading
import time
from contextlib import closing
from dataclasses import replace

import numpy as np
import pyrealsense2 as rs
import pytest

from helpers.frames import (
    SMALL_RIG,
    NumberedSource,
    assert_numbered,
    assert_same_rig,
    create_numbered_pair,
    decode_frame_number,
)
from helpers.sdk_playback import play_with_sdk
from helpers.waiting import wait_until
from rgbd_saliency.stream import Frame, Recorder, Recording, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sources.bags.writer import Db3Writer
from rgbd_saliency.stream.sources.demo.scene import Scene

LENS = {"distortion": "inverse_brown_conrady", "coefficients": (-0.055, 0.065, 0.001, 0.002, -0.021)}
RIG = replace(SMALL_RIG, colour=replace(SMALL_RIG.colour, **LENS))


def create_raw_frame(number):
    return Frame(
        *create_numbered_pair(number), 0.0001, RIG, timestamp=1.7e9 + number / 30, clock="global_time", skew=0.002
    )


def create_metric_frame(number):
    rgb, depth = create_numbered_pair(number)
    return Frame(rgb, np.float32(depth[::2, ::2] / 1000), intrinsics=RIG.colour, timestamp=number / 7, clock="a;b=c")


def create_relative_frame(number):
    rgb, depth = create_numbered_pair(number, 63, 47)
    return Frame(rgb, (depth // 16).astype(np.uint8), timestamp=5.0)


def create_irregular_frame(number):
    return replace(
        create_raw_frame(number), timestamp=-(number % 4) / 30, **({"depth": None} if number % 3 == 0 else {})
    )


@pytest.mark.integration
@pytest.mark.parametrize("continuous", [True, False])
@pytest.mark.parametrize(
    "create_frame", [create_raw_frame, create_metric_frame, create_relative_frame, create_irregular_frame]
)
def test_recorder_replay_is_bit_exact(create_frame, continuous, tiny_model_path, tmp_path):
    source = NumberedSource(10, continuous=continuous)
    source.frames = lambda: (create_frame(number) for number in range(10))
    streamed = list(SaliencyStream(source, tiny_model_path, record=tmp_path / "out.db3"))
    assert [path.name for path in tmp_path.iterdir()] == ["out.db3"]
    for frame, original in zip(Recording(tmp_path / "out.db3").frames(), source.frames(), strict=True):
        for name in ("rgb", "depth", "rig", "intrinsics", "timestamp", "clock"):
            np.testing.assert_array_equal(getattr(frame, name), getattr(original, name), strict=True)
    for replayed, first in zip(SaliencyStream(tmp_path / "out.db3", tiny_model_path), streamed, strict=True):
        np.testing.assert_array_equal(replayed.saliency, first.saliency)
        np.testing.assert_array_equal(replayed.depth, first.depth)


def test_recorder_file_has_pixels_scale_and_calibration_in_sdk(tiny_model_path, tmp_path):
    SaliencyStream(map(create_raw_frame, range(10)), tiny_model_path, record=tmp_path / "out.db3").run()
    rig, colours, depths = play_with_sdk(tmp_path / "out.db3")
    assert_same_rig(rig, RIG)
    assert_numbered([Frame(rgb.read(), depth.read()) for rgb, depth in zip(colours, depths, strict=True)], range(10))
    assert (rig.colour.distortion, colours[3].clock) == ("inverse_brown_conrady", "global_time")
    assert (colours[3].timestamp - 1.7e9, depths[3].depth_scale) == pytest.approx((0.1, 0.0001), rel=1e-4)


@pytest.mark.integration
def test_recorder_file_yields_pairs_in_sdk_pipeline(tiny_model_path, tmp_path):
    SaliencyStream(map(create_raw_frame, range(20)), tiny_model_path, record=tmp_path / "out.db3").run()
    pipeline, config, numbers = rs.pipeline(), rs.config(), []
    config.enable_device_from_file(str(tmp_path / "out.db3"), False)
    device = config.resolve(rs.pipeline_wrapper(pipeline)).get_device()
    device.as_playback().set_real_time(False)
    assert pipeline.start(config).get_device().first_depth_sensor().get_depth_scale() == pytest.approx(0.0001)
    while 19 not in numbers and (arrived := pipeline.try_wait_for_frames(5000))[0]:
        numbers.append(decode_frame_number(np.asarray(arrived[1].get_color_frame().get_data())))
        np.testing.assert_array_equal(arrived[1].get_depth_frame().get_data(), create_numbered_pair(numbers[-1])[1])
    pipeline.stop()
    # On a loaded machine the SDK's pipeline can skip framesets. The sensor-level playback test covers every frame.
    assert (numbers[-1], numbers) == (19, sorted(numbers))


@pytest.mark.parametrize("create_frame", [create_metric_frame, create_relative_frame])
def test_recorder_file_of_any_depth_type_opens_in_sdk(create_frame, tiny_model_path, tmp_path):
    SaliencyStream(map(create_frame, range(3)), tiny_model_path, record=tmp_path / "out.db3").run()
    _, colours, depths = play_with_sdk(tmp_path / "out.db3")
    np.testing.assert_array_equal(colours[2].read(), create_frame(2).rgb)
    np.testing.assert_array_equal(depths[2].read(), create_frame(2).depth)


def test_recording_of_later_format_requires_upgrade(tiny_model_path, tmp_path, monkeypatch):
    monkeypatch.setattr("rgbd_saliency.stream.sources.bags.writer.FORMAT_VERSION", 2)
    SaliencyStream(NumberedSource(1), tiny_model_path, record=tmp_path / "out.db3").run()
    with pytest.raises(SaliencyError, match="Upgrade"):
        Recording(tmp_path / "out.db3")


def test_recorder_stops_at_frame_limit(tiny_model_path, tmp_path):
    SaliencyStream(NumberedSource(100), tiny_model_path, frames=7, record=tmp_path / "out.db3").run()
    assert Recording(tmp_path / "out.db3").length == 7


def test_recorder_loses_no_frames_to_slow_reader(tiny_model_path, tmp_path):
    source = NumberedSource(50)
    source.live = True
    results = [time.sleep(0.05) for _ in SaliencyStream(source, tiny_model_path, record=tmp_path / "out.db3")]
    assert len(results) < 50
    assert_numbered(Recording(tmp_path / "out.db3").frames(), range(50))


def test_recorder_warns_of_slow_disk_without_blocking_camera(tiny_model_path, tmp_path, monkeypatch, caplog):
    source, write, disk_ready = NumberedSource(100), Db3Writer.write, threading.Event()
    source.live = True
    monkeypatch.setattr(Db3Writer, "write", lambda *arguments: disk_ready.wait(30) and write(*arguments))
    with SaliencyStream(source, tiny_model_path, record=tmp_path / "out.db3") as stream:
        assert any(result.frame == 99 for result in stream)
        disk_ready.set()
    dropped = stream.summary.drops["recording"]
    assert Recording(tmp_path / "out.db3").length == 100 - dropped < 100
    assert caplog.text.count("disk is too slow") == 1


@pytest.mark.integration
def test_recorder_leaves_valid_file_on_full_disk(tiny_model_path, tmp_path, monkeypatch):
    usage = shutil.disk_usage(tmp_path)
    monkeypatch.setattr("shutil.disk_usage", lambda path: usage._replace(free=2_500_000 - path.stat().st_size))
    with pytest.raises(SaliencyError, match=r"Cannot write the recording.*No space left"):
        SaliencyStream(NumberedSource(10**6), tiny_model_path, record=tmp_path / "out.db3").run()
    assert [path.name for path in tmp_path.iterdir()] == ["out.db3"]
    source = Recording(tmp_path / "out.db3")
    assert source.length > 20
    assert_numbered(source.frames(), range(source.length))


@pytest.mark.integration
@pytest.mark.skipif(sys.platform != "linux", reason="needs ulimit")
def test_recorder_keeps_earlier_frames_after_write_error(root, tiny_model_path, tmp_path):
    SaliencyStream("demo", tiny_model_path, frames=1).run()  # under the limit, compiling would fail first
    arguments = [
        sys.executable,
        root / "run_stream.py",
        "--camera=demo",
        f"--model={tiny_model_path}",
        "--record=out.db3",
    ]
    limited = ["bash", "-c", 'ulimit -f 10000; exec "$@"', "-", *arguments]
    process = subprocess.run(limited, cwd=tmp_path, capture_output=True, text=True, timeout=120)
    assert process.returncode == 1
    assert "Cannot write the recording out.db3" in process.stderr
    assert len(list(Recording(tmp_path / "out.db3").frames())) >= 6


def test_recorder_rejects_size_change_of_file_source(tiny_model_path, tmp_path):
    with pytest.raises(SaliencyError, match="Frame 2 differs in size"):
        SaliencyStream(
            [create_raw_frame(0), create_raw_frame(1), create_relative_frame(2)],
            tiny_model_path,
            record=tmp_path / "out.db3",
        ).run()
    assert Recording(tmp_path / "out.db3").length == 2


def test_recorder_replaces_file_only_with_overwrite_at_first_frame(tiny_model_path, tmp_path):
    path = tmp_path / "out.db3"
    late_stream = SaliencyStream(NumberedSource(3), tiny_model_path, record=path)
    SaliencyStream(NumberedSource(2), tiny_model_path, record=path).run()
    original_bytes = path.read_bytes()
    with pytest.raises(SaliencyError, match="exists"):
        late_stream.run()
    with pytest.raises(SaliencyError, match="`overwrite=True`"):
        Recorder(path)
    with pytest.raises(SaliencyError, match="would replace the input"):
        SaliencyStream(path, tiny_model_path, record=Recorder(path, overwrite=True))
    SaliencyStream([], tiny_model_path, record=Recorder(path, overwrite=True)).run()
    assert path.read_bytes() == original_bytes
    SaliencyStream(NumberedSource(3), tiny_model_path, record=Recorder(path, overwrite=True)).run()
    assert Recording(path).length == 3


def read_files(directory):
    return {path.name: path.read_bytes() for path in directory.glob("out.db3*")}


def count_frames(path):
    with closing(sqlite3.connect(path)) as database:
        return database.execute("SELECT count(*) FROM messages WHERE length(data) > 900000").fetchone()[0]


@pytest.mark.integration
@pytest.mark.parametrize("signal_number", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_recorder_keeps_written_frames_after_signal(signal_number, start, tiny_model_path, tmp_path):
    path = tmp_path / "out.db3"
    process = start("run_stream.py", "--camera", "demo", "--model", tiny_model_path, "--record", path)
    wait_until(lambda: path.exists() and path.stat().st_size > 8e6)
    with pytest.raises(SaliencyError, match="still being recorded"):
        Recording(path)
    written = count_frames(path)
    process.send_signal(signal_number)
    process.communicate(timeout=60)
    assert process.returncode == (-signal_number if signal_number == signal.SIGKILL else 0)
    assert (tmp_path / "out.db3-wal").exists() == (signal_number == signal.SIGKILL)
    (tmp_path / "copy").mkdir()
    for file in tmp_path.glob("out.db3*"):
        shutil.copy(file, tmp_path / "copy")
    frames, scene = list(Recording(path).frames()), Scene()
    assert read_files(tmp_path) == read_files(tmp_path / "copy")
    assert len(play_with_sdk(tmp_path / "copy/out.db3")[1]) == len(frames) >= written > 3
    for frame in itertools.chain(frames[:1], frames[-2:]):
        np.testing.assert_array_equal(frame.depth, scene.render(frame.timestamp).depth)
