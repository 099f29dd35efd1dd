"""The text description of a rig."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from .lens import compute_field_of_view
from .rig import Intrinsics, Rig


def describe_geometry(geometry: Rig | Intrinsics, depth_scale: float | None) -> str:
    if isinstance(geometry, Intrinsics):
        lines = [*_describe_camera("Colour", geometry), "Depth is aligned to colour."]
    else:
        angles = np.degrees(cv2.Rodrigues(np.array(geometry.rotation))[0].ravel())
        rows = [_format_values(row, "9.6f", " ") for row in geometry.rotation]
        lines = [
            *_describe_camera("Colour", geometry.colour),
            *_describe_camera("Depth", geometry.depth),
            "Extrinsics, from depth to colour (x right, y down, z forward)",
            f"  Translation      {_format_values(np.multiply(geometry.translation, 1000), '.2f')} mm",
            f"  Rotation         {_format_values(angles, '.3f')} degrees about x, y and z",
            *(f"{' ' * 18}{row}" for row in rows),
        ]
    return "\n".join(lines + ([f"Depth scale: {depth_scale:g} m per unit"] if depth_scale else []))


def _describe_camera(title: str, camera: Intrinsics) -> list[str]:
    horizontal, vertical = compute_field_of_view(camera)
    terms = f": {_format_values(camera.coefficients, '.6g')}" if camera.distortion != "none" else ""
    return [
        f"{title}, {camera.width}x{camera.height}",
        f"  Focal length     {camera.fx:.3f}, {camera.fy:.3f} px",
        f"  Principal point  {camera.ppx:.3f}, {camera.ppy:.3f} px",
        f"  Distortion       {camera.distortion}{terms}",
        f"  Field of view    {horizontal:.1f} x {vertical:.1f} degrees",
    ]


def _format_values(values: ArrayLike, format_spec: str, separator: str = ", ") -> str:
    return separator.join(format(value, format_spec) for value in np.ravel(values))
