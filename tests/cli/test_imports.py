"""A default run must not import what it does not use, since imports are most of the time to its first result."""

import subprocess
import sys
from fnmatch import fnmatch

import pytest

pytestmark = pytest.mark.integration
PROGRAM = """
import atexit, sys
atexit.register(lambda: print(*(name.removeprefix("rgbd_saliency.") for name in sys.modules), flush=True))
from rgbd_saliency.cli.main import main
main()
"""
UNUSED_LIBRARIES = "aiohttp apsw av jinja2 onnx onnxruntime openvino.tools.ovc pyrealsense2 rich rosbags ruamel torch"
UNUSED_MODULES = """
    benchmarks ros training models cli.benchmark cli.calibrate cli.doctor cli.ros cli.train
    calibration.charuco calibration.targetless calibration.files.reading calibration.files.poses
    engines.onnx_graph engines.tensorrt.engine engines.tensorrt.build
    stream.media stream.profiling.* stream.objects.boxes stream.objects.segmentation stream.objects.support_plane
    stream.sources.bags stream.sources.images stream.sources.realsense.camera stream.sources.video.base
    stream.sinks.masks stream.sinks.object_lines stream.sinks.recorder stream.sinks.video stream.sinks.web
    stream.sinks.window
"""


def test_stream_command_imports_no_unused_module(tmp_path):
    command = sys.executable, "-c", PROGRAM, "stream", "--camera", "demo", "--engine", "cpu", "--frames", "1"
    process = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, timeout=300)
    assert process.returncode == 0, process.stderr
    imported, patterns = process.stdout.split(), f"{UNUSED_LIBRARIES} {UNUSED_MODULES}".split()
    assert {"openvino", "stream.sources.demo.camera", "stream.sinks.snapshot"} <= set(imported)
    assert [name for name in imported if any(fnmatch(name, pattern) for pattern in patterns)] == []
