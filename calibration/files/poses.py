"""Camera pose files: one fixed pose, or a trajectory."""

import re
from array import array
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ...support.defaults import EPOCH_SECONDS
from ...support.errors import InputError
from ..pose import MAX_NORM_ERROR, Pose
from ..trajectory import Trajectory
from .datasets import MATRIX_DECORATION, load_matrix
from .documents import NUMBER, Fields, normalise_key, parse_fields, read_plain_text, remove_comments, strip_title
from .third_party import parse_array, parse_transform

VERSION = 1
MAX_BYTES = 200_000_000  # six hours at 100 Hz
MAX_DOCUMENT_BYTES = 1_000_000
MAX_TITLE_LINES = 20
MAX_FIXED_DISTANCE_METRES = 100  # beyond it, the unit is probably millimetres
WRAPPER_KEYS = ("pose", "transform", "transformation", "camerapose", "matrix")
POSITION_KEYS = ("position", "translation", "positionm", "translationm", "xyz")
ROTATION_KEYS = ("quaternion", "orientation", "rotation")
DOCUMENT = re.compile(
    r"^\s*(?:[{<]|[\"']?(?:x|data|position|translation|xyz|pose|transform|matrix)\w*[\"']? *:)", re.I | re.M
)
SEPARATORS = str.maketrans(';,"`', "    ")
SPACED_FIELDS = re.compile(r"""\d"?[ \t;]+"?[-+\d]""")  # commas between digits are then decimal separators
HEADING_EXTRAS = re.compile(r"^\W+|[\[(][^\])]*[\])]")  # a comment sign, and units
QUATERNION_NAME = re.compile(r"^[qr].?.?.$|quat|orient|rot(?:ation)?.$")


def read_camera_pose(path: str | Path) -> Pose | Trajectory:
    """Reads the colour camera's pose in the robot's frame, in any format of docs/objects.md.

    Raises:
        InputError: The file has an unknown format or an invalid value.
        OSError: The file cannot be read.
    """
    try:
        pose = _read_file(Path(path))
        if isinstance(pose, Pose) and (distance := np.linalg.norm(pose.position)) > MAX_FIXED_DISTANCE_METRES:
            raise InputError(f"the camera is {distance:.0f} m from the origin. Write the position in metres")
    except (ValueError, LookupError, TypeError, EOFError, SyntaxError, TokenError, RecursionError) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        raise InputError(
            f"{path} is not a usable camera pose: {reason[:300].rstrip('.')}. docs/objects.md lists the formats."
        ) from error
    return pose


def _read_file(path: Path) -> Pose | Trajectory:
    if path.suffix.lower() == ".npy":
        with path.open("rb") as file:
            return _parse_fixed_pose(load_matrix(file.read(MAX_DOCUMENT_BYTES)))
    text = read_plain_text(path, MAX_BYTES)
    if len(text) <= MAX_DOCUMENT_BYTES and DOCUMENT.search(document := remove_comments(text)):
        return _parse_document(parse_fields(strip_title(document)))
    line_numbers, rows = _parse_rows(text)
    if rows.shape[1] == 8:
        return _create_trajectory(rows[:, 0], rows[:, 1:4], rows[:, 4:], line_numbers)
    if rows.size == 7 and 1 in rows.shape:
        return Pose.from_quaternion(rows.flat[:3], rows.flat[3:])
    if rows.shape[1] == 7:
        raise InputError("its rows have no timestamps. Write `timestamp x y z qx qy qz qw` on each line")
    return _parse_fixed_pose(rows)


def _parse_rows(text: str) -> tuple[list[int], np.ndarray]:
    """Each row's line number and values. Columns that a heading names are selected, in the standard order."""
    line_numbers, values = [], array("d")
    columns: list[int] = []
    field_count = title_count = 0
    for line_number, line in enumerate(text.splitlines(), 1):
        if not (values or columns) and (
            columns := _find_columns(names := _split_fields(HEADING_EXTRAS.sub(" ", line[:2000])))
        ):
            field_count = len(names)
        elif fields := _split_fields(line.partition("#")[0]):
            is_title = not values and 2 * sum(bool(NUMBER.fullmatch(field)) for field in fields) <= len(fields)
            if is_title and not columns and (title_count := title_count + 1) <= MAX_TITLE_LINES:
                continue
            if len(fields) != (field_count := field_count or len(fields)):
                raise InputError(f"line {line_number} has {len(fields)} fields, and earlier lines have {field_count}")
            try:
                values.extend(map(float, [fields[column] for column in columns] or fields))
            except ValueError as error:
                raise InputError(f"line {line_number} is not a row of numbers: {line.strip()[:80]!r}") from error
            line_numbers.append(line_number)
    if not values:
        raise InputError("it has neither a position and a quaternion nor rows of numbers")
    return line_numbers, np.reshape(values, (len(line_numbers), -1))


