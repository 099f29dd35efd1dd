"""Network inputs, computed by the kernels that streaming runs."""

from collections.abc import Callable
from functools import cache

import numpy as np
import warp as wp

from ..calibration.depth import build_sampling_steps, convert_to_metres
from ..models.layers import MEAN, STD
from ..stream.frame import Frame
from ..stream.steps.colour import build_colour_steps
from ..stream.steps.nearness import build_nearness_steps, create_empty_range
from ..support.warp_launch import run_steps, wrap_host_array


def convert_to_nearness(metres: np.ndarray) -> np.ndarray:
    """The nearness of a square depth image, with 0 for no reading."""
    return _bind_nearness_kernels(len(metres))(metres)


@cache
def _bind_nearness_kernels(size: int) -> Callable[[np.ndarray], np.ndarray]:
    """Binding kernels takes longer than running them, so it is done once."""
    source, nearness = np.empty((2, size, size), np.float32)
    readings, ones = wp.empty((size, size), dtype=float, device="cpu"), wrap_host_array(np.ones(1, np.float32))
    steps = [
        *build_sampling_steps(wrap_host_array(source), ones, readings),
        *build_nearness_steps(readings, ones, create_empty_range("cpu"), wrap_host_array(nearness)),
    ]

    def convert_depth(metres: np.ndarray) -> np.ndarray:
        source[:] = metres
        run_steps(steps)
        return nearness.copy()

    return convert_depth


def compute_network_inputs(frame: Frame, size: int) -> tuple[np.ndarray, np.ndarray]:
    """The 3 x size x size colour and 1 x size x size nearness of an aligned frame."""
    planes = np.empty((3, size, size), np.float32)
    run_steps(build_colour_steps(wrap_host_array(frame.rgb), wrap_host_array(planes), MEAN, STD))
    depth = np.zeros((size, size), np.uint16) if frame.depth is None else frame.depth
    return planes, convert_to_nearness(convert_to_metres(depth, frame.depth_scale, (size, size)))[None]
