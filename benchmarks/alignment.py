"""Full-size alignment, compared with `rs.align`."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np
import warp as wp

from ..calibration.align import align_depth, build_alignment_steps
from ..calibration.rig import Rig
from ..engines.system.gpu import find_gpu
from ..support.warp_launch import run_steps
from .software_camera import SoftwareCamera
from .timing import measure_calls, render_scene_pairs

D455_LIKE_LENS = {"distortion": "inverse_brown_conrady", "coefficients": (-0.055, 0.065, -0.0006, 0.0005, -0.021)}
ALIGNMENTS_PER_GRAPH = 50


def measure_alignment(size: tuple[int, int], count: int) -> dict[str, float]:
    """Median milliseconds. The candidates are interleaved frame by frame, and the first is the SDK."""
    rig, pairs = render_scene_pairs(size)
    rigs = {"pinhole": rig, "with a colour lens": replace(rig, colour=replace(rig.colour, **D455_LIKE_LENS))}
    camera = SoftwareCamera(rig)
    framesets, sdk_align = camera.create_framesets(pairs), camera.sdk.align(camera.sdk.stream.color)
    calls: dict[str, Callable[[int], object]] = {"rs.align": lambda index: sdk_align.process(framesets[index])}
    for name, variant in rigs.items():
        calls[f"align_depth, {name}"] = lambda index, rig=variant: align_depth(pairs[index][1], rig)
    times = [[measure_calls(call, [index % len(pairs)], 1)[0] for call in calls.values()] for index in range(count + 1)]
    medians = dict(zip(calls, (1000 * np.median(times[1:], axis=0)).tolist(), strict=True))
    if gpu := find_gpu():
        medians |= {f"{gpu.name}, {name}": _measure_kernels(rig, pairs[0][1], gpu) for name, rig in rigs.items()}
    return medians


def _measure_kernels(rig: Rig, depth: np.ndarray, gpu: wp.Device) -> float:
    """Median milliseconds of the kernels alone, in a CUDA graph as in a slot."""
    target = wp.empty((rig.colour.height, rig.colour.width), dtype=float, device=gpu)
    steps = build_alignment_steps(rig, wp.array(depth, device=gpu), wp.array([0.001], dtype=float, device=gpu), target)
    with wp.ScopedCapture(gpu, force_module_load=False) as capture:
        run_steps(steps * ALIGNMENTS_PER_GRAPH)

    def launch_graph(graph: wp.Graph) -> None:
        wp.capture_launch(graph)
        wp.synchronize_device(gpu)

    return 1000 * float(np.median(measure_calls(launch_graph, [capture.graph], 20))) / ALIGNMENTS_PER_GRAPH
