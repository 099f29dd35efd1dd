"""The range of distances in which objects may be salient, and the kernels that enforce it."""

# Warp checks the types in kernels as it compiles them; its stubs cannot describe them to pyright.
# pyright: reportArgumentType=false, reportAssignmentType=false, reportAttributeAccessIssue=false
# pyright: reportCallIssue=false, reportGeneralTypeIssues=false, reportIndexIssue=false, reportOperatorIssue=false

import math
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import warp as wp

from ...calibration.depth import NO_READING
from ...support.errors import InputError
from ...support.warp_launch import Step, bind_per_pixel, get_column_range, get_row
from .array_types import ByteImage, FloatImage

wp.set_module_options({"enable_backward": False})

# Marks a reading outside the range. It exceeds NO_READING, so nearness ignores it and results report 0.
IGNORED = wp.constant(2.0e30)
# Between these limits and the largest 16-bit reading, a distance is probably in millimetres or centimetres.
MAX_NEAR_METRES, MAX_FAR_METRES = 20, 100
MAX_MILLIMETRES = 65535


@wp.kernel
def mark_ignored(span: int, depth: FloatImage, near: float, far: float) -> None:
    y, lane = wp.tid()
    values = get_row(depth, y)
    x, end = get_column_range(lane, span)
    while x < end:
        z = values[x]
        values[x] = wp.where(z < NO_READING and (z < near or z > far), IGNORED, z)
        x += 1


@wp.kernel
def clear_input(span: int, plane: FloatImage, depth: FloatImage) -> None:
    y, lane = wp.tid()
    values = get_row(plane, y)
    distances = get_row(depth, y)
    x, end = get_column_range(lane, span)
    while x < end:
        values[x] = wp.where(distances[x] > NO_READING, 0.0, values[x])
        x += 1


@wp.kernel
def clear_mask(span: int, mask: ByteImage, depth: FloatImage, coarse: FloatImage) -> None:
    """`coarse`, the network's depth input, has fewer holes, so it is the fallback where `depth` has one."""
    y, lane = wp.tid()
    levels = get_row(mask, y)
    distances = get_row(depth, y)
    nearby = get_row(coarse, (2 * y + 1) * coarse.shape[0] // (2 * mask.shape[0]))
    step = float(coarse.shape[1]) / float(mask.shape[1])
    x, end = get_column_range(lane, span)
    while x < end:
        z = wp.where(distances[x] == NO_READING, nearby[int((float(x) + 0.5) * step)], distances[x])
        levels[x] = wp.where(z > NO_READING, wp.uint8(0), levels[x])
        x += 1


@dataclass(frozen=True)
class WorkingRange:
    """In metres along the optical axis. Pixels outside it are hidden from the network, and are never salient."""

    near: float = 0.0
    far: float = math.inf

    def __post_init__(self) -> None:
        if not 0 <= self.near < self.far:
            raise InputError(f"near is {self.near} and far is {self.far}. Pass metres, with near below far.")
        for name, value, limit in (("near", self.near, MAX_NEAR_METRES), ("far", self.far, MAX_FAR_METRES)):
            if limit < value <= MAX_MILLIMETRES:
                raise InputError(
                    f"{name} is {value:g} m, beyond the limit of {limit} m. If {value:g} means "
                    f"millimetres, pass `{name}={value / 1000:g}`. For an unlimited range, omit `{name}`."
                )

    @property
    def is_unbounded(self) -> bool:
        return self.near == 0 and self.far == math.inf

    def build_marking_steps(self, depth: wp.array) -> list[Step]:
        return [] if self.is_unbounded else [bind_per_pixel(mark_ignored, depth, self.near, min(self.far, NO_READING))]

    def filter_depth(self, metres: np.ndarray) -> np.ndarray:
        """Sets host depth outside the range to 0."""
        if self.is_unbounded:
            return metres
        return metres * ((metres >= np.float32(self.near)) & (metres <= np.float32(self.far)))


def build_input_clearing_steps(planes: Iterable[wp.array], marked: wp.array) -> list[Step]:
    """In the network's input, 0 is the farthest depth and the mean colour.

    With depth alone hidden, the network would still select a person in the background over objects in range.
    """
    return [bind_per_pixel(clear_input, plane, marked) for plane in planes]


def build_mask_clearing_step(mask: wp.array, marked: wp.array, marked_coarse: wp.array) -> Step:
    return bind_per_pixel(clear_mask, mask, marked, marked_coarse)
