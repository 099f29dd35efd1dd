"""The comparison of a model before and after adaptation, and its HTML page."""

import base64
import math
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import NamedTuple

import cv2
import numpy as np

from ...stream import Source
from .sampling import Sample

TEACHER = "hct-dino"
MIN_IMPROVEMENT = 0.1  # of the disagreement. A smaller change on so few frames may be chance
PANEL_SIDE = 400


class Comparison(NamedTuple):
    """A held-out sample, and its 8-bit maps from both models."""

    sample: Sample
    before: np.ndarray
    after: np.ndarray

    @property
    def disagreements(self) -> tuple[float, float]:
        mask = self.sample.mask
        assert mask is not None
        before, after = (cv2.norm(saliency, mask, cv2.NORM_L1) / 255 / mask.size for saliency in self[1:])
        return before, after


@dataclass(frozen=True)
class Adaptation:
    """The result of `adapt_model`. Its string states the verdict.

    Attributes:
        checkpoint, onnx, page: The files that were written.
        held_out_count: The number of frames that were compared, none of which was trained on.
        disagreement_before, disagreement_after: The mean absolute difference between the model's maps and the
            reference masks of those frames, from 0 to 1.
    """

    checkpoint: Path
    onnx: Path
    page: Path
    held_out_count: int
    disagreement_before: float
    disagreement_after: float

    @classmethod
    def from_comparisons(
        cls, comparisons: Sequence[Comparison], checkpoint: Path, onnx: Path, page: Path
    ) -> "Adaptation":
        before, after = map(fmean, zip(*(comparison.disagreements for comparison in comparisons), strict=True))
        return cls(checkpoint, onnx, page, len(comparisons), before, after)

    @property
    def is_better(self) -> bool:
        """Whether the disagreement fell by more than a tenth."""
        return self.disagreement_after < (1 - MIN_IMPROVEMENT) * self.disagreement_before

    def __str__(self) -> str:
        before, after = self.disagreement_before, self.disagreement_after
        subject = f"on {self.held_out_count} held-out frames, its disagreement with the reference masks"
        change = f"from {before:.2%} to {after:.2%}"
        if self.is_better:
            return f"The adapted model is better: {subject} fell by {1 - after / before:.0%}, {change}."
        return f"The adapted model is no better: {subject} went {change}. Keep the original model."


def format_page(
    adaptation: Adaptation,
    comparisons: Sequence[Comparison],
    training: Sequence[Sample],
    model_name: str,
    sources: Sequence[Source],
    step_count: int,
) -> str:
    """Self-contained: its images are data URLs."""
    import jinja2

    environment = jinja2.Environment(autoescape=True, undefined=jinja2.StrictUndefined, trim_blocks=True)
    return environment.from_string(Path(__file__).with_name("page.html").read_text("utf-8")).render(
        adaptation=adaptation,
        comparisons=comparisons,
        training=training,
        model_name=model_name,
        source_names=[source.name for source in sources],
        step_count=step_count,
        teacher=TEACHER,
        draw_difference=_draw_difference,
        encode_panel=_encode_panel,
    )


def _draw_difference(saliency: np.ndarray, mask: np.ndarray) -> np.ndarray:
    """White where both are salient, red where only `saliency` is, and blue where only `mask` is."""
    return cv2.merge([saliency, np.minimum(saliency, mask) // 2 + mask // 2, mask])


def _encode_panel(image: np.ndarray) -> str:
    """The data URL of an RGB or grey image."""
    size = [math.ceil(PANEL_SIDE * side / max(image.shape[:2])) for side in image.shape[1::-1]]
    panel = np.atleast_3d(cv2.resize(image, size, interpolation=cv2.INTER_AREA))[..., ::-1]
    return "data:image/jpeg;base64," + base64.b64encode(cv2.imencode(".jpg", panel)[1].tobytes()).decode()
