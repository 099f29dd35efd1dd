"""Frame sources: cameras, recordings, videos, image directories and the caller's frames."""

from typing import TYPE_CHECKING

from ...support.lazy import create_lazy_exports

if TYPE_CHECKING:
    from .bags.recording import Recording
    from .base import PushedFrames, Source, State
    from .demo.camera import DemoCamera
    from .factory import open_cameras, open_sources, open_video
    from .images.folder import ImageFolder
    from .realsense.camera import RealSenseCamera
    from .realsense.settings import CameraSettings
    from .replay import Excerpt
    from .video.network import NetworkCamera
    from .video.replay import VideoReplay
    from .video.webcam import Webcam
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)

__all__ = [
    "CameraSettings",
    "DemoCamera",
    "Excerpt",
    "ImageFolder",
    "NetworkCamera",
    "PushedFrames",
    "RealSenseCamera",
    "Recording",
    "Source",
    "State",
    "VideoReplay",
    "Webcam",
    "open_cameras",
    "open_sources",
    "open_video",
]
