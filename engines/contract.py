"""The model contract (tensors, metadata and size limits), and the interface that every engine implements."""

import json
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any, Literal, Protocol

import warp as wp

from ..support.errors import SaliencyError
from ..support.warp_launch import Step

FORMAT_VERSION = 2  # version 1 lacks `has_boundaries`
METADATA_KEY = "rgbd_saliency"
INPUT_NAMES = ("rgb", "depth")
OUTPUT_NAME = "saliency"
BOUNDARIES_NAME = "boundaries"
HOLE = -0.5  # the nearness of a pixel without a depth reading
MAX_MODEL_BYTES = 2_000_000_000  # including external weights; close to Protobuf's limit
MAX_PLAN_BYTES = 4_000_000_000
MAX_SIDECAR_BYTES = 1_000_000
MAX_SIDE_PIXELS = 4096  # of a model's input or output
# What reading the fields of corrupt or malformed JSON may raise.
JSON_ERRORS = ValueError, KeyError, TypeError, AttributeError, OverflowError, RecursionError

Precision = Literal["fp16", "fp32"]
Normalisation = tuple[tuple[float, ...], tuple[float, ...]]  # the mean and standard deviation of each channel


class MetadataError(SaliencyError):
    """A file does not state its model's input size and normalisation."""


@dataclass(frozen=True)
class ModelSpec:
    """A model's input size, and the mean and standard deviation that normalise its RGB input from 0..1."""

    height: int
    width: int
    mean: tuple[float, ...]
    std: tuple[float, ...]
    has_boundaries: bool = False  # a second output: the probability that one salient object borders another

    @property
    def output_names(self) -> tuple[str, ...]:
        return (OUTPUT_NAME, BOUNDARIES_NAME) if self.has_boundaries else (OUTPUT_NAME,)

    @property
    def tensor_shapes(self) -> dict[str, tuple[int, ...]]:
        """The two inputs and then the outputs, all float32."""
        channels = dict(zip(INPUT_NAMES, (3, 1), strict=True)) | dict.fromkeys(self.output_names, 1)
        return {name: (1, count, self.height, self.width) for name, count in channels.items()}

    def select_outputs(self, with_boundaries: bool) -> "ModelSpec":
        """The spec of an engine that computes boundaries only if they are requested."""
        return self if with_boundaries else replace(self, has_boundaries=False)

    def to_json(self, **details: object) -> str:
        return json.dumps({"version": FORMAT_VERSION, **asdict(self), **details})

    @classmethod
    def from_json(cls, text: str | bytes, path: Path) -> "ModelSpec":
        try:
            fields = json.loads(text)
            if not all(type(fields.get(name, 1)) is int for name in ("version", "height", "width")):
                raise ValueError("version, height and width must be integers")
            if fields["version"] > FORMAT_VERSION:
                raise SaliencyError(f"{path} has model format {fields['version']}. Upgrade rgbd-saliency to read it.")
            mean, std = validate_normalisation(fields["mean"], fields["std"])
            if not len(mean) == len(std) == 3:
                raise ValueError("mean and std must be three numbers each")
            if not isinstance(has_boundaries := fields.get("has_boundaries", False), bool):
                raise ValueError("has_boundaries must be true or false")
            require_sides(fields["width"], fields["height"], f"The input of {path}")
            return cls(fields["height"], fields["width"], mean, std, has_boundaries)
        except JSON_ERRORS as error:
            detail = f" ({error!r})" if text else ""
            is_model = path.suffix.lower() == ".onnx"
            hint = (
                f"Run `rgbd-saliency build --model {path}`, which lists the required options"
                if is_model
                else "Build it again"
            )
            raise MetadataError(f"{path} does not state its input size and normalisation{detail}. {hint}.") from error


def validate_normalisation(mean: Any, std: Any) -> Normalisation:
    """Raises one of JSON_ERRORS, unless they are numbers that keep every pixel within float32's range."""
    if not (all(abs(value) <= 1e6 for value in mean) and all(1e-6 <= value <= 1e6 for value in std)):
        raise ValueError("mean and std must be finite numbers, and std positive")
    return tuple(map(float, mean)), tuple(map(float, std))


@dataclass(frozen=True)
class Context:
    """One inference at a time: fill `rgb` (3xHxW) and `depth` (HxW), run `infer`, and read the outputs (HxW)."""

    rgb: wp.array
    depth: wp.array
    saliency: wp.array
    boundaries: wp.array | None
    infer: Step

    @classmethod
    def from_tensors(cls, tensors: dict[str, wp.array], infer: Step) -> "Context":
        rgb, *maps = tensors.values()
        depth, saliency, *boundaries = (tensor.reshape(tensor.shape[2:]) for tensor in maps)
        return cls(rgb.reshape(rgb.shape[1:]), depth, saliency, next(iter(boundaries), None), infer)


class Engine(Protocol):
    spec: ModelSpec
    device: wp.Device
    description: str

    def create_context(self) -> Context:
        """Contexts share the engine's weights, and may run concurrently."""
        ...


def require_size(path: Path, limit: int, kind: str, size: int | None = None) -> None:
    """`limit` and `size` are in bytes. `size` defaults to that of the file."""
    size = path.stat().st_size if size is None else size
    if size > limit:
        raise SaliencyError(
            f"{path} needs {size / 1e6:,.1f} MB, and the limit for {kind} is {limit / 1e6:,.0f} MB. "
            "Check that it is the right file, or use a smaller model."
        )


def require_sides(width: int, height: int, subject: str) -> None:
    if not (1 <= width <= MAX_SIDE_PIXELS and 1 <= height <= MAX_SIDE_PIXELS):
        raise SaliencyError(f"{subject} is {width}x{height}. Export it with sides from 1 to {MAX_SIDE_PIXELS} pixels.")


def allocate_tensors(spec: ModelSpec, device: wp.Device) -> dict[str, wp.array]:
    return {name: wp.zeros(shape, dtype=float, device=device) for name, shape in spec.tensor_shapes.items()}
