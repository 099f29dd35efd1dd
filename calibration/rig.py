"""The geometry of an RGB-D camera."""

import math
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from ..support.errors import InputError

Vector = tuple[float, float, float]
LENS_MODELS = (
    "none",
    "brown_conrady",
    "modified_brown_conrady",
    "inverse_brown_conrady",
    "ftheta",
    "kannala_brandt4",
)
# No real camera or rig is outside these limits.
FOCAL_RANGE = 0.05, 1000  # in lengths of the image's longer side
MIN_RELATIVE_FOCAL = 0.12  # of the image's side: 153 degrees for a pinhole, and less than any fisheye has
MIN_CHECKED_SIDE = 32  # a smaller image has a focal length of only a few pixels
MAX_LENS_TERM = 1e6
MAX_TRANSLATION_METRES = 10


@dataclass(frozen=True)
class Intrinsics:
    """A camera's intrinsics, with the conventions of the RealSense SDK. An invalid field raises InputError.

    Attributes:
        width, height: The image size in pixels.
        fx, fy: The focal lengths in pixels.
        ppx, ppy: The principal point in pixels. Integer coordinates are pixel centres.
        distortion: The lens model, from `LENS_MODELS`.
        coefficients: Up to five lens terms. `brown_conrady` also takes OpenCV's rational terms k4 to k6 after them.
    """

    width: int
    height: int
    fx: float
    fy: float
    ppx: float
    ppy: float
    distortion: str = "none"
    coefficients: tuple[float, ...] = (0.0, 0.0, 0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        terms = tuple(map(float, (*self.coefficients, *[0] * 8)))
        term_count = 8 if self.distortion == "brown_conrady" and any(terms[5:]) else 5
        if any(terms[term_count:]) and self.distortion != "none":
            raise InputError(f"The lens has {len(terms) - 8} terms. Pass at most 5, or 8 for brown_conrady.")
        object.__setattr__(self, "coefficients", terms[:term_count])
        if self.distortion not in LENS_MODELS:
            raise InputError(f"distortion is {self.distortion!r}. Choose from {', '.join(LENS_MODELS)}.")
        is_finite = math.isfinite(self.fx + self.fy + self.ppx + self.ppy + sum(self.coefficients))
        if not (is_finite and self.fx > 0 and self.fy > 0):
            raise InputError(f"{self} describes no camera. Pass the focal lengths and the principal point in pixels.")
        is_too_short = self.fx < MIN_RELATIVE_FOCAL * self.width and self.fy < MIN_RELATIVE_FOCAL * self.height
        if is_too_short and min(self.width, self.height) >= MIN_CHECKED_SIDE:
            raise InputError(
                f"fx is {self.fx:g} and fy is {self.fy:g} for {self.width}x{self.height} pixels, which is no real "
                "camera. Pass the focal lengths in pixels: from millimetres, multiply by the image width and divide "
                "by the sensor width in millimetres."
            )

    @classmethod
    def create_nominal(cls, width: int, height: int) -> "Intrinsics":
        """A default pinhole camera for uncalibrated images of this size, with a focal length of `width` pixels."""
        return cls(width, height, width, width, (width - 1) / 2, (height - 1) / 2)

    @classmethod
    def from_matrix(cls, size: tuple[int, int], matrix: Any, distortion: str, coefficients: Any) -> "Intrinsics":
        """From the image `size` (width, height) and a row-major 3x3 camera `matrix`."""
        fx, _, ppx, _, fy, ppy = np.ravel(matrix)[:6].tolist()
        return cls(*size, fx, fy, ppx, ppy, distortion, tuple(np.ravel(coefficients)))

    def validate_ranges(self) -> "Intrinsics":
        """Returns `self`, or raises InputError for implausible values, as from a corrupt file or a wrong unit."""
        side = max(self.width, self.height)
        if not (
            all(FOCAL_RANGE[0] * side <= focal <= FOCAL_RANGE[1] * side for focal in (self.fx, self.fy))
            and max(abs(self.ppx), abs(self.ppy)) <= 2 * side
            and max(map(abs, self.coefficients)) < MAX_LENS_TERM
        ):
            raise InputError(f"{self} is no real camera. Pass the focal lengths and the principal point in pixels.")
        return self

    def check_image_size(self, image: np.ndarray, name: str) -> None:
        """Raises InputError, which calls the image `name`, unless `image` has this camera's size."""
        if image.shape[:2] != (self.height, self.width):
            raise InputError(
                f"{name} is {image.shape[1]}x{image.shape[0]}, but its intrinsics are for {self.width}x{self.height}. "
                "Use the calibration of the mode that captured it."
            )

    def resize(self, width: int, height: int) -> "Intrinsics":
        """The intrinsics of the same field of view at `width` x `height` pixels."""
        sx, sy = width / self.width, height / self.height
        ppx, ppy = (self.ppx + 0.5) * sx - 0.5, (self.ppy + 0.5) * sy - 0.5
        return replace(self, width=width, height=height, fx=self.fx * sx, fy=self.fy * sy, ppx=ppx, ppy=ppy)

    @property
    def size(self) -> tuple[int, int]:
        return self.width, self.height

    @property
    def matrix(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.ppx], [0, self.fy, self.ppy], [0, 0, 1]])

    @property
    def is_pinhole(self) -> bool:
        # With no coefficients, Kannala-Brandt is still a fisheye.
        return self.distortion == "none" or not (any(self.coefficients) or self.distortion == "kannala_brandt4")


