"""The options that select, locate, follow and save objects."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

if TYPE_CHECKING:
    from ..stream import Sink
    from ..stream.objects.target import TargetSelector

PANEL = "Objects"


@dataclass(frozen=True)
class ObjectOptions:
    scene: Annotated[
        Literal["salient", "table"],
        Option(help="table finds everything that stands on a table, salient or not.", rich_help_panel=PANEL),
    ] = "salient"
    workspace: Annotated[
        str | None,
        Option(metavar="X0,Y0,Z0,X1,Y1,Z1", help="Report only objects in this box, in metres.", rich_help_panel=PANEL),
    ] = None
    camera_pose: Annotated[
        list[Path] | None,
        Option(
            metavar="FILE",
            help="The colour camera's pose or trajectory in the robot's frame. Repeat for each camera.",
            rich_help_panel=PANEL,
        ),
    ] = None
    follow: Annotated[
        str | None,
        Option(metavar="ID|X,Y|nearest", help="Lock one object, by id, pixel or distance.", rich_help_panel=PANEL),
    ] = None
    objects: Annotated[
        str | None,
        Option(
            metavar="FILE|-",
            help="Write each frame's objects as a line of JSON; - is standard output.",
            rich_help_panel=PANEL,
        ),
    ] = None
    labels: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write a 16-bit PNG of object ids for each frame.", rich_help_panel=PANEL),
    ] = None
    clouds: Annotated[
        Path | None,
        Option(metavar="DIR", help="Write a coloured PLY file for each object of each frame.", rich_help_panel=PANEL),
    ] = None

    @property
    def selects_objects(self) -> bool:
        return self.scene != "salient" or self.workspace is not None or self.follow is not None

    def create_arguments(self) -> dict[str, Any]:
        """For `SaliencyStream`."""
        return {
            "scene": self.scene,
            "workspace": None if self.workspace is None else _parse_workspace(self.workspace),
            "camera_pose": self.camera_pose or None,
            "follow": None if self.follow is None else parse_selector(self.follow),
        }

    def create_sinks(self, overwrite: bool) -> list["Sink"]:
        if not (self.objects or self.labels or self.clouds):
            return []
        from ..stream.sinks import CloudFolder, LabelFolder, ObjectLines

        outputs = (ObjectLines, self.objects), (LabelFolder, self.labels), (CloudFolder, self.clouds)
        return [sink_class(path, overwrite) for sink_class, path in outputs if path]


def parse_selector(text: str) -> "TargetSelector":
    if (text := text.strip().lower()) == "nearest":
        return "nearest"
    if re.fullmatch(r"[0-9]{1,9}", text):
        return int(text)
    if len(numbers := _parse_numbers(text)) != 2:
        raise BadParameter(f"{text} is not an object's id, a pixel such as 320,240, or nearest.", param_hint="--follow")
    return numbers[0], numbers[1]


def _parse_workspace(text: str) -> list[float]:
    if len(numbers := _parse_numbers(text)) != 6:
        raise BadParameter(
            f"{text} is not six numbers. Write the minimum and then the maximum, like -0.3,-0.2,0.4,0.3,0.2,1.2.",
            param_hint="--workspace",
        )
    return numbers


def _parse_numbers(text: str) -> list[float]:
    try:
        return [float(token) for token in re.findall(r"[^\s,()\[\]]+", text)]
    except ValueError:
        return []
