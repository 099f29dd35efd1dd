"""The interface between `Recording` and a bag's topic layout."""

from abc import ABC, abstractmethod
from collections.abc import Generator
from typing import NamedTuple

from ....calibration.files import Geometry
from ..pairing import Capture


class StoredCalibration(NamedTuple):
    geometry: Geometry
    notices: tuple[str, ...] = ()
    may_be_inverted: bool = False  # whether the rig's pose may be colour-to-depth


def describe_missing_intrinsics(reason: str) -> StoredCalibration:
    return StoredCalibration(None, (f"Objects have no distance or size, because {reason}. Pass `calibration`.",))


class Streams(ABC):
    """The colour and depth images in a bag."""

    colour_topic: str
    frame_period: float
    continuous = True
    is_paired = False  # whether each depth image belongs to the colour image after it
    is_registered = False  # whether depth is known to be aligned, so that no calibration aligns it again
    is_rectified = False  # whether colour is rectified, so that a calibration's P replaces its K and D
    has_float_depth = False
    has_depth_scale = False  # whether the bag states the unit of depth
    topic_summary = ""  # names the selected topics, if the layout allows a selection

    @abstractmethod
    def read_calibration(self) -> StoredCalibration: ...

    @abstractmethod
    def read_captures(self, start: int | None) -> Generator[Capture, None, None]:
        """Yields the images of both streams in recording order, from bag time `start` in nanoseconds."""
