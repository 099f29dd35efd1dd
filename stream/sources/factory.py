"""Opens sources by name or path, and reads their calibration. Each source's module is imported on use."""

import itertools
from collections.abc import Iterable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any

from ...calibration.files import CalibrationArgument
from ...calibration.frames import find_frame_depth_scale
from ...calibration.rig import Intrinsics, Rig
from ...support.defaults import MAX_SKEW
from ...support.errors import InputError, SaliencyError
from ...support.files import sanitise_name
from ...support.urls import is_url
from ..frame import Frame
from .base import FrameIterable, Source
from .realsense.settings import CameraSettings
from .replay import Excerpt
from .video.locations import VIDEO_SUFFIXES, WEBCAM_NAME, resolve_device

SourceSpec = int | str | Path | Source
AnySource = SourceSpec | Sequence[SourceSpec] | Iterable[Frame]
DEPTH_SEARCH_FRAMES = 100


def open_sources(source: AnySource) -> list[Source]:
    """Accepts a camera's name or index, a path, a URL or a `Source`; a list of those; or iterable frames."""
    specs: Any = [source] if isinstance(source, SourceSpec) else source
    if not (isinstance(specs, list | tuple) and specs and all(isinstance(spec, SourceSpec) for spec in specs)):
        return [FrameIterable(specs)]
    cameras = iter(open_cameras([str(spec) for spec in specs if _is_camera(spec)]))
    return [next(cameras) if _is_camera(spec) else _open_location(spec) for spec in specs]


def open_cameras(
    names: Sequence[str],
    settings: CameraSettings | None = None,
    calibration: CalibrationArgument = None,
    max_skew: float = MAX_SKEW,
    **options: Any,
) -> list[Source]:
    """`options` are `wait` and `give_up`. Each "realsense" without a serial number is a different camera."""
    settings = settings or CameraSettings()
    for name in names:
        if not (name == "demo" or _is_realsense(name) or WEBCAM_NAME.fullmatch(name) or is_url(name)):
            raise SaliencyError(
                f"There is no camera '{name.rpartition('@')[2]}'. "  # a URL without its scheme may have a password
                "Choose realsense, realsense:SERIAL, demo, a webcam's index or device path, or a URL."
            )
    _reject_duplicates([resolve_device(name) for name in names if WEBCAM_NAME.fullmatch(name)])
    serials = iter(_assign_serials([name.partition(":")[2] or None for name in names if _is_realsense(name)]))

    def open_camera(name: str) -> Source:
        if name == "demo":
            from .demo.camera import DemoCamera

            return DemoCamera(settings.resolution or (640, 480), settings.fps or 30, calibration)
        if _is_realsense(name):
            from .realsense.camera import RealSenseCamera

            return RealSenseCamera(next(serials), max_skew, settings=settings, calibration=calibration, **options)
        if is_url(name):
            from .video.network import NetworkCamera

            return NetworkCamera(name, calibration=calibration, **options)
        from .video.webcam import Webcam

        return Webcam(name, settings.resolution, settings.fps, calibration=calibration, **options)

    return [open_camera(name) for name in names]


def open_video(
    location: str,
    excerpt: Excerpt | None = None,
    calibration: CalibrationArgument = None,
    wait: bool = False,
    give_up: float | None = None,
) -> Source:
    """Opens a video file, by its path or HTTP URL, or a live stream. `wait` and `give_up` apply to the latter."""
    from ..media.transport import ConnectionFailedError
    from .video.network import NetworkCamera
    from .video.replay import VideoReplay, is_video_file_url

    try:
        is_file = not is_url(location) or is_video_file_url(location)
    except ConnectionFailedError as error:
        if not wait:
            raise SaliencyError(f"{error} Check the URL, its credentials and the server.") from None
        is_file = False
    if is_file:
        return VideoReplay(location, excerpt=excerpt, calibration=calibration)
    if excerpt not in (None, Excerpt(), Excerpt("0")):
        raise InputError("`start`, `end`, `stride` and `loop` do not apply to a live stream. Omit them.")
    return NetworkCamera(location, calibration=calibration, wait=wait, give_up=give_up)


def assign_tags(sources: Sequence[Source]) -> list[str | None]:
    """A name for each source that is unique even within a file name. A single source gets None."""
    tags: dict[str, str | None] = {}
    for source in sources:
        candidates = itertools.chain([source.name], (f"{source.name}-{number}" for number in itertools.count(2)))
        tag = next(name for name in candidates if sanitise_name(name).lower() not in tags)
        tags[sanitise_name(tag).lower()] = tag
    return list(tags.values()) if len(sources) > 1 else [None]


def _is_realsense(name: str) -> bool:
    return name.partition(":")[0] == "realsense"


def _is_camera(spec: SourceSpec) -> bool:
    if isinstance(spec, Source | int):
        return isinstance(spec, int)
    if WEBCAM_NAME.fullmatch(str(spec)):  # it may also name a directory, or a file in /dev/shm
        is_device_path = str(spec).startswith(("/dev/video", "/dev/v4l/"))
        return is_device_path or (isinstance(spec, str) and spec.isdecimal() and not Path(spec).exists())
    return isinstance(spec, str) and (spec == "demo" or _is_realsense(spec))


def _open_location(source: Any) -> Source:
    if isinstance(source, Source):
        return source
    if is_url(source) or (Path(source).suffix.lower() in VIDEO_SUFFIXES and not Path(source).is_dir()):
        return open_video(str(source))
    from .bags.parts import is_bag_directory

    if Path(source).is_dir() and not is_bag_directory(Path(source)):
        from .images.folder import ImageFolder

        return ImageFolder(source)
    from .bags.recording import Recording

    return Recording(source)


def _reject_duplicates(names: Sequence[object]) -> None:
    if duplicates := [name for name in names if name is not None and names.count(name) > 1]:
        raise InputError(f"Camera {duplicates[0]} is named twice. Name each camera once.")


def _assign_serials(requested: list[str | None]) -> list[str | None]:
    _reject_duplicates(requested)
    if len(requested) < 2 or all(requested):
        return requested
    from .realsense.devices import list_devices

    available = [device.serial for device in list_devices()[0] if device.serial not in requested]
    if len(available) < requested.count(None):
        raise SaliencyError(
            f"{requested.count(None)} cameras were requested without a serial number, and {len(available)} found. "
            "Connect the others, or name each as realsense:SERIAL and pass `wait=True`."
        )
    return [serial or available.pop(0) for serial in requested]


def read_geometry(source: Source, is_filtered: bool) -> tuple[Rig | Intrinsics, float | None]:
    """The geometry and depth scale. A filter may change the depth intrinsics, so they are then read from a frame."""
    from .realsense.camera import RealSenseCamera

    if not source.has_depth:
        raise SaliencyError(f"{source.name} has only colour. Choose a source with depth.")
    if isinstance(source, RealSenseCamera) and source.rig and not is_filtered:
        return source.rig, source.depth_scale  # without streaming, which another program may be doing
    with closing(source.frames()) as frames:
        frame = next(
            (frame for frame in itertools.islice(frames, DEPTH_SEARCH_FRAMES) if frame.depth is not None), None
        )
    if frame is None:
        raise SaliencyError(f"The first frames of {source.name} have no depth. Increase `start` or `max_skew`.")
    if frame.intrinsics is None:
        raise SaliencyError(
            f"{source.name} has no calibration. Pass `calibration`, or run `rgbd-saliency calibrate solve`."
        )
    return frame.rig or frame.intrinsics, find_frame_depth_scale([frame])
