import sys

import cv2
import numpy as np
import pytest

from helpers.v4l2 import run_with_device
from rgbd_saliency.stream import SaliencyError
from rgbd_saliency.stream.sinks import VirtualCamera

SCRIPT = """
import sys
from types import SimpleNamespace
import numpy as np
from rgbd_saliency.stream.sinks import VirtualCamera

camera = VirtualCamera(sys.argv[1])
for shape, colour in [((47, 63, 3), (200, 100, 50)), ((96, 64, 3), (20, 40, 220))]:
    camera.write(SimpleNamespace(picture=np.full(shape, colour, np.uint8)))
camera.close()
"""


@pytest.mark.integration
def test_virtual_camera_writes_i420_frames_of_one_size(tmp_path):
    pytest.importorskip("pyvirtualcam")
    (device := tmp_path / "video10").touch()
    run_with_device(device, SCRIPT)
    planes = np.fromfile(device, np.uint8).reshape(2, 72, 64)
    first, second = (cv2.cvtColor(frame, cv2.COLOR_YUV2RGB_I420) for frame in planes)
    np.testing.assert_allclose(
        [first[24, 2], second[24, 32], second[24, 2]], [(200, 100, 50), (20, 40, 220), (0, 0, 0)], atol=3
    )


@pytest.mark.skipif(sys.platform != "linux", reason="needs Linux")
def test_virtual_camera_reports_missing_device_before_engine_loads(command, tmp_path):
    pytest.importorskip("pyvirtualcam")
    options = "--virtual-camera", "--virtual-device", tmp_path / "video10", "--model", "missing.onnx"
    status, output = command("stream", "--camera", "demo", *options)
    assert (status, output.count("\n")) == (1, 1)
    assert "video10 does not exist" in output
    assert "modprobe v4l2loopback" in output


def test_virtual_camera_names_install_command(monkeypatch):
    monkeypatch.setitem(sys.modules, "pyvirtualcam", None)
    with pytest.raises(SaliencyError, match=r"needs pyvirtualcam.* pip install .*\[virtual-camera\]"):
        VirtualCamera()
