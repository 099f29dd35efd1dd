"""The options that name a source and configure it."""

from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

from ..support.defaults import MAX_SKEW
from ..support.urls import is_url
from .messages import convert_parameters
from .options import parse_size

if TYPE_CHECKING:
    from ..stream import Source

Preset = Literal["default", "hand", "high-accuracy", "high-density", "medium-density"]


def _create_option(group: str, text: str, *names: str, metavar: str | None = None, **limits: Any) -> Any:
    return Option(*names, help=text, metavar=metavar, rich_help_panel=group, show_default=False, **limits)


@dataclass(frozen=True)
class SourceOptions:
    camera: Annotated[
        list[str] | None,
        _create_option(
            "Source",
            "realsense, realsense:SERIAL, demo, a webcam such as 0 or /dev/video0, or a URL. Repeat for several.",
            metavar="NAME",
        ),
    ] = None
    input: Annotated[
        str | None, _create_option("Source", "A video file or stream, without depth.", metavar="FILE|URL")
    ] = None
    bag: Annotated[
        Path | None,
        _create_option("Source", "An SDK or ROS recording: .bag, .db3, .mcap or a directory.", metavar="FILE"),
    ] = None
    images: Annotated[
        Path | None, _create_option("Source", "A directory of colour and depth files.", metavar="DIR")
    ] = None
    calibration: Annotated[
        list[Path] | None,
        _create_option(
            "Source",
            "A calibration in our format, or another tool's or dataset's. Repeat if each camera has one.",
            metavar="FILE",
        ),
    ] = None
    max_skew: Annotated[
        float,
        _create_option(
            "Source",
            f"The largest time offset at which depth is paired with colour. [{MAX_SKEW}]",
            metavar="SECONDS",
            min=0,
        ),
    ] = MAX_SKEW

    resolution: Annotated[
        str | None,
        _create_option(
            "Camera", "The size of colour, and of depth if supported. [848x480, else 640x480]", metavar="WxH"
        ),
    ] = None
    depth_resolution: Annotated[str | None, _create_option("Camera", "The size of depth.", metavar="WxH")] = None
    fps: Annotated[int | None, _create_option("Camera", "The frame rate. [30, or 15 on USB 2]", metavar="N", min=1)] = (
        None
    )
    exposure: Annotated[
        str | None, _create_option("Camera", "The colour exposure, in milliseconds.", metavar="MS|auto")
    ] = None
    depth_exposure: Annotated[
        str | None, _create_option("Camera", "The depth exposure, in milliseconds.", metavar="MS|auto")
    ] = None
    emitter: Annotated[bool | None, _create_option("Camera", "The infrared pattern projector.")] = None
    preset: Annotated[
        Preset | None,
        _create_option("Camera", "default, hand, high-accuracy, high-density or medium-density.", metavar="NAME"),
    ] = None
    filter: Annotated[
        list[str] | None,
        _create_option(
            "Camera", "decimation, threshold, spatial, temporal or hole-filling. Repeatable.", metavar="NAME"
        ),
    ] = None
    warm_up: Annotated[
        float,
        _create_option("Camera", "The time skipped while exposure settles. [0.5]", metavar="SECONDS", min=0, max=60),
    ] = 0.5
    wait: Annotated[bool, _create_option("Camera", "Wait for a camera that is absent or busy.", "--wait")] = False
    give_up: Annotated[
        float | None,
        _create_option("Camera", "Fail once a camera is lost for this long. [never]", metavar="SECONDS", min=0),
    ] = None

    start: Annotated[str, _create_option("Replay", "A frame index, or a time such as 2.5s or 1:30.", metavar="AT")] = (
        "0"
    )
    end: Annotated[str | None, _create_option("Replay", "Stop before this frame or time.", metavar="AT")] = None
    stride: Annotated[int, _create_option("Replay", "Take every Nth frame.", metavar="N", min=1)] = 1
    loop: Annotated[bool, _create_option("Replay", "Start again at the end.", "--loop")] = False
    depth_scale: Annotated[
        float | None, _create_option("Replay", "Metres per unit of depth.", metavar="METRES", min=1e-9)
    ] = None
    colour_topic: Annotated[str | None, _create_option("Replay", "The colour topic of a ROS bag.", metavar="TOPIC")] = (
        None
    )
    depth_topic: Annotated[str | None, _create_option("Replay", "The depth topic of a ROS bag.", metavar="TOPIC")] = (
        None
    )

    def __post_init__(self) -> None:
        if bool(self.camera) + sum(source is not None for source in (self.bag, self.images, self.input)) != 1:
            raise BadParameter(
                "Name one source: --camera realsense, --camera demo, --camera 0, --bag FILE, --images DIR "
                "or --input FILE|URL."
            )
        if is_url(self.bag) or is_url(self.images):
            raise BadParameter("--bag and --images take local paths. Pass a video's URL as --input.")
        if all(map(is_url, self.camera or [])):
            self._reject_options("resolution fps", "a local camera")
        if self.camera:
            self._reject_options("start end stride loop", "--bag, --images and --input")
        if self.camera or self.input is not None:
            self._reject_options("depth_scale", "--bag and --images")
        if not any(name.startswith("realsense") for name in self.camera or []):
            self._reject_options("depth_resolution exposure depth_exposure emitter preset filter", "a RealSense camera")
        if self.bag is None:
            self._reject_options("colour_topic depth_topic", "--bag")
        if self.calibration and len(self.camera or []) > 1:
            raise BadParameter(
                "It applies to one camera. Omit it to use each camera's factory calibration.",
                param_hint="--calibration",
            )

    def _reject_options(self, names: str, source_kind: str) -> None:
        for field in fields(self):
            if field.name in names.split() and getattr(self, field.name) not in (field.default, []):
                raise BadParameter(f"It applies only to {source_kind}.", param_hint=f"--{field.name.replace('_', '-')}")

    def open(self) -> list["Source"]:
        from .. import stream as api  # each of its attributes is imported when it is first read
        from ..stream.sources import open_cameras, open_video
        from ..support.errors import InputError

        try:
            excerpt = api.Excerpt(self.start, self.end, self.stride, self.loop)
            sizes = [text and parse_size(text) for text in (self.resolution, self.depth_resolution)]
            exposures = [_parse_exposure(text) for text in (self.exposure, self.depth_exposure)]
            arguments: Any = (*sizes, self.fps, *exposures, self.emitter, self.preset, self.filter or (), self.warm_up)
            settings = api.CameraSettings(*arguments)
        except InputError as error:
            raise BadParameter(convert_parameters(str(error))) from error
        shared_options: Any = {
            "calibration": api.read_calibration(*self.calibration) if self.calibration else None,
            "max_skew": self.max_skew,
        }
        if self.camera:
            return open_cameras(self.camera, settings, wait=self.wait, give_up=self.give_up, **shared_options)
        if self.input is not None:
            _validate_input(self.input)
            return [open_video(self.input, excerpt, shared_options["calibration"], self.wait, self.give_up)]
        shared_options |= {"excerpt": excerpt, "depth_scale": self.depth_scale}
        if self.bag:
            topics: Any = {"colour_topic": self.colour_topic, "depth_topic": self.depth_topic}
            return [api.Recording(self.bag, **topics, **shared_options)]
        return [api.ImageFolder(self.images or "", **shared_options)]


def _validate_input(location: str) -> None:
    from ..stream.sources.bags.parts import CONTAINER_SUFFIXES, get_container_suffix

    if is_url(location):
        return
    if (path := Path(location)).is_dir() or get_container_suffix(path) in CONTAINER_SUFFIXES:
        raise BadParameter("Pass a recording as --bag, and an image directory as --images.", param_hint="--input")
    if location.startswith("/dev/video"):
        raise BadParameter("Pass a webcam as --camera.", param_hint="--input")


def _parse_exposure(text: str | None) -> float | str | None:
    try:
        return float(text or "")
    except ValueError:
        return text
