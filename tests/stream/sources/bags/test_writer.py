from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest

from helpers.frames import SMALL_RIG, assert_numbered, assert_same_rig, create_numbered_pair
from helpers.random_rigs import create_random_rig
from helpers.sdk_playback import play_with_sdk
from rgbd_saliency.calibration.rig import LENS_MODELS
from rgbd_saliency.stream import Frame, Recording
from rgbd_saliency.stream.sources.bags.writer import Db3Writer, SourceDescription
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig


def create_random_frames(rng):
    rig, dtype = create_random_rig(rng, LENS_MODELS, sides=[1, 2, 5, 16, 33]), rng.choice(["u2", "f4", "u1"])
    geometry = [{}, {"intrinsics": rig.colour}, {"rig": rig}][rng.integers(2 if dtype == "u1" else 3)]
    camera, time = rig.depth if "rig" in geometry else rig.colour, rng.choice([0, 1.7e9])
    for index in range(6):
        rgb = rng.integers(0, 256, (rig.colour.height, rig.colour.width, 3), np.uint8)
        depth = rng.uniform(0, {"u2": 65536, "f4": 9, "u1": 256}[dtype], (camera.height, camera.width)).astype(dtype)
        time += rng.choice([0, 1e-7, 0.03, -5, 1000]) * rng.random()
        timing = {"timestamp": float(time), "skew": rng.uniform(0, 0.1), "clock": "any clock"}
        yield Frame(rgb, None if index and rng.random() < 0.2 else depth, rng.uniform(1e-4, 0.01), **geometry, **timing)


@pytest.mark.parametrize("seed", range(40))
def test_writer_round_trips_random_frames(seed, tmp_path):
    frames = list(create_random_frames(np.random.default_rng(seed)))
    with closing(Db3Writer(tmp_path / "out.db3", SourceDescription("random", 1 / 30, True))) as writer:
        for frame in frames:
            writer.write(frame)
    for replayed, frame in zip(Recording(tmp_path / "out.db3").frames(), frames, strict=True):
        for name in ("rgb", "depth", "rig", "intrinsics", "timestamp", "clock"):
            np.testing.assert_array_equal(getattr(replayed, name), getattr(frame, name), strict=True)
        if frame.depth is not None:
            assert (replayed.depth_scale, replayed.skew) == (frame.depth_scale, pytest.approx(frame.skew, abs=1e-6))


def test_recording_reads_format_version_1(root):
    source = Recording(root / "tests/fixtures/recording-1.db3")
    frames = list(source.frames())
    assert_numbered(frames, range(4), 32, 24)
    assert_same_rig(source.rig, create_d435_like_rig(32, 24))
    assert (source.frame_period, source.continuous) == (1 / 30, True)
    fields = [(frame.index, frame.timestamp, frame.clock, frame.skew, frame.depth_scale) for frame in frames]
    assert fields == [(index, index / 30, "source", 0, 0.001) for index in range(4)]


def write_recording(path, frame):
    with closing(Db3Writer(path, SourceDescription("test", 1 / 30, True))) as writer:
        writer.write(frame)
    return path


def test_writer_stores_rational_lens_as_pinhole_for_sdk(tmp_path):
    coefficients = (4.6, 3.1, 0, 0, 0.16, 4.93, 4.63, 0.85)
    rig = replace(SMALL_RIG, colour=replace(SMALL_RIG.colour, distortion="brown_conrady", coefficients=coefficients))
    path = write_recording(tmp_path / "out.db3", Frame(*create_numbered_pair(0), rig=rig))
    assert (Recording(path).rig, Recording(path).notices) == (rig, ())
    assert_same_rig(play_with_sdk(path)[0], SMALL_RIG)


@pytest.mark.parametrize(("stored", "depth_scale", "metres"), [(2000, 0.001, 2), (60_000, 0.001, 60), (500, 1, 500)])
def test_writer_scales_float_depth_once(stored, depth_scale, metres, tmp_path):
    frame = Frame(create_numbered_pair(0)[0], np.full((48, 64), stored, np.float32), depth_scale)
    source = Recording(write_recording(tmp_path / "out.db3", frame))
    np.testing.assert_allclose(next(source.frames()).depth, metres, rtol=1e-6)
    assert "no distance" in " ".join(source.notices)
