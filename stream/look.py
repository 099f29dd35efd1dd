"""How overlays look, and what counts as salient."""

from dataclasses import dataclass, field
from numbers import Real

import numpy as np

from ..support.drawing import Colour
from ..support.errors import InputError
from .frame import validate_rgb

OPACITIES = {
    "tint": 0.5,
    "heat": 0.6,
    "outline": 1.0,
    "spotlight": 0.85,
    "blur": 0.6,
    "replace": 1.0,
    "cutout": 1.0,
    "panel": 1.0,
    "objects": 0.45,
}
STYLES = tuple(OPACITIES)
COLOUR_MAPS = ("turbo", "inferno", "magma", "plasma", "viridis", "cividis", "jet", "hot")


@dataclass(frozen=True, eq=False)
class Look:
    """How an overlay is drawn. An invalid field raises InputError.

    Attributes:
        style: "tint", "heat", "outline", "spotlight", "blur", "replace", "cutout", "panel" or "objects".
        opacity: The strength of the style's effect, from 0 to 1. None selects the style's default.
        threshold: The saliency, between 0 and 1, at which an object begins.
        colour_map: The colour map of "heat", and of depth in "panel".
        colour: The RGB colour of "tint" and "outline", from 0 to 255.
        background: The RGB colour, or the HxWx3 uint8 image, of "replace".
    """

    style: str = "tint"
    opacity: float | None = None
    threshold: float = 0.5
    colour_map: str = "turbo"
    colour: Colour = (0, 220, 255)
    background: Colour | np.ndarray = field(default=(0, 177, 64), repr=False)

    def __post_init__(self) -> None:
        for name, allowed in (("style", STYLES), ("colour_map", COLOUR_MAPS)):
            if not isinstance(value := getattr(self, name), str) or value not in allowed:
                raise InputError(f"{name} is {value!r}. Choose from {', '.join(allowed)}.")
        if self.opacity is not None and not (isinstance(self.opacity, Real) and 0 <= self.opacity <= 1):
            raise InputError(f"opacity is {self.opacity!r}. Pass a fraction from 0 to 1.")
        if not (isinstance(self.threshold, Real) and 0 < self.threshold < 1):
            raise InputError(f"threshold is {self.threshold!r}. Pass a saliency between 0 and 1, such as 0.5.")
        _check_colour(self.colour, "colour")
        if np.ndim(self.background) > 1:
            object.__setattr__(self, "background", validate_rgb(np.asarray(self.background), "background"))
        else:
            _check_colour(self.background, "background")

    @property
    def strength(self) -> float:
        return OPACITIES[self.style] if self.opacity is None else float(self.opacity)


def validate_look(look: "Look | str | None") -> Look:
    """A style's name selects that style with its defaults."""
    return look if isinstance(look, Look) else Look() if look is None else Look(look)


def _check_colour(colour: object, name: str) -> None:
    values = np.asarray(colour)
    if values.shape != (3,) or values.dtype.kind not in "iu" or not ((values >= 0) & (values <= 255)).all():
        raise InputError(f"{name} is {colour!r}. Pass red, green and blue as integers from 0 to 255.")
