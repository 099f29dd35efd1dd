"""The checks that a window can open. Without them, OpenCV would abort the process."""

import ctypes
import os
import re
import sys
from contextlib import suppress

import cv2

from ...support.errors import get_opencv_reinstall_hint

QT_PACKAGES = {"libSM.so.6": "libsm6", "libICE.so.6": "libice6", "libXext.so.6": "libxext6"}


def has_display() -> bool:
    """Whether a window can open. On Linux it connects to the X server, as OpenCV aborts if that does not answer."""
    if sys.platform != "linux":
        return True
    if not os.environ.get("DISPLAY") or (xcb := _load_library("libxcb.so.1")) is None:
        return False
    xcb.xcb_connect.restype = ctypes.c_void_p
    connection = ctypes.c_void_p(xcb.xcb_connect(None, None))
    # Left open: a bare X server resets when its last client leaves, and rejects the window's connection meanwhile.
    return not xcb.xcb_connection_has_error(connection)


def diagnose_window() -> tuple[str, str] | None:
    """Why OpenCV cannot open a window, and a hint. Its Qt would abort the process over a missing library."""
    match = re.search(r"GUI: +(\S+)", cv2.getBuildInformation())
    toolkit = match[1] if match else ""
    if toolkit == "NONE":
        return "This OpenCV is built without windows.", get_opencv_reinstall_hint()
    uses_qt = sys.platform == "linux" and toolkit.startswith("QT")
    if uses_qt and (missing := [package for name, package in QT_PACKAGES.items() if _load_library(name) is None]):
        return "The window lacks system libraries.", f"Run `sudo apt install {' '.join(missing)}`."
    return None


def _load_library(name: str) -> ctypes.CDLL | None:
    with suppress(OSError):
        return ctypes.CDLL(name)