@dataclass(frozen=True)
class Rig:
    """The calibration of a colour camera and a depth camera. An invalid pose raises InputError.

    Attributes:
        colour, depth: The intrinsics of each camera.
        rotation: 3x3, row-major. A point `p` of the depth camera is `rotation @ p + translation` in the colour camera.
        translation: In metres.
    """

    colour: Intrinsics
    depth: Intrinsics
    rotation: tuple[Vector, Vector, Vector] = ((1.0, 0.0, 0.0), (0.0, 1.0, 0.0), (0.0, 0.0, 1.0))
    translation: Vector = (0.0, 0.0, 0.0)

    def __post_init__(self) -> None:
        # Lists and arrays become tuples, so that a rig can be compared and hashed.
        object.__setattr__(self, "rotation", tuple(map(tuple, np.reshape(self.rotation, (3, 3)).tolist())))
        object.__setattr__(self, "translation", tuple(np.reshape(self.translation, 3).tolist()))
        validate_pose(self.rotation, self.translation)
        if (length := math.hypot(*self.translation)) > MAX_TRANSLATION_METRES:
            raise InputError(f"The translation puts the cameras {length:.4g} m apart. Pass it in metres.")

    @cached_property
    def is_aligned(self) -> bool:
        """Whether both cameras have the same view, so that depth needs no alignment."""
        cameras = self.colour, self.depth
        colour, depth = (replace(camera, distortion="none") if camera.is_pinhole else camera for camera in cameras)
        return colour == depth and np.allclose(self.pose, np.eye(4), rtol=0, atol=1e-6)

    @property
    def pose(self) -> np.ndarray:
        return build_pose_matrix(self.rotation, self.translation)

    @classmethod
    def from_pose(cls, colour: Intrinsics, depth: Intrinsics, pose: np.ndarray) -> "Rig":
        """`pose` is the 4x4 matrix that transforms points from the depth camera to the colour camera, in metres."""
        return cls(colour, depth, pose[:3, :3].tolist(), pose[:3, 3].tolist())


def build_pose_matrix(rotation: Any, translation: Any) -> np.ndarray:
    return np.vstack([np.column_stack([rotation, translation]), (0, 0, 0, 1)])


def validate_pose(rotation: Any, translation: Any) -> np.ndarray:
    rotation, translation = np.array(rotation, float).reshape(3, 3), np.array(translation, float).reshape(3)
    is_orthonormal = np.abs(rotation).max() < 2 and np.allclose(rotation @ rotation.T, np.eye(3), atol=0.005)
    if not (is_orthonormal and np.linalg.det(rotation) > 0):
        raise InputError("The rotation is no rotation matrix. It must be orthonormal, with a determinant of 1.")
    if not np.isfinite(translation).all():
        raise InputError(f"The translation is {translation.tolist()}. Pass three numbers, in metres.")
    return build_pose_matrix(rotation, translation)


def build_pose_from_columns(rotation: Any, translation: Any) -> np.ndarray:
    """From a column-major rotation, as the RealSense SDK stores it."""
    return build_pose_matrix(np.reshape(rotation, (3, 3)).T, translation)
