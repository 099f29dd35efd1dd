"""The cost of each overlay style, output and file sink."""

import tempfile
import time
from collections.abc import Callable
from functools import partial
from itertools import cycle, islice
from pathlib import Path

import numpy as np

from ..stream import Detector, Look, Sink
from ..stream.look import STYLES
from ..stream.sinks import LabelFolder, MaskFolder, ObjectLines, VideoFile
from .timing import ROUNDS, WARM_UP_FRAMES, measure_calls, render_scene_pairs

SINKS: dict[str, Callable[[Path], Sink]] = {
    "video.mp4": VideoFile,
    "masks": MaskFolder,
    "labels": LabelFolder,
    "objects.jsonl": ObjectLines,
}


def measure_outputs(create_detector: Callable[..., Detector], size: tuple[int, int], count: int) -> dict[str, float]:
    """Median milliseconds from host arrays to host outputs. The first entry is the reference."""
    rig, pairs = render_scene_pairs(size)
    overlay_detector = create_detector()

    def predict(detector: Detector, output: str, look: Look, pair: tuple[np.ndarray, np.ndarray]) -> object:
        detector.look = look
        return getattr(detector.predict(*pair, rig=rig), output)

    calls = {
        "the mask alone": partial(predict, create_detector(outputs=()), "saliency", Look()),
        "the mask, not guided": partial(predict, create_detector(outputs=(), guided=False), "saliency", Look()),
        "objects, not drawn": partial(predict, create_detector(outputs="objects"), "objects", Look()),
        **{style: partial(predict, overlay_detector, "overlay", Look(style)) for style in STYLES},
    }
    seconds: dict[str, list[float]] = {name: [] for name in calls}
    for name in [*calls] * ROUNDS:
        measure_calls(calls[name], pairs[-WARM_UP_FRAMES // 4 :], WARM_UP_FRAMES // 4)
        seconds[name] += measure_calls(calls[name], pairs, max(1, count // ROUNDS))
    return {name: 1000 * float(np.median(latencies)) for name, latencies in seconds.items()}


def measure_sinks(detector: Detector, size: tuple[int, int], count: int) -> dict[str, float]:
    """Mean milliseconds per frame on the sink's thread, including closing the file."""
    rig, pairs = render_scene_pairs(size)
    results, milliseconds = [detector.predict(*pair, rig=rig) for pair in pairs], {}
    assert all(result.objects is not None for result in results)  # in a stream, a slot extracts them
    with tempfile.TemporaryDirectory() as directory:
        for name, create_sink in SINKS.items():
            sink, started = create_sink(Path(directory, name)), time.perf_counter()
            for index, result in enumerate(islice(cycle(results), count)):
                result.frame = index
                sink.write(result)
            sink.close()
            milliseconds[f"--{Path(name).stem}"] = 1000 * (time.perf_counter() - started) / count
    return milliseconds
