import cv2
import numpy as np

from helpers.frames import NumberedSource
from rgbd_saliency.stream import SaliencyStream
from rgbd_saliency.stream.sinks import Snapshot


def test_snapshot_saves_last_overlay_under_unused_name(tiny_model_path, tmp_path):
    (tmp_path / "overlay.png").write_text("user data")
    *_, last_result = SaliencyStream(NumberedSource(5), tiny_model_path, sinks=[Snapshot(tmp_path)])
    assert sorted(path.name for path in tmp_path.iterdir()) == ["overlay-2.png", "overlay.png"]
    assert (tmp_path / "overlay.png").read_text() == "user data"
    np.testing.assert_array_equal(cv2.imread(str(tmp_path / "overlay-2.png"))[..., ::-1], last_result.overlay)
