"""One stage of a training run: its batches, epochs, validation and saving."""

import hashlib
import math
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict
from typing import Any

import torch
from torch.utils.data import DataLoader

from ..models.checkpoint import save_checkpoint
from ..models.layers import resize_like
from ..models.network import Network
from ..support.errors import SaliencyError
from .data import Batch, SampleDataset, initialise_worker
from .datasets import LabelledPair
from .inputs import compute_network_inputs
from .metrics import score_image, summarise_scores
from .plots import draw_training_curves
from .processes import Process
from .recipes import Recipe
from .run_files import EpochRecord, RunFiles, RunProgress
from .scenes.samples import SceneSamples
from .trainer import Trainer

SECONDS_BETWEEN_SAVES = 180
STEPS_BETWEEN_CHECKS = 20  # reading the loss synchronises with the GPU


class TrainingRun:
    """Trains as it is iterated. Each step yields None, or the record of the epoch that it completed."""

    def __init__(
        self,
        trainer: Trainer,
        pairs: Sequence[LabelledPair],
        validation_sets: Mapping[str, Sequence[LabelledPair]],
        files: RunFiles,
        worker_count: int = 0,
        scene_teacher: Network | None = None,
    ) -> None:
        """With rendered scenes, `scene_teacher` replaces the trainer's teacher, so that it sees only photographs."""
        self.trainer, self.pairs, self.validation_sets, self.files = trainer, pairs, validation_sets, files
        self._worker_count, self._scene_teacher = worker_count, scene_teacher
        recipe, has_rooms = trainer.recipe, any(pair.mask_file is None for pair in pairs)
        self.batch_size = compute_batch_size(recipe, len(pairs), trainer.process.world_size)
        self.step_count = recipe.steps or math.ceil(recipe.epochs * len(pairs) / self.batch_size)
        self.epoch_count = self._get_epoch(self.step_count - 1) + 1
        self.progress = RunProgress()
        self.settings: dict[str, Any] = {
            **asdict(trainer.network.config),
            **asdict(recipe),
            "has_teacher": has_rooms or (trainer.teacher or scene_teacher) is not None,
            "data": _compute_fingerprint(pairs),
            "validation": list(validation_sets),
        }

    def resume(self) -> None:
        """Continues from the resume file, if there is one."""
        if self.files.resume.exists():
            self.progress, state = self.files.read_resume(self.settings)
            self.trainer.restore_state(state)
        check_same_resume_file(self.progress.step, self.files, self.trainer.process)

    def __iter__(self) -> Iterator[EpochRecord | None]:
        progress, trainer = self.progress, self.trainer
        loss_sum = torch.tensor(progress.loss_sum, device=trainer.process.device)
        saved_at, timed_step, timed_at = time.monotonic(), progress.step, time.monotonic()
        for batch in self._iterate_batches() if progress.step < self.step_count else ():
            epoch = self._get_epoch(progress.step)
            loss_sum += trainer.run_step(batch, progress.step, self.step_count, epoch >= trainer.recipe.frozen_epochs)
            progress.step += 1
            ends_epoch = self._get_epoch(progress.step) > epoch or progress.step == self.step_count
            should_save = ends_epoch or time.monotonic() - saved_at > SECONDS_BETWEEN_SAVES
            if should_save or progress.step % STEPS_BETWEEN_CHECKS == 0:
                progress.loss_sum = loss_sum.item()
                if not math.isfinite(progress.loss_sum) or (should_save and not trainer.is_finite()):
                    raise SaliencyError(f"Training diverged by step {progress.step}. Lower `learning_rate`.")
            record = None
            if ends_epoch and trainer.process.is_leader:
                record = self._end_epoch(epoch, (progress.step - timed_step) / (time.monotonic() - timed_at))
                loss_sum.zero_()
                timed_step, timed_at = progress.step, time.monotonic()
            if should_save and trainer.process.is_leader:
                # Written last, so that a run interrupted while saving repeats the end of that epoch.
                self.files.write_resume(self.settings, progress, trainer.get_state())
                saved_at = time.monotonic()
            yield record

    def _get_epoch(self, step: int) -> int:
        return step * self.batch_size // len(self.pairs)

    def _iterate_batches(self) -> Iterator[Batch]:
        process, size = self.trainer.process, self.batch_size
        sample_indexes = (
            range(step * size + process.rank, (step + 1) * size, process.world_size)
            for step in range(self.progress.step, self.step_count)
        )
        recipe, image_size = self.trainer.recipe, self.trainer.network.config.size
        if recipe.scene_fraction:
            samples = SceneSamples(self.pairs, image_size, recipe, process, self._scene_teacher)
            yield from map(samples.create_batch, sample_indexes)
            return
        for batch in DataLoader(
            SampleDataset(self.pairs, image_size, recipe.augmentation, recipe.seed),
            batch_size=None,
            sampler=sample_indexes,
            num_workers=self._worker_count,
            pin_memory=process.device.type == "cuda",
            worker_init_fn=initialise_worker,
            # Warp has started the CUDA driver, which is not fork-safe.
            multiprocessing_context="spawn" if self._worker_count else None,
        ):
            if isinstance(batch, SaliencyError):
                raise batch
            yield batch

    def _end_epoch(self, epoch: int, steps_per_second: float) -> EpochRecord:
        progress = self.progress
        history = [record for record in progress.history if record.stage == progress.stage]
        network, process = self.trainer.averaged, self.trainer.process
        scores = {name: score_network(network, pairs, process) for name, pairs in self.validation_sets.items()}
        loss = progress.loss_sum / (progress.step - (history[-1].step if history else 0))
        record = EpochRecord(epoch + 1, progress.step, loss, steps_per_second * self.batch_size, scores, progress.stage)
        progress.history.append(record)
        progress.loss_sum = 0.0
        save_checkpoint(network, self.files.checkpoint)
        if scores and all(record.mean_s_measure > earlier.mean_s_measure for earlier in history):
            save_checkpoint(network, self.files.best)
        self.files.write_history(self.settings, progress)
        draw_training_curves(progress.history, self.files.curves)
        return record


