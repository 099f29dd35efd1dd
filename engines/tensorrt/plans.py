"""Plan files. A plan is the plain file that `trtexec` opens; its JSON sidecar has its spec and its FP32 reference."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from typing import Any

from ...support.errors import SaliencyError
from ..cache import compute_checksum
from ..contract import JSON_ERRORS, MAX_PLAN_BYTES, MAX_SIDECAR_BYTES, ModelSpec, require_size
from ..validation import Reference

FIELDS_CHECKSUM_KEY = "fields_sha256"  # otherwise a changed digit in `mean` would silently corrupt every map
OPTIONAL_FIELDS = {"precision": "", "library": "", "key": {}, "timing_only": False}


@dataclass(frozen=True)
class Plan:
    path: Path
    data: bytes = field(repr=False)
    sha256: str
    spec: ModelSpec
    precision: str
    library: str
    key: dict[str, str]  # the model, options and machine of its build
    reference: Reference | None
    timing_only: bool = False  # see ModelSource.timing_only

    @classmethod
    def read(cls, path: Path) -> "Plan":
        sidecar_path = get_sidecar_path(path)
        for file in (path, sidecar_path):
            if not file.is_file():
                raise SaliencyError(f"{file} does not exist. Create a plan and its sidecar with `rgbd-saliency build`.")
        require_size(path, MAX_PLAN_BYTES, "a plan")
        spec, details = read_sidecar(sidecar_path)
        if details["sha256"] != compute_checksum(data := path.read_bytes()):
            raise SaliencyError(f"{path} is corrupt, or {sidecar_path.name} belongs to another plan. Build it again.")
        return cls(path, data, spec=spec, **details)

    def to_files(self, path: Path) -> dict[Path, bytes]:
        """The contents to write for a plan at `path`. The sidecar is first, so that it exists once the plan does."""
        details = {name: getattr(self, name) for name in ("sha256", *OPTIONAL_FIELDS)}
        fields = json.loads(self.spec.to_json(**details, reference=self.reference and asdict(self.reference)))
        fields[FIELDS_CHECKSUM_KEY] = _compute_fields_checksum(fields)
        return {get_sidecar_path(path): json.dumps(fields).encode(), path: self.data}


def get_sidecar_path(plan_path: Path) -> Path:
    return plan_path.with_name(f"{plan_path.name}.json")


def read_sidecar(path: Path) -> tuple[ModelSpec, dict[str, Any]]:
    """The model's spec, and the other stored fields of a `Plan`."""
    require_size(path, MAX_SIDECAR_BYTES, "a plan's sidecar file")
    spec = ModelSpec.from_json(text := path.read_bytes(), path)
    try:
        fields = json.loads(text)
        if fields.pop(FIELDS_CHECKSUM_KEY, None) not in (None, _compute_fields_checksum(fields)):
            raise ValueError(f"its fields do not match {FIELDS_CHECKSUM_KEY}")
        details = {name: fields.get(name, default) for name, default in OPTIONAL_FIELDS.items()}
        if any(type(details[name]) is not type(default) for name, default in OPTIONAL_FIELDS.items()):
            raise ValueError("a field has the wrong type")
        reference = Reference.from_fields(fields["reference"], spec) if fields.get("reference") else None
        return spec, details | {"sha256": fields["sha256"], "reference": reference}
    except JSON_ERRORS as error:
        raise SaliencyError(f"{path} is corrupt ({error!r}). Build the plan again.") from error


def _compute_fields_checksum(fields: dict[str, Any]) -> str:
    return compute_checksum(json.dumps(fields, sort_keys=True).encode())
