"""One frame's path on the device: align, normalise, infer, smooth, upsample, overlay, segment."""

import math
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np
import warp as wp

from ...calibration.align import build_alignment_steps
from ...calibration.depth import build_zeroing_step
from ...calibration.rig import Rig
from ...engines.contract import Context, Engine
from ...support.defaults import MAX_SMOOTH_SECONDS
from ...support.errors import InputError
from ...support.warp_launch import Step
from ..frame import Frame
from ..look import Look
from ..objects.options import ObjectOptions
from ..steps.colour import build_colour_steps, create_network_colour
from ..steps.guidance import build_guidance_steps
from ..steps.nearness import build_nearness_steps, create_empty_range
from ..steps.overlay import OverlayRenderer, get_overlay_shape, shows_depth
from ..steps.smoothing import Smoother
from ..steps.upsampling import build_upsampling_steps
from ..steps.working_range import WorkingRange, build_input_clearing_steps, build_mask_clearing_step

OPTIONAL_OUTPUTS = ("overlay", "depth", "boundaries", "objects", "stages")


class ProcessingOptions(NamedTuple):
    outputs: frozenset[str] = frozenset()
    working_range: WorkingRange = WorkingRange()
    smooth: float = 0.0
    guided: bool = True
    on_gpu: bool = False
    objects: ObjectOptions = ObjectOptions()

    @classmethod
    def create(
        cls,
        outputs: Iterable[str],
        look: Look,
        near: float | None,
        far: float | None,
        smooth: float,
        guided: bool,
        on_gpu: bool,
        objects: ObjectOptions,
    ) -> "ProcessingOptions":
        names = frozenset(list_outputs(outputs))
        if unknown := names - {"saliency", *OPTIONAL_OUTPUTS}:
            raise InputError(f"`outputs` names {', '.join(unknown)}. Choose from {', '.join(OPTIONAL_OUTPUTS)}.")
        if not 0 <= smooth <= MAX_SMOOTH_SECONDS:
            raise InputError(f"`smooth` is {smooth}. Pass seconds, from 0 to {MAX_SMOOTH_SECONDS}.")
        if objects != ObjectOptions() or look.style == "objects":
            names |= {"objects"}
        working_range = WorkingRange(near or 0.0, math.inf if far is None else far)
        return cls(names, working_range, smooth, guided, on_gpu, objects)


def list_outputs(outputs: Iterable[str]) -> Iterable[str]:
    return [outputs] if isinstance(outputs, str) else outputs


class ProgramKey(NamedTuple):
    """Everything that is constant in a program. Frames with equal keys share a program."""

    size: tuple[int, ...]
    depth_size: tuple[int, ...]
    depth_type: np.dtype
    rig: Rig | None
    style: str | None  # None for no overlay

    @classmethod
    def from_frame(cls, frame: Frame, style: str | None) -> "ProgramKey":
        if frame.depth is None:  # one pixel with no reading, stretched over the image
            return cls(frame.rgb.shape[:2], (1, 1), np.dtype(np.uint16), None, style)
        return cls(frame.rgb.shape[:2], frame.depth.shape, frame.depth.dtype, frame.rig, style)


class SourceState:
    """What the slots of one source have in common."""

    def __init__(self, engine: Engine, options: ProcessingOptions) -> None:
        self.engine, self.options = engine, options
        self.depth_range = create_empty_range(engine.device)
        self.smoother = Smoother((engine.spec.height, engine.spec.width), engine.device) if options.smooth else None
        if "objects" in options.outputs:
            from ..objects.support_plane.estimator import create_plane_history

            self.plane_history = create_plane_history(engine.device)


class Section(NamedTuple):
    """Steps of a program. Those with a `shared_state` update it, and must run in frame order."""

    stage: str
    steps: list[Step]
    shared_state: int | None = None


STAGES = "align", "normalise", "inference", "post-processing"
SHARED_STATES = RANGE_STATE, SMOOTHING_STATE, PLANE_STATE = range(3)


class DeviceImage(NamedTuple):
    """A device image: as kernels see it, and its shape, type and size in NumPy."""

    pixels: Any
    shape: tuple[int, ...]
    dtype: np.dtype
    nbytes: int

    @classmethod
    def allocate(
        cls, shape: tuple[int, ...], dtype: np.dtype | type, device: wp.Device, pixel: Any = None
    ) -> "DeviceImage":
        """`pixels` are rows of numbers, or of `pixel` if that is given."""
        dtype, view = np.dtype(dtype), shape[:2] if pixel else (shape[0], math.prod(shape[1:]))
        pixels = wp.zeros(view, dtype=pixel or wp.dtype_from_numpy(dtype), device=device)
        return cls(pixels, shape, dtype, math.prod(shape) * dtype.itemsize)


class FrameSettings(NamedTuple):
    """One-element views of the device array that holds what changes with each frame; a graph would freeze scalars."""

    depth_scale: Any
    threshold: Any  # a level of the mask
    range_weight: Any
    saliency_weight: Any


