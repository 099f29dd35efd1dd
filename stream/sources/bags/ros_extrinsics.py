"""The depth-to-colour pose in a ROS bag, from /tf_static, /tf or the realsense2_camera node's extrinsics topic.

Releases 4.0 to 4.51.1 of the node publish the inverse pose on extrinsics/depth_to_color.
"""

import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import islice
from typing import Any

import numpy as np

from ....calibration.align import align_depth
from ....calibration.rig import Rig, build_pose_from_columns, validate_pose
from ...frame import Frame
from ..images.registration import correlate_edges
from .compression import decompress_message
from .message_store import MessageStore
from .messages import TRANSFORM_TYPES, convert_transform
from .ros_topics import find_nearest_topics

KNOWN_ISSUE = "realsense-ros 4.0 to 4.51.1 publishes extrinsics/depth_to_color inverted"
# The x of depth-to-colour in metres, from the node's URDFs: D415 and D435, D455, D585.
NOMINAL_BASELINES = (0.015, -0.059, -0.0475)
TRANSLATION_TOLERANCE, ROTATION_TOLERANCE = 0.003, 0.002  # metres, radians
MIN_SCORE_MARGIN = 0.1
MAX_STATIC_MESSAGES = 1000
FIXED_TOLERANCE = 1e-4  # in metres, and for the components of a quaternion


def read_extrinsics(bag: MessageStore, colour_topic: str) -> np.ndarray | None:
    topics = [name for name, topic in bag.topics.items() if topic.message_type.endswith("/Extrinsics")]
    to_colour = [name for name in topics if name.endswith("depth_to_color") or "_to_" not in name]
    # Another camera's extrinsics would silently misalign depth.
    camera_topics = [name for name in to_colour if colour_topic.startswith(name.partition("/extrinsics")[0] + "/")]
    cameras = {name.partition("/color/")[0] for name in bag.topics if "/color/" in name}
    matches = find_nearest_topics(colour_topic, camera_topics or (to_colour if len(cameras) < 2 else []))
    if len(matches) != 1:
        return None
    # Some releases of the message begin with a header. All end with 12 float64 values.
    values = np.frombuffer(decompress_message(bag.read_first(matches[0])[0].data)[-96:], "<f8")
    pose = build_pose_from_columns(values[:9], values[9:])
    return validate_pose(pose[:3, :3], pose[:3, 3])


def reconcile_poses(tf_pose: np.ndarray, topic_pose: np.ndarray) -> tuple[np.ndarray, tuple[str, ...]]:
    """Returns the pose and notices. tf has the correct direction in every release, but a URDF may make it nominal."""
    if _is_same_pose(tf_pose, topic_pose):
        return tf_pose, ()
    inverse, inverted_notice = np.linalg.inv(topic_pose), f"{KNOWN_ISSUE}, so its direction is taken from tf."
    if _is_same_pose(tf_pose, inverse):
        return tf_pose, (inverted_notice,)
    if np.allclose(tf_pose[:3, :3], np.eye(3), atol=1e-6):  # no real calibration is free of rotation
        for pose, notices in ((topic_pose, ()), (inverse, (inverted_notice,))):
            if _is_same_translation(tf_pose[:3, 3], pose[:3, 3]):
                return pose, notices
    return tf_pose, ("extrinsics/depth_to_color and tf disagree, and tf is used. `calibration` overrides both.",)


def resolve_direction(rig: Rig, frames: Sequence[Frame]) -> tuple[Rig, tuple[str, ...]]:
    """Selects `rig` or its inverse by edge alignment in `frames` or, if that is ambiguous, by the nominal baseline."""
    inverse = Rig.from_pose(rig.colour, rig.depth, np.linalg.inv(rig.pose))
    if _is_same_pose(rig.pose, inverse.pose):
        return rig, ()
    score, inverse_score = _score_alignment(rig, frames), _score_alignment(inverse, frames)
    if abs(score - inverse_score) > max(MIN_SCORE_MARGIN, min(score, inverse_score)):  # at least twice as good
        notice = f"{KNOWN_ISSUE}. Its inverse fits the edges in this bag's images, and is used."
        return (rig, ()) if score > inverse_score else (inverse, (notice,))
    if _has_nominal_baseline(rig):
        return rig, ()
    if _has_nominal_baseline(inverse):
        return inverse, (f"{KNOWN_ISSUE}. Its inverse has the baseline of a RealSense camera, and is used.",)
    return rig, (f"{KNOWN_ISSUE}. Its direction is undetermined: run `rgbd-saliency calibrate check`.",)


def _is_same_translation(first: np.ndarray, second: Sequence[float] | np.ndarray) -> bool:
    return bool(np.linalg.norm(first - second) < TRANSLATION_TOLERANCE)


