"""A camera's sensor options and the SDK's depth filters."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass
from typing import Any, Literal

from ....support.errors import InputError
from .sdk import load_sdk

PRESETS = ("default", "hand", "high-accuracy", "high-density", "medium-density")
STEREO_UNITS_PER_MS = 1000  # the depth sensor counts exposure in microseconds
COLOUR_UNITS_PER_MS = 10  # a colour sensor, like any UVC camera, counts it in tenths of a millisecond
# The order that the SDK recommends. The spatial and temporal filters operate on disparity.
FILTER_ORDER = ("decimation", "threshold", "to-disparity", "spatial", "temporal", "to-depth", "hole-filling")
FILTERS = [name for name in FILTER_ORDER if not name.startswith("to-")]

Exposure = float | Literal["auto"] | None


@dataclass(frozen=True)
class CameraSettings:
    """The configuration of a RealSense camera. An option that is None keeps the camera's current value.

    Attributes:
        resolution: The colour (width, height) in pixels. It also applies to depth if the camera supports that.
        depth_resolution: The depth (width, height) in pixels.
        fps: The frame rate of both streams.
        exposure: The colour exposure in milliseconds, or "auto".
        depth_exposure: The depth exposure in milliseconds, or "auto".
        emitter: Whether the infrared projector is on.
        preset: The depth preset: default, hand, high-accuracy, high-density or medium-density.
        filters: SDK depth filters, such as "spatial" or "spatial:filter_magnitude=3,holes_fill=2".
        warm_up: The seconds of frames to skip while automatic exposure converges.

    Raises:
        InputError: An exposure or the preset is invalid.
    """

    resolution: tuple[int, int] | None = None
    depth_resolution: tuple[int, int] | None = None
    fps: int | None = None
    exposure: Exposure = None
    depth_exposure: Exposure = None
    emitter: bool | None = None
    preset: str | None = None
    filters: Sequence[str] = ()
    warm_up: float = 0.5

    def __post_init__(self) -> None:
        for name in ("resolution", "depth_resolution"):
            object.__setattr__(self, name, getattr(self, name) and tuple(getattr(self, name)))
        for name, value in (("exposure", self.exposure), ("depth_exposure", self.depth_exposure)):
            if value not in (None, "auto") and not (isinstance(value, int | float) and 0 < value < math.inf):
                raise InputError(f"`{name}` is {value}. Pass a positive number of milliseconds, or auto.")
        if self.preset not in (None, *PRESETS):
            raise InputError(f"`preset` is {self.preset}. Choose from {', '.join(PRESETS)}.")

    @property
    def mode(self) -> str:
        sizes = ((self.resolution, "colour"), (self.depth_resolution, "depth"))
        streams = " with ".join(f"{size[0]}x{size[1]} {stream}" for size, stream in sizes if size)
        return (streams or "colour with depth") + (f" at {self.fps} fps" if self.fps else "")

    def get_colour_period(self, rate: int, is_shared_sensor: bool) -> float:
        """Returns the seconds between colour frames. A fixed exposure longer than the frame period lowers the rate."""
        exposure = self.depth_exposure if is_shared_sensor and self.exposure is None else self.exposure
        return max(1 / rate, exposure / 1000 if isinstance(exposure, int | float) else 0)

    def apply_options(self, colour_sensor: Any, depth_sensor: Any, is_shared_sensor: bool, cleanup: ExitStack) -> None:
        """A camera keeps its options until it loses power, so `cleanup` restores the exposures and the emitter."""
        if self.preset:  # first, since it also sets the other options
            value = getattr(load_sdk().rs400_visual_preset, self.preset.replace("-", "_"))
            previous_scale = get_depth_scale(depth_sensor)
            set_option(depth_sensor, "visual_preset", int(value), "`preset`")
            # A preset can reset the depth units. Before SDK 2.59.2, frames keep the old ones until the option is set.
            if (scale := get_depth_scale(depth_sensor)) != previous_scale:
                depth_sensor.set_option(load_sdk().option.depth_units, scale)
        if self.exposure in (None, "auto"):
            _disable_exposure_priority(colour_sensor, cleanup)
        if self.emitter is not None:
            _restore_on_exit(cleanup, depth_sensor, "emitter_enabled")
            set_option(depth_sensor, "emitter_enabled", self.emitter, "`emitter`")
        colour_units = STEREO_UNITS_PER_MS if is_shared_sensor else COLOUR_UNITS_PER_MS
        for sensor, exposure, units, label in (
            (depth_sensor, self.depth_exposure, STEREO_UNITS_PER_MS, "`depth_exposure`"),
            (colour_sensor, self.exposure, colour_units, "`exposure`"),
        ):
            if exposure is not None:
                _restore_on_exit(cleanup, sensor, "exposure", "enable_auto_exposure")
                set_option(sensor, "enable_auto_exposure", exposure == "auto", label)
                if exposure != "auto":
                    set_option(sensor, "exposure", round(float(exposure) * units), label, units)


def set_option(target: Any, name: str, value: float, label: str, units: float = 1) -> None:
    """Sets an option of a sensor or filter. Errors name `label`, one unit of which is `units` SDK units."""
    option = getattr(load_sdk().option, name)
    if option not in target.get_supported_options():
        hint = " Presets need advanced mode, which the RealSense Viewer turns on." * (name == "visual_preset")
        raise InputError(f"This camera does not support {label}. Omit it.{hint}")
    limits = target.get_option_range(option)
    if not limits.min <= value <= limits.max:
        minimum, maximum = limits.min / units, limits.max / units
        raise InputError(f"{label} is {value / units:g}. Choose from {minimum:g} to {maximum:g}.")
    target.set_option(option, float(value))


def get_depth_scale(sensor: Any) -> float | None:
    option = load_sdk().option.depth_units
    return sensor.get_option(option) if sensor.supports(option) else None


def _disable_exposure_priority(sensor: Any, cleanup: ExitStack) -> None:
    """With `auto_exposure_priority` on, automatic exposure lowers the colour frame rate in dim light."""
    option = load_sdk().option.auto_exposure_priority
    with suppress(RuntimeError):  # the user did not request it, so a driver that rejects it must not stop the stream
        if sensor.supports(option) and sensor.get_option(option):
            _restore_on_exit(cleanup, sensor, option.name)
            sensor.set_option(option, 0)


def _restore_on_exit(cleanup: ExitStack, sensor: Any, *names: str) -> None:
    """Restores the current option values in the order of `names`. An ExitStack runs its callbacks in reverse."""
    for name in reversed(names):
        if sensor.supports(option := getattr(load_sdk().option, name)):
            cleanup.callback(call_if_connected, sensor.set_option, option, sensor.get_option(option))


def call_if_connected(function: Callable[..., None], *arguments: Any) -> None:
    with suppress(RuntimeError):  # the SDK's error for a disconnected camera
        function(*arguments)


def create_filters(specifications: Sequence[str]) -> list[Any]:
    """Each specification is `name` or `name:option=value,...`. The filters are returned in FILTER_ORDER."""
    sdk, blocks = load_sdk(), {}
    for specification in [specifications] if isinstance(specifications, str) else specifications:
        name, _, options = specification.lower().partition(":")
        name = name.replace("_", "-")
        if name not in FILTERS:
            raise InputError(f"There is no depth filter '{name}'. Choose from {', '.join(FILTERS)}.")
        blocks[name] = getattr(sdk, f"{name.replace('-', '_')}_filter")()
        for setting in filter(None, options.split(",")):
            _configure_filter(blocks[name], name, setting)
    if blocks.keys() & {"spatial", "temporal"}:
        blocks |= {"to-disparity": sdk.disparity_transform(True), "to-depth": sdk.disparity_transform(False)}
    return [blocks[name] for name in FILTER_ORDER if name in blocks]


def _configure_filter(block: Any, name: str, setting: str) -> None:
    supported = (option.name for option in block.get_supported_options())
    option_names = [option for option in supported if not option.startswith(("stream_", "frames_"))]
    option, _, text = setting.partition("=")
    try:
        value = float(text)
        option_names.index(option)
    except ValueError:
        raise InputError(
            f"The {name} filter has no setting '{setting}'. Write OPTION=NUMBER, with one of {', '.join(option_names)}."
        ) from None
    set_option(block, option, value, option)