def _split_fields(line: str) -> list[str]:
    if "[" in line or "]" in line:
        line = MATRIX_DECORATION.sub(" ", line[:2000])
    if "." not in line and SPACED_FIELDS.search(line):
        line = re.sub(r"(?<=\d),(?=\d)", ".", line)
    return line.translate(SEPARATORS).split()


def _find_columns(names: list[str]) -> list[int]:
    """The indexes of the timestamp, if any, and of x, y, z, qx, qy, qz and qw. Empty unless `names` is a heading."""
    indexes: dict[str, int] = {}
    for index, name in enumerate(map(normalise_key, names)):
        if name == "t" or "time" in name or "stamp" in name:
            indexes.setdefault("t", index)
        elif name.endswith(tuple("xyzw")):
            indexes.setdefault("q" * bool(QUATERNION_NAME.search(name)) + name[-1], index)
    pose_keys = "x", "y", "z", "qx", "qy", "qz", "qw"
    return [indexes[key] for key in ("t", *pose_keys) if key in indexes] if indexes.keys() >= {*pose_keys} else []


def _create_trajectory(
    timestamps: np.ndarray, positions: np.ndarray, quaternions: np.ndarray, line_numbers: list[int]
) -> Trajectory:
    norms = np.linalg.norm(quaternions, axis=1)
    is_valid = (abs(norms - 1) <= MAX_NORM_ERROR) & np.isfinite(timestamps + positions.sum(axis=1))
    if not is_valid.all():
        raise InputError(f"line {line_numbers[is_valid.argmin()]} is not `timestamp x y z` and a unit quaternion")
    unit = next((unit for unit in (1e3, 1e6, 1e9) if EPOCH_SECONDS[0] < timestamps[0] / unit < EPOCH_SECONDS[1]), 1)
    timestamps, order = np.unique(timestamps / unit, return_index=True)
    if 2 * len(timestamps) <= len(positions):
        raise InputError("most of its timestamps are repeated, as when a spreadsheet rounds them. Save all digits")
    return Trajectory(timestamps, positions[order], (quaternions / norms[:, None])[order])


def _parse_fixed_pose(matrix: np.ndarray) -> Pose:
    if matrix.size == 16:
        return Pose.from_matrix(parse_transform(matrix))
    if matrix.shape not in ((3, 4), (1, 12), (12,)):
        shape = "x".join(map(str, matrix.shape))
        raise InputError(f"its {shape} numbers are no 4x4 matrix, `x y z qx qy qz qw`, or trajectory of 8 columns")
    return Pose.from_matrix(matrix.reshape(3, 4))


def _parse_document(document: Fields) -> Pose:
    fields = {normalise_key(key): value for key, value in document.items()}
    if float(fields.get("version", VERSION)) != VERSION:
        raise InputError(f"it has version {fields['version']}, and this release reads version {VERSION}. Upgrade")
    if fields.keys() >= {"qx", "qy", "qz", "qw"}:
        return Pose.from_quaternion([fields[axis] for axis in "xyz"], [fields[f"q{axis}"] for axis in "xyzw"])
    if (position := _find_value(fields, POSITION_KEYS)) is not None:
        position = _list_components(position, "xyz")
        if (rotation := _find_value(fields, ROTATION_KEYS)) is None:
            raise InputError("it has a position but no `quaternion`. Add one, as x, y, z, w")
        if len(values := _list_components(rotation, "xyzw")) == 9:
            return Pose.from_matrix(np.column_stack([values.reshape(3, 3), position]))
        return Pose.from_quaternion(position.tolist(), values.tolist())
    if "data" in fields:
        return _parse_fixed_pose(parse_array(fields))
    if (content := _find_value(fields, WRAPPER_KEYS)) is None:
        raise InputError("it has neither `position` and `quaternion` nor a `matrix`")
    return _parse_document(content) if isinstance(content, dict) else _parse_fixed_pose(parse_array(content))


def _find_value(fields: Fields, keys: tuple[str, ...]) -> Any:
    return next((fields[key] for key in keys if key in fields), None)


def _list_components(value: Any, names: str) -> np.ndarray:
    """From a list, a matrix, or a mapping with these component names."""
    if isinstance(value, dict) and "data" not in value:
        components = {normalise_key(key): number for key, number in value.items()}
        value = [components[name] for name in names]
    return parse_array(value)
