"""Creates and serialises ROS 2 messages without ROS. Their definitions are the same in Humble and later."""

from functools import cache
from typing import Any

from ..calibration.pose import Pose
from ..calibration.rig import Vector
from ..stream.sources.bags.messages import load_message_types
from ..support.errors import InputError

MAX_STAMP_NS = 2**31 * 10**9
VISION_TYPES = {
    "ObjectHypothesis": "string class_id\nfloat64 score",
    "ObjectHypothesisWithPose": "vision_msgs/ObjectHypothesis hypothesis\ngeometry_msgs/PoseWithCovariance pose",
    "BoundingBox3D": "geometry_msgs/Pose center\ngeometry_msgs/Vector3 size",
    "Detection3D": "std_msgs/Header header\nvision_msgs/ObjectHypothesisWithPose[] results\n"
    "vision_msgs/BoundingBox3D bbox\nstring id",
    "Detection3DArray": "std_msgs/Header header\nvision_msgs/Detection3D[] detections",
}


@cache
def load_type_store() -> Any:
    from rosbags.typesys import get_types_from_msg

    store = load_message_types(False)
    for name, definition in VISION_TYPES.items():
        store.register(get_types_from_msg(definition, f"vision_msgs/msg/{name}"))
    return store


@cache
def get_message_class(type_name: str) -> Any:
    """`type_name` is like std_msgs/Header."""
    return load_type_store().types[type_name.replace("/", "/msg/")]


def create_message(type_name: str, *values: Any, **fields: Any) -> Any:
    return get_message_class(type_name)(*values, **fields)


def serialise_message(message: Any) -> memoryview:
    return load_type_store().serialize_cdr(message, message.__msgtype__)


def create_header(stamp_ns: int, frame_id: str) -> Any:
    if not 0 <= stamp_ns < MAX_STAMP_NS:
        raise InputError(f"A ROS header cannot hold the timestamp {stamp_ns / 1e9:g} s. Use seconds from 0 to 2^31.")
    stamp = create_message("builtin_interfaces/Time", *divmod(stamp_ns, 10**9))
    return create_message("std_msgs/Header", stamp, frame_id)


def create_vector(vector: Vector) -> Any:
    return create_message("geometry_msgs/Vector3", *vector)


def create_pose(pose: Pose) -> Any:
    position = create_message("geometry_msgs/Point", *pose.position)
    return create_message("geometry_msgs/Pose", position, create_message("geometry_msgs/Quaternion", *pose.quaternion))


def create_transforms(header: Any, child_frame_id: str, pose: Pose) -> Any:
    """A TFMessage with one transform. `pose` is the child's pose in the frame of `header`."""
    rotation = create_message("geometry_msgs/Quaternion", *pose.quaternion)
    transform = create_message("geometry_msgs/Transform", create_vector(pose.position), rotation)
    stamped = create_message("geometry_msgs/TransformStamped", header, child_frame_id, transform)
    return create_message("tf2_msgs/TFMessage", [stamped])
