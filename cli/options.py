"""Options that several commands take."""

import re
from pathlib import Path
from typing import Annotated, Literal

from typer import BadParameter, Exit, Option

from ..support.console import print_output


def _print_version(is_requested: bool) -> None:
    if is_requested:
        from importlib.metadata import version  # it would slow every start

        print_output(f"rgbd-saliency {version('rgbd-saliency')}")
        raise Exit


Version = Annotated[bool, Option("--version", callback=_print_version, is_eager=True, help="Print the version.")]
Model = Annotated[str, Option(metavar="NAME|FILE", help="A shipped model, a checkpoint, an ONNX file or a built plan.")]
Engine = Annotated[Literal["auto", "tensorrt", "cpu"], Option(help="auto selects TensorRT where it can run.")]
Precision = Annotated[Literal["fp16", "fp32"], Option(help="On a CPU, fp16 selects a native 16-bit type or INT8.")]
Overwrite = Annotated[bool, Option("--overwrite", help="Replace existing output files.")]
FarIsBright = Annotated[bool, Option("--far-is-bright", help="In 8-bit depth, far is bright instead of near.")]
DepthScale = Annotated[float, Option(help="Metres per unit of 16-bit depth.")]
LabelledFolders = Annotated[list[Path], Option(help="A directory with RGB, depth and GT subdirectories. Repeatable.")]


def parse_size(text: str) -> tuple[int, int]:
    match = re.fullmatch(r"(\d{2,4})x(\d{2,4})", text.lower())
    if not match or not all(16 <= int(side) <= 4096 for side in match.groups()):
        raise BadParameter(f"{text} is not a size. Write it like 848x480, with sides from 16 to 4096.")
    return int(match[1]), int(match[2])