def compute_batch_size(recipe: Recipe, pair_count: int, world_size: int) -> int:
    batch_size = min(recipe.batch_size, world_size * math.ceil(pair_count / world_size))
    if batch_size % world_size:
        raise SaliencyError(f"The process count, {world_size}, must divide `batch_size` ({batch_size}).")
    return batch_size


def check_same_resume_file(position: int, files: RunFiles, process: Process) -> None:
    """`position` is the stage or step that this process read."""
    if not process.is_equal_on_all_ranks(position):
        raise SaliencyError(f"{files.resume} differs between machines. Copy it from the machine of rank 0.")


def _compute_fingerprint(pairs: Sequence[LabelledPair]) -> str:
    """Identifies a data set by its file names and depth options, so that its directory may move."""
    listing = [(pair.colour_file.name, pair.far_is_bright, pair.depth_scale) for pair in pairs]
    return f"{len(pairs)} pairs ({hashlib.sha256(repr(listing).encode()).hexdigest()[:8]})"


@torch.no_grad()
def score_network(network: Network, pairs: Sequence[LabelledPair], process: Process) -> dict[str, float]:
    """Scores `network` on inputs from streaming's kernels, without building an engine."""
    scores = []
    for pair in pairs:
        frame, mask = pair.read()
        inputs = compute_network_inputs(frame, network.config.size)
        rgb, nearness = (torch.from_numpy(image)[None].to(process.device) for image in inputs)
        with process.create_autocast():
            logits = network(rgb, nearness).final
        saliency = (255 * resize_like(logits.float(), rgb).sigmoid()).round().byte()
        scores.append(score_image(saliency[0, 0].cpu().numpy(), mask))
    return summarise_scores(scores)
