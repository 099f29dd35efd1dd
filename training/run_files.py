"""The files of a training run: its checkpoints, resume state, history and curves."""

import json
from dataclasses import asdict, dataclass, field
from pathlib import Path
from tempfile import TemporaryFile
from typing import Any

from safetensors.torch import load_file
from torch import Tensor

from ..models.checkpoint import read_header, write_tensors
from ..support.errors import SaliencyError
from ..support.files import reject_existing_path, write_atomically

FORMAT_VERSION = 2  # of the resume file and the history. Version 1 had a single stage
HEADER_KEY = "rgbd_saliency_run"


@dataclass
class EpochRecord:
    """`epoch` and `step` restart in each stage."""

    epoch: int
    step: int
    loss: float
    images_per_second: float
    validation: dict[str, dict[str, float]]  # each set's scores
    stage: int = 1

    @property
    def mean_s_measure(self) -> float:
        return sum(scores["s_measure"] for scores in self.validation.values()) / len(self.validation)


@dataclass
class RunProgress:
    step: int = 0
    loss_sum: float = 0.0  # since the last epoch ended
    history: list[EpochRecord] = field(default_factory=list)  # of all stages
    earlier_stages: list[dict[str, Any]] = field(default_factory=list)  # the settings of each

    @property
    def stage(self) -> int:
        """The current stage's number, from 1."""
        return len(self.earlier_stages) + 1


class RunFiles:
    def __init__(self, checkpoint: Path) -> None:
        self.checkpoint = checkpoint
        self.best = checkpoint.with_suffix(".best.safetensors")
        self.resume = checkpoint.with_suffix(".resume")
        self.history = checkpoint.with_suffix(".history.json")
        self.curves = checkpoint.with_suffix(".curves.png")
        self.labels = checkpoint.with_suffix(".labels")  # a directory

    def check_output_paths(self, resume: bool, overwrite: bool) -> None:
        if self.resume.exists() and not (resume or overwrite):
            raise SaliencyError(
                f"{self.checkpoint} has an earlier run. Pass `resume=True` to continue it, "
                "`overwrite=True` to replace it, or another `output`."
            )
        for path in (self.checkpoint, self.best, self.history, self.curves):
            reject_existing_path(path, overwrite or self.resume.exists())
        # An unwritable directory must fail now, and not at the first save.
        self.checkpoint.parent.mkdir(parents=True, exist_ok=True)
        TemporaryFile(dir=self.checkpoint.parent).close()

    def write_history(self, settings: dict[str, Any], progress: RunProgress) -> None:
        content = {
            "version": FORMAT_VERSION,
            "settings": settings,
            "earlier_stages": progress.earlier_stages,
            "epochs": list(map(asdict, progress.history)),
        }
        write_atomically(self.history, json.dumps(content, indent=1).encode())

    def write_resume(self, settings: dict[str, Any], progress: RunProgress, state: dict[str, Tensor]) -> None:
        header = {"version": FORMAT_VERSION, "settings": settings, **asdict(progress)}
        write_tensors(self.resume, state, HEADER_KEY, header)

    def read_stage_index(self) -> int:
        """The stage that the resume file was written in, from 0."""
        return len(self._read_header()["earlier_stages"]) if self.resume.exists() else 0

    def lacks_boundaries(self) -> bool:
        """Whether there is a resume file, and its network has no boundaries output."""
        return self.resume.exists() and not self._read_header()["settings"].get("has_boundaries")

    def _read_header(self) -> dict[str, Any]:
        return {"earlier_stages": []} | read_header(self.resume, HEADER_KEY, FORMAT_VERSION, "resume file")

    def read_resume(self, settings: dict[str, Any]) -> tuple[RunProgress, dict[str, Tensor]]:
        header = self._read_header()
        for name, current in json.loads(json.dumps(settings)).items():
            if (stored := header["settings"].get(name, current)) != current:
                raise SaliencyError(
                    f"{self.resume} was written with {name} {stored}, but this run has {current}. Repeat the original "
                    f"settings with `resume=True`, or fine-tune {self.checkpoint} in a new run with another `output`."
                )
        history = [EpochRecord(**epoch) for epoch in header["history"]]
        progress = RunProgress(header["step"], header["loss_sum"], history, header["earlier_stages"])
        return progress, load_file(self.resume)
