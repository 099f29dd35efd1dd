"""One colour image with its depth, as a source delivers it."""

import math
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from ..calibration.align import check_raw_depth
from ..calibration.depth import NO_READING
from ..calibration.pose import Pose, validate_camera_pose
from ..calibration.rig import Intrinsics, Rig
from ..support.errors import InputError
from .memory.gpu_image import GpuImage, wrap_image

MAX_SIDE = 8192
ASPECT_TOLERANCE = 0.02
# Past these, a unit is probably wrong.
MAX_DEPTH_SCALE = 0.1
MIN_MEDIAN_METRES = 0.05
MAX_METRES = 100
MAX_DISTANT_FRACTION = 0.9  # of the readings beyond MAX_METRES; a rendered sky may fill most of an image
SAMPLING_STEP = 16
MIN_SAMPLE_COUNT = 100  # a small or sparse image is read in full


class AssumedDepthScale(float):
    """A default that the caller did not state. Unlike a stated scale, it never applies to float depth."""


DEFAULT_DEPTH_SCALE = AssumedDepthScale(0.001)


@dataclass
class Frame:
    """One colour image with its depth. An invalid field raises InputError.

    Attributes:
        rgb: HxWx3 uint8, in RGB order.
        depth: HxW uint16 units, float metres, uint8 relative nearness, or None. 0 and masked values are no reading.
            Without a `rig`, it is aligned to colour, at any size with the same aspect ratio.
        depth_scale: Metres per unit. It applies to float depth only if stated, and if that is not in metres already.
        rig: Both cameras' calibration, for depth as its own camera captured it.
        intrinsics: Those of the colour image. A `rig` supplies them.
        index: The source's frame index from 0. Without one, frames are counted on arrival.
        timestamp: The capture time in seconds. Without one, the time of arrival is used.
        clock: The name of the timestamp's clock.
        skew: The seconds between the colour and depth captures, or None if there was no depth to pair.
        name: The stem of the frame's file, which also names its mask.
        camera_pose: The colour camera's pose in the robot's frame, as a `Pose` or a 4x4 matrix.
        stamp_ns, frame_id: The exact stamp, in integer nanoseconds, and the frame of the colour image's ROS header.
    """

    rgb: np.ndarray
    depth: np.ndarray | None
    depth_scale: float = DEFAULT_DEPTH_SCALE
    rig: Rig | None = None
    intrinsics: Intrinsics | None = None
    index: int | None = None
    timestamp: float | None = None
    clock: str = "source"
    skew: float | None = 0.0
    name: str | None = None
    camera_pose: Pose | None = None
    stamp_ns: int | None = None
    frame_id: str | None = None

    def __post_init__(self) -> None:
        self.rgb = validate_rgb(wrap_image(self.rgb, "rgb"))
        if not 0 < self.depth_scale < math.inf:
            raise InputError(f"depth_scale is {self.depth_scale}. Pass metres per unit: 0.001 for millimetres.")
        if self.timestamp is not None and not math.isfinite(self.timestamp):
            raise InputError(f"timestamp is {self.timestamp}. Pass seconds, or None for the time of arrival.")
        if self.camera_pose is not None:
            self.camera_pose = validate_camera_pose(self.camera_pose)
        if self.rig is not None:
            self.intrinsics = self.rig.colour
        if self.intrinsics is not None:
            if not isinstance(self.intrinsics, Intrinsics):
                raise InputError("intrinsics has the wrong type. Pass Intrinsics(width, height, fx, fy, ppx, ppy).")
            self.intrinsics.check_image_size(self.rgb, "rgb")
        if self.depth is not None:
            self.depth = _validate_depth(wrap_image(self.depth, "depth"), self.depth_scale)
            if self.depth.dtype.kind == "f":
                self.depth = _convert_to_metres(self.depth, self.depth_scale)
            if self.rig is not None:
                check_raw_depth(self.depth, self.rig)
            else:
                hint = "Align depth to colour first, or give both cameras' calibration as `calibration`, or as a Rig."
                check_same_view(self.rgb, self.depth, "depth", hint)

    def map_images(self, convert: Callable[[np.ndarray], np.ndarray]) -> "Frame":
        """A copy with colour and depth passed through `convert`. It is not checked again."""
        frame = object.__new__(type(self))  # five times as fast as copy.copy
        vars(frame).update(vars(self))
        frame.rgb, frame.depth = convert(self.rgb), None if self.depth is None else convert(self.depth)
        return frame

    @property
    def has_distances(self) -> bool:
        return self.depth is not None and self.depth.dtype != np.uint8


