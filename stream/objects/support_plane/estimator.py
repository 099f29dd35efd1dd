"""The device steps that find and track the support plane, and the foreground of `scene="table"`."""

# Warp's stubs do not accept a struct as a dtype.
# pyright: reportArgumentType=false

import math
from functools import lru_cache
from typing import Any

import numpy as np
import warp as wp

from ....calibration.lens import deproject
from ....calibration.pose import Pose
from ....calibration.rig import Intrinsics
from ....support.warp_launch import Step, bind_per_pixel
from ...frame import Frame
from ..options import ObjectOptions
from ..plane import Plane
from .candidates import SAMPLES, PlaneSettings, sample_grid
from .refinement import PlaneFit
from .tracking import PlaneState, build_tracking_steps

UNBOUNDED = (-math.inf,) * 3, (math.inf,) * 3
IDENTITY_POSE = Pose()


def create_plane_history(device: wp.DeviceLike) -> wp.array:
    """Storage for the plane that persists between a source's frames."""
    return wp.zeros(1, dtype=PlaneState, device=device)


class SupportPlane:
    """The buffers and steps for one depth grid. `saliency` (0 to 1) and `rgb` show the same view at any size.

    The sides of `depth` must be even. An `ema_weight` of 1 discards `history`.

    Attributes:
        fit_steps, tracking_steps, foreground_steps: In execution order. Only `tracking_steps` must run in frame order.
        plane: 1x4: the normal and the offset in the colour camera's frame, or zeros.
        foreground: 1 on whatever stands on the plane, or the saliency if there is no plane. None unless the scene is a
            table.
    """

    def __init__(
        self,
        depth: wp.array,
        saliency: wp.array,
        rgb: wp.array,
        history: wp.array,
        ema_weight: wp.array,
        options: ObjectOptions,
    ) -> None:
        device, is_table = depth.device, options.scene == "table"
        self._rays = rays = wp.zeros(depth.shape, dtype=wp.vec2, device=device)
        self._settings = settings = wp.zeros(1, dtype=PlaneSettings, device=device)
        self._host_settings: Any = wp.zeros(1, dtype=PlaneSettings, device="cpu")
        self._settings_view = self._host_settings.numpy()
        self._uploaded_camera: Any = None
        self._uploaded_settings: Any = None
        samples = wp.zeros((SAMPLES, SAMPLES), dtype=wp.vec4, device=device)
        fits = wp.zeros(1, dtype=PlaneFit, device=device)
        bounds = (wp.vec3(*corner) for corner in options.workspace or UNBOUNDED)
        self.plane = wp.zeros((1, 4), dtype=float, device=device)
        self.fit_steps = [bind_per_pixel(sample_grid, samples, depth, rays, saliency, settings, *bounds)]
        self.tracking_steps = build_tracking_steps(self.plane, fits, samples, history, settings, ema_weight, is_table)
        self.foreground: wp.array | None = None
        self.foreground_steps: list[Step] = []
        if is_table:
            from .foreground import build_foreground_steps

            self.foreground = wp.zeros(depth.shape, dtype=float, device=device)
            self.foreground_steps = build_foreground_steps(
                self.foreground, depth, rays, saliency, rgb, samples, fits, settings
            )

    def get_uploads(self, frame: Frame, threshold: float) -> list[tuple[wp.array, wp.array]]:
        """The device arrays that must be filled before the steps process `frame`, each with its new content."""
        uploads = []
        if (camera := frame.intrinsics or frame.rgb.shape[:2]) != self._uploaded_camera:
            self._uploaded_camera = camera
            intrinsics = frame.intrinsics or Intrinsics.create_nominal(frame.rgb.shape[1], frame.rgb.shape[0])
            uploads.append((self._rays, _compute_grid_rays(intrinsics, self._rays.shape)))
        if (settings := (frame.camera_pose, frame.rig, frame.has_distances, threshold)) != self._uploaded_settings:
            self._uploaded_settings = settings
            pose, rig = frame.camera_pose or IDENTITY_POSE, frame.rig
            axis = [row[2] for row in rig.rotation] if rig else [0.0, 0.0, float(frame.has_distances)]
            offset = np.dot(axis, rig.translation) if rig else 0.0
            has_pose = frame.camera_pose is not None
            self._settings_view[0] = pose.rotation, pose.position, has_pose, axis, offset, threshold
            uploads.append((self._settings, self._host_settings))
        return uploads


@lru_cache(8)
def _compute_grid_rays(camera: Intrinsics, shape: tuple[int, int]) -> wp.array:
    """x / z and y / z at the centres of a grid's cells."""
    sides = zip(camera.size, shape[::-1], strict=True)
    centres = np.meshgrid(*((np.arange(count) + 0.5) * size / count - 0.5 for size, count in sides))
    return wp.array(deproject(camera, np.stack(centres, axis=-1))[..., :2], dtype=wp.vec2, device="cpu")


def read_plane(values: np.ndarray, frame: Frame) -> Plane | None:
    """From a download of `SupportPlane.plane`. Without intrinsics, its normal and offset are not in true units."""
    x, y, z, offset = values.ravel().tolist()
    return Plane((x, y, z), offset) if offset and frame.intrinsics else None
