"""The "objects" style. It is drawn on the host, because its colours depend on the ids that tracking assigns."""

import colorsys
import itertools
from collections.abc import Sequence
from functools import lru_cache

import cv2
import numpy as np

from ...calibration.lens import compute_max_radius, project
from ...calibration.pose import Pose
from ...calibration.rig import Intrinsics
from ...support.drawing import WHITE, Colour
from ..frame import Frame
from ..look import Look
from .instances import Box
from .salient_object import SalientObject
from .target import Target

GOLDEN_RATIO = 0.618034  # as a step in hue, it keeps consecutive ids far apart
TONES = (0.9, 0.8), (0.85, 1.0), (0.45, 1.0)  # saturation and value, for the ids whose hues are close
MIN_LUMA = 0.5  # so that dark text is legible on every colour
DARK = 12, 15, 20
STATE_COLOURS = {"tracked": WHITE, "occluded": (255, 193, 77), "lost": (255, 123, 123)}
BACKGROUND_DIMMING = 0.7  # at full opacity
FONT = cv2.FONT_HERSHEY_SIMPLEX
REFERENCE_SIDE = 640  # sizes below are for an image with this long side
FONT_SCALE, MIN_FONT_SCALE = 0.45, 0.36
SUBPIXEL_BITS = 3
MAX_RADIUS = 10.0  # of a normalised point, which keeps its pixel coordinates within an int32
EDGE_SAMPLE_COUNT = 5  # a lens bends a box's edges
CORNERS = np.array(list(itertools.product((-0.5, 0.5), repeat=3)))
EDGES = np.array([(a, b) for a, b in itertools.combinations(CORNERS, 2) if np.abs(a - b).sum() == 1])
EDGE_POINTS = np.linspace(EDGES[:, 0], EDGES[:, 1], EDGE_SAMPLE_COUNT, axis=1)  # of a unit cube: edge, sample, axis


@lru_cache(256)
def get_colour(object_id: int) -> Colour:
    """The RGB colour of an id, which is the same in every run and every output."""
    channels = colorsys.hsv_to_rgb(object_id * GOLDEN_RATIO % 1, *TONES[object_id % len(TONES)])
    luma = 0.299 * channels[0] + 0.587 * channels[1] + 0.114 * channels[2]
    whitening = max(0.0, (MIN_LUMA - luma) / (1 - luma))
    red, green, blue = (round(255 * (channel + whitening * (1 - channel))) for channel in channels)
    return red, green, blue


def draw_objects(
    look: Look,
    frame: Frame,
    rgb: np.ndarray,
    labels: np.ndarray,
    objects: Sequence[SalientObject],
    target: Target | None,
) -> np.ndarray:
    """`labels` is `Instances.labels`. The opacity applies to the tint and the dimming, not to lines and text."""
    image, strength = cv2.convertScaleAbs(rgb, alpha=1 - BACKGROUND_DIMMING * look.strength), look.strength
    for salient_object in objects:
        x0, y0, x1, y1 = salient_object.box
        crop, tint = np.s_[y0:y1, x0:x1], strength * np.array(get_colour(salient_object.id))
        tinted = cv2.transform(rgb[crop], np.column_stack([(1 - strength) * np.eye(3), tint]))
        cv2.copyTo(tinted, (labels[crop] == salient_object.label).view(np.uint8), image[crop])
    _draw_boxes(image, objects, frame.intrinsics, frame.camera_pose)
    reserved = [draw_target(image, target, objects, frame.intrinsics, frame.camera_pose)] if target else []
    _draw_ids(image, objects, reserved)
    return image


def draw_target(
    image: np.ndarray,
    target: Target,
    objects: Sequence[SalientObject],
    intrinsics: Intrinsics | None,
    camera_pose: Pose | None,
) -> Box:
    """Marks the target, or its estimated position, and writes its state in a caption. Returns the caption's box."""
    colour, zoom, width = STATE_COLOURS[target.state], _compute_zoom(image), _compute_line_width(image)
    lines = []
    if box := next((salient_object.box for salient_object in objects if salient_object.id == target.id), None):
        lines = _list_brackets(box, round(5 * zoom), image.shape)
    elif target.state == "occluded" and target.position_m and intrinsics:
        pixel, is_valid = _project_points(np.array(target.position_m), intrinsics, camera_pose)
        arms = zoom * np.array([(1, 0), (0, 1), (-1, 0), (0, -1)])[:, None] * np.array([[6], [18]])
        lines = list(np.rint(pixel + arms).astype(np.int32)) if is_valid else []
    cv2.polylines(image, lines, False, DARK, 2 * width + 2)
    cv2.polylines(image, lines, False, colour, 2 * width)
    text, margin = format_target(target), round(6 * zoom)
    text_width, text_height = _measure_tag(text, zoom)
    right, bottom = image.shape[1] - margin, image.shape[0] - margin  # the window's own text takes the other corners
    caption = right - text_width, bottom - text_height, right, bottom
    _draw_tag(image, text, caption, colour)
    return caption


def format_target(target: Target) -> str:
    if target.id is None:
        return "No target yet"
    parts = [f"Target #{target.id} {target.state}"]
    if target.state != "tracked" and target.unseen_seconds is not None:
        parts[0] += f" for {target.unseen_seconds:.1f} s"
    if target.state != "lost" and target.range_m is not None:
        parts.append(f"{target.range_m:.2f} m")
    if target.state != "lost" and target.bearing_deg is not None:
        parts.append(f"{abs(target.bearing_deg):.0f} deg {'left' if target.bearing_deg < 0 else 'right'}")
    return ", ".join(parts)


