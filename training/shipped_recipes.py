"""The stages that train each shipped model from the model hub's pretrained encoder."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class StageSpec:
    """`recipe` is a key of `RECIPES`, and `settings` override its fields and the preset's.

    `sets` maps directory names to repeat counts. By default `seed` is the stage's index and `teacher_share` is 0.
    """

    def __init__(self, recipe: str, sets: Mapping[str, int], seed: int | None = None, **settings: object) -> None:
        self.recipe, self.sets, self.seed, self.settings = recipe, sets, seed, settings


class ShippedRecipe(NamedTuple):
    preset: str
    teacher: str | None  # labels the rooms, and is distilled in the stages that set `teacher_share`
    stages: Sequence[StageSpec]


PEOPLE_SET, ROOM_SET = "People-train", "Unlabelled-train"
PHOTOS = {"DUTS-TR": 1, "NLPR-train": 2}
SCENES = {"DUTS-TR": 1, "NLPR-train": 4, "Cameras-train": 8, PEOPLE_SET: 1, ROOM_SET: 1}
CUTOUTS = {"Objects-train": 1, PEOPLE_SET: 1}

_nano = {"batch_size": 32, "scene_supersampling": 1}
_dino_scenes = {
    "batch_size": 8,
    "warm_up_share": 0.05,
    "scene_fraction": 0.6,
    "scene_supersampling": 1,
    "has_boundaries": False,
}

SHIPPED_RECIPES = {
    "hct-nano": ShippedRecipe(
        "hct-nano",
        "hct-lite",
        [
            StageSpec("scenes", SCENES, size=128, steps=2000, learning_rate=2e-3, final_rate_share=0.5, **_nano),
            StageSpec("scenes", SCENES, size=192, steps=900, learning_rate=1e-3, final_rate_share=0.5, **_nano),
            StageSpec("scenes", SCENES, size=256, steps=1400, learning_rate=4e-4, **_nano | {"batch_size": 16}),
        ],
    ),
    "hct-lite": ShippedRecipe(
        "hct-lite",
        "hct-dino",
        [
            StageSpec("lite", PHOTOS, epochs=36),
            StageSpec("lite", PHOTOS, epochs=16, frozen_epochs=12),
            StageSpec("lite-cpu", PHOTOS, epochs=10),
            StageSpec("fine-tune", PHOTOS, steps=500, batch_size=16, average_share=0.4, teacher_share=0.5),
            StageSpec("scenes-cpu", SCENES, steps=5000, batch_size=12, scene_fraction=0.48),
            StageSpec("scenes-cpu", SCENES, epochs=4),
            StageSpec("scenes-boundaries", CUTOUTS, steps=1300),
        ],
    ),
    "tffm-lite": ShippedRecipe(
        "tffm-lite",
        "hct-lite",
        [
            StageSpec("lite", PHOTOS, epochs=36),
            StageSpec("lite-cpu", PHOTOS, epochs=5, frozen_epochs=4, encoder_rate_share=0.05, average_share=0.2),
            StageSpec("fine-tune", PHOTOS, steps=1200, batch_size=16, learning_rate=7e-4, average_share=0.4),
            StageSpec("scenes-cpu", SCENES, epochs=4),
            StageSpec("scenes-cpu", SCENES, steps=800, encoder_rate_share=0.05, average_share=0.3),
            StageSpec("scenes-boundaries", CUTOUTS, steps=1300),
        ],
    ),
    "hct-dino": ShippedRecipe(
        "hct-dino",
        "hct-lite",
        [
            StageSpec("dino", PHOTOS, size=224, epochs=3),
            StageSpec("dino", PHOTOS, steps=900, learning_rate=6e-4, average_share=0.25),
            StageSpec("dino", PHOTOS, steps=300, learning_rate=4e-4, average_share=0.4, seed=4),
            StageSpec("scenes-dino", SCENES, steps=230, learning_rate=6e-4, average_share=0.25, **_dino_scenes),
        ],
    ),
}
