"""The built-in scene as a live camera."""

import itertools
from collections.abc import Generator, Iterator

from ....calibration.files import CalibrationArgument, get_calibration_paths, resolve_geometry
from ....calibration.rig import Rig
from ....support.kernel_loading import preload_kernel
from ...frame import Frame
from ..base import Source
from ..replay import pace_frames
from .scene import Scene, create_d435_like_rig
from .scene_kernels import render_colour


class DemoCamera(Source):
    """An endless live source of the built-in scene. Like a real camera's, its depth is not aligned.

    Args:
        size: The width and height of both images, in pixels.
        rate: The frame rate in fps.
        calibration: Replaces the scene's rig. InputError is raised if it does not fit `size`.
    """

    name = "demo"
    live = True

    def __init__(
        self, size: tuple[int, int] = (640, 480), rate: int = 30, calibration: CalibrationArgument = None
    ) -> None:
        self._size, self.frame_period = size, 1 / rate
        rig = resolve_geometry(calibration, lambda: create_d435_like_rig(*size), lambda: (size, size))
        assert isinstance(rig, Rig)
        self.rig, self.input_files = rig, get_calibration_paths(calibration)
        preload_kernel(render_colour)  # compiles while the model loads

    def frames(self) -> Generator[Frame, None, None]:
        return pace_frames(self._render_frames())

    def _render_frames(self) -> Iterator[Frame]:
        scene = Scene(*self._size)
        for index in itertools.count():
            seconds = index * self.frame_period
            view = scene.update_view(seconds)
            yield Frame(view.rgb.copy(), view.depth.copy(), rig=self.rig, index=index, timestamp=seconds, clock="scene")
