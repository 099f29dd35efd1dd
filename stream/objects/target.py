"""The followed object, and the selectors that choose it."""

from dataclasses import dataclass
from numbers import Integral, Real
from typing import Any, Literal

import numpy as np

from ...calibration.rig import Vector
from ...support.errors import InputError
from ..frame import MAX_SIDE

DECIMALS = 4

TargetState = Literal["tracked", "occluded", "lost"]
# An object's id, a pixel (x, y) of the colour image, or the object nearest to the camera.
TargetSelector = int | tuple[float, float] | Literal["nearest"]


@dataclass(frozen=True)
class Target:
    """The object that a stream follows. While it is not `tracked`, its position is an estimate.

    Attributes:
        id: The object's id, or None until an object matches the selector.
        state: "tracked" if it is identified in this frame, "occluded" if it is behind or merged with something, or
            else "lost". An object that is emerging has its id before it is tracked.
        bearing_deg: The horizontal angle from the camera's optical axis, positive to the right.
        elevation_deg: The vertical angle from that axis, positive upwards.
        range_m: The distance from the camera.
        position_m: In the same coordinates as the objects.
        unseen_seconds: The time since it was last tracked.
    """

    id: int | None
    state: TargetState
    bearing_deg: float | None = None
    elevation_deg: float | None = None
    range_m: float | None = None
    position_m: Vector | None = None
    unseen_seconds: float | None = None

    def to_dict(self) -> dict[str, Any]:
        """The fields for `json.dumps`, rounded to four decimals."""
        names = "bearing_deg", "elevation_deg", "range_m", "position_m", "unseen_seconds"
        measures = {name: getattr(self, name) for name in names}
        rounded = {name: None if x is None else np.round(x, DECIMALS).tolist() for name, x in measures.items()}
        return {"id": self.id, "state": self.state, **rounded}


def validate_selector(selector: Any) -> TargetSelector | None:
    """Returns `selector` in built-in types. It raises InputError unless that is a `TargetSelector` or None."""
    if selector is None or (isinstance(selector, str) and selector == "nearest"):
        return selector
    value: Any = selector.tolist() if isinstance(selector, np.ndarray) and selector.size <= 2 else selector
    if isinstance(value, Integral) and not isinstance(value, bool):
        if not 0 < int(value) < 1 << 63:
            raise InputError("The id to `follow` is out of range. Pass an object's id, which is at least 1.")
        return int(value)
    is_pair = isinstance(value, tuple | list) and len(value) == 2
    if not (is_pair and all(isinstance(part, Real) and not isinstance(part, bool) for part in value)):
        raise InputError(f'`follow` is {selector!r:.80}. Pass an object\'s id, a pixel (x, y), or "nearest".')
    if not all(0 <= part < MAX_SIDE for part in value):
        raise InputError(f"The pixel to `follow` is outside every image. Pass x and y from 0 to {MAX_SIDE - 1}.")
    return float(value[0]), float(value[1])
