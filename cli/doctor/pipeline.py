"""`doctor`'s checks of the display, and of each engine along a frame's full path."""

import os
import statistics
import time
from collections.abc import Iterator

import numpy as np

from ...engines.contract import ModelSpec
from ...engines.model_source import is_plan
from ...engines.select import EngineName
from ...engines.system.gpu import find_gpu
from ...engines.tensorrt.library import find_installed_module
from ...engines.validation import create_probe_frames
from ...stream.detector import Detector
from ...stream.sinks.display import diagnose_window, has_display
from ...support.defaults import DEFAULT_MODEL
from ...support.errors import SaliencyError
from ...support.findings import Finding

RUN_COUNT = 3
BALL_NEARNESS = 0.7  # only the test frame's ball, and the floor at the very front, are nearer
HEADLESS_HINT = "--serve, --video and --masks need none."


def check_cpu_engine(model: str) -> Iterator[Finding]:
    if not is_plan(model):
        yield _check_engine("CPU engine", model, "cpu")


def check_gpu_engine(model: str) -> Iterator[Finding]:
    if is_plan(model) or (find_gpu() is not None and find_installed_module() is not None):
        yield _check_engine("GPU engine", model, "tensorrt")


def _check_engine(check: str, model: str, engine: EngineName) -> Finding:
    colour, nearness = create_probe_frames(ModelSpec(480, 640, (0, 0, 0), (1, 1, 1)))["ball"]
    rgb = np.ascontiguousarray(colour.transpose(1, 2, 0) * 255, np.uint8)
    depth = np.where(nearness < 0, 0, 1000 / (0.3 + nearness.clip(0))).astype(np.uint16)
    seconds, masks = [], []
    try:
        with Detector(model, engine, outputs=()) as detector:
            for _ in range(RUN_COUNT):
                started_at = time.perf_counter()
                masks.append(detector.predict(rgb, depth).saliency > 127)
                seconds.append(time.perf_counter() - started_at)
    except SaliencyError as error:
        return Finding(check, "fault", str(error))
    ball = (nearness > BALL_NEARNESS) & (colour[0] > 1.8 * colour[1])
    # The expected mask is known only for the default model.
    if model == DEFAULT_MODEL and (masks[-1] & ball).sum() < 0.7 * (masks[-1] | ball).sum():
        detail = f"{detector.engine} runs, but misses the object in the test frame."
        return Finding(check, "fault", detail, "Pass --precision fp32 to the stream, or install the package again.")
    return Finding(check, "ok", f"{detector.engine}: {1000 * statistics.median(seconds):.1f} ms per frame at 640x480")


def check_display() -> Iterator[Finding]:
    name = os.environ.get("DISPLAY")
    if has_display():
        if fault := diagnose_window():
            yield Finding("display", "fault", *fault)
        else:
            yield Finding("display", "ok", f"The X server at {name} answers." if name else "Windows can be opened.")
    elif name:
        hint = f"Log in to the desktop, or connect with `ssh -X`. {HEADLESS_HINT}"
        yield Finding("display", "warning", f"DISPLAY is {name}, but no X server accepts a connection there.", hint)
    elif os.environ.get("WAYLAND_DISPLAY"):
        hint = "Run `sudo apt install xwayland`, and log in again."
        yield Finding("display", "warning", "The window needs X, and this desktop has only Wayland.", hint)
    else:
        yield Finding("display", "note", f"There is no display for a window. {HEADLESS_HINT}")
