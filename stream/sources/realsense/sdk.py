"""Loads the RealSense SDK, and converts its frames and intrinsics to this package's types."""

import ctypes
import os
from collections.abc import Callable
from functools import cache, partial
from typing import Any

import numpy as np

from ....calibration.rig import Intrinsics
from ....support.errors import SaliencyError, format_pip_command
from ..pairing import Capture
from ..pixels import unpack_pixels


def load_sdk() -> Any:
    try:
        import pyrealsense2
    except ModuleNotFoundError as error:
        raise SaliencyError(
            f"This needs pyrealsense2. Run {format_pip_command('install pyrealsense2')}. "
            "It has no build for macOS, and for ARM Linux only on Python 3.10 and 3.12."
        ) from error
    except ImportError as error:
        raise SaliencyError(f"pyrealsense2 does not load ({error}). {_get_import_hint(error)}") from error
    if os.path.expanduser("~") == "~":  # noqa: PTH111  the SDK cannot create a context without a home directory
        os.environ["HOME"] = os.devnull
    return pyrealsense2


def _get_import_hint(error: ImportError) -> str:
    """The wheels need a newer glibc and libstdc++ than their platform tags state, so pip installs them anyway."""
    if "GLIBCXX_" in str(error) or "CXXABI_" in str(error):
        return "It needs a newer libstdc++: use Ubuntu 22.04 or later, and in conda run `conda update libstdcxx-ng`."
    if "GLIBC_" in str(error):
        return (
            "It needs glibc 2.34 (Ubuntu 22.04 or Debian 12), or 2.38 with Python 3.12 on ARM. "
            "Upgrade the system, or on JetPack 6 use Python 3.10."
        )
    return "On Linux, run `sudo apt install libusb-1.0-0 libudev1`."


def get_context() -> Any:
    """Returns the SDK context that the package shares."""
    return _create_context(load_sdk().context)


@cache
def _create_context(constructor: Callable[[], Any]) -> Any:
    return retain_until_exit(constructor())


def retain_until_exit(owner: Any) -> Any:
    """Keeps a context, or an object that owns one, from being destroyed, even by the interpreter's finalisation.

    From SDK 2.59, a context's destructor writes usage statistics to ~/.rum/rum.json, and no setting disables that.
    """
    ctypes.pythonapi.Py_IncRef(ctypes.py_object(owner))
    return owner


def get_metadata(frame: Any, name: str) -> int | None:
    key = getattr(load_sdk().frame_metadata_value, name)
    return frame.get_frame_metadata(key) if frame.supports_frame_metadata(key) else None


def read_intrinsics(profile: Any) -> Intrinsics:
    video = profile.as_video_stream_profile()
    camera = video.get_intrinsics()
    pinhole = camera.fx, camera.fy, camera.ppx, camera.ppy
    return Intrinsics(video.width(), video.height(), *pinhole, camera.model.name, camera.coeffs)


def copy_frame(frame: Any) -> Capture:
    """Copies the pixels immediately, because the SDK stops delivering while a few of its frames are referenced."""
    video, profile = frame.as_video_frame(), frame.get_profile()
    data = np.array(frame.get_data()).view(np.uint8)
    read = partial(unpack_pixels, data, profile.format().name, video.get_height(), video.get_width())
    is_depth = profile.stream_type().name == "depth"
    arrival = get_metadata(frame, "time_of_arrival") or frame.timestamp
    clock = frame.get_frame_timestamp_domain().name
    scale = frame.as_depth_frame().get_units() if is_depth else 0.001
    return Capture(read, is_depth, frame.get_frame_number(), frame.timestamp / 1000, clock, arrival / 1000, scale)
