"""Selects the colour and depth topics of a ROS bag by the content of their messages."""

import re
from collections.abc import Iterable, Sequence
from itertools import takewhile
from operator import eq
from typing import NamedTuple

import numpy as np

from ....support.errors import SaliencyError
from .bag import Bag
from .message_store import MessageStore
from .messages import COMPRESSED_IMAGE, IMAGE, decode_pixels

SENSOR_IMAGE_NAME = "/image_rect_raw"  # the RealSense node's name for a stereo sensor's images, even if D applies
RAW_DEPTH_NAME = f"/depth{SENSOR_IMAGE_NAME}"
TRANSPORT_PATTERN = re.compile(r"/compressed(Depth)?$")
REGISTERED_PATTERN = re.compile(r"aligned_depth_to_(color|rgb)|depth_registered")
RECTIFIED_PATTERN = re.compile(r"(?<![a-z])(rect|rectified|undistorted)(?![a-z])", re.IGNORECASE)
OTHER_CAMERA_PATTERN = re.compile(r"(/|_to_)(infra|fisheye|confidence|ir)\d*(/|$)")
DEPTH_STREAM_PATTERN = re.compile(r"/(aligned_)?depth(_to_\w+|_registered)?/[^/]+$")


class ImageTopic(NamedTuple):
    name: str
    frame_id: str
    size: tuple[int, int]
    content: str  # "colour", "depth", or a description of other content
    is_float: bool = False

    @property
    def base_name(self) -> str:
        """The topic name without the transport suffix."""
        return TRANSPORT_PATTERN.sub("", self.name)

    @property
    def sibling_info_topic(self) -> str:
        return get_info_topic(self.name)

    @property
    def is_registered(self) -> bool:
        """Whether the topic name indicates alignment to colour."""
        return bool(REGISTERED_PATTERN.search(self.name))

    @property
    def has_rectified_name(self) -> bool:
        return bool(RECTIFIED_PATTERN.search(self.name))

    @property
    def is_rectified_colour(self) -> bool:
        return self.has_rectified_name and not self.base_name.endswith(SENSOR_IMAGE_NAME)


def get_info_topic(image_topic: str) -> str:
    """The camera_info topic beside `image_topic`."""
    return re.sub(r"[^/]*$", "camera_info", TRANSPORT_PATTERN.sub("", image_topic), count=1)


def choose_topics(bag: Bag, colour_name: str | None, depth_name: str | None) -> tuple[ImageTopic, ImageTopic]:
    """Returns the colour and depth topics. A name that is passed restricts the other topic to the same camera."""
    images = [inspect_topic(bag, name) for name in bag.list_topics(IMAGE, COMPRESSED_IMAGE)]
    colours, depths = _filter_topics("colour", images), _filter_topics("depth", images)
    depth = _get_named_topic(bag, depth_name, images, ("depth", "16-bit infrared")) if depth_name else None
    if colour_name:
        colour = _get_named_topic(bag, colour_name, images, ("colour", "grey"))
    else:
        nearest_names = find_nearest_topics(depth.name, [image.name for image in colours]) if depth else None
        candidates = [image for image in colours if nearest_names is None or image.name in nearest_names]
        colour = _get_single_topic(bag, "colour", candidates, images)
    if depth is None:
        colour_names = [colour.base_name, *(image.base_name for image in colours)]
        candidates = [image for image in depths if colour.base_name in find_nearest_topics(image.name, colour_names)]
        nearest_names = find_nearest_topics(colour.name, [image.name for image in candidates])
        candidates = [image for image in candidates if image.name in nearest_names]
        aligned = [image for image in candidates if image.is_registered]
        depth = _get_single_topic(bag, "depth", aligned or candidates, images)
    return colour, depth


def find_nearest_topics(name: str, candidates: Iterable[str]) -> list[str]:
    """Returns the topics in `candidates` that share the longest namespace prefix with `name`."""
    parts = name.strip("/").split("/")
    lengths = {topic: sum(takewhile(bool, map(eq, parts, topic.strip("/").split("/")))) for topic in candidates}
    longest = max(lengths.values(), default=0)
    return [topic for topic, length in lengths.items() if length == longest]


def inspect_topic(bag: MessageStore, name: str) -> ImageTopic:
    from rosbags.serde import SerdeError

    try:
        message = bag.parse_first(name)
        pixels = decode_pixels(message)
    except (ValueError, SerdeError) as error:  # compressedDepth of a colour image, for example, is recorded empty
        return ImageTopic(name, "", (0, 0), f"unreadable: {error}")
    if pixels.ndim == 3:
        content = "colourised depth" if DEPTH_STREAM_PATTERN.search(TRANSPORT_PATTERN.sub("", name)) else "colour"
    elif pixels.dtype == np.uint8:
        content = "grey"
    else:
        content = "16-bit infrared" if OTHER_CAMERA_PATTERN.search(name) else "depth"
        content = "depth in another camera's view" if "_to_" in name and content != "depth" else content
    size = pixels.shape[1], pixels.shape[0]
    return ImageTopic(name, message.header.frame_id.lstrip("/"), size, content, pixels.dtype.kind == "f")


def _filter_topics(content: str, images: list[ImageTopic]) -> list[ImageTopic]:
    """Returns one topic per stream with this `content`, preferring raw to compressed."""
    longest_first = sorted((image for image in images if image.content == content), key=lambda image: -len(image.name))
    return sorted({image.base_name: image for image in longest_first}.values())


def _get_named_topic(bag: Bag, name: str, images: list[ImageTopic], contents: Sequence[str]) -> ImageTopic:
    matches = [image for image in images if name.strip("/") in (image.name.strip("/"), image.base_name.strip("/"))]
    if usable := [image for image in matches if image.content in contents]:
        return min(usable)
    hint = f"Choose another topic. {_describe_topics(images)}"
    raise SaliencyError(f"{bag.path} has no {contents[0]} images on {name}. {hint}")


def _get_single_topic(bag: Bag, content: str, matches: list[ImageTopic], images: list[ImageTopic]) -> ImageTopic:
    if not matches:
        raise SaliencyError(
            f"{bag.path} contains no {content} frames. Record again with both colour and raw depth, "
            f"or name the topic with `{content}_topic`. {_describe_topics(images)}"
        )
    if len(matches) > 1:
        names = ", ".join(image.name for image in matches)
        raise SaliencyError(f"{bag.path} has several {content} topics. Choose one with `{content}_topic`: {names}")
    return matches[0]


def _describe_topics(images: list[ImageTopic]) -> str:
    descriptions = ", ".join(f"{image.name} ({image.content})" for image in images)
    return f"Its image topics are {descriptions}." if images else "It has no image topics."
