"""Saliency of single frames."""

import threading
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from ..calibration.pose import Pose
from ..calibration.rig import Intrinsics, Rig
from ..engines.contract import Precision
from ..engines.model_source import resolve_model
from ..engines.select import EngineName
from ..support.defaults import DEFAULT_MODEL
from ..support.errors import SaliencyError
from .frame import DEFAULT_DEPTH_SCALE, Frame
from .inference.processor import Processor, load_engine
from .inference.program import ProcessingOptions
from .look import Look, validate_look
from .objects.options import ObjectOptions, SceneKind
from .result import Result
from .stage_timer import StageTimer


class Detector:
    """The saliency of single frames. It keeps no state between calls, and calls from several threads are serialised.

    >>> mask = Detector().predict(rgb, depth).saliency

    The arguments and the exceptions are those of `SaliencyStream`.
    """

    def __init__(
        self,
        model: str | Path = DEFAULT_MODEL,
        engine: EngineName = "auto",
        *,
        precision: Precision = "fp16",
        outputs: Iterable[str] = ("overlay",),
        near: float | None = None,
        far: float | None = None,
        look: Look | str | None = None,
        guided: bool = True,
        on_gpu: bool = False,
        scene: SceneKind = "salient",
        workspace: Any = None,
    ) -> None:
        look, object_options = validate_look(look), ObjectOptions.create(scene, workspace)
        options = ProcessingOptions.create(outputs, look, near, far, 0.0, guided, on_gpu, object_options)
        loaded_engine = load_engine(resolve_model(model), engine, precision, 1, options)
        self._processor, self._lock = Processor(loaded_engine, options, look), threading.Lock()
        self.engine = loaded_engine.description

    @property
    def look(self) -> Look:
        """It may be set to a `Look` or a style's name, and applies from the next call."""
        return self._processor.look

    @look.setter
    def look(self, look: Look | str) -> None:
        self._processor.look = validate_look(look)

    def predict(
        self,
        rgb: Any,
        depth: Any,
        intrinsics: Intrinsics | None = None,
        depth_scale: float = DEFAULT_DEPTH_SCALE,
        *,
        rig: Rig | None = None,
        camera_pose: Pose | None = None,
    ) -> Result:
        """Processes one frame. The arguments are the fields of `Frame`, which gives their types and units.

        Raises:
            SaliencyError: An argument is invalid, or the detector is closed.
        """
        timer = StageTimer()
        frame = self._processor.stage(Frame(rgb, depth, depth_scale, rig, intrinsics, camera_pose=camera_pose))
        timer.enter("waiting")
        with self._lock:
            if not self._processor.slots:
                raise SaliencyError("This detector is closed. Create a new one.")
            result = self._processor.process(frame, timer)
        timer.stop()
        return result

    def close(self) -> None:
        """Frees the engine's memory now. Results stay valid."""
        with self._lock:
            self._processor.close()

    def __enter__(self) -> "Detector":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()
