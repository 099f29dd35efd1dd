"""The latest overlay as a PNG file, for a machine with no display."""

import logging
import math
import time
from pathlib import Path

from ...support.files import add_tag, create_unique_file
from ...support.kernel_loading import preload_modules
from ..result import Result
from ..sources import Source
from ..steps import highlight_kernels
from .base import Sink
from .file_sink import write_png

logger = logging.getLogger(__name__)

REFRESH_SECONDS = 1.0


class Snapshot(Sink):
    """Saves the latest overlay every second as `overlay.png`, or as `overlay-2.png` and so on if that file exists.

    Args:
        directory: The output directory.
        tag: A suffix for the file's stem.
    """

    name = "the overlay picture"
    drop_cause = "snapshot"

    def __init__(self, directory: str | Path = ".", tag: str | None = None) -> None:
        path = Path(directory).absolute() / "overlay.png"
        self._preferred_path = add_tag(path, tag) if tag else path
        self.path: Path | None = None
        self._unsaved_result: Result | None = None
        self._saved_at = -math.inf
        preload_modules(highlight_kernels)  # the default style's, or the first picture would wait for them

    def for_source(self, source: Source, tag: str | None) -> Sink:
        return Snapshot(self._preferred_path.parent, tag) if tag else self

    def write(self, result: Result) -> None:
        self._unsaved_result = result
        if time.monotonic() - self._saved_at >= REFRESH_SECONDS:
            self._save_latest()

    def close(self) -> None:
        self._save_latest()

    def _save_latest(self) -> None:
        result, self._unsaved_result = self._unsaved_result, None
        if result is None:
            return
        if self.path is None:
            self.path = create_unique_file(self._preferred_path)
            logger.info("There is no window, so the latest overlay is saved as %s", self.path)
        write_png(self.path, result.overlay)
        self._saved_at = time.monotonic()
