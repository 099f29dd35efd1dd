"""Edge extraction: outlines from a depth image, and oriented edge strength from a colour image."""

from typing import NamedTuple

import cv2
import numpy as np

from ..lens import deproject
from ..rig import Intrinsics

MAX_SHADOW_WIDTH = 0.08  # of the image's width
MIN_RELATIVE_STEP = 0.04  # of the distance
MIN_DISPARITY_STEP = 0.02  # 1/m: smaller steps are within a stereo camera's noise
MIN_OUTLINE_DEGREES = 2.5
SIDE_PIXELS = 3
HOLE_SEARCH_PIXELS = 60
OUTSIDE_NEARNESS = 1e6  # 1/m: nearer than any reading
MIN_BORDER_COHERENCE = 0.7  # 1 for a straight border, 0 for speckle
DIRECTIONS = 8
NOISE_GRADIENT = 1.5  # in Lab units per pixel


class Outline(NamedTuple):
    """Points on the near side of steps in depth and on the borders of holes, in the depth camera's frame."""

    points: np.ndarray
    beside: np.ndarray  # each point moved one pixel towards the background
    along: np.ndarray  # and one pixel along the outline


def extract_depth_outline(metres: np.ndarray, camera: Intrinsics) -> Outline:
    measured = np.divide(1, metres, out=np.zeros_like(metres), where=metres > 0)
    # Depth that was aligned point by point has a grid of one-pixel holes, which would hide every edge.
    measured = np.where(measured > 0, measured, cv2.morphologyEx(measured, cv2.MORPH_CLOSE, np.ones((3, 3), np.uint8)))
    pixels, outward, nearness = map(
        np.concatenate, zip(_find_steps(measured, camera), _find_hole_borders(measured, camera), strict=True)
    )
    along = outward[:, ::-1] * (1, -1)
    return Outline(*(deproject(camera, pixels + step, 1 / nearness) for step in (0, outward, along)))


