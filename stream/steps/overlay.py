"""Renders a mask over its colour image, in each style."""

from functools import cache
from types import ModuleType
from typing import Any

import cv2
import numpy as np
import warp as wp

from ...support.vectorisation import create_row_buffer
from ...support.warp_launch import Step, bind_per_pixel, run_steps, view_channels_as_columns, wrap_host_array
from ..look import Look
from .highlight_kernels import OverlayParameters, compute_padded_alpha, draw_highlight
from .split_launch import bind_split

BLURRED_SIDE = 80  # a blurred background is computed with this many pixels on its long side
PIXELS_PER_LINE_STEP = 400  # of the short side
MAX_COLOUR_LEVELS = {"turbo": 215, "jet": 223}  # beyond these levels, the maps darken again
HIGHLIGHT_STYLES = "tint", "outline", "spotlight"
# By style, the foreground's tint and the background's dimming and greying, at full opacity.
EFFECTS = {"tint": (0.3, 0.7, 0.9), "spotlight": (0, 1, 0.6), "replace": (0, 1, 0)}


def get_overlay_shape(style: str, size: tuple[int, ...]) -> tuple[int, int, int]:
    height, width = size
    return height, width * (3 if style == "panel" else 1), 4 if style == "cutout" else 3


def shows_depth(style: str | None) -> bool:
    return style == "panel"


class OverlayRenderer:
    """The steps of one style, bound to fixed buffers. The other fields of the look may change between frames."""

    def __init__(self, style: str, rgb: wp.array, mask: wp.array, depth: wp.array | None, overlay: wp.array) -> None:
        """`overlay` is rows of bytes. Only a style that `shows_depth` needs `depth`, in metres."""
        self._mask, self._pixels = mask, view_channels_as_columns(rgb)
        self._look: Look | None = None
        self._parameters = self._allocate(1, OverlayParameters)
        self._colour_map = self._background = None
        if style in HIGHLIGHT_STYLES:
            self.steps = self._build_highlight_steps(overlay)
        else:
            self.steps = self._build_style_steps(style, depth, overlay)

    def get_uploads(self, look: Look) -> list[tuple[wp.array, wp.array]]:
        """The device arrays that must be filled before the steps draw this look, each with its new content."""
        previous, self._look = self._look, look
        if look is previous:
            return []
        uploads = [(self._parameters, _create_parameters(look))]
        if self._colour_map is not None:
            uploads.append((self._colour_map, wrap_host_array(_create_colour_map(look.colour_map))))
        if self._background is not None and (previous is None or previous.background is not look.background):
            uploads.append((self._background, wrap_host_array(_fit_background(look.background, *self._mask.shape))))
        return uploads

    def _allocate(self, shape: Any, dtype: Any) -> wp.array:
        return wp.empty(shape, dtype=dtype, device=self._mask.device)

    def _build_highlight_steps(self, overlay: wp.array) -> list[Step]:
        mask = self._mask
        margin = max(1, round(min(mask.shape) / PIXELS_PER_LINE_STEP))
        padded = wp.zeros([side + 2 * margin for side in mask.shape], dtype=wp.uint8, device=mask.device)
        return [
            bind_split(compute_padded_alpha, mask, padded, self._parameters),
            bind_split(draw_highlight, mask, padded, self._pixels, overlay, self._parameters),
        ]

    def _build_style_steps(self, style: str, depth: wp.array | None, overlay: wp.array) -> list[Step]:
        from . import overlay_kernels as kernels

        images = self._mask, self._pixels, overlay
        if style in ("panel", "heat"):
            self._colour_map = self._allocate((1, kernels.HOLE_LEVEL + 1), wp.vec3ub)
        if style == "panel":
            depth_levels = create_row_buffer(self._mask.shape, int, wp.get_device(overlay.device))
            return [bind_per_pixel(kernels.draw_panel, *images, depth, self._colour_map, depth_levels)]
        if style == "heat":
            return [bind_split(kernels.draw_heat_map, *images, self._colour_map, self._parameters)]
        if style == "cutout":
            return [bind_split(kernels.draw_cutout, *images, self._parameters)]
        if style == "blur":
            background, steps = self._build_blur_steps(kernels)
        else:
            background = self._background = self._allocate(self._mask.shape, wp.vec3ub)
            steps = []
        background_rows = view_channels_as_columns(background)
        return [*steps, bind_split(kernels.swap_background, *images, background_rows, self._parameters)]

    def _build_blur_steps(self, kernels: ModuleType) -> tuple[wp.array, list[Step]]:
        size = self._mask.shape
        height, width = (max(1, round(side * BLURRED_SIDE / max(size))) for side in size)
        small, transposed = self._allocate((height, width), wp.vec4), self._allocate((width, height), wp.vec4)
        wide = self._allocate((height, size[1]), wp.vec3ub)
        return wide, [
            bind_per_pixel(kernels.downsample_background, small, self._mask, self._pixels, self._parameters),
            bind_per_pixel(kernels.blur_and_transpose, small, transposed, self._parameters),
            bind_per_pixel(kernels.blur_and_transpose, transposed, small, self._parameters),
            bind_per_pixel(kernels.upsample_background, wide, small),
        ]


def draw_overlay(look: Look, rgb: np.ndarray, mask: np.ndarray, depth: np.ndarray | None = None) -> np.ndarray:
    """Renders on the CPU."""
    overlay = np.empty(get_overlay_shape(look.style, mask.shape), np.uint8)
    rows, metres = wrap_host_array(overlay.reshape(len(mask), -1)), None if depth is None else wrap_host_array(depth)
    renderer = OverlayRenderer(look.style, wrap_host_array(rgb), wrap_host_array(mask), metres, rows)
    for target, content in renderer.get_uploads(look):
        wp.copy(target, content)
    run_steps(renderer.steps)
    return overlay


def _create_parameters(look: Look) -> wp.array:
    parameters, strength = OverlayParameters(), look.strength
    parameters.threshold, parameters.strength = look.threshold, strength
    parameters.colour = wp.vec3us(*map(int, look.colour))
    effects = EFFECTS.get(look.style, (0, 0, 0))
    parameters.tint, parameters.dimming, parameters.greying = (strength * effect for effect in effects)
    parameters.line = {"tint": min(1.0, 2 * strength), "outline": strength}.get(look.style, 0.0)
    if look.style == "blur":  # strength sets the radius, because a half-blended background is still legible
        parameters.dimming = float(strength > 0)
    return wp.array([parameters], dtype=OverlayParameters, device="cpu")


@cache
def _create_colour_map(name: str) -> np.ndarray:
    levels = np.linspace(0, MAX_COLOUR_LEVELS.get(name, 255), 256).round().astype(np.uint8)[None]
    colours = cv2.applyColorMap(levels, getattr(cv2, f"COLORMAP_{name.upper()}"))
    return np.pad(cv2.cvtColor(colours, cv2.COLOR_BGR2RGB), [(0, 0), (0, 1), (0, 0)])  # black, for holes in depth


def _fit_background(background: Any, height: int, width: int) -> np.ndarray:
    """Fills the size with a colour, or with the centre crop of an image."""
    image = np.asarray(background, np.uint8)
    image = image if image.ndim == 3 else image[None, None]
    scale = min(image.shape[0] / height, image.shape[1] / width)
    rows, columns = (max(1, round(side * scale)) for side in (height, width))
    top, left = (image.shape[0] - rows) // 2, (image.shape[1] - columns) // 2
    crop = image[top : top + rows, left : left + columns]
    return cv2.resize(crop, (width, height), interpolation=cv2.INTER_AREA if scale > 1 else cv2.INTER_LINEAR)
