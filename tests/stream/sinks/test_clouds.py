import shutil
from pathlib import Path

import numpy as np
import pytest

from helpers.served import Replay, create_frame
from rgbd_saliency.calibration.lens import project
from rgbd_saliency.calibration.pose import Pose
from rgbd_saliency.stream import SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import CloudFolder

BOXES = (8, 24, 56, 72), (80, 32, 112, 64)


def read_cloud(path):
    header, _, body = path.read_bytes().partition(b"end_header\n")
    lines = header.decode().splitlines()
    vertices = np.frombuffer(body, [("position", "<f4", 3), ("colour", "u1", 3)])
    assert lines[:2] == ["ply", "format binary_little_endian 1.0"]
    properties = [f"property float {name}" for name in "xyz"]
    properties += [f"property uchar {name}" for name in ("red", "green", "blue")]
    assert lines[-7:] == [f"element vertex {len(vertices)}", *properties]
    return lines, vertices


def write_clouds(frames, model, directory, overwrite=False, **options):
    return list(SaliencyStream(Replay(frames), model, sinks=[CloudFolder(directory, overwrite)], smooth=0, **options))


def list_stems(directory):
    return {path.stem for path in directory.iterdir()}


@pytest.mark.parametrize("camera_pose", [None, Pose.from_quaternion((1, 2, 3), (0.5, 0.5, 0.5, 0.5))])
def test_cloud_folder_writes_coloured_points_of_each_object(camera_pose, tiny_model_path, tmp_path):
    frame = create_frame(*BOXES, name="shelf", camera_pose=camera_pose)
    frame.rgb[..., 1:] = np.random.default_rng(0).integers(0, 20, (96, 128, 2))
    frame.depth[40:44, 20:24] = 0
    (result,) = write_clouds([frame], tiny_model_path, tmp_path)
    assert list_stems(tmp_path) == {"shelf-1", "shelf-2"}
    for salient_object in result.objects:
        lines, vertices = read_cloud(tmp_path / f"shelf-{salient_object.id}.ply")
        assert f"comment coordinate_frame {'robot' if camera_pose else 'camera'}" in lines
        np.testing.assert_array_equal(vertices["position"], salient_object.points())
        points = (camera_pose or Pose()).invert().transform_points(vertices["position"])
        assert np.median(points[:, 2]) == pytest.approx(1, abs=0.001)
        columns, rows = np.rint(project(frame.intrinsics, points)).astype(int).T
        np.testing.assert_array_equal(vertices["colour"], frame.rgb[rows, columns])


def test_cloud_folder_overwrite_removes_only_unmodified_clouds(tiny_model_path, tmp_path):
    write_clouds([create_frame(*BOXES)] * 2, tiny_model_path, tmp_path)
    with pytest.raises(SaliencyError, match=r"contains PLY files.*`overwrite=True`"):
        CloudFolder(tmp_path)
    shutil.copy(tmp_path / "000001-1.ply", tmp_path / "copy.ply")
    with (tmp_path / "000001-2.ply").open("ab") as edited:
        edited.write(b"\0")
    write_clouds([create_frame(BOXES[0])], tiny_model_path, tmp_path, overwrite=True)
    assert list_stems(tmp_path) == {"000000-1", "000001-2", "copy"}


def test_cloud_folder_keeps_only_last_pass_of_looping_source(tiny_model_path, tmp_path):
    passes = BOXES, BOXES[:1], BOXES[1:]
    frames = [create_frame(*boxes, index=index, timestamp=index / 30) for boxes in passes for index in range(2)]
    results = write_clouds(frames, tiny_model_path, tmp_path)
    assert list_stems(tmp_path) == {f"{result.frame:06d}-{result.objects[0].id}" for result in results[-2:]}


def test_cloud_folder_warns_once_of_frames_without_depth(tiny_model_path, tmp_path, caplog):
    write_clouds([create_frame(*BOXES, depth=None)] * 2, tiny_model_path, tmp_path)
    assert (list_stems(tmp_path), caplog.text.count("no point clouds")) == (set(), 1)


def test_cloud_folder_requires_intrinsics(tiny_model_path, tmp_path):
    with pytest.raises(SaliencyError, match="Pass `calibration`"):
        write_clouds([create_frame(*BOXES, intrinsics=None)], tiny_model_path, tmp_path)


def test_cloud_folder_recognises_stored_cloud_of_version_1(tiny_model_path, root, tmp_path):
    stale_path = Path(shutil.copy(root / "tests/fixtures/cloud-1.ply", tmp_path))
    stored_lines, _ = read_cloud(stale_path)
    write_clouds([create_frame(BOXES[0])], tiny_model_path, tmp_path, overwrite=True)
    assert not stale_path.exists()
    lines, _ = read_cloud(tmp_path / "000000-1.ply")
    assert {tuple(line.split()[:2]) for line in stored_lines} <= {tuple(line.split()[:2]) for line in lines}