def _find_steps(measured: np.ndarray, camera: Intrinsics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns the pixel, outward normal and inverse depth of each point on a discontinuity of `measured` (1/m)."""
    nearness = cv2.medianBlur(_fill_shadows(measured), 5)
    smooth = cv2.GaussianBlur(nearness, (0, 0), 1.2)
    dx, dy = _compute_gradient(smooth)
    min_step = _get_min_step(smooth)
    steep_x, steep_y = (np.clip(slope / MIN_DISPARITY_STEP * 200, -30000, 30000).astype(np.int16) for slope in (dx, dy))
    ridges = cv2.Canny(steep_x, steep_y, 20, 20, L2gradient=True)
    ridges[cv2.dilate((nearness == 0).astype(np.uint8), np.ones((7, 7), np.uint8)) > 0] = 0
    y, x = np.nonzero(ridges)
    pixels, outward = _locate_points(x, y, dx, dy)

    def sample_normal(image: np.ndarray, steps: float) -> np.ndarray:
        return _sample_bilinear(image, pixels + steps * outward)

    near, far = sample_normal(smooth, -SIDE_PIXELS), sample_normal(smooth, SIDE_PIXELS)
    # A slanted surface, or a crease between two, changes as much beside the point as across it.
    slant = (sample_normal(smooth, -3 * SIDE_PIXELS) - near + far - sample_normal(smooth, 3 * SIDE_PIXELS)) / 2
    is_measured = sample_normal(np.sign(measured), -SIDE_PIXELS) > 0.9
    is_step = (near - far - np.maximum(slant, 0) > min_step[y, x]) & is_measured
    keep = _select_long_chains(x, y, is_step, camera)

    steepness = np.hypot(dx, dy)
    before, middle, after = (sample_normal(steepness, steps) for steps in (-1, 0, 1))
    peak = np.clip((before - after) / np.minimum(2 * (before - 2 * middle + after), -1e-9), -0.5, 0.5)
    return (pixels + peak[:, None] * outward)[keep], outward[keep], near[keep]


def _find_hole_borders(measured: np.ndarray, camera: Intrinsics) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """As `_find_steps`, for smooth hole borders: occluding edges, and the edges of dark or specular surfaces."""
    nearness = cv2.medianBlur(measured, 5)
    validity = cv2.GaussianBlur(np.sign(nearness), (0, 0), 1.2)
    dx, dy = _compute_gradient(validity)
    y, x = np.nonzero(cv2.Canny((1000 * dx).astype(np.int16), (1000 * dy).astype(np.int16), 100, 100, L2gradient=True))
    xx, yy, xy = (cv2.blur(product, (13, 13))[y, x] for product in (dx * dx, dy * dy, dx * dy))
    is_smooth = np.hypot(xx - yy, 2 * xy) > MIN_BORDER_COHERENCE * (xx + yy)
    is_long = _select_long_chains(x, y, is_smooth, camera)
    y, x = y[is_long], x[is_long]
    pixels, outward = _locate_points(x, y, dx, dy)
    pixels += ((validity[y, x] - 0.5) / np.hypot(dx[y, x], dy[y, x]))[:, None] * outward

    # A nearer surface across the hole makes the border the far end of a shadow, which has no colour edge. Outside the
    # image counts as nearer, so the limit of the depth camera's field of view is rejected too.
    padded = np.pad(nearness, 1, constant_values=OUTSIDE_NEARNESS)
    steps = np.array([-4 * SIDE_PIXELS, -SIDE_PIXELS, *range(2, HOLE_SEARCH_PIXELS)])
    columns, rows = np.rint(pixels.T[..., None] + outward.T[..., None] * steps + 1).astype(int)
    readings = padded[rows.clip(0, len(padded) - 1), columns.clip(0, padded.shape[1] - 1)]
    interior, inside, across = readings[:, 0], readings[:, 1], readings[:, 2:]
    # The second reading across the hole is used, because the first can mix both surfaces.
    opposite = across[np.arange(len(across)), ((across > 0).cumsum(axis=1) == 2).argmax(axis=1)]
    keep = opposite < inside + _get_min_step(inside)
    # A slanted surface that would leave the range of the readings just past the border was cut off by a range limit.
    extrapolated = inside + 2 * np.where(np.abs(inside - interior) < inside / 4, inside - interior, 0)
    keep &= (extrapolated >= nearness.min(where=nearness > 0, initial=np.inf)) & (extrapolated <= nearness.max())
    return pixels[keep], outward[keep], inside[keep]


def _select_long_chains(x: np.ndarray, y: np.ndarray, selected: np.ndarray, camera: Intrinsics) -> np.ndarray:
    """Narrows `selected` to the pixels (x, y) whose connected chain spans at least MIN_OUTLINE_DEGREES."""
    mask = np.zeros((camera.height, camera.width), np.uint8)
    mask[y[selected], x[selected]] = 1
    _, chain, sizes, _ = cv2.connectedComponentsWithStats(cv2.dilate(mask, np.ones((2, 2), np.uint8)))
    extent = np.hypot(sizes[:, cv2.CC_STAT_WIDTH], sizes[:, cv2.CC_STAT_HEIGHT])[chain[y, x].astype(int)]
    return selected & (extent >= camera.fx * np.radians(MIN_OUTLINE_DEGREES))


def _compute_gradient(image: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return cv2.Sobel(image, cv2.CV_32F, 1, 0, scale=1 / 8), cv2.Sobel(image, cv2.CV_32F, 0, 1, scale=1 / 8)


def _locate_points(x: np.ndarray, y: np.ndarray, dx: np.ndarray, dy: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the pixels (x, y) as rows, and the unit vectors opposite to the gradient (dx, dy) at each."""
    outward = -np.column_stack([dx[y, x], dy[y, x]])
    return np.column_stack([x, y]).astype(np.float32), outward / np.linalg.norm(outward, axis=1, keepdims=True)


def _get_min_step(nearness: np.ndarray) -> np.ndarray:
    return np.maximum(MIN_RELATIVE_STEP * nearness, MIN_DISPARITY_STEP)


def extract_colour_edges(rgb: np.ndarray) -> np.ndarray:
    """For each direction, the edge strength from 0 to 255. Local normalisation suppresses texture."""
    lab = cv2.GaussianBlur(cv2.cvtColor(rgb, cv2.COLOR_RGB2Lab).astype(np.float32), (0, 0), 1.0)
    dx, dy = _compute_gradient(lab)
    xx, yy, xy = (cv2.transform(product, np.ones((1, 3))) for product in (dx * dx, dy * dy, dx * dy))
    strength = np.sqrt(xx + yy) + 1e-6
    local_strength = cv2.blur(strength, (25, 25)) * 2 + NOISE_GRADIENT
    gain = 255 / (strength * (strength + local_strength))
    angles = np.arange(DIRECTIONS) * 2 * np.pi / DIRECTIONS
    weights = np.column_stack([np.cos(angles), np.sin(angles)]).astype(np.float32)
    responses = np.tensordot(weights, np.stack([(xx - yy) * gain, 2 * xy * gain]), axes=1)
    return np.maximum(responses, 0, out=responses).astype(np.uint8)


def _sample_bilinear(image: np.ndarray, pixels: np.ndarray) -> np.ndarray:
    """Bilinear interpolation at `pixels` (..., 2)."""
    x, y = np.moveaxis(np.clip(pixels, 0, np.array(image.shape[::-1]) - 1.001), -1, 0)
    left, top = x.astype(int), y.astype(int)
    upper, lower = (image[row, left] + (x - left) * (image[row, left + 1] - image[row, left]) for row in (top, top + 1))
    return upper + (y - top) * (lower - upper)


def _fill_shadows(nearness: np.ndarray) -> np.ndarray:
    """A stereo camera cannot measure the background beside an object, so a short gap gets its farther end."""
    width = nearness.shape[1]
    columns, is_valid = np.arange(width), nearness > 0
    left = np.maximum.accumulate(np.where(is_valid, columns, 0), axis=1)
    right = np.minimum.accumulate(np.where(is_valid, columns, width - 1)[:, ::-1], axis=1)[:, ::-1]
    farther = np.minimum(*(np.take_along_axis(nearness, end, axis=1) for end in (left, right)))
    return np.where(right - left <= MAX_SHADOW_WIDTH * width, farther, 0).astype(np.float32)
