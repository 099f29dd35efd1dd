"""Rigs of any size and shape, from a NumPy generator."""

import cv2

from rgbd_saliency.calibration import Intrinsics, Rig


def create_random_rig(rng, lenses=("none",), sides=range(20, 90), colour_sides=None):
    def create_camera(sides):
        width, height = rng.choice(sides, 2).tolist()
        fx, fy, x, y = rng.uniform(0.7, 1.3, 4).tolist()
        lens, longer = str(rng.choice(lenses)), max(width, height)
        terms = {"none": (), "ftheta": (0.9,)}.get(lens, rng.normal(0, (0.05, 0.02, 0.002, 0.002)))
        return Intrinsics(width, height, fx * longer, fy * longer, x * width / 2, y * height / 2, lens, tuple(terms))

    pose = cv2.Rodrigues(rng.normal(0, 0.02, 3))[0], rng.normal(0, 0.02, 3)
    return Rig(create_camera(colour_sides or sides), create_camera(sides), *pose)
