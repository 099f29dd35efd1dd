"""The input and output conventions of a third-party ONNX model, which its file does not state."""

from dataclasses import dataclass
from typing import Literal

from ...support.errors import InputError
from ..contract import Normalisation, validate_normalisation

NEARNESS = "nearness"  # the pipeline's depth input unchanged, including holes
NAMED_NORMALISATIONS: dict[str, Normalisation] = {
    "imagenet": ((0.485, 0.456, 0.406), (0.229, 0.224, 0.225)),
    "0..1": ((0.0,), (1.0,)),
    "-1..1": ((0.5,), (0.5,)),
    "0..255": ((0.0,), (1 / 255,)),
}


@dataclass(frozen=True)
class AdapterConfig:
    """The adapter options of the build command; registrations store these field names. `size` is width and height."""

    colour_norm: str | None = None
    depth_norm: str | None = None
    depth_bright: Literal["near", "far"] | None = None
    activation: Literal["sigmoid", "none"] | None = None
    bgr: bool | None = None
    size: tuple[int, int] | None = None
    colour_input: str | None = None
    depth_input: str | None = None
    saliency_output: str | None = None
    timing_only: bool = False  # guess the missing options, and mark the model as valid only for timing
    depth_position: Literal["first", "last"] | None = None
    object_class: int | None = None
    is_legacy: bool = False  # stored by a release that assumed the two fields above, and matched input names loosely


def parse_normalisation(text: str, parameter: str, channel_count: int) -> Normalisation:
    """The mean and standard deviation of each channel, for values in 0..1."""
    try:
        parts = NAMED_NORMALISATIONS.get(text.lower()) or [map(float, part.split(",")) for part in text.split("/")]
        mean, std = (values * channel_count if len(values) == 1 else values for values in map(tuple, parts))
        mean, std = validate_normalisation(mean, std)
    except ValueError as error:
        raise InputError(
            f"`{parameter}` is '{text}'. Choose from {', '.join(NAMED_NORMALISATIONS)}, or pass MEAN/STD "
            "of values in 0..1, like 0.5/0.25 or 0.48,0.46,0.41/0.23,0.22,0.22."
        ) from error
    if not len(mean) == len(std) == channel_count:
        expected = "one mean and one standard deviation" + f", or {channel_count} of each" * (channel_count > 1)
        raise InputError(f"`{parameter}` is '{text}', but that input has {channel_count} channel(s). Pass {expected}.")
    return mean, std
