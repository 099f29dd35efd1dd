"""The support plane's steps on rendered frames, with a given saliency mask in place of a network."""

import math

import cv2
import numpy as np
import warp as wp

from rgbd_saliency.benchmarks.tabletop import (
    DEFAULT_CAMERA_POSE,
    Material,
    Solid,
    create_intrinsics,
    create_upright_pose,
    render_solids,
)
from rgbd_saliency.stream.inference.temporal import SequenceTracker
from rgbd_saliency.stream.objects.options import ObjectOptions
from rgbd_saliency.stream.objects.support_plane.estimator import SupportPlane, create_plane_history, read_plane
from rgbd_saliency.support.warp_launch import run_steps

SIZE = 256, 192


def create_box(solid_id, x, y, size, base_z=0.0, colour=(0.8, 0.2, 0.15)):
    return Solid(solid_id, "box", create_upright_pose(x, y, base_z + size[2] / 2), size, Material(colour))


ITEMS = [
    create_box(1, -0.2, 0.0, (0.1, 0.08, 0.12)),
    create_box(2, 0.05, -0.1, (0.08, 0.08, 0.04)),
    create_box(3, 0.2, 0.1, (0.06, 0.06, 0.15)),
]


def render_view(solids=ITEMS, camera_pose=DEFAULT_CAMERA_POSE, timestamp=0.0, **options):
    return render_solids(solids, camera_pose, create_intrinsics(*SIZE), timestamp, **options)


class PlaneRunner:
    def __init__(self, scene="salient", workspace=None, device="cpu"):
        images = (wp.zeros(SIZE[::-1], dtype=dtype, device=device) for dtype in (float, float, wp.vec3ub))
        self._depth, self._saliency, self._rgb = images
        self._weight, self._sequence = wp.ones(1, dtype=float, device=device), SequenceTracker(True, 0.0)
        history, options = create_plane_history(device), ObjectOptions.create(scene, workspace)
        self._support = SupportPlane(self._depth, self._saliency, self._rgb, history, self._weight, options)

    def find_plane(self, view, salient_ids=(1, 2, 3)):
        """In the coordinates of `view.plane`."""
        frame, support = view.frame, self._support
        self._depth.assign(np.float32(frame.depth * frame.depth_scale))
        self._saliency.assign(np.float32(np.isin(view.instance_ids, salient_ids)))
        self._rgb.assign(frame.rgb)
        self._weight.fill_(self._sequence.advance(frame.timestamp, 0).depth_range)
        for target, content in support.get_uploads(frame, 0.5):
            wp.copy(target, content)
        run_steps([*support.fit_steps, *support.tracking_steps, *support.foreground_steps])
        plane = read_plane(support.plane.numpy(), frame)
        return plane.transform(frame.camera_pose) if plane and frame.camera_pose else plane

    def find_foreground(self, view, salient_ids=()):
        self.find_plane(view, salient_ids)
        return self._support.foreground.numpy() > 0.5


def assert_same_plane(plane, expected, max_degrees=0.5, max_offset_m=0.005):
    assert plane is not None
    assert math.degrees(math.acos(min(1.0, np.dot(plane.normal, expected.normal)))) < max_degrees
    assert abs(plane.offset_m - expected.offset_m) < max_offset_m


def count_stray_pixels(foreground, view, item_ids):
    """The foreground pixels that are more than two pixels from every item."""
    items = cv2.dilate(np.isin(view.instance_ids, item_ids).astype(np.uint8), np.ones((5, 5)))
    return np.count_nonzero(foreground & (items == 0))
