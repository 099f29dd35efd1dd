"""An object's own copy of its pixels, from which its mask and points are computed on access."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache

import cv2
import numpy as np

from ...calibration.align import align_depth
from ...calibration.depth import NO_READING, convert_to_metres
from ...calibration.lens import deproject
from ...calibration.pose import Pose
from ...calibration.rig import Intrinsics, Rig
from ...support.errors import SaliencyError
from ..frame import Frame
from .instances import Box, Instances

RAY_STEP = 8  # pixels between computed rays; distortion is smooth enough to interpolate the rest
WINDOW_MARGIN = 3  # depth pixels, for their footprints and for rounding
MIN_WINDOW_DEPTH = 0.05
CACHED_FRAME_COUNT = 4  # each sink may be at another frame
CORNER_INDICES = np.array([(0, 1), (2, 1), (0, 3), (2, 3)])  # of x and y in a `Box`


@lru_cache(8)
def compute_rays(camera: Intrinsics) -> tuple[np.ndarray, np.ndarray]:
    """x / z and y / z, each HxW float32."""
    # One more sample lies beyond each side, where resizing would repeat the last.
    offset = (RAY_STEP - 1) / 2
    sides = (np.arange(-1, side // RAY_STEP + 2) * RAY_STEP + offset for side in (camera.width, camera.height))
    coarse = deproject(camera, np.stack(np.meshgrid(*sides), axis=-1))
    x, y = (cv2.resize(coarse[..., axis], None, fx=RAY_STEP, fy=RAY_STEP) for axis in (0, 1))
    image = np.s_[RAY_STEP : RAY_STEP + camera.height, RAY_STEP : RAY_STEP + camera.width]
    return x[image], y[image]


def compute_depth_rays(camera: Intrinsics, rig: Rig | None, index: tuple) -> tuple[np.ndarray, float]:
    """The rays of the pixels at `index`, and an offset, so that a point is `ray * (reading + offset)`."""
    right, down = (image[index] for image in compute_rays(camera))
    rays = np.stack([right, down, np.ones_like(right)], axis=-1)
    if rig is None:
        return rays, 0.0
    axis = np.array(rig.rotation, np.float32)[:, 2]  # aligned readings still lie along the depth camera's axis
    return rays / (rays @ axis)[..., None], float(axis @ rig.translation)


@dataclass(eq=False, slots=True)
class FrameGeometry:
    """What the objects of one frame share. It has no full image."""

    shape: tuple[int, int]
    depth_shape: tuple[int, ...]
    depth_scale: float
    intrinsics: Intrinsics | None
    rig: Rig | None
    is_raw: bool  # whether the depth is in the view of the rig's depth camera
    camera_pose: Pose | None
    depth_crops: list[tuple[Box, np.ndarray]]  # of every object, if depth must be aligned or resized


@dataclass(eq=False, slots=True)
class ObjectPixels:
    """Crops of the label and depth images, so that a retained object keeps no pooled buffer alive."""

    frame: FrameGeometry
    box: Box
    label: int
    labels: np.ndarray
    depth: np.ndarray | None = None  # None without a reading
    depth_range: tuple[float, float] = (0.0, NO_READING)

    def compute_mask(self) -> np.ndarray:
        mask = np.zeros(self.frame.shape, bool)
        np.equal(self.labels, self.label, out=_crop_image(mask, self.box))
        return mask

    def compute_pixels(self) -> np.ndarray:
        rows, columns, _ = _select_readings(self)
        return np.column_stack([columns, rows])

    def compute_points(self) -> np.ndarray:
        frame = self.frame
        if self.depth is None:
            return np.empty((0, 3), np.float32)
        if frame.intrinsics is None:
            raise SaliencyError(
                "Points in metres need the colour camera's intrinsics. Pass `intrinsics` or `calibration`."
            )
        rows, columns, readings = _select_readings(self)
        rays, offset = compute_depth_rays(frame.intrinsics, frame.rig, (rows, columns))
        points = rays * (readings + np.float32(offset))[:, None]
        return frame.camera_pose.transform_points(points).astype(np.float32) if frame.camera_pose else points


@lru_cache(CACHED_FRAME_COUNT)
def _align_crops(frame: FrameGeometry) -> np.ndarray:
    """Metres in the colour image, valid within the objects' boxes. One alignment serves all objects of a frame."""
    depth = np.zeros(frame.depth_shape, frame.depth_crops[0][1].dtype)
    for window, crop in frame.depth_crops:
        _crop_image(depth, window)[:] = crop
    if frame.rig and frame.is_raw:
        return align_depth(depth, frame.rig, frame.depth_scale)
    return convert_to_metres(depth, frame.depth_scale, frame.shape)


