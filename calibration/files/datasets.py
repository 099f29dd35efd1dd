"""The calibration files of datasets and capture apps: BOP, Record3D, ScanNet, and bare camera matrices."""

import io
import itertools
import re
from pathlib import Path
from typing import Any

import numpy as np

from ...support.errors import InputError
from .calibration import Calibration, Camera, Size, has_size
from .documents import NUMBER, Fields
from .third_party import create_intrinsics, infer_camera_role, parse_transform

MAX_MATRIX_LINES, MAX_TITLE_LINES = 40, 2
MATRIX_SHAPES = {(1, 4), (4, 1), (3, 3), (3, 4), (4, 4), *((1, count) for count in (9, 12, 16)), (9, 1), (16, 1)}
MATRIX_DECORATION = re.compile(r"""^\s*[A-Za-z_]\w*\s*=\s*(?=[a-z.]*[\[(])|[a-z.]*array|[][()"']""")
NUMERIC_LINE = re.compile(r"[-+\d\s.,;eE]+")
# These exporters do not scale the matrix when they scale the images. The sizes are those that they capture.
NATIVE_SIZES: dict[str, tuple[Size, ...]] = {
    "intrinsic_color.txt": ((1296, 968), (640, 480)),
    "intrinsic_depth.txt": ((640, 480),),
    "camera_matrix.csv": ((1920, 1440),),
}


def has_bop_entries(fields: Fields) -> bool:
    return any(isinstance(entry, dict) and "cam_k" in entry and key.isdecimal() for key, entry in fields.items())


def read_bop(fields: Fields) -> Calibration:
    """scene_camera.json has an entry for each image number. Its depth_scale is millimetres per unit."""
    frames = {}
    for number, entry in sorted(fields.items()):
        camera = Camera(create_intrinsics(entry["cam_k"], (0, 0), "none"), "colour", is_cropped=True)
        scale = float(entry.get("depth_scale", 0)) / 1000
        if "depth_scale" in entry and not 1e-9 < scale < 1:
            raise InputError(f"the depth_scale of image {number} is {entry['depth_scale']}")
        frames[int(number)] = Calibration([camera], depth_scale=scale or None)
    first = frames[min(frames)]
    return Calibration(first.cameras, depth_scale=first.depth_scale, frames=frames)


def read_record3d_cameras(fields: Fields) -> list[Camera]:
    """K is column-major, and is for w x h even if the images were exported at another scale."""
    size = int(fields["w"]), int(fields["h"])
    return [Camera(create_intrinsics(fields["k"], size, "none"), "colour", native_size=size)]


def read_scannet_cameras(fields: Fields) -> list[Camera]:
    """The _info.txt of ScanNet's .sens reader and of 3RScan. Each extrinsic maps its camera to a common frame."""
    cameras = []
    for name in ("color", "depth"):
        size = fields[f"m_{name}width"], fields[f"m_{name}height"]
        intrinsics = create_intrinsics(fields[f"m_calibration{name}intrinsic"], size, "none")
        pose = np.linalg.inv(parse_transform(fields.get(f"m_calibration{name}extrinsic", np.eye(4))))
        cameras.append(Camera(intrinsics, infer_camera_role(name), pose, native_size=intrinsics.size))
    return cameras


def parse_matrix(text: str) -> np.ndarray | None:
    """The rows of numbers below any title. None if the text is not such rows."""
    filled_lines = (line for line in text.splitlines() if line.strip(" \t,;"))
    lines = [MATRIX_DECORATION.sub(" ", line[:1000]) for line in itertools.islice(filled_lines, MAX_MATRIX_LINES)]
    min_row_count = max(1, len(lines) - MAX_TITLE_LINES)
    # Commas are decimal separators if that gives a matrix, and otherwise field separators.
    for separator in (r"[\s;]+|,(?!\d)|(?<!\d),", r"[\s;,]+"):
        rows = [[token.replace(",", ".") for token in re.split(separator, line) if token] for line in lines]
        rows = list(itertools.dropwhile(lambda row: not all(map(NUMBER.fullmatch, row)), filter(None, rows)))
        is_numeric = all(len(row) == len(rows[0]) and all(map(NUMBER.fullmatch, row)) for row in rows)
        if len(rows) >= min_row_count and is_numeric and (len(rows), len(rows[0])) in MATRIX_SHAPES:
            return np.array(rows, float)
    if sum(bool(NUMERIC_LINE.fullmatch(line)) for line in lines) >= min_row_count and not re.search("[:{<]", text):
        raise InputError(
            "its rows are no 3x3, 3x4 or 4x4 matrix of plain numbers, nor fx fy cx cy: "
            + " | ".join(line.strip() for line in lines[:4])
        )
    return None


def load_matrix(data: bytes) -> np.ndarray:
    file = io.BytesIO(data)
    major, _ = np.lib.format.read_magic(file)
    read_header = np.lib.format.read_array_header_1_0 if major == 1 else np.lib.format.read_array_header_2_0
    if np.prod(shape := read_header(file)[0], dtype=float) > 16:
        raise InputError(f"its array has shape {shape}, and a camera matrix is 3x3, 3x4 or 4x4")
    return np.load(io.BytesIO(data), allow_pickle=False)


def read_matrix(matrix: Any, path: Path) -> Calibration:
    """A 3x3, 3x4 or 4x4 camera matrix, or the four numbers fx fy cx cy."""
    intrinsics = create_intrinsics(matrix, (0, 0), "none")
    native_sizes = NATIVE_SIZES.get(path.name.lower(), ())
    native_size = next((size for size in native_sizes if has_size(intrinsics, size, is_strict=True)), None)
    return Calibration([Camera(intrinsics, native_size=native_size)])
