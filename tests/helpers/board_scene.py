"""Views of the printed board through a known rig, drawn with OpenCV's lens model and a stereo camera's noise."""

from functools import cache

import cv2
import numpy as np

from rgbd_saliency.calibration.charuco.board import Board
from rgbd_saliency.stream import Frame, Intrinsics, Rig

TRUE_RIG = Rig(
    Intrinsics(640, 480, 612.0, 613.5, 324.3, 236.8, "brown_conrady", (0.08, -0.15, 0.001, -0.0008, 0)),
    Intrinsics(640, 480, 386.0, 386.0, 318.4, 241.7),
    cv2.Rodrigues(np.radians([0.3, -0.5, 0.4]))[0],
    (0.0148, 0.0004, -0.0006),
)
SUBSAMPLES = 2
PIXELS_PER_CELL = 4


@cache
def compute_rays(camera, subsamples=1):
    x, y = ((np.arange(side * subsamples) + 0.5) / subsamples - 0.5 for side in (camera.width, camera.height))
    pixels = np.stack(np.meshgrid(x, y), -1).astype(np.float32)
    undistorted = cv2.undistortPoints(pixels.reshape(-1, 1, 2), camera.matrix, np.array(camera.coefficients))
    return np.dstack([undistorted.reshape(pixels.shape), np.ones(pixels.shape[:2], np.float32)])


def render_board_view(rng, rig=TRUE_RIG, board=Board(), tilt=35.0, spread=1.0):  # noqa: B008
    size = np.array([board.columns, board.rows, 0]) * board.square_mm / 1000
    rotation = cv2.Rodrigues(np.radians([*rng.uniform(-tilt, tilt, 2), rng.uniform(-25, 25)]))[0]
    centre = rng.uniform(0.36, 0.62) * np.array([*rng.uniform(-1, 1, 2) * (0.3, 0.22) * spread, 1])
    to_board = np.linalg.inv(np.vstack([np.column_stack([rotation, centre - rotation @ size / 2]), (0, 0, 0, 1)]))

    def intersect_board(rays, pose):
        directions = cv2.transform(rays, pose[:3, :3])
        distance = np.float32(-pose[2, 3]) / directions[..., 2]
        return directions[..., :2] * distance[..., None] + np.float32(pose[:2, 3]), distance

    paper = cv2.resize(board.cells, None, fx=PIXELS_PER_CELL, fy=PIXELS_PER_CELL, interpolation=cv2.INTER_NEAREST)
    positions = (
        intersect_board(compute_rays(rig.colour, SUBSAMPLES), to_board)[0] * np.float32(paper.shape[1] / size[0]) - 0.5
    )
    grey = cv2.remap(paper, positions, None, cv2.INTER_LINEAR, borderValue=255).astype(np.float32)
    grey = cv2.GaussianBlur(
        cv2.resize(grey, (rig.colour.width, rig.colour.height), interpolation=cv2.INTER_AREA), (0, 0), 0.7
    )
    grey = np.clip(30 + 0.7 * grey + 3 * rng.standard_normal(grey.shape, np.float32), 0, 255).astype(np.uint8)

    positions, distance = intersect_board(compute_rays(rig.depth), to_board @ rig.pose)
    metres = np.where(((positions > -0.02) & (positions < size[:2] + 0.02)).all(-1), distance, 1.8)
    # 0.08 px of disparity, blotchy as a block matcher's is, on a 50 mm baseline; and some holes.
    blotches = cv2.resize(rng.standard_normal((60, 80), np.float32), metres.shape[::-1], interpolation=cv2.INTER_CUBIC)
    metres = 1 / (1 / metres + 0.08 * blotches / (rig.depth.fx * 0.05))
    depth = np.where(rng.random(metres.shape) < 0.02, 0, np.rint(metres * 1000)).astype(np.uint16)
    return Frame(np.dstack([grey] * 3), depth, rig=rig)
