import json
import re
from dataclasses import replace

import cv2
import numpy as np
import pyrealsense2
import pytest

from helpers.board_scene import TRUE_RIG, render_board_view
from helpers.frames import (
    SMALL_RIG,
    assert_same_rig,
    compute_angle_degrees,
    create_numbered_pair,
    record_with_sdk,
    synchronise_pairs,
    write_labelled_scene,
)
from helpers.plugged_camera import PluggedCamera
from rgbd_saliency.benchmarks.ros_bag import RosBag
from rgbd_saliency.benchmarks.software_camera import convert_to_sdk_intrinsics
from rgbd_saliency.calibration import Board, read_calibration, write_calibration
from rgbd_saliency.calibration.targetless.edge_fit import rotate_rig
from rgbd_saliency.stream import ImageFolder, Recording
from rgbd_saliency.stream.sources.demo.scene import create_d435_like_rig

VGA = (640, 480), (640, 480)
DISTORTED_RIG = replace(
    SMALL_RIG, colour=replace(SMALL_RIG.colour, distortion="inverse_brown_conrady", coefficients=(-0.05, 0.06))
)


def parse_leading_json(output):
    return json.JSONDecoder().raw_decode(output)[0]


@pytest.fixture
def bag_path(tmp_path):
    return record_with_sdk(
        tmp_path / "walk.db3", DISTORTED_RIG, synchronise_pairs(map(create_numbered_pair, range(2))), depth_scale=0.0001
    )


def test_show_prints_every_field(command, bag_path):
    status, output = command("calibrate", "show", "--bag", bag_path)
    assert status == 0
    view = "{:.1f} x {:.1f}".format(*pyrealsense2.rs2_fov(convert_to_sdk_intrinsics(DISTORTED_RIG.depth)))
    for expected in ("61.584", "inverse_brown_conrady: -0.05, 0.06", "15.00, 0.20, 0.40 mm", "0.0001 m", view):
        assert expected in output
    assert parse_leading_json(command("calibrate", "show", "--bag", bag_path, "--json")[1])["depth"]["width"] == 64


def test_show_reads_busy_camera(command, monkeypatch):
    with PluggedCamera(depth_scale=0.0001) as plugged, plugged.camera.start_sensors(lambda frame: None):
        monkeypatch.setattr(pyrealsense2, "context", lambda: plugged.context)
        shown = parse_leading_json(command("calibrate", "show", "--camera", "realsense", "--json")[1])
    assert (shown["depth_scale"], shown["translation_m"][0]) == (0.0001, pytest.approx(0.015))


@pytest.mark.integration
def test_export_writes_file_that_applies_to_any_source(command, bag_path, tmp_path, tiny_model_path):
    assert command("calibrate", "export", "--bag", bag_path)[0] == 0
    calibration, other = read_calibration(tmp_path / "calibration.json"), rotate_rig(SMALL_RIG, (3, 0, 0))
    with RosBag(tmp_path / "ros", "mcap") as bag:
        bag.write_camera(other, [create_numbered_pair(0)])
    for source in (
        tmp_path / "ros",
        record_with_sdk(tmp_path / "other.db3", other, synchronise_pairs([create_numbered_pair(0)])),
    ):
        assert_same_rig(next(Recording(source, calibration=calibration).frames()).rig, DISTORTED_RIG)
    cv2.imwrite(str(tmp_path / "a.color.png"), create_numbered_pair(0)[0])
    cv2.imwrite(str(tmp_path / "a.depth.png"), create_numbered_pair(0)[1])
    frame = next(ImageFolder(tmp_path, calibration=calibration).frames())
    assert_same_rig(frame.rig, DISTORTED_RIG)
    assert frame.depth_scale == 0.0001


def test_export_rejects_existing_file(command, bag_path, tmp_path):
    (tmp_path / "calibration.json").write_text("original")
    status, output = command("calibrate", "export", "--bag", bag_path)
    assert (status, (tmp_path / "calibration.json").read_text()) == (1, "original")
    assert "--overwrite" in output


