"""The topics of a result and their messages, for both the node and the results bag."""

import json
from collections.abc import Callable
from decimal import Decimal
from typing import Any, NamedTuple

import numpy as np

from ..calibration.pose import Pose
from ..calibration.rig import Intrinsics
from ..stream.result import Result
from ..stream.sinks.clouds import copy_rows, get_point_colours
from .markers import create_markers
from .message_types import create_header, create_message, create_pose, create_transforms, create_vector

NODE_NAME = "saliency"
TF_TOPIC, STATIC_TF_TOPIC, TF_TYPE = "/tf", "/tf_static", "tf2_msgs/msg/TFMessage"
OPTICAL_FRAME, ROBOT_FRAME = "camera_color_optical_frame", "base_link"
# The pose of a body frame (x forward, z up) in an optical frame (z forward, y down).
BODY_POSE = Pose(quaternion=(0.5, -0.5, 0.5, 0.5))
ENCODINGS = {1: "mono8", 2: "mono16", 3: "rgb8", 4: "rgba8"}  # by bytes per pixel
# Lenses that ROS has a name for. The rest are Brown-Conrady variants, which realsense-ros also calls plumb_bob.
LENS_NAMES = {"kannala_brandt4": ("equidistant", 4), "ftheta": ("ftheta", 1)}
POINT = np.dtype([("position", "<f4", 3), ("bgra", "u1", 4), ("label", "<u4")])
FLOAT32, UINT32 = 7, 6  # constants of PointField
POINT_FIELDS = ("x", 0, FLOAT32), ("y", 4, FLOAT32), ("z", 8, FLOAT32), ("rgb", 12, FLOAT32), ("label", 16, UINT32)
UNKNOWN_COVARIANCE = np.zeros(36)
CLASS_ID = "object"


class Headers(NamedTuple):
    camera: Any  # of images
    scene: Any  # of positions


class Topic(NamedTuple):
    type_name: str
    create: Callable[[Result, Headers], Any]  # it returns None if the result has nothing for the topic


def get_stamp_ns(stamp_ns: int | None, timestamp: float) -> int:
    """Without `stamp_ns`, it converts the decimal digits of `timestamp`. Multiplying would add rounding errors."""
    return round(Decimal(str(float(timestamp))).scaleb(9)) if stamp_ns is None else stamp_ns


def create_headers(result: Result, robot_frame: str | None) -> Headers:
    """Positions are in `robot_frame` only if the result has a camera pose."""
    stamp_ns = get_stamp_ns(result.stamp_ns, result.timestamp)
    camera = create_header(stamp_ns, OPTICAL_FRAME if result.frame_id is None else result.frame_id)
    return Headers(camera, create_header(stamp_ns, robot_frame or ROBOT_FRAME) if result.camera_pose else camera)


def create_body_transform(headers: Headers, node_name: str) -> Any:
    """An upright frame for RViz. As a child of the optical frame, it cannot conflict with a robot's own tree."""
    return create_transforms(headers.camera, f"{node_name.replace('/', '_')}_link", BODY_POSE)


