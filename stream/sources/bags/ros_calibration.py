"""The calibration of a ROS camera, from its camera_info topics, tf and the names of its image topics."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from ....calibration.rig import Intrinsics, Rig
from ....support.errors import InputError, SaliencyError
from .camera_info import RosCamera, is_projection_copied, read_camera
from .message_store import MessageStore
from .messages import CAMERA_INFO
from .ros_extrinsics import TransformTree, read_extrinsics, reconcile_poses
from .ros_topics import RAW_DEPTH_NAME, SENSOR_IMAGE_NAME, ImageTopic, find_nearest_topics
from .streams import StoredCalibration, describe_missing_intrinsics

MAX_INFO_MESSAGES = 30  # a driver may publish zeros until it has loaded its calibration
MAX_RIGID_TF_MESSAGES = 1000


class MissingCalibrationError(SaliencyError):
    """Depth is not aligned to colour. The message lists the missing inputs of the alignment."""


def find_calibration(bag: MessageStore, colour: ImageTopic, depth: ImageTopic | None) -> StoredCalibration:
    if depth is None:
        camera, error = _find_camera(bag, _find_info_topics(bag, colour), colour, colour)
        return StoredCalibration(camera.intrinsics, camera.notices) if camera else describe_missing_intrinsics(error)
    colour_topics, depth_topics = _find_info_topics(bag, colour), _find_info_topics(bag, depth)
    if depth.is_registered:  # both camera_info topics then describe the colour camera
        colour_topics = depth_topics = colour_topics + depth_topics
    colour_camera, colour_error = _find_camera(bag, colour_topics, colour, colour)
    depth_camera, depth_error = _find_camera(bag, depth_topics, depth, colour)
    is_same_frame = colour.frame_id == depth.frame_id
    has_raw_name = depth.base_name.endswith(RAW_DEPTH_NAME)
    if depth.is_registered or (is_same_frame and not depth_camera and not has_raw_name):
        if colour_camera is None:
            return describe_missing_intrinsics(colour_error)
        if depth_camera is None or depth_camera.is_rectified == colour_camera.is_rectified:
            return StoredCalibration(colour_camera.intrinsics, colour_camera.notices)
        return _combine_cameras(colour_camera, depth_camera)
    is_same_view = colour_camera and depth_camera and _is_same_view(colour_camera.intrinsics, depth_camera.intrinsics)
    if colour_camera and depth_camera and is_same_frame and is_same_view:
        return _combine_cameras(colour_camera, depth_camera)
    topic_pose, tf_pose, moving_frame = read_extrinsics(bag, colour.name), None, None
    if colour.frame_id and depth.frame_id and not is_same_frame:
        tree = TransformTree(bag, colour.name)
        # A camera that publishes its extrinsics is rigid, so the rest of /tf need not be checked for motion.
        tf_pose = tree.find_pose(depth.frame_id, colour.frame_id, None if topic_pose is None else MAX_RIGID_TF_MESSAGES)
        moving_frame = tree.find_moving_frame(depth.frame_id, colour.frame_id)
    has_pose = tf_pose is not None or topic_pose is not None or bool(is_same_frame and colour.frame_id)
    if colour_camera and depth_camera:
        if tf_pose is not None:
            pose, notices = (tf_pose, ()) if topic_pose is None else reconcile_poses(tf_pose, topic_pose)
            return _combine_cameras(colour_camera, depth_camera, pose, notices)
        if topic_pose is not None:
            return _combine_cameras(colour_camera, depth_camera, topic_pose)._replace(may_be_inverted=not bag.is_ros1)
        is_stereo_pair = not np.array_equal(colour_camera.stereo_offset, depth_camera.stereo_offset)
        if not moving_frame and (has_pose or is_same_view or is_stereo_pair):
            return _combine_cameras(colour_camera, depth_camera)
    motion = f" ({moving_frame} moves on /tf)" if moving_frame else ""
    requirements = {
        f"the colour camera_info ({colour_error})": colour_camera,
        f"the depth camera_info ({depth_error})": depth_camera,
        f"extrinsics/depth_to_color or a fixed transform on /tf_static or /tf{motion}": has_pose,
    }
    raise MissingCalibrationError(" and ".join(name for name, is_present in requirements.items() if not is_present))


def _combine_cameras(
    colour: RosCamera, depth: RosCamera, physical_pose: np.ndarray | None = None, notices: tuple[str, ...] = ()
) -> StoredCalibration:
    """Without `physical_pose`, both are the same camera or a stereo pair, which R and P relate."""
    notices = tuple(dict.fromkeys((*colour.notices, *depth.notices, *notices)))
    if physical_pose is not None:
        pose = colour.pose_from_physical_frame @ physical_pose @ depth.pose_from_physical_frame.T
    else:
        pose = colour.pose_from_stereo_frame @ np.linalg.inv(depth.pose_from_stereo_frame)
        # Drivers often omit the lens from the camera_info of aligned depth.
        is_same_model = colour.intrinsics.is_pinhole == depth.intrinsics.is_pinhole
        is_same_lens = is_same_model or colour.is_rectified == depth.is_rectified
        is_identity = np.allclose(pose, np.eye(4), atol=1e-4)
        if is_same_lens and is_identity and _is_same_view(colour.intrinsics, depth.intrinsics):
            return StoredCalibration(colour.intrinsics, notices)
    return StoredCalibration(Rig.from_pose(colour.intrinsics, depth.intrinsics, pose), notices)


def _is_same_view(colour: Intrinsics, depth: Intrinsics) -> bool:
    """Also true for a decimated image of the same camera, with either convention for scaling its centre."""
    return np.allclose(colour.resize(depth.width, depth.height).matrix, depth.matrix, rtol=1e-4, atol=0.5)


def _find_info_topics(bag: MessageStore, image: ImageTopic) -> list[str]:
    """Returns the sibling camera_info topic, or else the nearest topics with the images' `frame_id`."""
    names = bag.list_topics(CAMERA_INFO)
    if image.sibling_info_topic in names:
        return [image.sibling_info_topic]
    matches = [name for name in names if bag.parse_first(name).header.frame_id.lstrip("/") == image.frame_id]
    return find_nearest_topics(image.name, matches)


