"""A camera built on the RealSense SDK's software device, so that benchmarks and tests run the real SDK code."""

import itertools
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from ..calibration.rig import Intrinsics, Rig
from ..stream.sources.realsense.sdk import load_sdk, retain_until_exit

PIXEL_BYTES = {"z16": 2, "rgb8": 3, "bgr8": 3, "rgba8": 4, "bgra8": 4, "yuyv": 2, "uyvy": 2}


def synchronise_pairs(pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> Iterator[tuple[str, np.ndarray, int]]:
    """Yields the `push` arguments for simultaneously captured (colour, depth) pairs."""
    for number, (rgb, depth) in enumerate(pairs):
        yield "depth", depth, number
        yield "color", rgb, number


def convert_to_sdk_intrinsics(camera: Intrinsics) -> Any:
    sdk = load_sdk()
    intrinsics = sdk.intrinsics()
    for field in ("width", "height", "fx", "fy", "ppx", "ppy"):
        setattr(intrinsics, field, getattr(camera, field))
    intrinsics.model, intrinsics.coeffs = getattr(sdk.distortion, camera.distortion), camera.coefficients
    return intrinsics


class SoftwareCamera:
    """With `one_sensor`, the depth sensor also serves colour, as a D405's does.

    The device owns an SDK context, so it is retained until the process exits unless `is_retained` is false.
    """

    def __init__(
        self,
        rig: Rig,
        depth_scale: float = 0.001,
        colour_format: str = "rgb8",
        one_sensor: bool = False,
        is_retained: bool = True,
    ) -> None:
        self.sdk = sdk = load_sdk()
        self.device = retain_until_exit(sdk.software_device()) if is_retained else sdk.software_device()
        self.depth_scale = depth_scale
        depth_sensor = self.device.add_sensor("Stereo Module")
        colour_sensor = depth_sensor if one_sensor else self.device.add_sensor("RGB Camera")
        depth_sensor.add_read_only_option(sdk.option.depth_units, depth_scale)
        self.sensors = {"depth": depth_sensor, "color": colour_sensor}
        self.profiles = self.add_modes(rig, 30, colour_format)

    def add_modes(self, rig: Rig, rate: int, colour_format: str = "rgb8") -> dict[str, Any]:
        profiles = {
            "depth": self._add_stream("depth", "z16", rig.depth, rate),
            "color": self._add_stream("color", colour_format, rig.colour, rate),
        }
        pose = self.sdk.extrinsics()
        pose.rotation, pose.translation = np.ravel(rig.rotation, order="F").tolist(), list(rig.translation)
        profiles["depth"].register_extrinsics_to(profiles["color"], pose)
        return profiles

    def _add_stream(self, stream_type: str, pixel_format: str, camera: Intrinsics, rate: int) -> Any:
        sdk = self.sdk
        stream = sdk.video_stream()
        stream.type, stream.fmt = getattr(sdk.stream, stream_type), getattr(sdk.format, pixel_format)
        stream.bpp, stream.uid, stream.fps = PIXEL_BYTES[pixel_format], int(stream.type), rate
        stream.width, stream.height, stream.intrinsics = camera.width, camera.height, convert_to_sdk_intrinsics(camera)
        # Without this the SDK derives a wrong rate, and its syncer splits pairs.
        self.sensors[stream_type].set_metadata(sdk.frame_metadata_value.actual_fps, rate * 1000)
        return self.sensors[stream_type].add_video_stream(stream, True).as_video_stream_profile()

    def get_timestamp(self, number: int) -> float:
        """Returns the timestamp of frame `number`, in milliseconds."""
        return 1000 + number * 1000 / 30

    def push(self, stream_type: str, image: np.ndarray, number: int, profile: Any = None) -> None:
        """Sends a "color" or "depth" image, with the timestamp of frame `number`."""
        frame = self.sdk.software_video_frame()
        frame.pixels, frame.stride, frame.bpp = image, image.strides[0], image.strides[1]
        frame.profile, frame.depth_units = profile or self.profiles[stream_type], self.depth_scale
        frame.frame_number, frame.timestamp = number, self.get_timestamp(number)
        frame.domain = self.sdk.timestamp_domain.hardware_clock
        self.sensors[stream_type].on_video_frame(frame)

    @contextmanager
    def start_sensors(self, receiver: Any) -> Iterator[None]:
        """Starts both sensors, delivering to a callback or a syncer."""
        sensors = list({id(sensor): sensor for sensor in self.sensors.values()}.values())
        for sensor in sensors:
            sensor.open([profile for name, profile in self.profiles.items() if self.sensors[name] is sensor])
            sensor.start(receiver)
        try:
            yield
        finally:
            for sensor in sensors:
                sensor.stop()
                sensor.close()

    def record(self, path: Path, pushes: Iterable[tuple], compressed: bool = True) -> Path:
        """Writes a file with the SDK's recorder. Each push is the arguments of `push`."""
        recorder = self.sdk.recorder(str(path), self.device, compressed)
        with self.start_sensors(lambda frame: None):
            for push in pushes:
                self.push(*push)
        del recorder
        return path

    def create_framesets(self, pairs: Iterable[tuple[np.ndarray, np.ndarray]]) -> list[Any]:
        """Converts each (colour, depth) pair to the frameset that `rs.align` takes."""
        syncer = self.sdk.syncer(10)
        framesets = []
        numbers = itertools.count()
        with self.start_sensors(syncer):
            for rgb, depth in pairs:
                frameset = None
                while frameset is None or frameset.size() < 2:  # the first frames arrive unpaired
                    number = next(numbers)
                    self.push("depth", depth, number)
                    self.push("color", rgb, number)
                    while polled := syncer.poll_for_frames():
                        frameset = polled
                frameset.keep()
                framesets.append(frameset)
        return framesets
