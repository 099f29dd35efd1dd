"""Frames in, saliency out: sources, the pipeline and its slots, and sinks."""

from typing import TYPE_CHECKING

from ..calibration.rig import Intrinsics, Rig  # that package checks OpenCV and starts Warp
from ..support.lazy import create_lazy_exports

if TYPE_CHECKING:
    from ..calibration.files import read_calibration
    from ..calibration.pose import Pose
    from ..support.errors import SaliencyError
    from .detector import Detector
    from .frame import Frame
    from .look import Look
    from .memory.gpu_image import GpuImage
    from .objects import Plane, SalientObject, Target
    from .result import Result
    from .saliency_stream import SaliencyStream
    from .sinks import Sink
    from .sinks.recorder import Recorder
    from .sources import (
        CameraSettings,
        DemoCamera,
        Excerpt,
        ImageFolder,
        NetworkCamera,
        PushedFrames,
        RealSenseCamera,
        Recording,
        Source,
        State,
        VideoReplay,
        Webcam,
    )
    from .stats import Summary
else:
    __getattr__, __dir__ = create_lazy_exports(__name__)

__all__ = [
    "CameraSettings",
    "DemoCamera",
    "Detector",
    "Excerpt",
    "Frame",
    "GpuImage",
    "ImageFolder",
    "Intrinsics",
    "Look",
    "NetworkCamera",
    "Plane",
    "Pose",
    "PushedFrames",
    "RealSenseCamera",
    "Recorder",
    "Recording",
    "Result",
    "Rig",
    "SaliencyError",
    "SaliencyStream",
    "SalientObject",
    "Sink",
    "Source",
    "State",
    "Summary",
    "Target",
    "VideoReplay",
    "Webcam",
    "read_calibration",
]
