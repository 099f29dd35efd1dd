"""The selection of the object to follow, and its description as a `Target`."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ....calibration.rig import Vector
from ..instances import Instances
from ..salient_object import SalientObject
from ..target import Target, TargetSelector
from .observation import Observation
from .track import Track

SELECTION_RADIUS = 0.025  # of the image's longer side
MIN_TRACKED_FRACTION = 0.05  # of the target's area; a smaller region may belong to anything


class IdMap(NamedTuple):
    """Which object each pixel of one frame shows, at the resolution of the segmentation's grid."""

    grid_labels: np.ndarray
    ids: dict[int, int]  # by label
    width: int
    height: int

    @classmethod
    def from_objects(cls, objects: Sequence[SalientObject], instances: Instances) -> "IdMap":
        height, width = instances.labels.shape
        return cls(instances.grid_labels.copy(), {item.label: item.id for item in objects}, width, height)

    def contains(self, pixel: tuple[float, float]) -> bool:
        return pixel[0] < self.width and pixel[1] < self.height

    def find_id(self, pixel: tuple[float, float]) -> int | None:
        """Of the object nearest to `pixel`, within `SELECTION_RADIUS`."""
        rows, columns = np.nonzero(np.isin(self.grid_labels, list(self.ids)))
        cell_height, cell_width = np.divide((self.height, self.width), self.grid_labels.shape)
        distances = np.hypot((columns + 0.5) * cell_width - 0.5 - pixel[0], (rows + 0.5) * cell_height - 0.5 - pixel[1])
        if not len(rows) or distances.min() > SELECTION_RADIUS * max(self.width, self.height) + cell_width:
            return None
        return self.ids[self.grid_labels.item(rows[distances.argmin()], columns[distances.argmin()])]


def select_id(selector: TargetSelector, objects: Sequence[SalientObject], id_maps: Sequence[IdMap]) -> int | None:
    """For a pixel, which is looked up in each of `id_maps` in turn, or "nearest", the largest if none has depth."""
    if not isinstance(selector, tuple):
        nearest = min(objects, key=lambda item: (item.distance_m or item.depth_m or math.inf, -item.area), default=None)
        return nearest.id if nearest else None
    return next(filter(None, (id_map.find_id(selector) for id_map in id_maps)), None)


def describe_target(track: Track, salient_object: SalientObject | None, observation: Observation) -> Target:
    """`salient_object` is the object with the track's id. It may be only a provisional match."""
    position, unseen_seconds = track.hidden_position or track.position, abs(observation.timestamp - track.seen_at)
    if track.state == "detected" and track.visible_fraction >= MIN_TRACKED_FRACTION:
        state = "tracked"
        if salient_object and salient_object.position_m and track.merged_offset is None:
            position = salient_object.position_m
    else:
        state = "lost" if track.state in ("lost", "retired") else "occluded"
    if not observation.is_calibrated:
        return Target(track.id, state, unseen_seconds=unseen_seconds)
    point = observation.transform_to_camera(position)
    metric = (math.hypot(*point), position) if track.has_depth else (None, None)
    return Target(track.id, state, *_compute_angles(point), *metric, unseen_seconds)


def _compute_angles(point: Vector) -> tuple[float, float]:
    """The bearing and the elevation in degrees."""
    x, y, z = point
    return math.degrees(math.atan2(x, z)), math.degrees(math.atan2(-y, math.hypot(x, z)))
