"""Resolution of the `model` argument, and its conversion to an ONNX file that satisfies the model contract."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal, TypeVar

from ..support.console import show_spinner
from ..support.errors import SaliencyError, require_extra
from . import cache
from .adapter import registry
from .adapter.config import AdapterConfig
from .contract import INPUT_NAMES, MAX_MODEL_BYTES, METADATA_KEY, ModelSpec, Precision, require_size
from .tensorrt.plans import get_sidecar_path

SHIPPED_ONNX_DIRECTORY = Path(__file__).parent / "shipped"
SHIPPED_CHECKPOINT_DIRECTORY = Path(__file__).parent.parent / "models/shipped"
SHIPPED_INT8_DIRECTORY = SHIPPED_ONNX_DIRECTORY / "int8"
TEMPLATE_SUFFIX = ".template"
EXPORT_VERSION = 1  # increment it only if cached exports become invalid: hct-dino must then be assembled again
PLAN_SUFFIXES = (".plan", ".engine", ".trt")


@dataclass(frozen=True)
class ModelSource(cache.HashedFile):
    """A resolved `model` argument.

    Attributes:
        kind: "onnx", "checkpoint" or "plan" for a user's file. "prepared" for a shipped or cached ONNX file.
            "unassembled" for a shipped checkpoint that has a template instead of an ONNX file.
        name: The argument as the user wrote it, for messages.
    """

    kind: Literal["onnx", "checkpoint", "plan", "prepared", "unassembled"]
    name: str

    def __str__(self) -> str:
        return self.name

    @property
    def input_files(self) -> list[Path]:
        """The files that no output may replace."""
        return [self.path, get_sidecar_path(self.path)] if self.kind == "plan" else [self.path]

    @cached_property
    def timing_only(self) -> bool:
        """Whether this ONNX file was adapted with guessed settings, so that only its speed is meaningful."""
        from .onnx_graph.reading import is_timing_only

        return self.kind in ("onnx", "prepared") and is_timing_only(self.path)


ModelLike = str | Path | ModelSource
Model = TypeVar("Model", bound=ModelLike)


def is_plan(path: str | Path) -> bool:
    return Path(path).suffix.lower() in PLAN_SUFFIXES


def is_onnx(path: str | Path) -> bool:
    return Path(path).suffix.lower() == ".onnx"


def resolve_model(model: ModelLike) -> ModelSource:
    """Classifies a shipped model's name or a file's path. It reads no file, and leaves a plan to `Plan.read`."""
    if isinstance(model, ModelSource):
        return model
    name = str(model)
    if path := _list_shipped(SHIPPED_ONNX_DIRECTORY, ".onnx").get(name):
        return ModelSource(path, "prepared", name)
    if is_plan(name):
        return ModelSource(Path(name), "plan", name)
    path = find_model_file(name)
    if is_onnx(path):
        return ModelSource(path, "onnx", name)
    if path.suffix.lower() != ".safetensors":
        raise SaliencyError(f"{path} is no checkpoint (.safetensors) and no ONNX file (.onnx). Pass one of those.")
    return ModelSource(path, "checkpoint" if path == Path(name) else "unassembled", name)


def find_model_file(model: ModelLike) -> Path:
    """The checkpoint of a shipped model, or the file at the path `model`."""
    checkpoints = _list_shipped(SHIPPED_CHECKPOINT_DIRECTORY, ".safetensors")
    path = checkpoints.get(str(model), Path(str(model)))
    if not path.is_file():
        raise SaliencyError(
            f"'{model}' is neither a shipped model nor a file. Choose {', '.join(checkpoints)}, or pass a file path."
        )
    require_size(path, MAX_MODEL_BYTES, "a model")
    return path


def assemble_model(model: ModelLike) -> Path:
    """The cached ONNX file of a checkpoint. An unassembled one needs no torch, but may download its hub weights."""
    source = resolve_model(model)
    create = _fill_shipped_template if source.kind == "unassembled" else _export_checkpoint
    return cache.get_or_create(_create_export_name(source), lambda: create(source.path))


def prepare_onnx(source: ModelSource) -> ModelSource:
    """The ONNX file to run: `source` itself, or its cached export or adaptation."""
    if source.kind == "plan":
        raise SaliencyError(f"{source} is a TensorRT plan, which no CPU can run. Pass its checkpoint or ONNX file.")
    if source.kind in ("checkpoint", "unassembled"):
        path = assemble_model(source)
    elif source.kind == "onnx" and (config := registry.read_registration(source)):
        path = registry.get_adapted_path(source, config)
    else:
        return source
    return ModelSource(path, "prepared", source.name)


def get_onnx_path(model: ModelLike, precision: Precision = "fp16") -> Path:
    """The path of `prepare_onnx`'s file. "fp32" converts every tensor to FP32; "fp16" changes no type."""
    source = prepare_onnx(resolve_model(model))
    if precision == "fp16":
        return source.path
    from .onnx_graph.precision import read_as_fp32

    name = cache.create_entry_name(source.path.stem, ".onnx", "fp32", source=source)
    return cache.get_or_create(name, lambda: read_as_fp32(source.path))


def find_int8_path(source: ModelSource) -> Path | None:
    """The INT8 form of a shipped model, if it has one. Only the CPU engine may run it."""
    path = SHIPPED_INT8_DIRECTORY / source.path.name
    return path if source.path == SHIPPED_ONNX_DIRECTORY / f"{source.name}.onnx" and path.exists() else None


def get_timing_model_path(model: Model, size: tuple[int, int] | None = None) -> Model | Path:
    """For an unregistered third-party ONNX file, a `timing_only` adaptation. Any other `model` is returned unchanged.

    `size` is the width and height for an input of dynamic size.
    """
    source = resolve_model(model)
    if source.kind != "onnx" or registry.read_registration(source) or registry.satisfies_contract(source.path):
        return model
    return registry.get_adapted_path(source, AdapterConfig(size=size, timing_only=True))


def _list_shipped(directory: Path, suffix: str) -> dict[str, Path]:
    return {path.stem: path for path in sorted(directory.glob(f"*{suffix}"))}


def _create_export_name(source: ModelSource) -> str:
    from importlib.metadata import version  # it would slow every start

    return cache.create_entry_name(source.path.stem, ".onnx", EXPORT_VERSION, version("rgbd-saliency"), source=source)


def _fill_shipped_template(checkpoint_path: Path) -> bytes:
    from .template import fill_template

    return fill_template(SHIPPED_ONNX_DIRECTORY / f"{checkpoint_path.stem}{TEMPLATE_SUFFIX}", checkpoint_path)


def _export_checkpoint(path: Path) -> bytes:
    with show_spinner(f"Exporting {path} to ONNX"), require_extra("train", "Exporting a checkpoint"):
        from ..models.checkpoint import load_checkpoint
        from ..models.export import export_onnx
        from ..models.layers import MEAN, STD

        network = load_checkpoint(path)
        spec = ModelSpec(network.config.size, network.config.size, MEAN, STD, network.config.has_boundaries)
        model = export_onnx(network, INPUT_NAMES, spec.output_names)
    model.metadata_props.add(key=METADATA_KEY, value=spec.to_json())
    return model.SerializeToString()
