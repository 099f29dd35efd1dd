"""RViz markers: each object's box and id, and the target."""

from typing import Any

import numpy as np

from ..calibration.pose import Pose
from ..calibration.rig import Vector
from ..stream.objects.overlay import STATE_COLOURS, get_colour
from ..stream.result import Result
from ..support.drawing import WHITE, Colour
from .message_types import create_message, create_pose, create_vector

CUBE, SPHERE, TEXT_VIEW_FACING = 1, 2, 9
ADD, DELETEALL = 0, 3
BOX_ALPHA = 0.35
MIN_SIDE_METRES = 0.001  # RViz rejects a scale of 0
TEXT_METRES, TARGET_METRES = 0.025, 0.03
ROBOT_UP, CAMERA_UP = np.array([0.0, 0.0, 1.0]), np.array([0.0, -1.0, 0.0])
NO_BYTES = np.empty(0, np.uint8)


def create_markers(result: Result, header: Any) -> Any:
    """The first marker deletes those of the previous frame."""
    markers = [_create_marker(header, "", 0, CUBE, Pose(), (1.0, 1.0, 1.0), WHITE, action=DELETEALL)]
    up = ROBOT_UP if result.camera_pose else CAMERA_UP
    for item in result.objects:
        if item.pose and item.size_m:
            colour, size = get_colour(item.id), np.maximum(item.size_m, MIN_SIDE_METRES)
            x, y, z = (item.pose.position + up * (abs(up @ item.pose.rotation) @ size / 2 + TEXT_METRES)).tolist()
            text_pose, text_size = Pose((x, y, z)), (0.0, 0.0, TEXT_METRES)
            markers += [
                _create_marker(header, "boxes", item.id, CUBE, item.pose, size.tolist(), colour, BOX_ALPHA),
                _create_marker(header, "ids", item.id, TEXT_VIEW_FACING, text_pose, text_size, colour),
            ]
    if (target := result.target) and target.position_m and target.state != "lost":
        size = TARGET_METRES, TARGET_METRES, TARGET_METRES
        markers += [
            _create_marker(header, "target", 0, SPHERE, Pose(target.position_m), size, STATE_COLOURS[target.state])
        ]
    return create_message("visualization_msgs/MarkerArray", markers)


def _create_marker(
    header: Any,
    namespace: str,
    marker_id: int,
    shape: int,
    pose: Pose,
    size: Vector,
    colour: Colour,
    alpha: float = 1.0,
    action: int = ADD,
) -> Any:
    return create_message(
        "visualization_msgs/Marker",
        header=header,
        ns=namespace,
        id=marker_id % 2**31,
        type=shape,
        action=action,
        pose=create_pose(pose),
        scale=create_vector(size),
        color=create_message("std_msgs/ColorRGBA", *(channel / 255 for channel in colour), alpha),
        lifetime=create_message("builtin_interfaces/Duration", 0, 0),
        frame_locked=False,
        points=[],
        colors=[],
        texture_resource="",
        texture=create_message("sensor_msgs/CompressedImage", header, "", NO_BYTES),
        uv_coordinates=[],
        text=str(marker_id) if shape == TEXT_VIEW_FACING else "",
        mesh_resource="",
        mesh_file=create_message("visualization_msgs/MeshFile", "", NO_BYTES),
        mesh_use_embedded_materials=False,
    )