def _compute_zoom(image: np.ndarray) -> float:
    return max(image.shape[:2]) / REFERENCE_SIDE


def _compute_line_width(image: np.ndarray) -> int:
    return max(1, round(0.8 * _compute_zoom(image)))


def _project_points(points: np.ndarray, camera: Intrinsics, camera_pose: Pose | None) -> tuple[np.ndarray, np.ndarray]:
    """The pixels, and which are valid. A point behind the camera or outside its lens model would fold into view."""
    if camera_pose:
        points = (points - camera_pose.position) @ camera_pose.rotation
    is_valid = np.hypot(points[..., 0], points[..., 1]) < min(compute_max_radius(camera), MAX_RADIUS) * points[..., 2]
    pixels = project(camera, np.where(is_valid[..., None], points, (0, 0, 1)))
    return pixels.clip(-(1 << 20), 1 << 20), is_valid


def _draw_boxes(
    image: np.ndarray, objects: Sequence[SalientObject], camera: Intrinsics | None, camera_pose: Pose | None
) -> None:
    """Oriented boxes, without the edges that their own faces hide. An object without one gets its 2D box."""
    width, colours, poses, sizes = _compute_line_width(image), [], [], []
    for salient_object in objects:
        if camera and salient_object.pose and salient_object.size_m:
            colours.append(get_colour(salient_object.id))
            poses.append(salient_object.pose)
            sizes.append(salient_object.size_m)
        else:
            x0, y0, x1, y1 = salient_object.box
            cv2.rectangle(image, (x0, y0), (x1 - 1, y1 - 1), get_colour(salient_object.id), width)
    if not (camera and poses):
        return
    rotations, centres = np.array([pose.rotation for pose in poses]), np.array([pose.position for pose in poses])
    scales = np.array(sizes)[:, None]
    points = (EDGE_POINTS.reshape(-1, 3) * scales) @ rotations.transpose(0, 2, 1) + centres[:, None]
    pixels, is_valid = _project_points(points.reshape(-1, *EDGE_POINTS.shape), camera, camera_pose)
    viewpoints = ((camera_pose or Pose()).position - centres)[:, None] @ rotations  # in each box's frame
    face_normals = EDGES.sum(axis=1)  # the sum of the outward normals of an edge's two faces
    is_drawn = (face_normals * viewpoints > scales / 2).any(axis=2) & is_valid.all(axis=2)
    edges = np.rint(pixels * (1 << SUBPIXEL_BITS)).astype(np.int32)
    if camera.is_pinhole:
        edges = np.ascontiguousarray(edges[:, :, :: EDGE_SAMPLE_COUNT - 1])
    for colour, box_edges, selection in zip(colours, edges, is_drawn, strict=True):
        cv2.polylines(image, list(box_edges[selection]), False, colour, width, cv2.LINE_AA, SUBPIXEL_BITS)


def _list_brackets(box: Box, margin: int, shape: tuple[int, ...]) -> list[np.ndarray]:
    """The four corners of `box`, enlarged by `margin` within the image."""
    x0, y0 = max(box[0] - margin, 0), max(box[1] - margin, 0)
    x1, y1 = min(box[2] + margin, shape[1]) - 1, min(box[3] + margin, shape[0]) - 1
    length = min(x1 - x0, y1 - y0) // 4
    corners = itertools.product(((x0, length), (x1, -length)), ((y0, length), (y1, -length)))
    return [np.array([(x + dx, y), (x, y), (x, y + dy)], np.int32) for (x, dx), (y, dy) in corners]


def _draw_ids(image: np.ndarray, objects: Sequence[SalientObject], occupied: list[Box]) -> None:
    """Each tag takes the first free position at its object: above, inside or below. Otherwise it overlaps another."""
    (height, width), zoom = image.shape[:2], _compute_zoom(image)
    for salient_object in sorted(objects, key=lambda other: other.id):  # a stable order keeps the tags still
        text, (x0, y0, x1, y1) = f"#{salient_object.id}", salient_object.box
        tag_width, tag_height = _measure_tag(text, zoom)
        left = max(0, min((x0 + x1 - tag_width) // 2, width - tag_width))
        tops = (max(0, min(top, height - tag_height)) for top in (y0 - tag_height, y0, (y0 + y1 - tag_height) // 2, y1))
        candidates = [(left, top, left + tag_width, top + tag_height) for top in tops]
        free = (box for box in candidates if not any(_has_overlap(box, other) for other in occupied))
        occupied.append(next(free, candidates[2]))
        _draw_tag(image, text, occupied[-1], get_colour(salient_object.id))


def _has_overlap(first: Box, second: Box) -> bool:
    return first[0] < second[2] and second[0] < first[2] and first[1] < second[3] and second[1] < first[3]


def _compute_font(zoom: float) -> tuple[float, int, int]:
    """The scale, the stroke width and the padding."""
    scale = max(FONT_SCALE * zoom, MIN_FONT_SCALE)
    return scale, max(1, round(1.5 * scale)), round(6 * scale)


def _measure_tag(text: str, zoom: float) -> tuple[int, int]:
    scale, thickness, padding = _compute_font(zoom)
    (width, height), _ = cv2.getTextSize(text, FONT, scale, thickness)
    return width + 2 * padding, height + 2 * padding


def _draw_tag(image: np.ndarray, text: str, box: Box, colour: Colour) -> None:
    (x0, y0, x1, y1), (scale, thickness, padding) = box, _compute_font(_compute_zoom(image))
    cv2.rectangle(image, (x0, y0), (x1 - 1, y1 - 1), colour, cv2.FILLED)
    cv2.putText(image, text, (x0 + padding, y1 - padding - 1), FONT, scale, DARK, thickness, cv2.LINE_AA)
