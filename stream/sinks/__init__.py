"""The consumers of results: files, a window and a browser view."""

from typing import TYPE_CHECKING

from ...support.lazy import create_lazy_exports

if TYPE_CHECKING:
    from .base import Sink
    from .clouds import CloudFolder
    from .display import has_display
    from .masks import LabelFolder, MaskFolder
    from .network_video import VideoPublisher
    from .object_lines import ObjectLines
    from .snapshot import Snapshot
    from .video import VideoFile, VideoSegments
    from .virtual_camera import VirtualCamera
    from .web import WebView
    from .window import Window
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)

__all__ = [
    "CloudFolder",
    "LabelFolder",
    "MaskFolder",
    "ObjectLines",
    "Sink",
    "Snapshot",
    "VideoFile",
    "VideoPublisher",
    "VideoSegments",
    "VirtualCamera",
    "WebView",
    "Window",
    "has_display",
]
