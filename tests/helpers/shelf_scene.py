"""Rendered shelves at about 0.5 m, as a short-range structured-light camera measures them: about half is holes."""

import cv2
import numpy as np

from rgbd_saliency.calibration.rig import Intrinsics, Rig

SHELF_RIG = Rig(
    Intrinsics(640, 480, 615, 615, 317, 243), Intrinsics(640, 480, 475, 475, 322, 246), translation=(0.025, 0, 0.004)
)
PROJECTOR_BASELINE_M = 0.04
MAX_RANGE_M = 0.72
SUPERSAMPLING = 2


def render_shelf(seed, frame_count=1, camera_motion_m=0.04):
    """Returns (rgb, depth in millimetres) pairs of one shelf. `camera_motion_m=0` changes only the sensor noise."""
    rng = np.random.default_rng(seed)
    rectangles = create_rectangles(rng)
    pairs = []
    for _ in range(frame_count):
        position = rng.uniform(-1, 1, 3) * camera_motion_m
        pairs.append((render_colour(rectangles, position, rng), render_depth(rectangles, position, rng)))
    return pairs


def create_rectangles(rng):
    """(corners, colour, reflects_infrared) of rectangles that face the camera, from far to near."""
    rectangles = []

    def add_rectangle(centre, size, degrees, distance, reflects_infrared):
        corners = np.column_stack([cv2.boxPoints((centre, size, degrees)), np.full(4, distance)])
        rectangles.append((corners, rng.uniform(50, 210, 3) * (1 if reflects_infrared else 0.5), reflects_infrared))

    add_rectangle((0, 0), (3, 3), 0, 1.0, True)  # beyond MAX_RANGE_M
    add_rectangle((rng.uniform(-0.3, 0.3), 0), (0.2, 0.5), rng.normal(0, 2), 0.7, True)
    for distance in np.linspace(0.65, 0.4, 16):
        centre, size = rng.uniform(-1, 1, 2) * (0.58, 0.42) * distance, rng.uniform(0.07, 0.17, 2)
        degrees, reflects_infrared = rng.normal(0, 15), rng.random() > 0.25
        add_rectangle(tuple(centre), tuple(size), degrees, distance, reflects_infrared)
        for _ in range(3):  # printed labels: colour edges without a depth edge, and some absorb infrared
            label_centre, label_size = centre + rng.uniform(-0.2, 0.2, 2) * size, size * rng.uniform(0.1, 0.4, 2)
            is_measured = reflects_infrared and rng.random() > 0.2
            add_rectangle(tuple(label_centre), tuple(label_size), degrees, distance, is_measured)
    return rectangles


def fill_rectangle(image, camera, corners, value):
    pixels = corners @ camera.matrix.T
    cv2.fillConvexPoly(image, np.rint(16 * pixels[:, :2] / pixels[:, 2:]).astype(np.int32), value, shift=4)


def render_colour(rectangles, position, rng):
    camera = SHELF_RIG.colour.resize(640 * SUPERSAMPLING, 480 * SUPERSAMPLING)
    image = np.zeros((camera.height, camera.width, 3), np.uint8)
    for corners, colour, _ in rectangles:
        fill_rectangle(image, camera, corners - position + SHELF_RIG.translation, colour.tolist())
    image = cv2.resize(image, (640, 480), interpolation=cv2.INTER_AREA)
    return np.clip(image + 5 * create_noise(rng, 3)[..., None], 0, 255).astype(np.uint8)


def render_depth(rectangles, position, rng):
    camera, image = SHELF_RIG.depth, np.zeros((480, 640, 2), np.float32)
    for corners, _, reflects_infrared in rectangles:
        fill_rectangle(image, camera, corners - position, (corners[0, 2] - position[2], float(reflects_infrared)))
    y, x = np.indices((480, 640), np.float32)
    jittered = cv2.remap(image, x + create_noise(rng, 5), y + create_noise(rng, 5), cv2.INTER_NEAREST)
    metres, reflects_infrared = np.maximum(jittered[..., 0], 0.1), jittered[..., 1] > 0
    projector_column = x + camera.fx * PROJECTOR_BASELINE_M / metres
    is_lit = projector_column >= np.maximum.accumulate(np.where(reflects_infrared, projector_column, 0), axis=1)
    # Decoding fails where its window spans two surfaces, and in clusters where the signal is weak.
    is_one_surface = cv2.morphologyEx(metres, cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8)) < 0.005
    has_signal = create_noise(rng, 3) + create_noise(rng, 60) < 2
    is_valid = reflects_infrared & is_lit & is_one_surface & has_signal & (metres < MAX_RANGE_M)
    return np.rint(is_valid * (1000 * metres + create_noise(rng, 2))).astype(np.uint16)


def create_noise(rng, period_px):
    """Smooth noise with a standard deviation of about 1."""
    noise = rng.standard_normal((480 // period_px, 640 // period_px), np.float32)
    return cv2.resize(noise, (640, 480), interpolation=cv2.INTER_CUBIC)