def _is_same_pose(first: np.ndarray, second: np.ndarray) -> bool:
    is_same_rotation = np.allclose(first[:3, :3], second[:3, :3], rtol=0, atol=ROTATION_TOLERANCE)
    return is_same_rotation and _is_same_translation(first[:3, 3], second[:3, 3])


def _has_nominal_baseline(rig: Rig) -> bool:
    return any(_is_same_translation(rig.pose[:3, 3], (baseline, 0, 0)) for baseline in NOMINAL_BASELINES)


def _score_alignment(rig: Rig, frames: Sequence[Frame]) -> float:
    scores = [
        correlate_edges(frame.rgb, align_depth(frame.depth, rig, frame.depth_scale))
        for frame in frames
        if frame.depth is not None and frame.has_distances
    ]
    return float(np.mean(scores or 0))


class TransformTree:
    """Each frame's link to its parent. A link on /tf counts as fixed only if it never changes."""

    def __init__(self, bag: MessageStore, camera_topic: str) -> None:
        self._bag = bag
        names = bag.list_topics(*TRANSFORM_TYPES)
        nearest_names = find_nearest_topics(camera_topic, names)
        names.sort(key=nearest_names.__contains__)  # robots in one bag may share frame names; the last applies
        self._dynamic_topics = [name for name in names if not name.endswith("tf_static")]
        self._links: dict[str, Any] = {}
        for name in (name for name in names if name.endswith("tf_static")):
            for message in bag.read_first(name, MAX_STATIC_MESSAGES):
                self._links |= {get_child(link): link for link in bag.parse_message(message).transforms}
        self._moving_frames: set[str] = set()

    @property
    def _parents(self) -> dict[str, str]:
        return {child: get_parent(link) for child, link in self._links.items()}

    def find_pose(self, source: str, target: str, max_messages: int | None) -> np.ndarray | None:
        """Returns the pose from `source` to `target`. If /tf_static lacks it, reads up to `max_messages` of /tf."""
        if find_chains(self._parents, source, target) is None:
            self._add_dynamic_links(max_messages)
        if (chains := find_chains(self._parents, source, target)) is None or self.find_moving_frame(source, target):
            return None
        from_source, from_target = map(self._compose_chain, chains)
        return np.linalg.inv(from_target) @ from_source

    def find_moving_frame(self, source: str, target: str) -> str | None:
        chains = find_chains(self._parents, source, target) or []
        return next((frame for chain in chains for frame in chain if frame in self._moving_frames), None)

    def _add_dynamic_links(self, max_messages: int | None) -> None:
        dynamic_links: dict[str, Any] = {}
        with closing(self._bag.read_until_error(self._dynamic_topics)) as messages:
            for message in islice(messages, max_messages):
                for link in self._bag.parse_message(message).transforms:
                    child = get_child(link)
                    first_link = dynamic_links.setdefault(child, link)
                    if child not in self._moving_frames and not _is_same_link(first_link, link):
                        self._moving_frames.add(child)
        self._links |= dynamic_links

    def _compose_chain(self, frames: list[str]) -> np.ndarray:
        pose = np.eye(4)
        for frame in frames:
            pose = convert_transform(self._links[frame].transform) @ pose
        return pose


def find_chains(parents: Mapping[str, str], source: str, target: str) -> list[list[str]] | None:
    """The frames from each end up to, but excluding, the common ancestor, whose motion affects both equally."""
    paths = list(_walk_to_root(parents, source)), list(_walk_to_root(parents, target))
    if not (shared_frames := set(paths[0]) & set(paths[1])):
        return None
    return [[frame for frame in path if frame not in shared_frames] for path in paths]


def _walk_to_root(parents: Mapping[str, str], frame: str) -> Iterator[str]:
    unvisited = dict(parents)  # a damaged tree may have a cycle
    yield frame
    while frame in unvisited:
        yield (frame := unvisited.pop(frame))


def get_child(link: Any) -> str:
    return link.child_frame_id.lstrip("/")


def get_parent(link: Any) -> str:
    return link.header.frame_id.lstrip("/")


def _is_same_link(first: Any, other: Any) -> bool:
    def get_components(link: Any, sign: int) -> tuple[float, ...]:
        translation, rotation = link.transform.translation, link.transform.rotation
        quaternion = rotation.x, rotation.y, rotation.z, rotation.w
        return translation.x, translation.y, translation.z, *(sign * component for component in quaternion)

    # A quaternion and its negative are the same rotation.
    distances = (math.dist(get_components(first, 1), get_components(other, sign)) for sign in (1, -1))
    return get_parent(first) == get_parent(other) and any(distance < FIXED_TOLERANCE for distance in distances)
