"""The device's part of instance segmentation: its steps, and the one buffer that carries their results to the host."""

from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from ....calibration.depth import build_zeroing_step
from ....support.warp_launch import Step
from ...steps.upsampling import build_upsampling_steps
from ..options import ObjectOptions
from ..support_plane.estimator import SupportPlane
from .blocks import BLOCK_COUNT, BLOCK_SIDE, GRID_SIDE
from .edge_evidence import build_edge_evidence
from .fragment_labels import build_grid_sampling_step, build_labelling_steps
from .fragment_tables import BORDER_TABLE_SHAPE, FRAGMENT_TABLE_SHAPE, build_table_steps
from .watershed import build_watershed_steps

GRID_SHAPE = GRID_SIDE, GRID_SIDE
FOREGROUND_LEVEL = 127.0  # the threshold of a table's foreground, whatever the look's is


@lru_cache(8)
def get_record_type(size: tuple[int, ...]) -> np.dtype:
    """The layout of the buffer for a colour image of `size`. One buffer needs only one download."""
    return np.dtype(
        [
            ("fragment_table", np.int64, FRAGMENT_TABLE_SHAPE),
            ("border_table", np.int32, BORDER_TABLE_SHAPE),
            ("plane", np.float32, (1, 4)),
            ("boundaries", np.float32, (BLOCK_SIDE, BLOCK_SIDE)),
            ("grid_depth", np.float32, GRID_SHAPE),
            ("grid_rgb", np.uint8, (*GRID_SHAPE, 3)),
            ("grid_fragments", np.uint8, GRID_SHAPE),
            ("fragments", np.uint8, size),
        ]
    )


class SegmenterInputs(NamedTuple):
    """Device arrays."""

    rgb: wp.array
    mask: wp.array
    saliency: wp.array  # the mask as a map from 0 to 1, at any size
    metres: wp.array | None  # aligned to the grid, or None for a frame without distances
    threshold: wp.array  # a level of the mask
    plane_history: Any
    plane_weight: wp.array


class Segmenter:
    """Splits a mask into fragments. Run `fitting_steps`, `support.tracking_steps` in frame order, and then `steps`.

    The caller fills `boundaries` if the model has them.
    """

    def __init__(self, inputs: SegmenterInputs, options: ObjectOptions) -> None:
        rgb, mask, saliency, metres, threshold, plane_history, plane_weight = inputs
        device, self._record_type = mask.device, get_record_type(mask.shape)
        self.buffer = wp.zeros((1, self._record_type.itemsize), dtype=wp.uint8, device=device)
        self.boundaries, depth = self._view_field("boundaries"), self._view_field("grid_depth")
        self.support = SupportPlane(
            depth if metres is None else metres, saliency, rgb, plane_history, plane_weight, options
        )
        self.fitting_steps: list[Step] = self.support.fit_steps
        self.steps: list[Step] = [
            *self.support.foreground_steps,
            build_zeroing_step(self.support.plane, self._view_field("plane")),  # a copy, as it has no holes
        ]
        if metres is not None:
            self.steps.append(build_zeroing_step(metres, depth))
        foreground = mask
        if self.support.foreground is not None:
            foreground, threshold = wp.empty_like(mask), wp.full(1, FOREGROUND_LEVEL, device=device)
            self.steps += build_upsampling_steps(self.support.foreground, foreground)

        evidence = build_edge_evidence(foreground, threshold, depth, self.boundaries)
        block_fragments, fragments = wp.zeros(BLOCK_COUNT, dtype=int, device=device), self._view_field("fragments")
        grid_fragments, grid_rgb = self._view_field("grid_fragments"), self._view_field("grid_rgb")
        table, borders = self._view_field("fragment_table"), self._view_field("border_table")
        blocks = block_fragments, evidence.inverse_depth
        self.steps += [
            *evidence.steps,
            *build_watershed_steps(evidence, block_fragments),
            *build_table_steps(evidence, block_fragments, depth, rgb, table, borders),
            *build_labelling_steps(*blocks, depth, foreground, threshold, mask, fragments, table),
            build_grid_sampling_step(fragments, rgb, grid_fragments, grid_rgb),
        ]

    def _view_field(self, name: str) -> wp.array:
        fields: Any = self._record_type.fields
        field_type, offset = fields[name]
        dtype = wp.vec3ub if field_type.ndim == 3 else wp.dtype_from_numpy(field_type.base)
        address = (self.buffer.ptr or 0) + offset
        return wp.array(ptr=address, dtype=dtype, shape=field_type.shape[:2], device=self.buffer.device)
