"""Named training settings: those of the two papers, and those that the shipped models' stages build on."""

import math
import re
from dataclasses import dataclass, replace
from typing import Annotated, Literal

from pydantic import Field

from .losses import LossKind

Augmentation = Literal["camera", "paper"]
Fraction = Annotated[float, Field(ge=0, le=1)]
NonNegativeInt = Annotated[int, Field(ge=0, le=10**9)]


@dataclass(frozen=True)
class Recipe:
    epochs: NonNegativeInt
    batch_size: Annotated[int, Field(ge=1, le=4096)]  # over all processes
    learning_rate: Annotated[float, Field(gt=0, le=10)]
    steps: NonNegativeInt = 0  # if set, the length of the run instead of `epochs`
    final_rate_share: Fraction = 0.0  # the rate falls along half a cosine to this fraction of its peak
    warm_up_share: Fraction = 0.02
    encoder_rate_share: Fraction = 0.1
    weight_decay: Fraction = 0.02
    gradient_limit: Annotated[float, Field(ge=0)] = 5.0  # 0 does not clip
    average_share: Fraction = 0.1  # the saved weights are a moving average over this fraction of the steps so far
    frozen_epochs: NonNegativeInt = 0  # the pretrained encoders are frozen for this many epochs
    frozen_parameters: str = ""  # a regular expression: parameters whose names match are not trained
    updates_encoder_statistics: bool = False  # of pretrained batch norms, to which small batches only add noise
    loss: LossKind = "iou"
    augmentation: Augmentation = "camera"
    scene_fraction: Fraction = 0.0  # of the samples are rendered. Above 0, `augmentation` is always camera
    scene_supersampling: Annotated[int, Field(ge=1, le=4)] = 2  # rays along each side of a pixel
    teacher_share: Fraction = 0.5  # of a photograph's target is the teacher's map, if the run has a teacher
    seed: NonNegativeInt = 0

    def __post_init__(self) -> None:
        if not (self.epochs or self.steps):
            raise ValueError("epochs or steps must be above 0")
        try:
            re.compile(self.frozen_parameters)
        except re.error as error:
            raise ValueError(f"frozen_parameters is not a regular expression ({error})") from error

    def compute_rate_factor(self, step: int, step_count: int) -> float:
        warm_up = min(1.0, (step + 1) / max(1.0, self.warm_up_share * step_count))
        decay = (1 + math.cos(math.pi * step / step_count)) / 2
        return warm_up * (self.final_rate_share + (1 - self.final_rate_share) * decay)


# MobileNetV3's first stages and depthwise filters are 4% of its weights, and two thirds of a CPU's training time.
SLOW_CPU_PARAMETERS = r"backbone\.(conv_stem|bn1|blocks\.[0-2]\.|.*conv_dw)"

_plain_adam = Recipe(
    epochs=50,
    batch_size=8,
    learning_rate=1e-4,
    warm_up_share=0,
    weight_decay=0,
    gradient_limit=0,
    average_share=0,
    loss="paper",
    augmentation="paper",
)

_scenes = Recipe(
    epochs=16,
    batch_size=96,
    learning_rate=2e-3,
    encoder_rate_share=0.3,
    weight_decay=0.05,
    gradient_limit=2.0,
    average_share=0.05,
    updates_encoder_statistics=True,
    loss="structure",
    scene_fraction=0.36,
    teacher_share=0,
)

RECIPES = {
    "hct": replace(_plain_adam, final_rate_share=0.01),
    "tffm": replace(_plain_adam, epochs=0, steps=150_000, batch_size=6, final_rate_share=1, encoder_rate_share=1),
    "lite": Recipe(epochs=36, batch_size=16, learning_rate=2e-3, frozen_epochs=1),
    "lite-cpu": Recipe(
        epochs=12, batch_size=16, learning_rate=2e-3, encoder_rate_share=0.15, frozen_parameters=SLOW_CPU_PARAMETERS
    ),
    "dino": Recipe(epochs=12, batch_size=8, learning_rate=2e-3, encoder_rate_share=0.25),
    "scenes": _scenes,
    "scenes-cpu": replace(
        _scenes,
        epochs=4,
        batch_size=16,
        learning_rate=6e-4,
        encoder_rate_share=0.2,
        average_share=0.2,
        frozen_parameters=SLOW_CPU_PARAMETERS,
        updates_encoder_statistics=False,
        scene_supersampling=1,
    ),
    "scenes-boundaries": replace(
        _scenes,
        epochs=1,
        batch_size=16,
        learning_rate=4e-3,
        frozen_parameters=r"^(?!boundary_head\.)",
        scene_fraction=1.0,
        scene_supersampling=1,
    ),
    "scenes-dino": replace(_scenes, epochs=5, batch_size=48, learning_rate=1.5e-3, updates_encoder_statistics=False),
    "fine-tune": Recipe(epochs=20, batch_size=8, learning_rate=5e-4, frozen_parameters=SLOW_CPU_PARAMETERS),
}


def get_default_recipe(preset: str) -> str:
    """The small models train with `lite` and `hct-dino` with `dino`; a paper's networks with that paper's recipe."""
    paper, _, variant = preset.partition("-")
    return {"lite": "lite", "nano": "lite", "dino": "dino"}.get(variant, paper)
