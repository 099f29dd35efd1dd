"""The stages of a training run: each one's settings and pairs. Most runs have a single stage."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cache
from pathlib import Path
from typing import Literal, NamedTuple

from ..models.network import NetworkConfig
from ..models.settings import override_settings
from ..support.errors import SaliencyError
from .datasets import LabelledPair, find_labelled_pairs
from .recipes import Recipe
from .shipped_recipes import PEOPLE_SET, ROOM_SET, ShippedRecipe
from .start import resolve_settings

SetKind = Literal["data", "people", "rooms"]


class TrainingSet(NamedTuple):
    directory: Path
    kind: SetKind
    repeat_count: int


@dataclass(frozen=True)
class Stage:
    config: NetworkConfig
    recipe: Recipe
    pairs: Sequence[LabelledPair]


class StageBuilder:
    """Lists each data set once, however many stages use it."""

    def __init__(self, far_is_bright: bool, depth_scale: float, has_teacher: bool) -> None:
        self._depth_options, self._has_teacher = (far_is_bright, depth_scale), has_teacher
        self._find_pairs = cache(find_labelled_pairs)

    def build_stage(self, config: NetworkConfig, recipe: Recipe, sets: Sequence[TrainingSet]) -> Stage:
        has_scenes, kinds = recipe.scene_fraction > 0, {training_set.kind for training_set in sets}
        if kinds != {"data"} and not has_scenes:
            raise SaliencyError('`people` and `rooms` are for rendered scenes. Pass `recipe="scenes"`.')
        if "rooms" in kinds and not self._has_teacher:
            raise SaliencyError("`teacher` labels the images of `rooms`. Pass one, such as hct-dino.")
        pairs = []
        for directory, kind, repeat_count in sets:
            found = self._find_pairs(
                directory, *self._depth_options, requires_depth=not has_scenes, reads_masks=kind != "rooms"
            )
            pairs += [replace(pair, shows_people=kind == "people") for pair in found] * repeat_count
        return Stage(config, recipe, pairs)

    def build_shipped_stages(
        self, shipped: ShippedRecipe, data_root: Path, overrides: Mapping[str, object]
    ) -> list[Stage]:
        """`overrides` replace the settings of every stage, except `seed`, which is added to each stage's seed."""
        names = dict.fromkeys(name for spec in shipped.stages for name in spec.sets)
        if missing := [name for name in names if not (data_root / name).is_dir()]:
            raise SaliencyError(
                f"{data_root} lacks {', '.join(missing)}. Pass the directory that holds this recipe's data sets as "
                '`data_root`. They are listed under "Data and terms" in docs/models.md.'
            )
        stages = []
        for index, spec in enumerate(shipped.stages):
            settings = {"teacher_share": 0, **spec.settings, **({"steps": 0} if "epochs" in overrides else {})}
            config, recipe = resolve_settings(shipped.preset, [], spec.recipe, {**settings, **overrides})
            recipe = override_settings(recipe, {"seed": recipe.seed + (index if spec.seed is None else spec.seed)})
            sets = [TrainingSet(data_root / name, _get_set_kind(name), count) for name, count in spec.sets.items()]
            stages.append(self.build_stage(config, recipe, sets))
        return stages


def _get_set_kind(name: str) -> SetKind:
    return "people" if name == PEOPLE_SET else "rooms" if name == ROOM_SET else "data"
