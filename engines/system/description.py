"""The hardware and libraries that a measurement ran on."""

import os
import platform
import re
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, version
from pathlib import Path
from typing import Any

from .gpu import find_gpu, get_driver_version

LIBRARIES = ("rgbd-saliency", "warp-lang", "openvino", "numpy", "opencv-python", "pyrealsense2")


def describe_machine() -> dict[str, dict[str, Any]]:
    """TensorRT's release is in its engine's description."""
    gpu = find_gpu()
    libraries = {"python": platform.python_version()}
    for name in LIBRARIES:
        with suppress(PackageNotFoundError):
            libraries[name] = version(name)
    hardware = {
        "system": platform.platform(),
        "cpu": _get_cpu_name(),
        "cores": os.cpu_count(),
        "gpu": gpu and gpu.name,
        "cuda_driver": gpu and "{}.{}".format(*get_driver_version()),
    }
    return {"hardware": hardware, "libraries": libraries}


def _get_cpu_name() -> str:
    with suppress(OSError):  # on Linux, `platform` knows only the architecture
        if match := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            return match[1]
    return platform.processor() or platform.machine()
