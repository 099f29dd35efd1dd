"""The options that configure the overlay."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

from typer import BadParameter, Option

if TYPE_CHECKING:
    from ..stream import Look

PANEL = "Overlay"
Style = Literal["tint", "heat", "outline", "spotlight", "blur", "replace", "cutout", "panel", "objects"]
ColourMap = Literal["turbo", "inferno", "magma", "plasma", "viridis", "cividis", "jet", "hot"]


@dataclass(frozen=True)
class LookOptions:
    style: Annotated[
        Style | None,
        Option(
            help="By default tint; replace with --background; objects with --scene table or --follow.",
            rich_help_panel=PANEL,
        ),
    ] = None
    opacity: Annotated[
        float | None, Option(min=0, max=1, help="The strength of the style's effect.", rich_help_panel=PANEL)
    ] = None
    threshold: Annotated[
        float, Option(min=0.01, max=0.99, help="The saliency at which an object begins.", rich_help_panel=PANEL)
    ] = 0.5
    colour_map: Annotated[ColourMap, Option(help="For heat and panel.", rich_help_panel=PANEL)] = "turbo"
    colour: Annotated[str | None, Option(metavar="RRGGBB", help="For tint and outline.", rich_help_panel=PANEL)] = None
    background: Annotated[
        str | None, Option(metavar="RRGGBB|FILE", help="A colour or an image, for replace.", rich_help_panel=PANEL)
    ] = None

    @property
    def background_file(self) -> Path | None:
        return Path(self.background) if self.background and Path(self.background).is_file() else None

    def create_look(self, selects_objects: bool) -> "Look":
        """With `selects_objects`, the default style is the one that shows the selection."""
        from ..stream import Look

        fields: dict[str, Any] = {}
        if self.colour is not None:
            fields["colour"] = _parse_colour(self.colour)
            if fields["colour"] is None:
                raise BadParameter(f"{self.colour} is not a colour. Write it like ff6020.", param_hint="--colour")
        if (background := self.background) is not None:
            from ..stream.sources.images.image_files import read_colour

            fields["background"] = (
                read_colour(self.background_file) if self.background_file else _parse_colour(background)
            )
            if fields["background"] is None:
                raise BadParameter(
                    f"{background} is neither a file nor a colour such as 00b140.", param_hint="--background"
                )
        style = self.style or ("replace" if self.background else "objects" if selects_objects else "tint")
        return Look(style, self.opacity, self.threshold, self.colour_map, **fields)


def _parse_colour(text: str) -> tuple[int, ...] | None:
    return tuple(bytes.fromhex(text[-6:])) if re.fullmatch(r"#?[0-9a-fA-F]{6}", text) else None
