"""The content of calibration files, which may be less than a rig, and how it is applied to a source."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from itertools import permutations
from pathlib import Path
from typing import Any, Literal, NamedTuple

import numpy as np

from ...support.errors import InputError, SaliencyError
from ..rig import Intrinsics, Rig

MAX_BASELINE_METRES = 1.0
REVERSAL_MARGIN_METRES = 0.005
MAX_CENTRE_OFFSET = 0.2  # of the principal point from the image centre, as a fraction of the side
SAME_VIEW_TOLERANCE = 0.025  # of the focal length, the aspect ratio, and the side for the centre

Role = Literal["colour", "depth"]
Size = tuple[int, int]
Geometry = Rig | Intrinsics | None
"""A rig for raw depth, and at most the colour camera for aligned depth."""


class Camera(NamedTuple):
    """One camera of a file. Its size is 0x0 if the file states none."""

    intrinsics: Intrinsics
    role: Role | None = None
    pose: np.ndarray | None = None  # from the cameras' common coordinate frame to this camera
    modes: tuple[Intrinsics, ...] = ()  # alternatives to `intrinsics`, which the image size selects
    rectified_modes: tuple[Intrinsics, ...] = ()  # replace both if the images are rectified
    native_size: Size | None = None  # if set, the format lets images be scaled from this size
    is_cropped: bool = False  # if set, the centre does not indicate the image size

    def with_pose(self, depth_to_colour: np.ndarray) -> "Camera":
        return self._replace(pose=depth_to_colour if self.role == "colour" else np.eye(4))

    def select_intrinsics(self, size: Size) -> Intrinsics | None:
        """For images of `size`, or None if it describes no such images."""
        stated, modes = self.intrinsics, (self.intrinsics, *self.modes)
        if self.native_size and not has_size(stated, size, is_strict=True):
            width, height = self.native_size
            if math.isclose(width * size[1], height * size[0], rel_tol=SAME_VIEW_TOLERANCE):
                return replace(stated, width=width, height=height).resize(*size)
        matches = [mode for mode in modes if self.is_cropped or has_size(mode, size)]
        if len({round(mode.fx, 1) for mode in matches}) > 1 and stated in self.modes:
            raise InputError(f"it lists several {size[0]}x{size[1]} modes that differ. Keep those of one device.")
        return replace(matches[0], width=size[0], height=size[1]) if matches else None


@dataclass(frozen=True)
class Calibration:
    """Two cameras, or one, which is the colour camera unless it has another role."""

    cameras: Sequence[Camera]
    origin: str = "the calibration"
    depth_scale: float | None = None
    paths: Sequence[Path] = ()  # the files that it was read from
    frames: Mapping[int, "Calibration"] = field(default_factory=dict)  # by image number, if each image has an entry

    @classmethod
    def from_geometry(cls, geometry: "Calibration | Geometry") -> "Calibration | None":
        if isinstance(geometry, Rig):
            return cls([Camera(geometry.colour, "colour", geometry.pose), Camera(geometry.depth, "depth", np.eye(4))])
        return cls([Camera(geometry, "colour")]) if isinstance(geometry, Intrinsics) else geometry

    @property
    def is_complete(self) -> bool:
        return len(self.cameras) == 2 and all(camera.pose is not None for camera in self.cameras)

    @property
    def describes_device(self) -> bool:
        """Whether it lists a device's modes, and so does not state whether the stored depth is aligned."""
        return any(camera.intrinsics in camera.modes for camera in self.cameras)

    def select_frame(self, stem: str) -> "Calibration":
        """The calibration of the image with this file stem, which is this one unless each image has an entry."""
        if not self.frames:
            return self
        numbers = re.findall(r"\d+", stem)
        if not numbers or (frame := self.frames.get(int(numbers[-1]))) is None:
            raise InputError(f"{self.origin} has no entry for the image {stem}. Use the file of this scene.")
        return replace(frame, origin=self.origin)

    def select_rectified(self) -> "Calibration":
        """With a camera_info's P in place of its K and D."""
        cameras = [
            camera._replace(intrinsics=modes[0], modes=modes[1:]) if (modes := camera.rectified_modes) else camera
            for camera in self.cameras
        ]
        return replace(self, cameras=cameras)

    def apply(self, colour_size: Size, depth_size: Size | None, source_geometry: Geometry = None) -> Rig | Intrinsics:
        """Returns the geometry for images of these sizes (width, height). Raises InputError if it does not fit them.

        `source_geometry` supplies what the files omit. A `depth_size` of None means that depth is aligned already.
        """
        rig = source_geometry if isinstance(source_geometry, Rig) else None
        stated = self._assign_roles(colour_size, depth_size, rig)
        colour = self._resolve_intrinsics(stated, "colour", colour_size) or (rig and rig.colour)
        if colour is None:
            raise InputError(f"{self.origin} has only the depth camera. Pass the colour file too, as `calibration`.")
        if depth_size is None or not ("depth" in stated or rig):
            return colour
        lacks_depth_mode = "depth" in stated and not any(has_size(mode, depth_size) for mode in stated["depth"].modes)
        if self.describes_device and depth_size == colour_size and lacks_depth_mode:
            return colour  # the device's SDK has aligned depth
        depth = self._resolve_intrinsics(stated, "depth", depth_size) or (rig and rig.depth)
        poses: Any = {role: camera.pose for role, camera in stated.items()}
        pose = poses["colour"] @ np.linalg.inv(poses["depth"]) if self.is_complete else rig and rig.pose
        if pose is None and depth and have_same_view(colour, depth):
            return colour
        if pose is None or depth is None:
            raise InputError(
                f"{self.origin} has both cameras, but neither it nor the source has their relative pose. "
                "Add the extrinsics, or pass only the colour camera if depth is aligned already."
            )
        if not (length := math.hypot(*pose[:3, 3])) < MAX_BASELINE_METRES:
            raise InputError(
                f"{self.origin} puts the cameras {length:.4g} m apart, so its translation is in millimetres or "
                "another unit. Convert it to metres."
            )
        if rig and _is_reversed(pose, rig):
            raise InputError(
                f"The extrinsics in {self.origin} are the reverse of the source's. "
                "Store the transform from the depth camera to the colour camera."
            )
        return Rig.from_pose(colour, depth, pose)

    def _assign_roles(self, colour_size: Size, depth_size: Size | None, rig: Rig | None) -> dict[str, Camera]:
        first, *others = self.cameras
        if not others:
            return {first.role or "colour": first}
        if len(others) > 1 or (first.role and first.role == others[0].role):
            raise InputError(f"{self.origin} has more than one colour and one depth camera. Keep just those two.")
        orders = permutations(self.cameras)
        orders = [(colour, depth) for colour, depth in orders if colour.role != "depth" and depth.role != "colour"]
        if len(orders) == 2:  # neither has a role, so the image sizes and the source's focal lengths decide
            sizes, source_cameras = (colour_size, depth_size or colour_size), (rig and rig.colour, rig and rig.depth)
            orders = [order for order in orders if all(map(_matches_stream, order, sizes, source_cameras))]
        if len(orders) != 1:
            raise InputError(
                f"{self.origin} does not say which camera is colour, and the images do not show it. Put color and "
                "depth in the cameras' names, such as K_color and K_depth, or in the names of their files."
            )
        return dict(zip(("colour", "depth"), orders[0], strict=True))

    def _resolve_intrinsics(self, cameras: dict[str, Camera], role: Role, size: Size) -> Intrinsics | None:
        if (camera := cameras.get(role)) is None:
            return None
        try:
            if intrinsics := camera.select_intrinsics(size):
                return intrinsics.validate_ranges()
        except InputError as error:
            raise InputError(f"{self.origin}, {role} camera: {error}") from error
        stated = camera.intrinsics
        sizes = ", ".join(dict.fromkeys(f"{mode.width}x{mode.height}" for mode in (stated, *camera.modes)))
        supported = sizes if stated.width else f"a principal point at {stated.ppx:g}, {stated.ppy:g}"
        raise InputError(
            f"{self.origin} has the wrong image size: its {role} camera is for {supported}, and the images are "
            f"{size[0]}x{size[1]}. Use the calibration of this mode, or choose the mode with `resolution`."
        )


