"""Cameras and depth scales stored as named scalars: plain JSON or YAML, ORB-SLAM, Replica, nerfstudio, ScanNet."""

import difflib
import re
from collections.abc import Iterator
from typing import Any

from ...support.errors import InputError
from ..rig import LENS_MODELS, Intrinsics, build_pose_from_columns
from .calibration import Camera, Role
from .documents import Fields, normalise_key
from .third_party import LENS_ALIASES, MATRIX_KEYS, create_intrinsics, infer_camera_role, parse_array

# Normalised keys, in order of preference.
KEYS = {
    "fx": ("fx", "flx", "focalx", "focallengthx"),
    "fy": ("fy", "fly", "focaly", "focallengthy"),
    "cx": ("cx", "ppx", "mx", "principalpointx"),
    "cy": ("cy", "ppy", "my", "principalpointy"),
    "width": ("width", "w", "imagewidth", "cols", "resolutionx"),
    "height": ("height", "h", "imageheight", "rows", "resolutiony"),
    "coefficients": ("coefficients", "coeffs", "distortioncoefficients", "distortioncoeffs", "distcoeffs", "dist", "d"),
}
LENS_KEYS = ("distortionmodel", "distorsion", "distortion")
CAMERA_MODEL_KEYS = ("cameramodel", "model", "type")  # these may also contain a product or stream name
BROWN_TERMS, FISHEYE_TERMS = ("k1", "k2", "p1", "p2", "k3", "k4", "k5", "k6"), ("k1", "k2", "k3", "k4")
FISHEYE_MODEL = re.compile("fisheye|kannala|equidistant")
UNSUPPORTED_MODEL = re.compile("omni.*|mei|.*sphere|equirect.*|e?ucm")
ROLE_TAG = re.compile(r"^(colou?r|rgb|depth)|(colou?r|rgb|depth)$")
ORB_SLAM_PREFIX = re.compile(r"camera1?\.")  # Camera2 is the right camera of a stereo pair
LENS_NAMES = {normalise_key(name): name for name in (*LENS_MODELS, *LENS_ALIASES) if name not in ("none", "")}
# Normalised keys of the depth scale.
UNITS_PER_METRE_KEYS = ("depthmapfactor", "rgbddepthmapfactor", "cameradepthmapfactor", "depthshift", "mdepthshift")
SCALE_KEYS = (
    *UNITS_PER_METRE_KEYS,
    *("depthscale", "pngdepthscale", "integerdepthscale", "depthscalefactor", "cameradepthscale", "camerascale"),
    *("depthunit", "depthunits", "depthunitscalefactor", "depthfactor", "factordepth"),
)
UNIT_NAMES = {"mm|millimet(er|re)s?": 0.001, "m|met(er|re)s?": 1.0}


def group_cameras(fields: Fields) -> dict[str, Fields]:
    """The normalised fields of each camera, by the section name or key tag that identifies it."""
    groups: dict[str, Fields] = {"": {}}
    for stored_key, value in fields.items():
        key = normalise_key(ORB_SLAM_PREFIX.sub("", stored_key))
        if isinstance(value, dict) and "data" not in value:
            sections = group_cameras(value)
            groups |= {f"{stored_key}/{name}": section for name, section in sections.items()}
        elif tag := ROLE_TAG.search(key):
            groups.setdefault(tag[0], {})[ROLE_TAG.sub("", key, count=1)] = value
        else:
            groups[""][key] = value
    # A section inherits values such as the image size from the enclosing level.
    return {name: groups[""] | group for name, group in groups.items() if _has_camera(group)}


def read_flat_cameras(fields: Fields) -> list[Camera]:
    groups = group_cameras(fields)
    cameras = [Camera(parse_intrinsics(group), _get_role(name, group)) for name, group in groups.items()]
    cameras = [camera for camera in cameras if camera.role] or cameras
    extrinsics = next((value for key, value in fields.items() if re.search("depth_?(to|2)_?colou?r", key)), None)
    if isinstance(extrinsics, dict) and len(cameras) == 2:
        rotation = extrinsics["rotation"]
        # Nine plain numbers are the RealSense SDK's column-major layout.
        entries = parse_array(rotation).reshape(3, 3).T if isinstance(rotation[0], list) else parse_array(rotation)
        pose = build_pose_from_columns(entries, parse_array(extrinsics["translation"]))
        return [camera.with_pose(pose) for camera in cameras]
    return cameras


