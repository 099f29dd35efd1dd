"""The time from a command's start to its first overlay, with warm caches and with empty ones."""

import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from ..engines.model_source import get_onnx_path
from ..engines.onnx_runtime import load_onnx_runtime
from ..support.cache_directories import CACHE_VARIABLE
from ..support.console import track_progress
from ..support.errors import SaliencyError
from .comparison import Setup
from .software_camera import SoftwareCamera, synchronise_pairs
from .timing import ROUNDS, render_scene_pairs

POLL_SECONDS = 0.002
OVERLAY_NAME = "overlay.png"  # every command writes it, as `stream` does without a display
STREAM_PROGRAM = "from rgbd_saliency.cli.main import main; main('stream')"
DETECTOR_PROGRAM = f"""
import sys, cv2, numpy as np
from rgbd_saliency.stream import Detector

images, model, engine, precision = sys.argv[1:]
result = Detector(model, engine, precision=precision).predict(**np.load(images))
cv2.imwrite("{OVERLAY_NAME}", result.overlay[..., ::-1])
"""
# It approximates `BaselineScript`, since importing that class would also import this project.
BASELINE_PROGRAM = f"""
import os, sys
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
import cv2, numpy as np, onnxruntime, pyrealsense2 as rs

bag, model = sys.argv[1:]
session = onnxruntime.InferenceSession(model, providers=["CPUExecutionProvider"])
size = session.get_inputs()[0].shape[:1:-1]
pipeline, config = rs.pipeline(), rs.config()
config.enable_device_from_file(bag)
pipeline.start(config)
frames = rs.align(rs.stream.color).process(pipeline.wait_for_frames())
rgb, depth = np.asanyarray(frames.get_color_frame().get_data()), np.asanyarray(frames.get_depth_frame().get_data())
inverse = 1 / np.maximum(cv2.resize(depth, size, interpolation=cv2.INTER_NEAREST), 1).astype(np.float32)
inputs = {{"rgb": cv2.dnn.blobFromImage(rgb, 1 / 255, size), "depth": inverse[None, None]}}
mask = cv2.resize(cv2.convertScaleAbs(session.run(None, inputs)[0][0, 0], alpha=255), rgb.shape[1::-1])
cv2.imwrite("{OVERLAY_NAME}", cv2.addWeighted(rgb, 0.7, cv2.merge([mask, 0 * mask, 0 * mask]), 0.5, 0))
pipeline.stop()
"""


class CommandTimes(NamedTuple):
    """In seconds since the process was created."""

    first_overlay: float
    exit: float


class StartupTimes(NamedTuple):
    warm: CommandTimes  # the medians of several runs
    cold: CommandTimes  # one run with empty kernel and model caches. The files are still in the page cache


def measure_startup(setup: Setup, size: tuple[int, int]) -> Iterator[tuple[str, StartupTimes]]:
    """Yields each command's name and times. Each command has temporary caches of its own."""
    load_onnx_runtime("The baseline")
    with tempfile.TemporaryDirectory() as directory:
        commands = _create_commands(setup, size, Path(directory))
        for index, (name, arguments) in enumerate(track_progress(commands.items(), "Commands", len(commands))):
            cold, *warm_runs = (time_command(arguments, Path(directory, f"cache-{index}")) for _ in range(1 + ROUNDS))
            yield name, StartupTimes(CommandTimes(*map(statistics.median, zip(*warm_runs, strict=True))), cold)


def time_command(arguments: list[str], cache_directory: Path) -> CommandTimes:
    """Runs Python with `arguments` in an empty directory."""
    caches = {"WARP_CACHE_PATH": str(cache_directory / "warp"), CACHE_VARIABLE: str(cache_directory / "models")}
    with tempfile.TemporaryDirectory() as directory, tempfile.TemporaryFile("w+", errors="replace") as log:
        overlay_path, command = Path(directory, OVERLAY_NAME), [sys.executable, *arguments]
        started_at = time.perf_counter()
        with subprocess.Popen(command, cwd=directory, env=os.environ | caches, stdout=log, stderr=log) as process:
            while not _has_content(overlay_path) and process.poll() is None:
                time.sleep(POLL_SECONDS)
            first_overlay_seconds = time.perf_counter() - started_at
        if process.returncode or not _has_content(overlay_path):
            log.seek(0)
            raise SaliencyError(f"A timed command wrote no overlay, or failed. It printed:\n{log.read()}")
        return CommandTimes(first_overlay_seconds, time.perf_counter() - started_at)


def _has_content(path: Path) -> bool:
    """`stream` reserves the name with an empty file."""
    return path.exists() and path.stat().st_size > 0


def _create_commands(setup: Setup, size: tuple[int, int], directory: Path) -> dict[str, list[str]]:
    """Python's arguments for each command. It writes their input files into `directory`."""
    rig, pairs = render_scene_pairs(size)
    bag_path, images_path = directory / "scene.db3", directory / "images.npz"
    SoftwareCamera(rig).record(bag_path, synchronise_pairs(pairs))
    np.savez(images_path, rgb=pairs[0][0], depth=pairs[0][1])
    model = str(Path(setup.model).absolute() if Path(setup.model).is_file() else setup.model)
    stream = ["-c", STREAM_PROGRAM, "--no-show", "--frames=1", f"--model={model}"]
    stream += [f"--engine={setup.engine}", f"--precision={setup.precision}"]
    return {
        "baseline, a bag": ["-c", BASELINE_PROGRAM, str(bag_path), str(get_onnx_path(model, "fp32"))],
        "stream, the demo camera": [*stream, "--camera=demo", "--resolution={}x{}".format(*size)],
        "stream, a bag": [*stream, f"--bag={bag_path}"],
        "Detector": ["-c", DETECTOR_PROGRAM, str(images_path), model, setup.engine, setup.precision],
    }