def split_geometry(geometry: Rig | Intrinsics | None) -> tuple[Rig | None, Intrinsics | None]:
    """A source's geometry as a frame takes it."""
    return (geometry, None) if isinstance(geometry, Rig) else (None, geometry)


def _check_size(image: np.ndarray, name: str) -> None:
    height, width = image.shape[:2]
    if not (0 < height <= MAX_SIDE and 0 < width <= MAX_SIDE):
        raise InputError(f"{name} is {width}x{height}. Each side must be from 1 to {MAX_SIDE} pixels: resize it.")


def validate_rgb(rgb: np.ndarray, name: str = "rgb") -> np.ndarray:
    if rgb.ndim != 3 or rgb.shape[2] != 3 or rgb.dtype != np.uint8:
        raise InputError(f"{name} has shape {rgb.shape} and type {rgb.dtype}. Pass an HxWx3 uint8 array, in RGB order.")
    _check_size(rgb, name)
    return rgb


def _validate_depth(depth: np.ndarray, scale: float) -> np.ndarray:
    if depth.ndim == 3 and depth.shape[2] == 1:
        depth = depth[:, :, 0]
    if depth.ndim != 2 or not (depth.dtype in (np.uint16, np.uint8) or depth.dtype.kind == "f"):
        raise InputError(
            f"depth has shape {depth.shape} and type {depth.dtype}. "
            "Pass an HxW array of uint16 units, float metres or uint8 relative nearness."
        )
    _check_size(depth, "depth")
    if depth.dtype == np.uint16 and scale > MAX_DEPTH_SCALE:
        raise InputError(f"depth_scale is {scale}. Pass metres per unit: 0.001 for millimetres.")
    return depth


def _convert_to_metres(depth: np.ndarray, scale: float) -> np.ndarray:
    """Float depth as float32 metres. It is judged by the bulk of its readings, so that outliers have no effect."""
    is_on_gpu = isinstance(depth, GpuImage)
    if is_on_gpu and depth.dtype != np.float32:
        raise InputError(f"depth is {depth.dtype} on the GPU. Convert it to float32.")
    depth = depth if is_on_gpu else depth.astype(np.float32, copy=False)
    is_stated = not isinstance(scale, AssumedDepthScale)
    if is_stated and scale == 1:
        return depth
    if len(readings := _sample_readings(depth, SAMPLING_STEP)) < MIN_SAMPLE_COUNT:
        readings = _sample_readings(depth, 1)
    count = len(readings)
    # A camera's scale is often passed along with depth that is in metres already; applied, it would give millimetres.
    if is_stated and scale < 1 and 2 * np.count_nonzero(readings > MIN_MEDIAN_METRES / scale) > count:
        if is_on_gpu:
            raise InputError(f"depth is float on the GPU, in units of {scale:g} m. Multiply it by {scale:g} first.")
        return depth * np.float32(scale)
    if np.count_nonzero(readings > MAX_METRES) > MAX_DISTANT_FRACTION * count:
        raise InputError(
            f"depth is float, which means metres, but its median reading is {np.median(readings):.0f}. If that is "
            "millimetres, pass `depth_scale=0.001`. If it is metres, pass `depth_scale=1`."
        )
    return depth


def _sample_readings(depth: np.ndarray, step: int) -> np.ndarray:
    samples = np.asarray(depth[::step, ::step])
    return samples[(samples > 0) & (samples < NO_READING)]


def check_same_view(rgb: np.ndarray, other: np.ndarray, name: str, hint: str) -> None:
    (height, width), (other_height, other_width) = rgb.shape[:2], other.shape
    if abs(other_width * height / (other_height * width) - 1) > ASPECT_TOLERANCE:
        raise InputError(
            f"{name} is {other_width}x{other_height} and rgb is {width}x{height}, "
            f"so they cannot show the same view. {hint}"
        )
