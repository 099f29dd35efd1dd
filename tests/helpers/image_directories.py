"""Writes and reads small image directories."""

import numpy as np

from helpers.frames import create_numbered_pair, write_image
from rgbd_saliency.calibration import Intrinsics, Rig
from rgbd_saliency.calibration.depth import convert_to_metres
from rgbd_saliency.stream import ImageFolder

RGB, DEPTH = create_numbered_pair(0)
CAMERA = Intrinsics(64, 48, 60.0, 61.0, 31.5, 23.25)
RIG = Rig(CAMERA, Intrinsics(64, 48, 38.0, 38.0, 31.5, 23.5), translation=(0.05, 0, 0))
EPOCH = 1_700_000_000


def write_files(directory, files):
    for name, content in files.items():
        (path := directory / name).parent.mkdir(parents=True, exist_ok=True)
        if isinstance(content, str):
            path.write_text(content)
        elif isinstance(content, bytes):
            path.write_bytes(content)
        else:
            write_image(path, content)
    return directory


def write_pair(directory, files, depth=DEPTH):
    return write_files(directory, {"color/0.png": RGB, "depth/0.png": depth} | files)


def write_sequence(directory, colour_names, depth_names):
    for number, names in enumerate(zip(colour_names, depth_names, strict=True)):
        write_files(directory, dict(zip(names, create_numbered_pair(number), strict=True)))
    return directory


def read_first_frame(directory, **options):
    source = ImageFolder(directory, **options)
    return next(source.frames()), " ".join(source.notices)


def assert_millimetres(frame, expected):
    np.testing.assert_allclose(convert_to_metres(frame.depth, frame.depth_scale), expected / 1000, atol=2e-4)


def draw_box_scene():
    """Aligned colour and depth whose edges have no symmetry."""
    rgb, depth = np.full((48, 64, 3), 60, np.uint8), np.full((48, 64), 2000, np.uint16)
    rgb[6:19, 8:26], depth[6:19, 8:26] = (240, 200, 30), 900
    return rgb, depth
