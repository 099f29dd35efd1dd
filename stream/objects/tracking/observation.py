"""One frame as the tracker observes it: its detections, its camera's pose, and the visibility of points."""

import math
from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np

from ....calibration.lens import compute_max_radius, deproject, project
from ....calibration.rig import Intrinsics, Vector
from ...frame import Frame
from ..instances import Instances
from ..salient_object import SalientObject

DEFAULT_DEPTH = 1000.0  # of an object without a reading: so far that only the camera's rotation moves it
MIN_DEPTH = 0.01
MIN_DEPTH_STEP = 0.04  # of the distance, between an object and its occluder
BORDER_FRACTION = 0.005  # of the image: a box this near its border continues outside it


class Interval(NamedTuple):
    """A box's extent along one axis, as x / z or y / z. The object may continue beyond a truncated end."""

    low: float
    high: float
    is_low_truncated: bool
    is_high_truncated: bool


class Extent(NamedTuple):
    """The size of an object's box, and the area of its mask, in metres."""

    width: float
    height: float
    area: float


class Detection(NamedTuple):
    """An object in normalised image coordinates, which are metres at a depth of 1 m."""

    x: Interval
    y: Interval
    area: float
    depth: float | None
    appearance: np.ndarray
    is_truncated: bool

    def compute_extent(self, z: float) -> Extent:
        return Extent((self.x.high - self.x.low) * z, (self.y.high - self.y.low) * z, self.area * z * z)

    def compute_centre(self) -> Vector:
        """In the camera's frame."""
        z = self.depth or DEFAULT_DEPTH
        return (self.x.low + self.x.high) * z / 2, (self.y.low + self.y.high) * z / 2, z


class Visibility(NamedTuple):
    """Fractions of a set of points. The others are in the image, but no reading or object decides their case."""

    occluded: float
    exposed: float
    outside: float


class Observation:
    """The world is the robot's frame if the frame has a camera pose, and else the camera's."""

    def __init__(
        self,
        objects: Sequence[SalientObject],
        instances: Instances,
        frame: Frame,
        appearances: np.ndarray,
        occlusions: Iterable[list[bool]],
    ) -> None:
        height, width = instances.labels.shape
        self.timestamp = frame.timestamp or 0.0
        self.camera = frame.intrinsics or Intrinsics.create_nominal(width, height)
        self.is_calibrated = frame.intrinsics is not None
        self.pose = frame.camera_pose
        self._rotation = self.pose.rotation.ravel().tolist() if self.pose else []
        self._instances, self.appearances = instances, appearances
        self.detections = self._create_detections(objects, appearances, occlusions) if objects else []

    def transform_to_camera(self, point: Vector) -> Vector:
        if self.pose is None:
            return point
        (a, b, c, d, e, f, g, h, i), origin = self._rotation, self.pose.position  # faster than NumPy for one point
        x, y, z = point[0] - origin[0], point[1] - origin[1], point[2] - origin[2]
        return a * x + d * y + g * z, b * x + e * y + h * z, c * x + f * y + i * z

    def transform_to_world(self, point: Vector) -> Vector:
        if self.pose is None:
            return point
        (a, b, c, d, e, f, g, h, i), (x0, y0, z0), (x, y, z) = self._rotation, self.pose.position, point
        return a * x + b * y + c * z + x0, d * x + e * y + f * z + y0, g * x + h * y + i * z + z0

    def measure_visibility(self, points: Sequence[Vector], has_depth: bool) -> Visibility:
        """Of `points` in the camera's frame. Without `has_depth`, only their directions are known."""
        grid_depth, grid_labels, camera = self._instances.grid_depth, self._instances.grid_labels, self.camera
        scale_y, scale_x = grid_depth.shape[0] / camera.height, grid_depth.shape[1] / camera.width
        occluded_count = exposed_count = inside_count = 0
        for (x, y), z in self._project_points(points):
            if not (0 <= x < camera.width and 0 <= y < camera.height):
                continue
            inside_count += 1
            cell = int(y * scale_y), int(x * scale_x)
            if has_depth and (reading := grid_depth.item(cell)) > 0:
                is_occluded = reading < (1 - MIN_DEPTH_STEP) * z
                occluded_count, exposed_count = occluded_count + is_occluded, exposed_count + (not is_occluded)
            elif grid_labels.item(cell):
                occluded_count += 1
        return Visibility(occluded_count / len(points), exposed_count / len(points), 1 - inside_count / len(points))

    def _project_points(self, points: Sequence[Vector]) -> list[tuple[Sequence[float], float]]:
        """The pixel and depth of each point that the lens can image."""
        camera = self.camera
        if camera.is_pinhole:
            visible = (point for point in points if point[2] > MIN_DEPTH)
            return [((camera.fx * x / z + camera.ppx, camera.fy * y / z + camera.ppy), z) for x, y, z in visible]
        visible = [point for point in points if math.hypot(*point[:2]) < compute_max_radius(camera) * point[2]]
        pixels = project(camera, np.reshape(visible, (-1, 3))).tolist()
        return [(pixel, point[2]) for pixel, point in zip(pixels, visible, strict=True)]

    def _create_detections(
        self, objects: Sequence[SalientObject], appearances: np.ndarray, occlusions: Iterable[list[bool]]
    ) -> list[Detection]:
        camera, detections = self.camera, []
        margin = BORDER_FRACTION * max(camera.size)
        rows = zip(objects, self._normalise_boxes(objects), occlusions, appearances, strict=True)
        for item, (left, top, right, bottom), occluded, appearance in rows:
            x0, y0, x1, y1 = item.box
            x = Interval(left, right, occluded[0] or x0 <= margin, occluded[2] or x1 >= camera.width - margin)
            y = Interval(top, bottom, occluded[1] or y0 <= margin, occluded[3] or y1 >= camera.height - margin)
            area = item.area / ((x1 - x0) * (y1 - y0)) * (right - left) * (bottom - top)
            detections.append(Detection(x, y, area, item.depth_m, appearance, x[2] or x[3] or y[2] or y[3]))
        return detections

    def _normalise_boxes(self, objects: Sequence[SalientObject]) -> list[list[float]]:
        camera = self.camera
        fx, fy, x, y = camera.fx, camera.fy, camera.ppx + 0.5, camera.ppy + 0.5
        corners = [item.box for item in objects]
        pinhole = [[(x0 - x) / fx, (y0 - y) / fy, (x1 - x) / fx, (y1 - y) / fy] for x0, y0, x1, y1 in corners]
        if camera.is_pinhole:
            return pinhole
        boxes = np.array(corners) - 0.5
        midpoints = np.repeat((boxes[:, None, :2] + boxes[:, None, 2:]) / 2, 4, axis=1)
        sides = np.s_[:, [0, 1, 2, 3], [0, 1, 0, 1]]
        midpoints[sides] = boxes
        undistorted = deproject(camera, midpoints)[sides]
        is_valid = (undistorted[:, 2:] > undistorted[:, :2]).all(axis=1, keepdims=True)  # a lens model may fold
        return np.where(is_valid, undistorted, pinhole).tolist()


def compute_colour_distance(first: np.ndarray, second: np.ndarray) -> float:
    """The Hellinger distance of two appearances: 0 if they are equal, and 1 if they share no colour."""
    return math.sqrt(max(1 - float(first.dot(second)), 0))


def blend_appearances(old: np.ndarray, new: np.ndarray, weight: float) -> np.ndarray:
    blended = old + np.float32(weight) * (new - old)
    return blended / np.float32(math.sqrt(blended.dot(blended)))
