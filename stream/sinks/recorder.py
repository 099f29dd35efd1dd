"""Recording of a source's raw frames while it streams."""

import logging
from pathlib import Path

import numpy as np

from ...support.concurrency import StopFlag
from ...support.errors import SaliencyError
from ...support.file_registry import FileRegistry, validate_output_path
from ...support.files import add_tag, create_unique_file, reject_existing_path
from ..frame import Frame
from ..sources import Source
from ..sources.bags.messages import load_message_types
from ..sources.bags.parts import list_auxiliary_files
from ..sources.bags.writer import Db3Writer, SourceDescription
from .runner import BackgroundWriter

logger = logging.getLogger(__name__)

QUEUE_CAPACITY = 60


class Recorder:
    """Records a source's frames before the pipeline can drop any, so a slow engine or reader loses none.

    Args:
        path: The `.db3` file. With several sources, each gets a file with its tag in the name.
        overwrite: Whether to replace an existing file, which happens at the first frame.

    Raises:
        SaliencyError: `path` has another suffix, or exists without `overwrite`.
    """

    _source: Source
    _stop_flag: StopFlag

    def __init__(self, path: str | Path, overwrite: bool = False) -> None:
        self.path, self._overwrite = Path(path), overwrite
        self.name = f"the recording {path}"
        self.frame_count = 0
        validate_output_path(self.path)
        if self.path.suffix != ".db3":
            raise SaliencyError(f"Cannot record to {path}: the RealSense SDK requires the suffix .db3.")
        reject_existing_path(self.path, overwrite)
        load_message_types(False)  # loading them with the first frame would stall the stream
        self._background: BackgroundWriter[Frame] | None = None
        self._writer: Db3Writer | None = None

    def for_source(self, source: Source, tag: str | None, stop_flag: StopFlag) -> "Recorder":
        """Returns the recorder of `source`. `tag` is None for a single source."""
        if not source.has_depth:
            raise SaliencyError(f"Cannot record {source.name}: a recording needs depth. Write a `video` instead.")
        recorder = Recorder(add_tag(self.path, tag), self._overwrite) if tag else self
        recorder._source, recorder._stop_flag = source, stop_flag
        return recorder

    def register_outputs(self, files: FileRegistry) -> None:
        """Adds the database and its journals to `files`, which raises SaliencyError on a conflict."""
        for path in self._get_database_files():
            files.add_output(path, self.name)

    def _get_database_files(self) -> list[Path]:
        return [self.path, *list_auxiliary_files(self.path)]

    @property
    def dropped(self) -> int:
        return self._background.dropped if self._background else 0

    def put(self, frame: Frame) -> None:
        """Queues `frame`. If the queue is full, a live source drops the oldest frame and any other waits."""
        if self._background is None:
            self._background = BackgroundWriter(
                self.name, self._write_frame, self._finish_file, QUEUE_CAPACITY, self._source.live, self._stop_flag
            )
        had_dropped = self.dropped
        self._background.put(frame.map_images(np.asarray))
        if self.dropped and not had_dropped:
            rate = (frame.rgb.nbytes + getattr(frame.depth, "nbytes", 0)) / self._source.frame_period / 1e6
            logger.warning(
                f"The disk is too slow for {self.name}, which needs {rate:.0f} MB/s, so it is dropping frames. "
                "Use a faster disk, or lower `resolution` or `fps`."
            )

    def close(self) -> None:
        """Writes the queued frames and finishes the file. It raises SaliencyError if a write failed."""
        if self._background:
            self._background.close()

    def _write_frame(self, frame: Frame) -> None:
        if self._writer is None:
            self.path.parent.mkdir(parents=True, exist_ok=True)
            for path in self._get_database_files() if self._overwrite else ():
                path.unlink(missing_ok=True)
            self.path.touch(exist_ok=False)
            self._writer = self._open_writer(self.path)
        elif not self._writer.accepts_frame(frame):
            if not self._source.live:
                raise SaliencyError(
                    f"Frame {frame.name or frame.index} differs in size, depth type or calibration from those before, "
                    f"and {self.name} supports only one format. Record each format separately."
                )
            self._writer.close()
            self._writer = self._open_writer(path := create_unique_file(self.path))
            logger.warning("The camera's mode has changed, so the recording continues in %s", path)
        self._writer.write(frame)
        self.frame_count += 1

    def _open_writer(self, path: Path) -> Db3Writer:
        return Db3Writer(path, SourceDescription(self._source.name, self._source.frame_period, self._source.continuous))

    def _finish_file(self) -> None:
        if self._writer:
            self._writer.close()
            if not self.frame_count:  # an empty recording cannot be opened, and would block the next run
                self.path.unlink()