@lru_cache(8)
def _select_readings(pixels: ObjectPixels) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Rows, columns and metres. A coloured cloud needs them twice."""
    frame, (near, far) = pixels.frame, pixels.depth_range
    if pixels.depth is None:
        return np.empty(0, np.intp), np.empty(0, np.intp), np.empty(0, np.float32)
    if frame.depth_crops:
        metres = _crop_image(_align_crops(frame), pixels.box)
    else:
        metres = convert_to_metres(pixels.depth, frame.depth_scale)
    rows, columns = np.nonzero((pixels.labels == pixels.label) & (metres > near) & (metres <= far))
    return rows + pixels.box[1], columns + pixels.box[0], metres[rows, columns]


def copy_pixels(
    instances: Instances, frame: Frame, has_readings: Sequence[bool], get_depth: Callable[[], np.ndarray]
) -> list[ObjectPixels]:
    """By label. Only depth in GPU memory is read with `get_depth`, since aligning it on a CPU is slow."""
    shape, boxes, depth = instances.labels.shape, instances.boxes, frame.depth
    is_raw = frame.rig is not None and not frame.rig.is_aligned
    if depth is None or not any(has_readings):
        depth = np.empty(shape, np.uint8)
    elif not isinstance(depth, np.ndarray):
        depth, is_raw = get_depth(), False
    geometry = FrameGeometry(
        shape, depth.shape, frame.depth_scale, frame.intrinsics, frame.rig, is_raw, frame.camera_pose, []
    )
    ranges = instances.depth_ranges or [(0.0, NO_READING)] * len(boxes)
    windows = boxes
    if frame.rig and is_raw:
        windows = _project_boxes(boxes, ranges, frame.rig)
    elif depth.shape != shape:
        windows = _enclose_points(
            np.array(boxes)[:, CORNER_INDICES] * np.divide(depth.shape, shape)[::-1], 1, depth.shape
        )
    objects = []
    for label, (box, window, depth_range) in enumerate(zip(boxes, windows, ranges, strict=True), 1):
        readings = _crop_image(depth, window).copy() if has_readings[label - 1] else None
        labels = _crop_image(instances.labels, box).copy()
        objects.append(ObjectPixels(geometry, box, label, labels, readings, depth_range))
        if readings is not None and (is_raw or depth.shape != shape):
            geometry.depth_crops.append((window, readings))
    return objects


def _crop_image(image: np.ndarray, box: Box) -> np.ndarray:
    return image[box[1] : box[3], box[0] : box[2]]


def _enclose_points(points: np.ndarray, margin: float, shape: tuple[int, ...]) -> list[Box]:
    """A box in an image of `shape` around each row of `points`."""
    sides = np.concatenate([points.min(axis=1) - margin, points.max(axis=1) + (margin + 1)], axis=1)
    return np.minimum(np.maximum(sides, 0), shape[::-1] * 2).astype(int).tolist()


def _project_boxes(boxes: list[Box], ranges: Sequence[tuple[float, float]], rig: Rig) -> list[Box]:
    """The windows of the raw depth image that can align to `boxes` at distances within `ranges`."""
    homography, parallax, margin = _compute_projection(rig)
    corners = np.array(boxes)[:, CORNER_INDICES] @ homography[:2] + homography[2]
    points = (corners[:, None] + parallax / np.maximum(ranges, MIN_WINDOW_DEPTH)[..., None, None]).reshape(-1, 8, 3)
    pixels = points[..., :2] / np.maximum(points[..., 2:], 1e-3)
    return _enclose_points(pixels, margin, (rig.depth.height, rig.depth.width))


@lru_cache(8)
def _compute_projection(rig: Rig) -> tuple[np.ndarray, np.ndarray, float]:
    """From colour to depth pixels as pinholes, with a margin in depth pixels that covers both lenses' distortion."""
    to_depth, margin = rig.depth.matrix @ np.transpose(rig.rotation), 0.0
    for camera in (rig.colour, rig.depth):
        pixels = np.stack(np.meshgrid(*(np.linspace(0, side, 17) for side in camera.size)), axis=-1)
        pinhole = (pixels - (camera.ppx, camera.ppy)) / (camera.fx, camera.fy)
        margin += float(np.abs(deproject(camera, pixels)[..., :2] - pinhole).max()) * max(rig.depth.fx, rig.depth.fy)
    margin = float(np.nan_to_num(margin, nan=np.inf))
    return (to_depth @ np.linalg.inv(rig.colour.matrix)).T, -to_depth @ rig.translation, WINDOW_MARGIN + 1.5 * margin
