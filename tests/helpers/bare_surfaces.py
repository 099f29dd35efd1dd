"""Walls and floors that no model has trained on, each as colour and depth in metres."""

import cv2
import numpy as np
import skimage.data

from helpers.frames import read_bottle_rig
from rgbd_saliency.calibration.align import align_depth
from rgbd_saliency.stream.sources import Recording
from rgbd_saliency.stream.sources.images.image_files import read_colour, read_depth

# x0, y0, x1, y1
CROPS = {
    "office": [(10, 90, 250, 270), (0, 100, 200, 400), (0, 0, 300, 240), (380, 350, 510, 470)],
    "pointing": [(480, 370, 640, 480), (0, 370, 95, 480), (0, 0, 220, 80), (565, 30, 640, 250), (555, 200, 640, 330)],
    "bottle": [(80, 300, 330, 530), (720, 280, 950, 520)],
}


def load_recorded_surfaces(recordings):
    """Crops of real RealSense frames, with their real depth."""
    office = next(Recording(next((recordings / "office").glob("*.bag"))).frames())
    bottle, pointing = recordings / "bottle", recordings / "pointing"
    frames = {
        "office": (office.rgb, align_depth(office.depth, office.rig)),
        "pointing": (read_colour(pointing / "color/00040.jpg"), read_depth(pointing / "depth/00040.png") / 1000),
        "bottle": (
            read_colour(bottle / "color_camera_image_200.png"),
            align_depth(read_depth(bottle / "depth_camera_image_200.png"), read_bottle_rig(bottle)),
        ),
    }
    for name, (rgb, depth) in frames.items():
        for x0, y0, x1, y1 in CROPS[name]:
            yield rgb[y0:y1, x0:x1], depth[y0:y1, x0:x1]


def create_synthetic_surfaces():
    """Photographs of textures and plain colours, over a wall's depth, a floor's, and none."""
    rng = np.random.default_rng(0)
    textures = [skimage.data.brick(), skimage.data.grass(), skimage.data.gravel()]
    images = [cv2.cvtColor(texture[:360, :480], cv2.COLOR_GRAY2RGB) for texture in textures]
    for colour in ((0, 0, 0), (128, 128, 128), (255, 255, 255), (200, 190, 170)):
        images.append(rng.normal(colour, 2, (360, 480, 3)).clip(0, 255).astype(np.uint8))
    for rgb in images:
        for top, bottom in ((1.5, 1.5), (4, 0.8)):
            yield rgb, rng.normal(1, 0.005, (360, 480)) / np.linspace(1 / top, 1 / bottom, 360)[:, None]
        yield rgb, None
