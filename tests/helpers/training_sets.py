"""Small data sets for training and evaluation."""

import shutil

import cv2
import numpy as np

from helpers.frames import write_image, write_labelled_scene
from rgbd_saliency.benchmarks.tabletop import create_intrinsics, generate_solids, render_solids


def write_scene_training_sets(directory):
    """`labelled` is complete, `people` has no depth and `rooms` has no masks."""
    write_labelled_scene(directory / "labelled", 3)
    shutil.copytree(directory / "labelled", directory / "rooms", ignore=shutil.ignore_patterns("GT"))
    silhouette = cv2.ellipse(np.zeros((48, 64), np.uint8), (32, 24), (10, 20), 0, 0, 360, 255, -1)
    for name, image in (("RGB", cv2.merge([silhouette // 2, silhouette, 255 - silhouette])), ("GT", silhouette)):
        (directory / "people" / name).mkdir(parents=True)
        cv2.imwrite(str(directory / "people" / name / "0.png"), image)
    return directory


def write_shipped_sets(directory):
    """The sets that the shipped models' recipes name."""
    write_scene_training_sets(directory)
    for name in ("DUTS-TR", "NLPR-train", "Cameras-train"):
        write_labelled_scene(directory / name, 1)
    for name, source in (("People-train", "people"), ("Objects-train", "people"), ("Unlabelled-train", "rooms")):
        shutil.copytree(directory / source, directory / name)
    return directory


def write_instance_set(directory, stems):
    """Rendered tables with three objects each, without a GT subdirectory."""
    for seed, stem in enumerate(stems):
        rendering = render_solids(generate_solids(seed, 3), intrinsics=create_intrinsics(160, 120))
        write_image(directory / f"RGB/{stem}.png", rendering.frame.rgb)
        write_image(directory / f"depth/{stem}.png", rendering.frame.depth)
        write_image(directory / f"instances/{stem}.png", rendering.instance_ids)
    return directory
