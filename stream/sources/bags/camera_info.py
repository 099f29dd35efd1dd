"""Converts a CameraInfo message to the intrinsics and pose of its raw or rectified images."""

from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ....calibration.files.third_party import LENS_ALIASES, read_ros_cameras
from ....calibration.rig import LENS_MODELS, Intrinsics, build_pose_matrix, validate_pose
from ....support.errors import InputError
from ...frame import ASPECT_TOLERANCE

MAX_CENTRE_OFFSET = 0.1  # of the principal point from the image's centre, as a fraction of the side


class RosCamera(NamedTuple):
    intrinsics: Intrinsics
    is_rectified: bool
    rectification: np.ndarray  # R as a 4x4 pose, from the physical camera into the rectified one
    stereo_offset: np.ndarray  # from a stereo pair's first rectified camera into this one, in metres
    notices: tuple[str, ...] = ()

    @property
    def pose_from_physical_frame(self) -> np.ndarray:
        """Transforms points of the physical camera, which tf describes, into the images' coordinate frame."""
        return self.rectification if self.is_rectified else np.eye(4)

    @property
    def pose_from_stereo_frame(self) -> np.ndarray:
        """Transforms points of a stereo pair's first rectified camera into the images' coordinate frame."""
        offset = build_pose_matrix(np.eye(3), self.stereo_offset)
        return offset if self.is_rectified else self.rectification.T @ offset


def parse_lens_model(model_name: str) -> str | None:
    """Accepts a ROS name, or an SDK name such as "Brown Conrady". Returns None for an unsupported model."""
    name = model_name.strip().lower().replace(" ", "_")
    return name if name in LENS_MODELS else (LENS_ALIASES | {"fisheye": "kannala_brandt4"}).get(name)


def read_intrinsics(info: Any, is_rectified: bool = False) -> list[Intrinsics]:
    """Reads K and D, or P if `is_rectified`: first with roi and binning applied, then without if that differs."""
    matrix, projection = (_extract_pinhole_matrix(_get_array(info, name)) for name in "kp")
    if not (matrix or projection):
        raise InputError("its matrices are all zeros, as an uncalibrated camera publishes them")
    # The reader of camera_info files implements the fallbacks between K and P, the roi and the binning.
    fields = {"k": matrix or [0] * 9, "p": projection if is_rectified or not matrix else [], "roi": vars(info.roi)}
    (camera,) = read_ros_cameras(vars(info) | fields | {"header": {}, "d": [], "distortion_model": "none"})
    if is_rectified:
        return list(camera.rectified_modes)
    lens, coefficients = parse_lens_model(info.distortion_model), tuple(_get_array(info, "d"))
    if any(coefficients) and not info.distortion_model:  # hand-written messages omit the default model's name
        lens = "brown_conrady"
    elif any(coefficients) and lens is None:
        raise InputError(f"its distortion_model {info.distortion_model[:50]!r} is not supported")
    lens_fields: Any = {} if lens in (None, "none") else {"distortion": lens, "coefficients": coefficients}
    return [replace(mode, **lens_fields) for mode in (camera.intrinsics, *camera.modes)]


def read_camera(info: Any, image_size: tuple[int, int], is_rectified: bool) -> RosCamera:
    """Raises InputError with the reason if `info` does not describe images of `image_size`."""
    modes = read_intrinsics(info, is_rectified)
    intrinsics, notices = modes[0], ()
    size = intrinsics.width, intrinsics.height
    if size != image_size:
        stated_intrinsics = replace(modes[-1], width=image_size[0], height=image_size[1])
        mismatch = f"is for {size[0]}x{size[1]}, and the images are {image_size[0]}x{image_size[1]}"
        if (info.width, info.height) in (image_size, (0, 0)) and _is_centred(stated_intrinsics):
            intrinsics = stated_intrinsics  # the driver applied the binning or roi, or omitted the size
        elif _is_centred(intrinsics) and _has_same_aspect_ratio(size, image_size):
            intrinsics = intrinsics.resize(*image_size)
            notices = (f"{mismatch}, so they are assumed to be resized. If they were cropped, pass `calibration`.",)
        else:
            raise InputError(f"it {mismatch}")
    rectification, projection = np.eye(4), _get_array(info, "p").reshape(3, 4)
    with suppress(InputError):  # R is for stereo cameras, and other drivers may leave it unset
        rectification = validate_pose(_get_array(info, "r"), np.zeros(3))
    focal_lengths = projection.diagonal()[:2]
    offset = np.append(projection[:2, 3] / focal_lengths, 0) if (focal_lengths > 1).all() else np.zeros(3)
    return RosCamera(intrinsics.validate_ranges(), is_rectified, rectification, offset, notices)


def is_projection_copied(info: Any) -> bool:
    """Whether P merely repeats K, so that it is no evidence of a rectification."""
    return np.array_equal(_get_array(info, "p").reshape(3, 4)[:, :3].ravel(), _get_array(info, "k"))


def _get_array(info: Any, name: str) -> np.ndarray:
    """ROS 1 spells the matrices' names in upper case."""
    return getattr(info, name if hasattr(info, name) else name.upper())


def _extract_pinhole_matrix(entries: np.ndarray) -> list[float]:
    """Reads K or P, and returns [] if it is unset. Some drivers write wrong values in the constant entries."""
    (fx, _, ppx), (_, fy, ppy) = entries.reshape(3, -1)[:2, :3].tolist()
    return [fx, 0, ppx, 0, fy, ppy, 0, 0, 1] if fx else []


def _is_centred(camera: Intrinsics) -> bool:
    axes = (camera.ppx, camera.width), (camera.ppy, camera.height)
    return all(abs(centre - side / 2) < MAX_CENTRE_OFFSET * side for centre, side in axes)


def _has_same_aspect_ratio(first: tuple[int, int], second: tuple[int, int]) -> bool:
    return abs(first[0] * second[1] / (first[1] * second[0]) - 1) < ASPECT_TOLERANCE