CalibrationArgument = Calibration | Geometry


def get_calibration_paths(calibration: CalibrationArgument) -> Sequence[Path]:
    return calibration.paths if isinstance(calibration, Calibration) else ()


def _is_reversed(pose: np.ndarray, rig: Rig) -> bool:
    forward_error = np.linalg.norm(pose[:3, 3] - rig.translation)
    inverse_error = np.linalg.norm(np.linalg.inv(pose)[:3, 3] - rig.translation)
    return bool(forward_error > 4 * inverse_error + REVERSAL_MARGIN_METRES)


def has_size(camera: Intrinsics, size: Size, is_strict: bool = False) -> bool:
    """A camera that states no size is matched by its principal point."""
    if camera.width:
        return camera.size == size
    tolerance = SAME_VIEW_TOLERANCE if is_strict else MAX_CENTRE_OFFSET
    return bool((np.abs(np.divide((camera.ppx, camera.ppy), size) - 0.5) < tolerance).all())


def have_same_view(first: Intrinsics, second: Intrinsics) -> bool:
    """Whether the cameras differ only in resolution, as those of registered images do."""
    scaled = second.resize(*first.size)
    differences = np.abs(scaled.matrix - first.matrix)[[0, 1, 0, 1], [0, 1, 2, 2]]
    return bool((differences / (first.fx, first.fy, first.width, first.height) < SAME_VIEW_TOLERANCE).all())


def _matches_stream(camera: Camera, size: Size, source_camera: Intrinsics | None) -> bool:
    has_same_focal = not source_camera or math.isclose(camera.intrinsics.fx, source_camera.fx, rel_tol=0.1)
    return has_size(camera.intrinsics, size) and has_same_focal


def resolve_geometry(
    argument: CalibrationArgument, read_geometry: Callable[[], Geometry], sizes: Callable[[], tuple[Size, Size | None]]
) -> Geometry:
    """Applies `argument` to the source's geometry. `read_geometry` may fail if `argument` has both cameras."""
    if (calibration := Calibration.from_geometry(argument)) is None:
        return read_geometry()
    try:
        source_geometry = read_geometry()
    except SaliencyError:
        if len(calibration.cameras) < 2:
            raise
        source_geometry = None
    return calibration.apply(*sizes(), source_geometry)
