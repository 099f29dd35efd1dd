"""The errors of a stereo depth camera, for rendered depth."""

import cv2
import numpy as np

from ..calibration.rig import Intrinsics

BASELINE_M = 0.05  # a D435's
INVERSE_DEPTH_SIGMA = 0.003  # 1 / metres, which is 3 mm at 1 m and 12 mm at 2 m
NOISE_CELL_ANGLE = 0.01  # radians across which the noise is correlated
EDGE_SIGMA_ANGLE = 0.0015  # radians by which an edge is displaced
HOLE_THRESHOLD = 2.6  # standard deviations


def add_depth_noise(depth: np.ndarray, intrinsics: Intrinsics, rng: np.random.Generator) -> np.ndarray:
    """Float32 metres with ragged edges, correlated noise, holes, and a shadow on the left of each depth step."""
    height, width = depth.shape
    cell_side = max(1.0, NOISE_CELL_ANGLE * intrinsics.fx)

    def draw_noise(side: float) -> np.ndarray:
        cells = rng.standard_normal((int(height / side) + 2, int(width / side) + 2), np.float32)
        return cv2.resize(cells, (width, height), interpolation=cv2.INTER_CUBIC)

    rows, columns = np.indices(depth.shape, np.float32)
    x, y = (axis + EDGE_SIGMA_ANGLE * intrinsics.fx * draw_noise(cell_side) for axis in (columns, rows))
    depth = cv2.remap(depth, x, y, cv2.INTER_NEAREST, borderMode=cv2.BORDER_REPLICATE)
    inverse_depth = np.divide(1, depth, out=np.zeros_like(depth), where=depth > 0)
    # The second imager cannot see a point if a point to its right projects further left there.
    second_columns = columns - intrinsics.fx * BASELINE_M * inverse_depth
    is_shadow = second_columns > np.minimum.accumulate(second_columns[:, ::-1], 1)[:, ::-1] + 0.5
    is_valid = (depth > 0) & ~is_shadow & (draw_noise(2 * cell_side) < HOLE_THRESHOLD)
    inverse_depth += INVERSE_DEPTH_SIGMA * draw_noise(cell_side)
    return np.divide(1, inverse_depth, out=np.zeros_like(depth), where=is_valid)