def _find_camera(
    bag: MessageStore, topics: list[str], image: ImageTopic, colour: ImageTopic
) -> tuple[RosCamera | None, str]:
    """Returns the first camera on `topics` that fits `image`, preferring its exact size, or None and the reason."""
    cameras, errors = [], []
    for topic in topics:
        for info in _read_infos(bag, topic):
            try:
                camera = read_camera(info, image.size, _is_rectified(image, colour, info))
            except InputError as error:
                errors.append(f"{topic} is unusable: {str(error).rstrip('.')}")
                continue
            # For depth, colour's camera_info at another size is no evidence that both show the same view.
            if not camera.notices or image == colour or image.is_registered or topic == image.sibling_info_topic:
                cameras.append(camera._replace(notices=tuple(f"{topic} {notice}" for notice in camera.notices)))
            break
    reason = errors[0] if errors else f"{image.name} has no camera_info"
    return min(cameras, key=lambda camera: len(camera.notices), default=None), reason


def _read_infos(bag: MessageStore, topic: str) -> Iterator[Any]:
    """Reading past the first message is slow in a compressed bag, so the others are read on demand."""
    yield bag.parse_first(topic)
    yield from map(bag.parse_message, bag.read_first(topic, MAX_INFO_MESSAGES)[1:])


def _is_rectified(image: ImageTopic, colour: ImageTopic, info: Any) -> bool:
    """Follows image_proc's names. Depth named neither rect nor raw is rectified if the colour images are."""
    if image.base_name.endswith(SENSOR_IMAGE_NAME) and is_projection_copied(info):
        return False
    if image.has_rectified_name:
        return True
    is_derived = image.frame_id == colour.frame_id or image.is_registered
    is_raw = image.base_name.endswith("raw") and "aligned_depth" not in image.base_name
    return image != colour and is_derived and not is_raw and _is_rectified(colour, colour, info)
