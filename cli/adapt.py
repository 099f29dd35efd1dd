"""`rgbd-saliency adapt`"""

import shlex
import time
from pathlib import Path
from typing import Annotated

from typer import Option

from ..support.console import print_message
from ..support.defaults import ADAPTATION_MINUTES, DEFAULT_MODEL
from .options import Overwrite
from .signals import STOP, exit_immediately
from .sources import SourceOptions


def adapt(
    source_options: SourceOptions,
    output: Annotated[
        Path, Option(metavar="FILE", help="The checkpoint. Its .onnx file and an .html page are written beside it.")
    ] = Path("runs/adapted.safetensors"),
    minutes: Annotated[
        float, Option(metavar="N", help="The wall-clock budget of the whole command.")
    ] = ADAPTATION_MINUTES,
    masks_from: Annotated[
        Path | None, Option(metavar="DIR", help="Your own masks for any of the frames, named as --masks names them.")
    ] = None,
    model: Annotated[
        str, Option(metavar="NAME|FILE", help="The shipped model or the checkpoint to start from.")
    ] = DEFAULT_MODEL,
    overwrite: Overwrite = False,
) -> None:
    """Fine-tune the fast model on your own scene, with frames that hct-dino labels."""
    started_at = time.monotonic()
    STOP.action = exit_immediately  # the outputs are written last, so there is nothing to finish
    from ..training.adaptation import adapt_model

    adaptation = adapt_model(
        source_options.open(),
        output,
        minutes,
        model=model,
        masks_from=masks_from,
        overwrite=overwrite,
        started_at=started_at,
    )
    print_message(f"Wrote {adaptation.checkpoint} and {adaptation.onnx}. Compare before and after in {adaptation.page}")
    print_message(str(adaptation))
    if adaptation.is_better:
        print_message(f"To use it, pass --model {shlex.quote(str(adaptation.onnx))}")
