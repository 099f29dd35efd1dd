"""The result of one frame."""

import time
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from ..calibration.align import align_depth
from ..calibration.depth import convert_to_metres
from ..support.drawing import create_chequerboard
from ..support.errors import InputError
from ..support.lazy import lazy
from .frame import Frame
from .look import Look, validate_look
from .memory.gpu_image import GpuImage
from .memory.pools import PooledGpuImage
from .objects import Plane, SalientObject, Target, Tracker
from .objects.instances import Instances, map_labels
from .objects.options import ObjectOptions
from .objects.overlay import draw_objects
from .objects.tracking.tracker import Tracking
from .stage_timer import StageTimer
from .steps.overlay import draw_overlay, shows_depth
from .steps.working_range import WorkingRange

MAX_LABEL = 65535


class ResultContext(NamedTuple):
    """What a result needs from its source's processor."""

    camera: str
    working_range: WorkingRange
    object_options: ObjectOptions
    has_boundaries: bool  # whether the engine computes them
    threshold: float  # of the look with which the slot ran
    tracker: Tracker | None
    sequence_id: int


class GpuResult:
    """A result's images where the GPU made them."""

    rgb: GpuImage
    saliency: GpuImage
    overlay: GpuImage
    depth: GpuImage
    boundaries: GpuImage

    def __init__(self, images: dict[str, PooledGpuImage], copies: bool) -> None:
        self._images, self._copies = images, copies

    def __getattr__(self, name: str) -> GpuImage:
        if (image := vars(self).get("_images", {}).get(name)) is not None:
            return vars(self).setdefault(name, image.copy() if self._copies else image)
        hint = " Name it in `outputs`." if name in ("overlay", "depth", "boundaries") else ""
        raise AttributeError(f"This result has no {name} on the GPU.{hint}")


