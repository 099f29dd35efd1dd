"""Flat rectangles in front of a wall, as the tracker's input."""

from typing import NamedTuple

import numpy as np

from rgbd_saliency.benchmarks.tracking import measure_labels
from rgbd_saliency.calibration.rig import Intrinsics
from rgbd_saliency.stream import Frame
from rgbd_saliency.stream.objects import Tracker

CAMERA = Intrinsics(200, 100, 200, 200, 99.5, 49.5)  # a pixel is 5 mm wide at 1 m
RED, ORANGE, BLUE, GREY = (200, 40, 40), (200, 110, 40), (40, 60, 200), (120, 120, 120)
WALL_DEPTH = 4.0


class Sprite(NamedTuple):
    """`x` and `y` are the pixel at its centre. Sprites with the same `group` are one object, and group 0 is none."""

    x: float
    y: float = 50
    colour: tuple[int, int, int] = RED
    depth: float = 1.0
    width: int = 16
    height: int = 16
    group: int | None = None


def create_screen(x, width, group=0):
    return Sprite(x, colour=GREY, depth=0.6, width=width, height=100, group=group)


def draw_sprites(sprites, timestamp, has_depth=True, intrinsics=CAMERA, camera_pose=None):
    """The frame, its labels, and the index of the sprite at each pixel."""
    rgb, depth = np.full((100, 200, 3), 220, np.uint8), np.full((100, 200), WALL_DEPTH)
    labels, indices = np.zeros((100, 200), np.int32), np.full((100, 200), -1)
    for index, sprite in sorted(enumerate(sprites), key=lambda row: -row[1].depth):
        left, top = round(sprite.x - sprite.width / 2), round(sprite.y - sprite.height / 2)
        area = np.s_[max(top, 0) : max(top + sprite.height, 0), max(left, 0) : max(left + sprite.width, 0)]
        rgb[area], depth[area], indices[area] = sprite.colour, sprite.depth, index
        labels[area] = 10 + index if sprite.group is None else sprite.group
    millimetres = np.rint(1000 * depth).astype(np.uint16) if has_depth else None
    frame = Frame(rgb, millimetres, intrinsics=intrinsics, timestamp=timestamp, camera_pose=camera_pose)
    return frame, labels, indices


class SpriteTracker(Tracker):
    """`objects` and `target` are those of the last frame. `objects` has one entry for each sprite, or None."""

    def __init__(self, selector=None, **frame_options):
        super().__init__()
        self.frame_options = frame_options
        self.follow(selector)

    def track_sprites(self, timestamp, *sprites, sequence_id=0, **frame_options):
        """Returns each sprite's id, or None."""
        frame, labels, indices = draw_sprites(sprites, timestamp, **self.frame_options | frame_options)
        objects, instances = measure_labels(labels, frame)
        objects, self.target = self.track(objects, instances, frame, sequence_id)
        by_label = {item.label: item for item in objects}
        matched = [by_label.get(instances.labels[indices == index].max(initial=0)) for index in range(len(sprites))]
        self.objects = matched
        return [item and item.id for item in matched]


def list_times(start, end, fps=10):
    return [index / fps for index in range(round(start * fps), round(end * fps))]