class Program:
    """The device buffers and steps for one key."""

    def __init__(self, key: ProgramKey, state: SourceState, context: Context, settings: FrameSettings) -> None:
        spec, device, options = state.engine.spec, state.engine.device, state.options
        self._key, self._working_range, self._scale = key, options.working_range, settings.depth_scale
        self.rgb = DeviceImage.allocate((*key.size, 3), np.uint8, device, wp.vec3ub)
        self.depth = DeviceImage.allocate(key.depth_size, key.depth_type, device)
        self.outputs = {"saliency": DeviceImage.allocate(key.size, np.uint8, device)}
        self.renderer: OverlayRenderer | None = None
        self.support: Any = None  # the `SupportPlane`, if objects are requested
        if options.on_gpu:
            self.outputs["rgb"] = self.rgb
        if not self._working_range.is_unbounded and key.depth_type == np.uint8:
            raise InputError("8-bit depth has no distances. Omit `near` and `far`, or use 16-bit depth.")

        metres = wp.empty_like(context.depth)
        nearness = build_nearness_steps(metres, settings.range_weight, state.depth_range, context.depth)
        planes: Any = [context.depth, *(context.rgb[channel] for channel in range(3))]
        # They read only the colour image, so they may run at any time before their section.
        self.colour_steps = build_colour_steps(self.rgb.pixels, context.rgb, spec.mean, spec.std)
        clearing_steps = build_input_clearing_steps([] if self._working_range.is_unbounded else planes, metres)
        mask, network_colour = self.outputs["saliency"].pixels, create_network_colour(context.rgb, spec.mean, spec.std)
        smoothing_steps, output_steps = [], [*build_upsampling_steps(context.saliency, mask)]
        if state.smoother:
            smoothing_steps = state.smoother.build_steps(context.saliency, network_colour, settings.saliency_weight)
        if options.guided:
            output_steps += build_guidance_steps(mask, self.rgb.pixels, context.saliency, network_colour)
        output_steps += self._build_output_steps(mask, metres, options)
        if context.boundaries is not None and "boundaries" in options.outputs:
            self.outputs["boundaries"] = DeviceImage.allocate(key.size, np.uint8, device)
            output_steps += build_upsampling_steps(context.boundaries, self.outputs["boundaries"].pixels)
        sections = [
            Section("align", self._build_depth_steps(metres)),
            Section("normalise", [nearness.count_readings, nearness.find_range]),
            Section("normalise", [nearness.update_range], RANGE_STATE),
            Section("normalise", [nearness.scale_to_range]),
            Section("normalise", self.colour_steps),
            Section("normalise", clearing_steps),
            Section("inference", [context.infer]),
            Section("post-processing", smoothing_steps, SMOOTHING_STATE),
            Section("post-processing", output_steps),
        ]
        if "objects" in options.outputs:
            sections += self._build_object_sections(state, context, settings, metres)
        self.sections = [section for section in sections if section.steps]

    def _build_object_sections(
        self, state: SourceState, context: Context, settings: FrameSettings, network_metres: wp.array
    ) -> list[Section]:
        from ..objects.segmentation.edge_evidence import build_boundary_pooling_step
        from ..objects.segmentation.segmenter import GRID_SHAPE, Segmenter, SegmenterInputs

        metres, steps = None if self._key.depth_type == np.uint8 else network_metres, []
        if metres is not None and metres.shape != GRID_SHAPE:
            steps += self._build_depth_steps(metres := wp.empty(GRID_SHAPE, dtype=float, device=metres.device))
        images = self.rgb.pixels, self.outputs["saliency"].pixels, context.saliency, metres
        inputs = SegmenterInputs(*images, settings.threshold, state.plane_history, settings.range_weight)
        segmenter = Segmenter(inputs, state.options.objects)
        if context.boundaries is not None:
            steps.append(build_boundary_pooling_step(context.boundaries, segmenter.boundaries))
        buffer, self.support = segmenter.buffer, segmenter.support
        self.outputs["segmentation"] = DeviceImage(buffer, buffer.shape, np.dtype(np.uint8), buffer.size)
        return [
            Section("objects", [*steps, *segmenter.fitting_steps]),
            Section("objects", self.support.tracking_steps, PLANE_STATE),
            Section("objects", segmenter.steps),
        ]

    def _build_depth_steps(self, target: wp.array) -> list[Step]:
        marking_steps = self._working_range.build_marking_steps(target)
        return [*build_alignment_steps(self._key.rig, self.depth.pixels, self._scale, target), *marking_steps]

    def _build_output_steps(self, mask: wp.array, coarse_metres: wp.array, options: ProcessingOptions) -> list[Step]:
        """Full-size depth, if anything needs it, and the overlay."""
        key, device, steps, metres = self._key, wp.get_device(mask.device), [], None
        # Objects need it if the frame's own depth is on the GPU, which aligns far faster than the host would.
        needs_depth = "depth" in options.outputs or ("objects" in options.outputs and options.on_gpu)
        outputs_depth = needs_depth and key.depth_type != np.uint8
        if outputs_depth or not self._working_range.is_unbounded or shows_depth(key.style):
            aligned = DeviceImage.allocate(key.size, np.float32, device)
            steps += self._build_depth_steps(metres := aligned.pixels)
            if not self._working_range.is_unbounded:
                steps.append(build_mask_clearing_step(mask, metres, coarse_metres))
            if outputs_depth:
                self.outputs["depth"] = aligned
                steps.append(build_zeroing_step(metres, metres))
        if needs_depth and not outputs_depth:  # 8-bit depth has no distances
            self.outputs["depth"] = DeviceImage.allocate(key.size, np.float32, device)
        if key.style is not None:
            self.outputs["overlay"] = DeviceImage.allocate(get_overlay_shape(key.style, key.size), np.uint8, device)
            self.renderer = OverlayRenderer(key.style, self.rgb.pixels, mask, metres, self.outputs["overlay"].pixels)
            steps += self.renderer.steps
        return steps