class Result:
    """One frame's saliency. Its arrays stay valid for as long as they are referenced.

    `overlay`, `depth` and `objects` come with the frame if `outputs` named them, or else when first read.
    Editing its arrays changes nothing that a sink or a recorder receives. It can be pickled.

    Attributes:
        frame: The source's frame index, from 0. Drops appear as gaps.
        timestamp, clock: The capture time in seconds, and the name of its clock.
        skew: The seconds between the colour and depth captures, or None without depth.
        camera, name: The source's name, and the file's stem for an image directory.
        intrinsics: Those of the colour camera, or None.
        camera_pose: The colour camera's pose in the robot's frame, or None.
        stamp_ns, frame_id: Those of the colour image's ROS header, or None for another source.
        look: The look of `overlay`, whose threshold also bounds `objects`.
    """

    _original: "Result | None" = None  # whose buffers it shares with other consumers, and so must not expose

    def __init__(
        self, frame: Frame, outputs: dict[str, Any], look: Look, context: ResultContext, timer: StageTimer
    ) -> None:
        self.frame = frame.index or 0
        self.timestamp = frame.timestamp or 0.0
        self.clock = frame.clock
        self.skew = frame.skew
        self.name = frame.name
        self.intrinsics = frame.intrinsics
        self.camera_pose = frame.camera_pose
        self.stamp_ns, self.frame_id = frame.stamp_ns, frame.frame_id
        self.has_depth = frame.depth is not None
        self.camera, self.look = context.camera, look
        self._frame, self._outputs, self._context = frame, outputs, context
        self.timer = timer

    def isolate(self) -> "Result":
        """The same result for one of several consumers. It copies an array only when that is first read."""
        isolated = Result(self._frame, self._outputs, self.look, self._context, self.timer)
        isolated._original = self._original or self
        return isolated

    def apply_look(self, look: Look) -> "Result":
        """The same frame, with the overlay and the objects of `look`. Both are computed when first read."""
        outputs = {name: image for name, image in self._outputs.items() if name != "overlay"}
        return Result(self._frame, outputs, look, self._context, self.timer).isolate()

    def __getstate__(self) -> dict[str, Any]:
        """Without the tracker and GPU memory, which belong to this process."""
        arrays = {
            name: np.asarray(image) if name == "segmentation" else getattr(self, name)
            for name, image in self._outputs.items()
        }
        frame = self._frame.map_images(np.asarray)
        frame.rgb = self.rgb
        objects = (
            {"regions": self.regions, "objects": self.objects, "target": self.target} if self._context.tracker else {}
        )
        context = self._context._replace(tracker=None)
        state = {name: value for name, value in vars(self).items() if name not in ("gpu", "_original", "_segmentation")}
        return state | objects | {"_frame": frame, "_outputs": arrays, "_context": context}

    def _to_host(self, image: Any) -> np.ndarray:
        return np.array(image) if self._original else np.asarray(image)

    @property
    def has_distances(self) -> bool:
        """False for a frame with 8-bit relative depth, or none."""
        return self._frame.has_distances

    @property
    def stages(self) -> dict[str, float]:
        """Seconds, in order. They add up to `latency`."""
        return self.timer.sum_stage_seconds()

    @property
    def latency(self) -> float:
        """Seconds from the frame's arrival until its result was ready."""
        return self.timer.total

    @property
    def age(self) -> float:
        """Seconds from the frame's arrival until now."""
        return time.perf_counter() - self.timer.timestamps[0]

    @lazy
    def gpu(self) -> GpuResult:
        """The images in GPU memory. It raises InputError without `on_gpu=True`."""
        if not isinstance(self._outputs["saliency"], GpuImage):
            raise InputError("This result is on the host. Pass `on_gpu=True` to the stream or detector.")
        return GpuResult(self._outputs, copies=self._original is not None)

    @lazy
    def rgb(self) -> np.ndarray:
        """HxWx3 uint8."""
        return self._to_host(self._frame.rgb)

    @lazy
    def saliency(self) -> np.ndarray:
        """HxW uint8 at the colour image's size; 255 is certain."""
        return self._to_host(self._outputs["saliency"])

    @lazy
    def boundaries(self) -> np.ndarray:
        """HxW uint8: the probability, from 0 to 255, that one salient object borders another at each pixel.

        Raises InputError unless `outputs` named it, since it cannot be derived later.
        """
        if "boundaries" not in self._outputs:
            raise InputError('This result has no boundaries. Add "boundaries" to `outputs` of the stream or detector.')
        return self._to_host(self._outputs["boundaries"])

    @lazy
    def overlay(self) -> np.ndarray:
        """HxWx3 uint8, RGB. A cut-out has a fourth channel of alpha, and a panel is three times as wide."""
        return self._to_host(self._outputs["overlay"]) if "overlay" in self._outputs else self.draw(self.look)

    @lazy
    def picture(self) -> np.ndarray:
        """The overlay for a screen, always in three channels."""
        return self.draw_picture(self.look) if self.look.style == "cutout" else self.overlay

    def draw(self, look: Look | str) -> np.ndarray:
        """The overlay in another look, made on the CPU. `look` is a `Look` or the name of a style."""
        look = validate_look(look)
        if look.style == "objects":
            return draw_objects(look, self._frame, self.rgb, self._instances.labels, self.objects, self.target)
        return draw_overlay(look, self.rgb, self.saliency, self._metres if shows_depth(look.style) else None)

    def draw_picture(self, look: Look) -> np.ndarray:
        """As `draw`, but always in three channels."""
        if look.style == "cutout":
            look = replace(look, style="replace", background=create_chequerboard(*self.saliency.shape))
        return self.draw(look)

    @lazy
    def depth(self) -> np.ndarray:
        """HxW float32 metres, aligned to colour; 0 is no reading, or one outside the working range."""
        return self._metres if self._frame.has_distances else np.zeros(self._frame.rgb.shape[:2], np.float32)

    @lazy
    def _metres(self) -> np.ndarray:
        """With substitute distances for 8-bit depth."""
        frame, (height, width) = self._frame, self._frame.rgb.shape[:2]
        if frame.depth is None:
            return np.zeros((height, width), np.float32)
        if "depth" in self._outputs and frame.has_distances:
            return self._to_host(self._outputs["depth"])
        if frame.rig is None:
            return self._context.working_range.filter_depth(
                convert_to_metres(np.asarray(frame.depth), frame.depth_scale, (height, width))
            )
        return self._context.working_range.filter_depth(align_depth(frame.depth, frame.rig, frame.depth_scale))

    @lazy
    def regions(self) -> list[SalientObject]:
        """The objects, numbered by size alone."""
        if self._original:
            return list(self._original.regions)
        from .objects.geometry import measure_objects

        objects = measure_objects(self._instances, self._frame, lambda: self.depth)
        return self._context.object_options.select_objects(objects)

    @lazy
    def objects(self) -> list[SalientObject]:
        """Largest first. In a stream, an object keeps its id from frame to frame."""
        return list(self._tracking.objects)

    @lazy
    def target(self) -> Target | None:
        """The followed object, or None unless the stream follows one."""
        if self._original:
            return self._original.target
        tracker = self._context.tracker
        return self._tracking.target if tracker and tracker.is_following else None

    @lazy
    def labels(self) -> np.ndarray:
        """HxW uint16: each pixel's object id, or 0. Ids above 65535 wrap around to 1."""
        ids = np.zeros(256, np.uint16)
        for salient_object in self.objects:
            ids[salient_object.label] = (salient_object.id - 1) % MAX_LABEL + 1
        return map_labels(self._instances.labels, ids, self._instances.boxes)

    @lazy
    def plane(self) -> Plane | None:
        """The table or floor that supports the objects, in their coordinates, or None if there is none."""
        plane = self._instances.plane
        return plane.transform(self.camera_pose) if plane and self.camera_pose else plane

    @lazy
    def _instances(self) -> Instances:
        if self._original:
            return self._original._instances
        from .objects.segmentation.extraction import extract_instances

        has_boundaries = self._context.has_boundaries and "segmentation" in self._outputs
        return extract_instances(self._segmentation, self._frame, has_boundaries, self._context.working_range)

    @lazy
    def _segmentation(self) -> np.ndarray:
        """The slot's record of fragments, unless it made none, or made it for another threshold."""
        from .objects.segmentation.extraction import segment_on_host, view_record

        context, threshold, boundaries = self._context, self.look.threshold, None
        if (buffer := self._outputs.get("segmentation")) is not None:
            record = view_record(np.asarray(buffer), self._frame)
            if threshold == context.threshold:
                return record
            boundaries = record["boundaries"]
        options = context.working_range, context.object_options
        return segment_on_host(self._frame, self.saliency, threshold, *options, boundaries)

    @property
    def has_plane(self) -> bool:
        """Whether there is a support plane. Unlike `plane`, it needs no intrinsics."""
        return bool((self._original or self)._segmentation["plane"].any())

    @lazy
    def _tracking(self) -> Tracking:
        if self._original:
            return self._original._tracking
        if (tracker := self._context.tracker) is None:
            return Tracking(self.regions, None)
        return tracker.track(self.regions, self._instances, self._frame, self._context.sequence_id)

    def __repr__(self) -> str:
        height, width = self._frame.rgb.shape[:2]
        return f"<Result of {self.camera} frame {self.frame}, {width}x{height}>"
