import numpy as np
import pytest

from rgbd_saliency.stream import Detector, Frame, Pose, SaliencyError, SaliencyStream
from rgbd_saliency.stream.sinks import ObjectLines

RGB, DEPTH = np.zeros((24, 32, 3), np.uint8), np.full((24, 32), 1000, np.uint16)
POSE = Pose((1.0, 2.0, 3.0))


def create_frames(count=5, **fields):
    return (Frame(RGB, DEPTH, timestamp=100 + index / 10, **fields) for index in range(count))


def write_trajectory(path, start, end):
    path.write_text(f"{start} 0 0 0 0 0 0 1\n{end} 1 0 0 0 0 0 1\n")
    return path


@pytest.mark.parametrize("camera_pose", [POSE, POSE.matrix, POSE.matrix.tolist(), [POSE], lambda _: POSE.matrix])
def test_stream_assigns_camera_pose(camera_pose, tiny_model_path):
    stream = SaliencyStream(create_frames(2), tiny_model_path, camera_pose=camera_pose)
    assert [result.camera_pose for result in stream] == [POSE] * 2


def test_frame_pose_takes_precedence(tiny_model_path):
    stream = SaliencyStream(create_frames(1, camera_pose=POSE.matrix), tiny_model_path, camera_pose=Pose())
    assert [result.camera_pose for result in stream] == [POSE]
    assert Detector(tiny_model_path).predict(RGB, DEPTH, camera_pose=POSE).camera_pose == POSE


def test_stream_drops_and_counts_frames_without_pose(tiny_model_path, tmp_path, caplog):
    path = write_trajectory(tmp_path / "poses.txt", 100.1, 100.3)
    stream = SaliencyStream(create_frames(), tiny_model_path, camera_pose=path)
    positions = {result.frame: result.camera_pose.position[0] for result in stream}
    assert positions == pytest.approx({1: 0, 2: 0.5, 3: 1})
    assert stream.summary.drops == {"camera_pose": 2}
    assert caplog.text.count("has no pose") == 1


@pytest.mark.parametrize("start", [0, 1.7e9])
def test_stream_rejects_trajectory_on_another_clock(start, tiny_model_path, tmp_path):
    path = write_trajectory(tmp_path / "poses.txt", start, start + 1)
    with pytest.raises(SaliencyError, match=r"frame 0 is at 100\.000 s on the clock 'source'"):
        SaliencyStream(create_frames(), tiny_model_path, camera_pose=path).run()


def test_several_sources_need_one_pose_each(tiny_model_path):
    with pytest.raises(SaliencyError, match="one entry for each source"):
        SaliencyStream(["demo", "demo"], tiny_model_path, camera_pose=POSE)
    stream = SaliencyStream(["demo", "demo"], tiny_model_path, camera_pose=[POSE, Pose()], frames=1)
    names = [*stream.states]
    assert {result.camera: result.camera_pose for result in stream} == {names[0]: POSE, names[1]: Pose()}


def test_output_cannot_replace_pose_file(tiny_model_path, tmp_path):
    path = write_trajectory(tmp_path / "poses.txt", 100, 101)
    with pytest.raises(SaliencyError, match="would replace the input"):
        SaliencyStream(create_frames(), tiny_model_path, camera_pose=path, sinks=[ObjectLines(path, overwrite=True)])