def parse_intrinsics(fields: Fields) -> Intrinsics:
    """`fields` has normalised keys. The size is 0x0 if they state none."""
    matrix = next((fields[key] for key in MATRIX_KEYS if isinstance(fields.get(key), list)), None)
    matrix = matrix or [float(_get_value(fields, name)) for name in ("fx", "fy", "cx", "cy")]
    size = [_get_value(fields, name, 0) for name in ("width", "height")]
    lens = _get_lens_name(fields)
    is_fisheye = LENS_ALIASES.get(lens, lens) == "kannala_brandt4"
    terms: Any = [float(fields.get(name, 0)) for name in (FISHEYE_TERMS if is_fisheye else BROWN_TERMS)]
    terms = fields["distortion"] if isinstance(fields.get("distortion"), list | dict) else terms
    return create_intrinsics(matrix, size, lens, _get_value(fields, "coefficients", terms))


def _get_lens_name(fields: Fields) -> str:
    key = next((key for key in (*LENS_KEYS, *CAMERA_MODEL_KEYS) if isinstance(fields.get(key), str)), "")
    model = normalise_key(fields.get(key, "")).removeprefix("distortion")  # pyrealsense2 prints distortion.none
    if FISHEYE_MODEL.search(model) or fields.get("isfisheye"):
        return "kannala_brandt4"
    is_unknown = key in LENS_KEYS and model not in (*LENS_NAMES, "", "none", "opencv", "pinhole")
    if is_unknown or UNSUPPORTED_MODEL.fullmatch(model):
        raise InputError(f"its lens model is {fields[key]}, and only Brown-Conrady and fisheye models are read")
    return LENS_NAMES.get(model, "brown_conrady")


def _has_camera(fields: Fields) -> bool:
    return bool(fields.keys() & KEYS["fx"]) or any(isinstance(fields.get(key), list) for key in MATRIX_KEYS)


def _get_role(name: str, fields: Fields) -> Role | None:
    return infer_camera_role(name) or infer_camera_role(fields.get("type"))


def _get_value(fields: Fields, name: str, default: Any = None) -> Any:
    value = next((fields[key] for key in KEYS[name] if fields.get(key) is not None), default)
    if value is None:
        raise KeyError(name)
    return value


def find_depth_scale(fields: Fields) -> float | None:
    """Metres per unit. A key that only resembles a scale key is an error, as ignoring it would change the unit."""
    scales, misspelt = {}, []
    for key, names, value in _iterate_scalars(fields):
        if name := next((name for name in names if name in SCALE_KEYS), None):
            if value:
                scale = _convert_scale(name, value)
                if not 1e-9 < scale < 1e9:
                    raise InputError(f"its {key} is {value}")
                scales[key] = scale
        elif len(names[0]) < 40 and difflib.get_close_matches(names[0], SCALE_KEYS, 1, 0.88):
            misspelt.append(key)
    if misspelt and not scales:
        raise InputError(f"its key {misspelt[0]!r} is unknown. For the unit of depth, write depth_scale")
    if scales and max(scales.values()) > 1.001 * min(scales.values()):
        raise InputError(f"its {' and '.join(scales)} give different depth units")
    return next(iter(scales.values()), None)


def _convert_scale(key: str, value: Any) -> float:
    for pattern, metres in UNIT_NAMES.items():
        if re.fullmatch(pattern, str(value).lower()):
            return metres
    # Open3D stores units per metre, BOP millimetres per unit, and RealSense metres per unit. No ranges overlap.
    if (number := float(value)) > 10 or key in UNITS_PER_METRE_KEYS:
        return 1 / number
    return number / 1000 if number > 0.02 else number


def _iterate_scalars(fields: Fields) -> Iterator[tuple[str, tuple[str, str], Any]]:
    """Of the top two levels: each key, its normalised form without and with its section's name, and its value."""
    sections = {"": fields} | {name: value for name, value in fields.items() if isinstance(value, dict)}
    for section, entries in sections.items():
        for key, value in entries.items():
            if isinstance(value, int | float | str) and not isinstance(value, bool):
                yield key, (normalise_key(key), normalise_key(section + key)), value
