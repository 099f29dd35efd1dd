"""Runs Python in a process in which a regular file acts as a V4L2 device."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

HELPERS = Path(__file__).parent
BUFFER_COUNT, BUFFER_STRIDE = 4, 8 << 20
RED_YUYV = bytes([81, 90, 81, 240])


def connect_webcam(path):
    """Every buffer has a red 640x480 image. The file appears atomically."""
    with (partial_path := Path(f"{path}-partial")).open("wb") as file:
        file.truncate(BUFFER_COUNT * BUFFER_STRIDE)
        for index in range(BUFFER_COUNT):
            file.seek(index * BUFFER_STRIDE)
            file.write(RED_YUYV * (640 * 480 // 2))
    partial_path.rename(path)


def run_with_device(path, script):
    """`script` gets `path` as its first argument. Returns its standard output."""
    if sys.platform != "linux" or not shutil.which("cc"):
        pytest.skip("needs Linux and a C compiler")
    library = path.with_name("v4l2_device.so")
    subprocess.run(["cc", "-shared", "-fPIC", "-o", library, HELPERS / "v4l2_device.c", "-ldl"], check=True)
    environment = os.environ | {"LD_PRELOAD": str(library), "V4L2_DEVICE": str(path), "PYTHONPATH": str(HELPERS.parent)}
    process = subprocess.run([sys.executable, "-c", script, path], env=environment, capture_output=True, text=True)
    assert process.returncode == 0, process.stderr
    return process.stdout
