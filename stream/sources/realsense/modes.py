"""Lists, selects and describes the resolutions and frame rates that a camera supports."""

import math
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from itertools import product
from typing import Any, NamedTuple

from ....calibration.rig import Rig, build_pose_from_columns
from ....support.errors import SaliencyError
from ..pixels import COLOUR_FORMATS
from .devices import CameraUnavailableError, Device
from .sdk import read_intrinsics
from .settings import CameraSettings

PREFERRED_SIZES = ((848, 480), (640, 480))
PREFERRED_RATE = 30
USB2_RATE = 15  # the SDK's default on that link
USB2_BYTES_PER_SECOND = 30e6  # the reliable throughput; both streams at 640x480 and 30 fps need 37e6
WIRE_BYTES_PER_PIXEL = 2  # Z16 and YUYV alike
FORMAT_VERSION = 1


class Mode(NamedTuple):
    """A video stream that a sensor offers."""

    sensor_index: int
    sensor: Any
    profile: Any
    size: tuple[int, int]
    rate: int

    def __str__(self) -> str:
        return f"{self.size[0]}x{self.size[1]} at {self.rate}"


def list_usable_modes(device: Device) -> dict[str, list[Mode]]:
    """Returns the colour and depth modes. They are grouped by stream type, since a D405 has no colour sensor."""
    modes = [
        Mode(index, sensor, video, (video.width(), video.height()), video.fps() or PREFERRED_RATE)
        for index, sensor in enumerate(device.handle.query_sensors())
        for profile in sensor.get_stream_profiles()
        if profile.is_video_stream_profile() and (video := profile.as_video_stream_profile()) is not None
    ]

    def filter_modes(stream: str, formats: Iterable[str]) -> list[Mode]:
        matches = [mode for mode in modes if mode.profile.stream_type().name == stream]
        return [mode for name in formats for mode in matches if mode.profile.format().name == name]

    return {"colour": filter_modes("color", COLOUR_FORMATS), "depth": filter_modes("depth", ["z16"])}


def group_rates_by_size(modes: Iterable[Mode]) -> dict[str, list[int]]:
    rates = defaultdict(list)
    for (width, height), rate in sorted({(mode.size, mode.rate) for mode in modes}, reverse=True):
        rates[f"{width}x{height}"].append(rate)
    return dict(rates)


def choose_modes(device: Device, settings: CameraSettings) -> tuple[Mode, Mode]:
    """Returns the colour and depth modes that match `settings` and are nearest to the preferred rate, then size."""
    stream_modes = list_usable_modes(device)
    for stream, modes in stream_modes.items():
        if not modes:
            raise CameraUnavailableError(  # the SDK lists a camera before all of its sensors have been enumerated
                f"Camera {device.serial} offers no {stream} stream in a supported format. "
                f"Saliency needs both colour and depth.{device.link_hint}"
            )
    colours, depths = (
        [mode for mode in stream_modes[stream] if size in (None, mode.size) and settings.fps in (None, mode.rate)]
        for stream, size in (("colour", settings.resolution), ("depth", settings.depth_resolution))
    )
    candidates = [
        (colour, depth)
        for colour, depth in product(colours, depths)
        # A D405's one sensor has one size and one rate.
        if colour.sensor_index != depth.sensor_index or (colour.size, colour.rate) == (depth.size, depth.rate)
    ]
    if not candidates:
        listing = " ".join(f"Its {stream} modes are {_format_modes(modes)}." for stream, modes in stream_modes.items())
        raise SaliencyError(f"Camera {device.serial} does not offer {settings.mode}.{device.link_hint} {listing}")
    return min(candidates, key=lambda modes: _compute_mode_cost(modes, device.is_usb2 and not settings.fps))


def read_rig(device: Device, colour: Mode, depth: Mode) -> Rig:
    try:
        pose = depth.profile.get_extrinsics_to(colour.profile)
        cameras = read_intrinsics(colour.profile), read_intrinsics(depth.profile)
    except RuntimeError as error:
        raise CameraUnavailableError(
            f"Camera {device.serial} reports no calibration for this mode ({error}). "
            "Choose another `resolution`, or pass `calibration`."
        ) from error
    return Rig.from_pose(*cameras, build_pose_from_columns(pose.rotation, pose.translation))


def _compute_mode_cost(modes: tuple[Mode, Mode], limits_bandwidth: bool) -> tuple[float, ...]:
    colour, depth = modes
    is_same_size = colour.size == depth.size
    is_preferred = is_same_size and colour.size in PREFERRED_SIZES
    rank = PREFERRED_SIZES.index(colour.size) if is_preferred else len(PREFERRED_SIZES)
    area = sum(abs(math.prod(mode.size) - math.prod(PREFERRED_SIZES[0])) for mode in modes)
    bandwidth = sum(math.prod(mode.size) for mode in modes) * WIRE_BYTES_PER_PIXEL * PREFERRED_RATE
    preferred_rate = USB2_RATE if limits_bandwidth and bandwidth > USB2_BYTES_PER_SECOND else PREFERRED_RATE
    return colour.rate != depth.rate, abs(colour.rate - preferred_rate), rank, not is_same_size, area


def _format_modes(modes: list[Mode]) -> str:
    return ", ".join(f"{size} at {'/'.join(map(str, rates))}" for size, rates in group_rates_by_size(modes).items())


def describe_device(device: Device) -> dict[str, Any]:
    modes_by_stream = list_usable_modes(device)
    return {
        "serial": device.serial,
        "model": device.model,
        "firmware": device.firmware,
        "usb": device.usb,
        "held_by": device.list_holders(),
        "colour_formats": list(dict.fromkeys(mode.profile.format().name for mode in modes_by_stream["colour"])),
        "modes": {stream: group_rates_by_size(modes) for stream, modes in modes_by_stream.items()},
    }


def format_device(device: Device) -> str:
    description = describe_device(device)
    lines = [f"{device.model or 'Camera'}: `rgbd-saliency stream --camera realsense:{device.serial}`"]
    lines.append(f"  Firmware {device.firmware or 'unknown'}, USB {device.usb or 'unknown'}.{device.link_hint}")
    if description["held_by"]:
        lines.append(f"  In use by {' and '.join(description['held_by'])}.")
    with suppress(SaliencyError):  # it lacks a stream, as the list below shows
        lines.append("  By default: colour {}, depth {}.".format(*choose_modes(device, CameraSettings())))
    for stream, formats in (("colour", description["colour_formats"]), ("depth", ["z16"])):
        sizes = description["modes"][stream]
        lines.append(f"  {stream.title()} ({', '.join(formats).upper()})" if sizes else f"  No {stream} stream.")
        lines += [f"    {size:>9}  {', '.join(map(str, rates))} fps" for size, rates in sizes.items()]
    return "\n".join(lines)
