import numpy as np
import pytest

from rgbd_saliency.calibration import Pose, read_camera_pose
from rgbd_saliency.calibration.files import poses
from rgbd_saliency.support.errors import InputError

EXPECTED = Pose((0.5, -0.25, 1.5), (0.0, 0.6, 0.0, 0.8))
MATRIX = "0.28 0 0.96 0.5\n0 1 0 -0.25\n-0.96 0 0.28 1.5\n0 0 0 1\n"
ROS_POSE = "{0}:\n  x: 0.5\n  y: -0.25\n  z: 1.5\n{1}:\n  w: 0.8\n  x: 0\n  y: 0.6\n  z: 0\n"
FIXED_POSES = {
    "matrix": MATRIX,
    "matrix without last row": MATRIX.removesuffix("0 0 0 1\n"),
    "column-major matrix": "\n".join(" ".join(map(str, row)) for row in EXPECTED.matrix.T),
    "printed array": repr(EXPECTED.matrix),
    "spreadsheet": "\ufeffCamera 1;;;\r\n;;;\r\n" + MATRIX.replace(" ", ";").replace(".", ",").replace("\n", "\r\n"),
    "seven numbers": "0.5, -0.25, 1.5, 0, 0.6, 0, 0.8",
    "heading with w first": "x,y,z,qw,qx,qy,qz\n0.5,-0.25,1.5,0.8,0,0.6,0\n",
    "json": '{"Position": [0.5, -0.25, 1.5], "Quaternion": [0, 0.6, 0, 0.8]}',
    "json list": str(EXPECTED.matrix.tolist()),
    "json matrix": f'{{"matrix": {EXPECTED.matrix.tolist()}}}',
    "rotation matrix": f"translation: [0.5, -0.25, 1.5]\nrotation: {EXPECTED.rotation.tolist()}",
    "ros pose": "Wrist camera\n" + ROS_POSE.format("position", "orientation"),
    "ros transform": "transform:\n  " + ROS_POSE.format("translation", "rotation").replace("\n", "\n  "),
    "flat fields": "transformation: {x: 0.5, y: -0.25, z: 1.5, qw: 0.8, qx: 0, qy: 0.6, qz: 0}",
}
TRAJECTORIES = {
    "tum": "# timestamp tx ty tz qx qy qz qw\n{0}.0 0 -0.25 1 0 0.6 0 0.8\n\n{0}.5 1 -0.25 2 0 0.6 0 0.8\n",
    "unordered": "{0}.5\t1\t-0.25\t2\t0\t0.6\t0\t0.8\n{0}.0\t0\t-0.25\t1\t0\t-0.6\t0\t-0.8\n",
    "other columns": "frame_id,position.x,position.y,position.z,Time (ms),orientation.x,orientation.y,orientation.z,"
    "orientation.w\nmap,0,-0.25,1,{0}000,0,0.6,0,0.8\nmap,1,-0.25,2,{0}500,0,0.6,0,0.8\n",
    "nanoseconds with w first": "#timestamp [ns],p_x,p_y,p_z,q_RS_w,q_RS_x,q_RS_y,q_RS_z\n"
    "{0}000000000,0,-0.25,1,0.8,0,0.6,0\n{0}500000000,1,-0.25,2,0.8,0,0.6,0\n",
}


@pytest.fixture
def read_text(tmp_path):
    def read(text):
        (tmp_path / "pose.txt").write_bytes(text.encode())
        return read_camera_pose(tmp_path / "pose.txt")

    return read


@pytest.mark.parametrize("name", FIXED_POSES)
def test_read_camera_pose_reads_fixed_pose(name, read_text):
    assert read_text(FIXED_POSES[name]).matrix == pytest.approx(EXPECTED.matrix)


def test_read_camera_pose_reads_numpy_file(tmp_path):
    np.save(tmp_path / "pose.npy", EXPECTED.matrix)
    assert read_camera_pose(tmp_path / "pose.npy").matrix == pytest.approx(EXPECTED.matrix)


def test_read_camera_pose_reads_version_1(root):
    assert read_camera_pose(root / "tests/fixtures/camera-pose-1.json").matrix == pytest.approx(EXPECTED.matrix)


@pytest.mark.parametrize("name", TRAJECTORIES)
def test_read_camera_pose_reads_trajectory(name, read_text):
    trajectory = read_text(TRAJECTORIES[name].format(1700000000))
    assert trajectory(1700000000.25).matrix == pytest.approx(EXPECTED.matrix, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "neither"),
        ("500 -250 1500 0 0.6 0 0.8", "in metres"),
        ("0.5 -0.25 1.5 0.1 0.2 0.3", "1x6 numbers"),
        ("0 0 0 0 0 0 1\n1 0 0 0 0 0 1", "no timestamps"),
        ("1 0 0 0 0 0 0 1\n2 0 0 0 0 0 1", "line 2 has 7 fields"),
        ("1 0 0 0 0 0 0 1\n\n2 0 0 0 0 0 0 0", "line 3 is not"),
        ("1 nan 0 0 0 0 0 1\n2 0 0 0 0 0 0 1", "line 1 is not"),
        ("1 n/a 0 0 0 0 0 1\n2 0 0 0 0 0 0 1", "line 1 is not a row"),
        ("1.7E+09 0 0 0 0 0 0 1\n" * 4, "spreadsheet"),
        ("position: [0, 0, 1]\nrpy: [0, 0, 0]", "no `quaternion`"),
        ("position: [0, 0, 1]\nrotation: [0, 0, 0]", "4 finite numbers"),
        ('{"version": 2, "matrix": []}', "version 2"),
        (MATRIX.replace("0.28", "0.5"), "no rotation matrix"),
    ],
)
def test_read_camera_pose_names_the_cause(text, message, read_text):
    with pytest.raises(InputError, match=f"pose.txt is not a usable camera pose: .*{message}"):
        read_text(text)


def test_read_camera_pose_rejects_oversized_file(read_text, monkeypatch):
    monkeypatch.setattr(poses, "MAX_BYTES", 10)
    with pytest.raises(InputError, match="it is over"):
        read_text(MATRIX)
