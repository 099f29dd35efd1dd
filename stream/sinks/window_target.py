"""Choosing the followed object in the window, by a click or a key."""

import logging
from contextlib import suppress

from ...support.errors import InputError
from ..objects import SalientObject, Target
from ..result import Result
from .base import StreamHandle

logger = logging.getLogger(__name__)


def find_object_at(result: Result, x: int, y: int) -> SalientObject | None:
    """(x, y) is a pixel of the overlay, or of any of a panel's three images."""
    height, width = result.saliency.shape
    if not (0 <= y < height and x >= 0):
        return None
    return next((salient_object for salient_object in result.objects if salient_object.mask[y, x % width]), None)


def find_next_object(result: Result) -> SalientObject | None:
    """The object after the target in the order of ids, which wraps around."""
    target_id = (result.target and result.target.id) or 0
    return min(result.objects, key=lambda other: (other.id <= target_id, other.id), default=None)


def follow_object(stream: StreamHandle, result: Result, salient_object: SalientObject | None) -> bool:
    """Follows an object of the displayed `result`, or releases the target. Returns False if the stream cannot follow.

    It also sets the target of `result`, which stays on the screen while the window is paused.
    """
    try:
        with suppress(ReferenceError):
            stream.follow(salient_object and salient_object.id, result.camera)
    except InputError as error:
        logger.warning("%s", error)
        return False
    target = salient_object and Target(salient_object.id, "tracked", range_m=salient_object.distance_m)
    vars(result)["target"] = target  # where `lazy` caches it
    return True
