"""The cameras in the files of ROS, Open3D, Kalibr and OpenCV, and shared value parsers. Keys are in lower case."""

import base64
import re
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import cv2
import numpy as np

from ...support.errors import InputError
from ..rig import LENS_MODELS, Intrinsics, validate_pose
from .calibration import Camera, Role
from .documents import Fields, normalise_key

ROLE_PATTERNS: dict[Role, str] = {"colour": "colou?r|rgb", "depth": "depth|infra1?|ir"}
LENS_ALIASES = {
    **dict.fromkeys(("plumb_bob", "rational_polynomial", "radtan"), "brown_conrady"),
    **dict.fromkeys(("equidistant", "equi"), "kannala_brandt4"),
    **dict.fromkeys(("none", ""), "none"),
}
BASE64_HEADER_BYTES = 24
# Normalised keys in an OpenCV FileStorage, which each program names differently.
CAMERA_NAMES = "|".join([*ROLE_PATTERNS.values(), "left", "right"])
CAMERA_TAG = re.compile(rf"^({CAMERA_NAMES})|({CAMERA_NAMES}|[12])$")
MATRIX_KEYS = ("cameramatrix", "k", "m", "mtx", "intrinsics", "intrinsicmatrix", "intrinsic", "camk")
DISTORTION_KEY = re.compile(r"d|.*(dist(?!ortionmodel|ance)|coeff).*")


def infer_camera_role(name: object) -> Role | None:
    """By the last role word in `name`: /depth_camera/color is colour, and so is depth that was aligned to colour."""
    words = re.findall(r"[a-z]+\d*", str(name).lower().replace("rgb-d", "").replace("rgb_d/", ""))
    for word in reversed(words):
        if word == "infra2":  # the right imager is neither
            break
        for role, pattern in ROLE_PATTERNS.items():
            if re.fullmatch(pattern, word):
                return role
    return None


def parse_array(value: Any) -> np.ndarray:
    """A flat array, from a list or a matrix with `rows`, `cols` and `data`, which OpenCV may write as base64."""
    data = value["data"] if isinstance(value, dict) else value
    if isinstance(value, dict) and isinstance(data, str | bytes):
        binary = base64.b64decode(data.removeprefix("$base64$")) if isinstance(data, str) else data
        data = np.frombuffer(binary[BASE64_HEADER_BYTES:], value["dt"])
    return np.array(data, float).ravel()


def parse_lens_terms(value: Any) -> np.ndarray:
    """In a list, decimal commas split each term into two integers, which no calibration has otherwise."""
    entries = value.get("data") if isinstance(value, dict) else value
    if isinstance(entries, list) and (integers := [term for term in entries if isinstance(term, int) and term]):
        raise InputError(
            f"its lens terms include the integer {integers[0]}, as happens with decimal commas. "
            "Write each term with a decimal point"
        )
    return parse_array(value)


def create_intrinsics(matrix: Any, size: Sequence[Any], lens: str = "plumb_bob", coefficients: Any = ()) -> Intrinsics:
    """The matrix is 3x3, 3x4, 4x4 or fx fy cx cy. Its zeros show whether it is row-major or column-major."""
    entries = parse_array(matrix)
    if entries.size == 4:
        entries = np.array([entries[0], 0, entries[2], 0, entries[1], entries[3], 0, 0, 1])
    if entries.size not in (9, 12, 16):
        raise InputError(f"its camera matrix has {entries.size} numbers, and 9, 12 or 16 are expected")
    entries = entries.reshape(-1, 3 if entries.size == 9 else 4)[:3, :3]
    entries = entries.T if entries[2, :2].any() else entries
    if entries[2].tolist() != [0, 0, 1] or np.abs(entries[[0, 1], [1, 0]]).max() > 1e-3 * entries[0, 0]:
        raise InputError("its camera matrix is not [fx 0 cx; 0 fy cy; 0 0 1]")
    entries[1, 1] = abs(entries[1, 1])  # ICL-NUIM negates fy for a y axis that points up
    terms, lens = parse_lens_terms(coefficients), lens.lower()
    model = LENS_ALIASES.get(lens, lens)
    if model not in LENS_MODELS or terms[8:].any():
        raise InputError(
            f"its lens is {lens} with {len(terms)} terms, and only fisheye lenses and up to eight terms are read"
        )
    return Intrinsics.from_matrix((int(size[0]), int(size[1])), entries, model, terms)


def parse_transform(matrix: Any) -> np.ndarray:
    """A 4x4 pose. It is column-major if its last row is not 0 0 0 1."""
    entries = parse_array(matrix).reshape(4, 4)
    entries = entries.T if entries[3, :3].any() else entries
    return validate_pose(entries[:3, :3], entries[:3, 3])


def read_ros_cameras(fields: Fields) -> list[Camera]:
    """As camera_calibration saves it, or as `topic echo` prints the message. K and D are for raw images."""
    size = (fields.get("image_width") or fields["width"], fields.get("image_height") or fields["height"])
    lens = str(fields.get("distortion_model", "plumb_bob")), fields.get("distortion_coefficients", fields.get("d", ()))
    matrix = parse_array(fields.get("camera_matrix") or fields["k"])
    projection = parse_array(fields.get("projection_matrix") or fields.get("p") or ())
    if not (matrix.any() or projection.any()):
        raise InputError("its matrices are all zero, as an uncalibrated camera publishes them. Calibrate the camera")
    rectified = create_intrinsics(projection if projection.any() else matrix, size, "none")
    raw = create_intrinsics(matrix, size, *lens) if matrix.any() else rectified
    name = fields.get("camera_name") or fields.get("header", {}).get("frame_id")
    modes, rectified_modes = (_list_ros_modes(intrinsics, fields) for intrinsics in (raw, rectified))
    return [Camera(modes[0], infer_camera_role(name), modes=modes[1:], rectified_modes=rectified_modes)]


