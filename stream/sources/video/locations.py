"""The names of webcams and video files, which are recognised without importing a decoder."""

import re
import sys
from pathlib import Path

from ....support.errors import InputError

WEBCAM_NAME = re.compile(r"[0-9]{1,3}|/dev/.+")  # a longer number is a RealSense serial number
VIDEO_SUFFIXES = ".mp4 .m4v .mov .mkv .webm .avi .ts .mts .m2ts .flv .mpg .mpeg .ogv .wmv .gif .y4m .h264 .h265".split()  # noqa: SIM905


def resolve_device(device: int | str | Path) -> int | str:
    """A device path on Linux, and an index on other platforms."""
    if str(device).isdecimal():
        return f"/dev/video{int(str(device))}" if sys.platform == "linux" else int(str(device))
    if sys.platform != "linux" or not Path(str(device)).is_absolute():
        raise InputError("`device` is invalid. Pass a camera's index, or on Linux a path such as /dev/video0.")
    return str(device)