def create_image(header: Any, pixels: np.ndarray) -> Any:
    data, (height, width) = np.ascontiguousarray(pixels).reshape(-1).view(np.uint8), pixels.shape[:2]
    encoding = ENCODINGS[data.size // (height * width)]
    return create_message("sensor_msgs/Image", header, height, width, encoding, 0, data.size // height, data)


def create_camera_info(header: Any, camera: Intrinsics | None) -> Any:
    if camera is None:
        return None
    term_count = len(camera.coefficients)
    default_lens = "plumb_bob" if term_count == 5 else "rational_polynomial", term_count
    lens, term_count = LENS_NAMES.get(camera.distortion, default_lens)
    terms = np.array(camera.coefficients[:term_count]) * (camera.distortion != "none")
    matrices = camera.matrix.astype(float).ravel(), np.eye(3).ravel(), (camera.matrix @ np.eye(3, 4)).ravel()
    region = create_message("sensor_msgs/RegionOfInterest", 0, 0, 0, 0, False)
    size = camera.height, camera.width
    return create_message("sensor_msgs/CameraInfo", header, *size, lens, terms, *matrices, 0, 0, region)


def _create_detections(result: Result, headers: Headers) -> Any:
    detections = []
    for item in result.objects:
        if item.pose and item.size_m:
            pose = create_pose(item.pose)
            hypothesis = create_message(
                "vision_msgs/ObjectHypothesisWithPose",
                create_message("vision_msgs/ObjectHypothesis", CLASS_ID, item.score),
                create_message("geometry_msgs/PoseWithCovariance", pose, UNKNOWN_COVARIANCE),
            )
            box = create_message("vision_msgs/BoundingBox3D", pose, create_vector(item.size_m))
            detections.append(create_message("vision_msgs/Detection3D", headers.scene, [hypothesis], box, str(item.id)))
    return create_message("vision_msgs/Detection3DArray", headers.scene, detections)


def _create_cloud(result: Result, headers: Headers) -> Any:
    """In the layout of PCL's PointXYZRGBL, without its padding."""
    objects = [item for item in result.objects if item.position_m]
    positions = [item.points() for item in objects]
    points, start = np.empty(sum(map(len, positions)), POINT), 0
    for item, object_positions in zip(objects, positions, strict=True):
        part, start = points[start : start + len(object_positions)], start + len(object_positions)
        copy_rows(object_positions, part["position"])
        copy_rows(get_point_colours(result, item)[:, ::-1], part["bgra"])
        part["bgra"][:, 3], part["label"] = 255, item.id
    fields = [create_message("sensor_msgs/PointField", *field, 1) for field in POINT_FIELDS]
    layout = 1, len(points), fields, False, POINT.itemsize, points.nbytes
    return create_message("sensor_msgs/PointCloud2", headers.scene, *layout, points.view(np.uint8), True)


def _create_target_pose(result: Result, headers: Headers) -> Any:
    """A lost target has no message, so that a controller does not steer towards a stale position."""
    if not (target := result.target) or target.state == "lost" or target.position_m is None:
        return None
    poses = (item.pose for item in result.objects if item.id == target.id and item.pose)
    pose = Pose(target.position_m, next(poses, Pose()).quaternion)
    return create_message("geometry_msgs/PoseStamped", headers.scene, create_pose(pose))


def _create_target_state(result: Result, _: Headers) -> Any:
    return result.target and create_message("std_msgs/String", json.dumps(result.target.to_dict()))


def _create_camera_transform(result: Result, headers: Headers) -> Any:
    if result.camera_pose is None or headers.scene.frame_id == headers.camera.frame_id:
        return None
    return create_transforms(headers.scene, headers.camera.frame_id, result.camera_pose)


# In the order of publication, which puts small messages first. A name without a slash is private to the node.
TOPICS = {
    TF_TOPIC: Topic(TF_TYPE, _create_camera_transform),
    "camera_info": Topic(
        "sensor_msgs/msg/CameraInfo", lambda result, headers: create_camera_info(headers.camera, result.intrinsics)
    ),
    "target": Topic("geometry_msgs/msg/PoseStamped", _create_target_pose),
    "target_state": Topic("std_msgs/msg/String", _create_target_state),
    "detections": Topic("vision_msgs/msg/Detection3DArray", _create_detections),
    "markers": Topic(
        "visualization_msgs/msg/MarkerArray", lambda result, headers: create_markers(result, headers.scene)
    ),
    "mask": Topic("sensor_msgs/msg/Image", lambda result, headers: create_image(headers.camera, result.saliency)),
    "labels": Topic("sensor_msgs/msg/Image", lambda result, headers: create_image(headers.camera, result.labels)),
    "overlay": Topic("sensor_msgs/msg/Image", lambda result, headers: create_image(headers.camera, result.overlay)),
    "points": Topic("sensor_msgs/msg/PointCloud2", _create_cloud),
}
