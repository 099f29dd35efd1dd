"""Loading calibration files, and detecting their format."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from pathlib import Path
from tokenize import TokenError
from typing import Any

import numpy as np

from ...support.errors import InputError
from . import datasets, devices, flat, third_party
from .calibration import Calibration, Camera
from .documents import Fields, parse_fields, parse_key_values, read_uncommented_text, strip_title
from .native import read_native

MAX_BYTES = 1_000_000
MAX_JSON_BYTES = 20_000_000  # JSON parses quickly, and BOP and Record3D store an entry for each frame
MAX_KEY_LEVELS = 5
OPENCV_MARKERS = re.compile(r"opencv[-_](matrix|storage)|%YAML:")
KEY_VALUE_LINE = re.compile(r"""^[ \t",;]*(?:fx\w*|m_\w+)"?(?:[ \t]*[=,;]|[ \t]+\d)""", re.MULTILINE | re.IGNORECASE)
DECIMAL_COMMA = re.compile(r"(?<![\d.,])\d+,\d+(?![\d.]|,\S)")


@dataclass(frozen=True)
class Document:
    """A file's content: a bare matrix, or text and its fields, with keys in lower case."""

    path: Path
    text: str = ""
    fields: Fields = field(default_factory=dict)
    matrix: np.ndarray | None = None

    @property
    def is_opencv_storage(self) -> bool:
        return bool(OPENCV_MARKERS.search(self.text))

    def has_keys(self, *keys: str) -> bool:
        return self.fields.keys() >= set(keys)


def _is_open3d(document: Document) -> bool:
    if document.is_opencv_storage:
        return False
    return "intrinsic_matrix" in [*document.fields, *document.fields.get("intrinsic", ())]


def _is_camera_info(document: Document) -> bool:
    keys = document.fields.keys()
    has_matrix, has_ros_key = keys & {"k", "camera_matrix"}, keys & {"distortion_model", "camera_name", "header"}
    return bool(has_matrix and has_ros_key) and not document.is_opencv_storage


# The formats that can have a depth scale under any of `flat.SCALE_KEYS`. The first that matches reads the file.
FORMATS: list[tuple[Callable[[Document], Any], Callable[[Fields], list[Camera]]]] = [
    (lambda document: document.has_keys("k", "w", "h"), datasets.read_record3d_cameras),
    (lambda document: document.has_keys("m_calibrationcolorintrinsic"), datasets.read_scannet_cameras),
    (lambda document: document.has_keys("cam0"), third_party.read_kalibr_cameras),
    (_is_open3d, third_party.read_open3d_cameras),
    (_is_camera_info, third_party.read_ros_cameras),
    (lambda document: third_party.has_camera_matrix(document.fields), third_party.read_opencv_cameras),
    (lambda document: flat.group_cameras(document.fields), flat.read_flat_cameras),
]


def read_calibration(*paths: str | Path) -> Calibration:
    """Reads calibration files in any format of docs/calibration.md, for a source's `calibration` argument.

    Args:
        paths: One file, one for each camera, or OpenCV's intrinsics and extrinsics files.

    Raises:
        InputError: A file has an unknown format or an invalid value.
        OSError: A file cannot be read.
    """
    documents = [_load_document(Path(path)) for path in paths]
    if len(documents) == 2 and all(document.is_opencv_storage for document in documents):
        first, second = documents
        if not first.fields.keys() & second.fields.keys():
            documents = [replace(first, fields=first.fields | second.fields)]
    parts = [_read_document(document) for document in documents]
    cameras = []
    for document, part in zip(documents, parts, strict=True):
        # A single file is the colour camera's regardless of its name. With two, the names give the roles.
        role = (
            third_party.infer_camera_role(document.path.stem) if len(part.cameras) == 1 and len(documents) > 1 else None
        )
        cameras += [camera._replace(role=camera.role or role) for camera in part.cameras]
    scale = next((part.depth_scale for part in reversed(parts) if part.depth_scale), None)
    frames = parts[0].frames if len(parts) == 1 else {}
    return Calibration(cameras, " with ".join(map(str, paths)), scale, tuple(map(Path, paths)), frames)


@contextmanager
def _add_path_to_errors(path: Path, text: str = "") -> Iterator[None]:
    """A value of the wrong type or shape can raise any of these."""
    try:
        yield
    except (
        *(ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError),
        *(EOFError, SyntaxError, TokenError),  # from a damaged .npy file
    ) as error:
        reason = f"it lacks {error}" if isinstance(error, KeyError) else " ".join(str(error).split())
        comma = DECIMAL_COMMA.search(text)
        hint = f"If {comma[0][:30]} has a decimal comma, write a decimal point. " if comma else ""
        raise InputError(
            f"{path} is not a calibration file that can be used: {reason[:300].rstrip('.')}. "
            f"{hint}docs/calibration.md lists the formats."
        ) from error


def _load_document(path: Path) -> Document:
    with _add_path_to_errors(path):
        suffix = path.suffix.lower()
        if suffix == ".npy":
            with path.open("rb") as file:
                return Document(path, matrix=datasets.load_matrix(file.read(MAX_BYTES)))
        text = read_uncommented_text(path, MAX_JSON_BYTES if suffix == ".json" else MAX_BYTES)
        if len(text) > MAX_BYTES and not text.lstrip().startswith("{"):
            raise ValueError(f"it is over {MAX_BYTES / 1e6:g} MB")
    with _add_path_to_errors(path, text):
        if devices.SDK_SECTION.search(text):
            return Document(path, text)
        if (matrix := datasets.parse_matrix(text)) is not None:
            return Document(path, text, matrix=matrix)
        fields = parse_key_values(text) if KEY_VALUE_LINE.search(text) else parse_fields(strip_title(text))
        return Document(path, text, _lowercase_keys(fields))


def _read_document(document: Document) -> Calibration:
    with _add_path_to_errors(document.path, document.text):
        fields = document.fields
        if document.matrix is not None:
            return datasets.read_matrix(document.matrix, document.path)
        if devices.SDK_SECTION.search(document.text):
            return devices.read_enumerated_device(document.text)
        if document.has_keys("version", "colour") or "translation_m" in fields:
            return read_native(fields)
        if datasets.has_bop_entries(fields):
            return datasets.read_bop(fields)
        if "calibrationinformation" in fields:
            return devices.read_azure_kinect(fields)
        for matches, read_cameras in FORMATS:
            if matches(document):
                return Calibration(read_cameras(fields), depth_scale=flat.find_depth_scale(fields))
        if "version" in fields:  # an incomplete native file: its reader names the missing key
            return read_native(fields)
        raise InputError("it has neither a camera matrix nor fx, fy, cx and cy")


def _lowercase_keys(value: Any, levels: int = MAX_KEY_LEVELS) -> Any:
    if levels and isinstance(value, list) and value and isinstance(value[0], dict):
        return [_lowercase_keys(entry, levels - 1) for entry in value]
    if not (levels and isinstance(value, dict)):
        return value
    if any(isinstance(key, int) and entry is None for key, entry in value.items()):  # from {fx: 525,5, fy: ...}
        raise InputError("it has a number where a key is expected")
    return {str(key).strip().lower(): _lowercase_keys(entry, levels - 1) for key, entry in value.items()}
