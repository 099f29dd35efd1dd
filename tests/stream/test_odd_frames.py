"""No kernel leaves its arrays, whatever a camera sends."""

import shutil
import subprocess
import sys

import numpy as np
import pytest

from helpers.tiny_model import create_tiny_model, save_model
from rgbd_saliency.engines.contract import ModelSpec
from rgbd_saliency.stream import Detector

pytestmark = pytest.mark.integration
# Warp's debug mode checks every index, and aborts the process at a bad one.
STRAYING_KERNEL = """
import warp as wp
wp.config.mode = "debug"
from rgbd_saliency.calibration.depth import build_zeroing_step
build_zeroing_step(wp.zeros((4, 4), device="cpu"), wp.zeros((4, 5), device="cpu"))(None)
"""


@pytest.fixture
def stream_odd_frames(root, tmp_path):
    model = save_model(create_tiny_model(ModelSpec(21, 35, (0.5,) * 3, (0.25,) * 3)), tmp_path / "odd.onnx")

    def run(*arguments, under=()):
        command = [*under, sys.executable, root / "tests/helpers/odd_frames.py", model, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        assert (done.returncode, done.stderr) == (0, ""), done.stdout
        return done.stdout

    return run


def test_debug_mode_detects_out_of_bounds_index():
    done = subprocess.run([sys.executable, "-c", STRAYING_KERNEL], capture_output=True, text=True)
    assert done.returncode != 0
    assert "Assertion failed" in done.stdout + done.stderr


def test_odd_frames_stay_in_bounds(stream_odd_frames):
    assert int(stream_odd_frames("cpu", "debug")) > 500


@pytest.mark.long
def test_largest_odd_frames_stay_in_bounds(stream_odd_frames):
    assert int(stream_odd_frames("cpu", "debug", "large")) > 540


@pytest.mark.parametrize("size", [(2160, 3840), (3, 8192), (8192, 3)])
def test_largest_frames_match_small_frame(size, tiny_model_path, engine):
    detector = Detector(tiny_model_path, engine, outputs=["overlay", "depth"])
    small, large = (
        detector.predict(np.full((*shape, 3), 150, np.uint8), np.full(shape, 1500, np.uint16))
        for shape in [(4, 4), size]
    )
    assert abs(large.saliency - small.saliency[0, 0].astype(np.int16)).max() <= 1
    assert (large.overlay.shape, large.depth.min(), large.depth.max()) == ((*size, 3), *[small.depth[0, 0]] * 2)


@pytest.mark.gpu
@pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="needs the CUDA toolkit's compute-sanitizer")
def test_odd_frames_pass_compute_sanitizer(stream_odd_frames):
    sanitizer = "compute-sanitizer", "--error-exitcode", "1", "--report-api-errors", "no"
    assert "ERROR SUMMARY: 0 errors" in stream_odd_frames("tensorrt", "large", under=sanitizer)
