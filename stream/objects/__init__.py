"""Salient objects: their extraction from a mask, their geometry in metres, and their tracking."""

from typing import TYPE_CHECKING

from ...support.lazy import create_lazy_exports

if TYPE_CHECKING:
    from .plane import Plane
    from .salient_object import SalientObject
    from .target import Target
    from .tracking.tracker import Tracker
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)

__all__ = ["Plane", "SalientObject", "Target", "Tracker"]
