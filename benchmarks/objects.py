"""The time that objects add to a frame, beside the baseline script on the same mask. The scene is a rendered table."""

import time
from collections import defaultdict
from dataclasses import replace
from typing import NamedTuple, get_args

import numpy as np

from ..engines.model_source import resolve_model
from ..stream import Frame, Look, Result
from ..stream.inference.processor import Processor, load_engine
from ..stream.inference.program import ProcessingOptions
from ..stream.objects.options import ObjectOptions, SceneKind
from ..stream.stage_timer import StageTimer
from ..support.console import track_progress
from ..training.instance_metrics import score_instances
from .comparison import Setup
from .object_baseline import BaselineObjectScript
from .tabletop import create_intrinsics, generate_solids, render_solids

OBJECT_COUNT = 10
DISTINCT_FRAMES = 4  # they differ in their depth noise
WARM_UP_FRAMES = 8
FRAME_PERIOD = 1 / 30


class ObjectCost(NamedTuple):
    """Medians over the frames."""

    milliseconds: float  # everything but the network: segmentation, the plane, geometry, tracking and the label image
    network_milliseconds: float  # added by the network's boundary head
    object_count: float
    overlap_f: float


class ObjectComparison(NamedTuple):
    baseline: ObjectCost
    product: ObjectCost


def compare_objects(setup: Setup, size: tuple[int, int], frame_count: int) -> dict[SceneKind, ObjectComparison]:
    """The product's time is the difference from a run without objects. All candidates take turns on each frame."""
    solids, intrinsics = generate_solids(0, OBJECT_COUNT), create_intrinsics(*size)
    renderings = [render_solids(solids, intrinsics=intrinsics, noise_seed=seed) for seed in range(DISTINCT_FRAMES)]
    scripts = {scene: BaselineObjectScript(intrinsics, scene == "table") for scene in get_args(SceneKind)}
    reference = _create_processor(setup, None)
    processors = {scene: _create_processor(setup, scene) for scene in scripts}
    times, accuracies = defaultdict(list), defaultdict(list)
    for index in track_progress(range(WARM_UP_FRAMES + frame_count), "Objects", WARM_UP_FRAMES + frame_count):
        rendering = renderings[index % DISTINCT_FRAMES]
        frame = replace(rendering.frame, timestamp=index * FRAME_PERIOD)
        mask_result, reference_seconds = _process_frame(reference, frame, "saliency")
        for scene, script in scripts.items():
            result, seconds = _process_frame(processors[scene], frame, "labels")
            times[scene, "product"].append(seconds - reference_seconds)
            started_at = time.perf_counter()
            labels, objects = script(mask_result.saliency, np.asarray(frame.depth))
            times[scene, "baseline"].append((time.perf_counter() - started_at, 0))
            if WARM_UP_FRAMES - DISTINCT_FRAMES <= index < WARM_UP_FRAMES:  # scoring would evict the caches
                for name, image, found in (("baseline", labels, objects), ("product", result.labels, result.objects)):
                    scores = score_instances(image, rendering.instance_ids)
                    accuracies[scene, name].append((len(found), scores.measures["overlap_f"]))
    costs = {
        key: ObjectCost(*1000 * np.median(times[key][WARM_UP_FRAMES:], 0), *np.median(accuracies[key], 0))
        for key in times
    }
    return {scene: ObjectComparison(costs[scene, "baseline"], costs[scene, "product"]) for scene in scripts}


def _create_processor(setup: Setup, scene: SceneKind | None) -> Processor:
    """As a stream with one slot has, so that it tracks. Without `scene`, it computes only the mask."""
    outputs = frozenset(["stages", "objects"] if scene else ["stages"])
    options = ProcessingOptions(outputs, objects=ObjectOptions(scene or "salient"))
    engine = load_engine(resolve_model(setup.model), setup.engine, setup.precision, 1, options)
    return Processor(engine, options, Look(), is_continuous=True)


def _process_frame(processor: Processor, frame: Frame, output: str) -> tuple[Result, np.ndarray]:
    """The result, and the seconds outside and inside the network until its `output` is available."""
    staged, timer = processor.stage(frame), StageTimer()
    result = processor.process(staged, timer)
    getattr(result, output)
    timer.stop()
    network_seconds = result.stages["inference"]
    return result, np.array([timer.total - network_seconds, network_seconds])
