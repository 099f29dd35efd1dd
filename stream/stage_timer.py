"""The timing of one frame's stages."""

import itertools
from collections.abc import Iterable, Iterator
from time import perf_counter
from typing import Any


class StageTimer:
    """Starts with a frame's arrival. Each stage lasts until the next is entered, so no time goes uncounted."""

    slot = 0
    sensor_delay: float | None = None  # seconds before the arrival, where the camera's clock tells

    def __init__(self) -> None:
        self.stages, self.timestamps = ["staging"], [perf_counter()]

    def enter(self, stage: str) -> None:
        self.stages.append(stage)
        self.timestamps.append(perf_counter())

    def add_stages(self, stages: Iterable[str], timestamps: Iterable[float]) -> None:
        """For stages that a GPU has timed."""
        self.stages += stages
        self.timestamps += timestamps

    def stop(self) -> None:
        self.timestamps.append(perf_counter())

    @property
    def total(self) -> float:
        return self.timestamps[-1] - self.timestamps[0]

    @property
    def processing_started_at(self) -> float:
        """When a slot took the frame, after staging and waiting."""
        return self.timestamps[2]

    def iterate_spans(self) -> Iterator[tuple[str, float, float]]:
        return ((stage, *ends) for stage, ends in zip(self.stages, itertools.pairwise(self.timestamps), strict=True))

    def sum_stage_seconds(self) -> dict[str, float]:
        """A stage that comes more than once is added up."""
        seconds = dict.fromkeys(self.stages, 0.0)
        for stage, start, end in self.iterate_spans():
            seconds[stage] += end - start
        return seconds


class NvtxStageTimer(StageTimer):
    """Also marks the host's stages for Nsight Systems, where they lie beside the kernels."""

    def __init__(self, domain: Any) -> None:
        super().__init__()
        self._domain = domain
        self._range = self._start_range("staging")

    def __reduce__(self) -> tuple[Any, ...]:
        return StageTimer, (), {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def _start_range(self, stage: str) -> Any:
        return self._domain.start_range(self._domain.get_event_attributes(stage))

    def enter(self, stage: str) -> None:
        self._domain.end_range(self._range)
        super().enter(stage)
        self._range = self._start_range(stage)

    def stop(self) -> None:
        self._domain.end_range(self._range)
        super().stop()