def _list_ros_modes(full: Intrinsics, fields: Fields) -> tuple[Intrinsics, ...]:
    """The camera after its `roi` and binning, then as stated: some drivers have applied both already."""
    roi = fields.get("roi") or {}
    x_step, y_step = (max(1, int(fields.get(f"binning_{axis}") or 1)) for axis in "xy")
    reduced = replace(
        full,
        width=int(roi.get("width") or full.width) // x_step,
        height=int(roi.get("height") or full.height) // y_step,
        fx=full.fx / x_step,
        fy=full.fy / y_step,
        ppx=(full.ppx - roi.get("x_offset", 0)) / x_step,
        ppy=(full.ppy - roi.get("y_offset", 0)) / y_step,
    )
    return (full,) if reduced == full else (reduced, full)


def read_open3d_cameras(fields: Fields) -> list[Camera]:
    """Its matrices are column-major, and `extrinsic` maps the world to the camera."""
    camera = fields.get("intrinsic", fields)
    pose = parse_transform(parse_array(fields["extrinsic"]).reshape(4, 4).T) if "extrinsic" in fields else None
    size = camera["width"], camera["height"]
    return [Camera(create_intrinsics(camera["intrinsic_matrix"], size, "none"), pose=pose)]


def read_kalibr_cameras(fields: Fields) -> list[Camera]:
    """Each camera's T_cn_cnm1 maps the previous camera to it. The left infrared camera is the depth camera."""
    cameras, pose = [], np.eye(4)
    while (entry := fields.get(f"cam{len(cameras)}")) is not None:
        if str(entry.get("camera_model", "pinhole")).lower() != "pinhole":
            raise InputError(f"its camera model is {entry['camera_model']}, and only pinhole is read")
        pose = parse_transform(entry["t_cn_cnm1"]) @ pose if cameras else pose
        fx, fy, ppx, ppy = parse_array(entry["intrinsics"])
        lens = str(entry.get("distortion_model", "none")), entry.get("distortion_coeffs", ())
        camera = create_intrinsics([fx, fy, ppx, ppy], entry["resolution"], *lens)
        cameras.append(Camera(camera, infer_camera_role(entry.get("rostopic")), pose))
    return [camera for camera in cameras if camera.role] or cameras if len(cameras) > 2 else cameras


def has_camera_matrix(fields: Fields) -> bool:
    """Plain JSON and YAML with the same keys count too."""
    return any(
        CAMERA_TAG.sub("", normalise_key(key), count=1) in MATRIX_KEYS
        and (isinstance(value, list) or (isinstance(value, dict) and value.keys() & {"data", "f_u"}))
        for key, value in fields.items()
    )


def read_opencv_cameras(stored_fields: Fields) -> list[Camera]:
    """R and T map the first camera to the second, as in stereoCalibrate. The first is 1, left or depth."""
    fields = {normalise_key(key): value for key, value in stored_fields.items()}
    groups: dict[str, Fields] = {}
    for key, value in fields.items():
        if match := CAMERA_TAG.search(key):
            groups.setdefault(match[0], {})[CAMERA_TAG.sub("", key, count=1)] = value
    tags = [tag for tag, group in groups.items() if group.keys() & MATRIX_KEYS]
    tags.sort(key=lambda tag: (infer_camera_role(tag) == "colour", tag))
    cameras = [_read_opencv_camera(fields | groups[tag], infer_camera_role(tag)) for tag in tags]
    cameras = cameras or [_read_opencv_camera(fields)]
    rotation = _get_first(fields, ("r", "rotation", "rvec"))
    translation = _get_first(fields, ("t", "translation", "tvec"))
    if len(cameras) == 2 and rotation is not None and translation is not None:
        rotation = parse_array(rotation)
        pose = validate_pose(cv2.Rodrigues(rotation)[0] if rotation.size == 3 else rotation, parse_array(translation))
        return [cameras[0]._replace(pose=np.eye(4)), cameras[1]._replace(pose=pose)]
    return cameras


def _read_opencv_camera(fields: Fields, role: Role | None = None) -> Camera:
    matrix, to_world = _get_first(fields, MATRIX_KEYS), fields.get("camera2worldpose")
    if matrix is None:
        raise KeyError("camera_matrix")
    sides = [_get_first(fields, (f"image{side}", side, side[0])) or 0 for side in ("width", "height")]
    size = parse_array(_get_first(fields, ("imagesize", "size", "resolution")) or sides).tolist()
    if isinstance(matrix, dict) and "f_u" in matrix:  # as DLR's trackers write it
        size = [matrix["width"], matrix["height"]]
        matrix = [matrix[key] for key in ("f_u", "f_v", "pp_x", "pp_y")]
    lens = "equidistant" if fields.get("fisheyemodel") else str(fields.get("distortionmodel", "plumb_bob"))
    pose = None if to_world is None else np.linalg.inv(parse_transform(to_world))
    terms = [value for key, value in fields.items() if DISTORTION_KEY.fullmatch(key) and not CAMERA_TAG.search(key)]
    return Camera(create_intrinsics(matrix, size, lens, terms[-1] if terms else ()), role, pose)


def _get_first(fields: Fields, names: tuple[str, ...]) -> Any:
    return next((fields[name] for name in names if name in fields), None)
