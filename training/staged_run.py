"""A training run's stages in order, with one history and one resume file."""

import gc
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import chain

from ..models.network import Network, NetworkConfig
from ..support.errors import SaliencyError
from .datasets import LabelledPair
from .loop import TrainingRun, check_same_resume_file, compute_batch_size
from .processes import Process
from .run_files import RunFiles, RunProgress
from .stages import Stage
from .start import create_next_network
from .teacher import label_rooms
from .trainer import Trainer


@dataclass
class StagedRun:
    stages: Sequence[Stage]
    create_first_network: Callable[[NetworkConfig, int], Network]  # from the first stage's configuration and seed
    teacher: Network | None
    validation_sets: Mapping[str, Sequence[LabelledPair]]
    files: RunFiles
    process: Process
    worker_count: int = 0
    compiled: bool = False

    def iterate_stages(self, resume: bool) -> Iterator[TrainingRun]:
        """Yields the run of each remaining stage, which the caller must iterate to its end before taking the next."""
        self._check_stages()
        first_index, previous = self._read_stage_index() if resume else 0, None
        for index, stage in list(enumerate(self.stages))[first_index:]:
            if index == 0:
                network = self.create_first_network(stage.config, stage.recipe.seed)
            else:
                network = create_next_network(stage.config, stage.recipe.seed, previous and previous.trainer.averaged)
            run = self._create_run(stage, network)
            if previous is not None:
                earlier_stages = [*previous.progress.earlier_stages, previous.settings]
                run.progress = RunProgress(history=previous.progress.history, earlier_stages=earlier_stages)
                gc.collect()  # a reference cycle holds the previous stage's photographs, which take gigabytes
            elif resume:
                run.resume()
            if self.teacher is not None:  # last, because it can take minutes and every check should precede it
                run.pairs = label_rooms(run.pairs, self.teacher, self.files.labels, self.process)
            yield (previous := run)

    def _create_run(self, stage: Stage, network: Network) -> TrainingRun:
        teacher = self.teacher if stage.recipe.teacher_share else None
        trainer_teacher, scene_teacher = (None, teacher) if stage.recipe.scene_fraction else (teacher, None)
        trainer = Trainer(network, stage.recipe, self.process, trainer_teacher, self.compiled)
        return TrainingRun(trainer, stage.pairs, self.validation_sets, self.files, self.worker_count, scene_teacher)

    def _read_stage_index(self) -> int:
        index = self.files.read_stage_index()
        check_same_resume_file(index, self.files, self.process)
        if index >= len(self.stages):
            raise SaliencyError(
                f"{self.files.resume} was written in stage {index + 1}, but this run has {len(self.stages)}. "
                "Repeat the original `recipe` with `resume=True`, or pass another `output`."
            )
        return index

    def _check_stages(self) -> None:
        """Fails before the first step instead of hours later."""
        for stage in self.stages:
            compute_batch_size(stage.recipe, len(stage.pairs), self.process.world_size)
        pairs = {pair for stage in self.stages for pair in stage.pairs}
        is_distilled = any(stage.recipe.teacher_share for stage in self.stages)
        if self.teacher is not None and not is_distilled and all(pair.mask_file for pair in pairs):
            raise SaliencyError(
                "`teacher` would be unused: there are no `rooms` to label, and the setting teacher_share is 0. "
                "Omit `teacher`, or set teacher_share=0.5 to distil it."
            )
        training_files = {pair.colour_file.resolve() for pair in pairs} if self.validation_sets else set()
        for pair in chain(*self.validation_sets.values()):
            if pair.colour_file.resolve() in training_files:
                raise SaliencyError(f"{pair.colour_file} is in both `data` and `validate`. Validate on other images.")
            if self.process.is_leader:
                pair.read()