@pytest.mark.integration
def test_stream_rejects_calibration_of_another_size(command, tmp_path, tiny_model_path):
    write_calibration(tmp_path / "calibration.json", DISTORTED_RIG)
    status, output = command(
        "stream", "--camera", "demo", "--model", tiny_model_path, "--calibration", "calibration.json"
    )
    assert status == 1
    assert "wrong image size" in output
    assert "--resolution" in output


@pytest.mark.integration
def test_check_fails_rotated_rig_until_refined(command, tmp_path):
    true_rig = create_d435_like_rig(640, 480)
    write_calibration(tmp_path / "rotated.json", rotate_rig(true_rig, (0, 1, 0)))
    source = "--camera", "demo", "--frames", 4, "--calibration"
    before = parse_leading_json(command("calibrate", "check", *source, "rotated.json", "--json")[1])
    assert (before["verdict"], before["offset_px"]) == ("misaligned", pytest.approx(11, abs=0.5))
    image = cv2.imread(str(tmp_path / before["picture"]))
    assert all((image == colour).all(axis=2).sum() > 500 for colour in ((40, 40, 255), (120, 255, 40)))
    assert command("calibrate", "refine", *source, "rotated.json", "-o", "refined.json")[0] == 0
    assert compute_angle_degrees(read_calibration(tmp_path / "refined.json").apply(*VGA), true_rig) < 0.15
    status, output = command("calibrate", "check", *source, "refined.json")
    assert (status, output[:8]) == (0, "Aligned.")
    for expected in ("Depth fills", "Temporal noise", "calibration-check-2.png"):
        assert expected in output


@pytest.mark.integration
def test_solve_calibrates_live_camera(command, tmp_path, monkeypatch):
    rng = np.random.default_rng(7)
    views = [render_board_view(rng) for _ in range(24)]

    def get_tick_frames(tick):
        view = views[tick // 4 % len(views)]
        return [("depth", view.depth, tick), ("color", view.rgb, tick)]

    with PluggedCamera(rotate_rig(TRUE_RIG, (1, 0, 0)), get_tick_frames, period=0.04) as plugged:
        monkeypatch.setattr(pyrealsense2, "context", lambda: plugged.context)
        status, output = command("calibrate", "solve", "--camera", "realsense", "--views", 14, "--warm-up", 0)
    assert status == 0, output
    for expected in ("View 14 of 14", "reprojection error", "of the image is covered"):
        assert expected in output
    assert compute_angle_degrees(read_calibration(tmp_path / "calibration-solved.json").apply(*VGA), TRUE_RIG) < 0.3
    assert (tmp_path / "calibration-coverage.png").stat().st_size


def test_board_writes_detectable_pattern(command, tmp_path):
    assert command("calibrate", "board")[0] == command("calibrate", "board", "-o", "board.PNG")[0] == 0
    assert (tmp_path / "board.pdf").read_bytes().startswith(b"%PDF")
    assert len(Board().detect_corners(cv2.imread(str(tmp_path / "board.PNG"))).ids) == 40


@pytest.mark.parametrize(
    ("arguments", "status", "message"),
    [
        ("show --images set", 1, "no calibration.*--calibration"),
        ("refine --images set", 1, "aligned already"),
        ("refine --bag walk.db3", 1, "too weak"),
        ("solve --bag walk.db3", 1, "None of 2 frames.*--squares"),
        ("board --square-mm 60", 1, "does not fit a4.*--paper"),
        ("board --squares many", 2, "--squares.*such as 9x6"),
        ("check --camera demo --camera demo", 2, "one camera"),
        ("check --bag walk.db3 --picture a.gif", 2, r"--picture.*must be \.png"),
    ],
)
def test_calibrate_error_writes_no_file(arguments, status, message, command, bag_path, tmp_path):
    before = {bag_path, write_labelled_scene(tmp_path / "set", 1)}
    actual_status, output = command("calibrate", *arguments.split())
    assert actual_status == status
    assert re.search(message, " ".join(output.replace("│", " ").split()))
    assert set(tmp_path.iterdir()) == before
