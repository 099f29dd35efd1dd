"""`Instances` from true labels, so that a test of geometry does not depend on segmentation."""

import cv2
import numpy as np

from rgbd_saliency.calibration import align_depth
from rgbd_saliency.calibration.depth import convert_to_metres
from rgbd_saliency.stream.objects.geometry import measure_objects
from rgbd_saliency.stream.objects.instances import Instances
from rgbd_saliency.stream.objects.segmentation.depth_ranges import BackgroundRemover


def sample_grid(image):
    rows, columns = ((2 * np.arange(256) + 1) * side // 512 for side in image.shape[:2])
    return image[np.ix_(rows, columns)]


def compute_metres(frame):
    if frame.rig:
        return align_depth(frame.depth, frame.rig, frame.depth_scale)
    if not frame.has_distances:
        return np.zeros(frame.rgb.shape[:2], np.float32)
    return convert_to_metres(frame.depth, frame.depth_scale, frame.rgb.shape[:2])


def create_instances(frame, labels, plane=None):
    """`plane` is in the camera's frame."""
    labels = labels.astype(np.uint8)
    masks = [(labels == label).view(np.uint8) for label in range(1, labels.max() + 1)]
    boxes = [(x, y, x + width, y + height) for x, y, width, height in map(cv2.boundingRect, masks)]
    grids = [sample_grid(image) for image in (labels, compute_metres(frame), frame.rgb)]
    ranges = BackgroundRemover().remove(grids[0], grids[1], len(masks))
    return Instances(labels, boxes, list(map(cv2.countNonZero, masks)), [1.0] * len(masks), *grids, plane, ranges)


def measure_labels(frame, labels, plane=None):
    return measure_objects(create_instances(frame, labels, plane), frame, lambda: compute_metres(frame))
