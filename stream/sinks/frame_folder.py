"""The base of the sinks that write files for each frame into a directory."""

import os
from abc import abstractmethod
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path

import deflate

from ...support.errors import SaliencyError
from ...support.file_registry import FileRegistry
from ...support.files import reject_existing_path, sanitise_name, write_atomically
from ..result import Result
from ..sources import Source
from .base import Sink
from .file_sink import FileSink

WRITER_COUNT = min(4, os.cpu_count() or 1)

Encoder = Callable[[Path], bytes]  # returns the content of the file at that path, on a writer thread


class FrameFolder(FileSink):
    """Each file has a marker with `compute_checksum`, so that overwriting removes only what an earlier run wrote.

    `drop_cause` is also the plural noun for its files in messages.
    """

    suffix: str

    def __init__(self, directory: str | Path, overwrite: bool = False) -> None:
        super().__init__(directory, overwrite)
        self.name = f"the {self.drop_cause} in {directory}"
        if self.path.exists() and not self.path.is_dir():
            raise SaliencyError(f"{directory} is a file. Pass a directory for the {self.drop_cause}.")
        paths = self._list_files()
        if paths and not overwrite:
            raise SaliencyError(
                f"{directory} contains {self.suffix[1:].upper()} files. "
                "Choose another directory, or pass `overwrite=True`."
            )
        self._stale_paths = [path for path in paths if _is_readable_file(path) and self._is_own_file(path)]
        self._writers = ThreadPoolExecutor(WRITER_COUNT, "saliency-writer")
        self._futures: deque[Future[None]] = deque()
        self._written_names: set[str] = set()
        self._last_index = -1

    @abstractmethod
    def _is_own_file(self, path: Path) -> bool:
        """Whether a sink of this type wrote it, and it has been neither edited nor renamed since."""

    @abstractmethod
    def _prepare_files(self, result: Result, stem: str, is_repeat: bool) -> dict[str, Encoder]:
        """The frame's files, by stem. With `is_repeat`, all earlier writes have finished."""

    def for_source(self, source: Source, tag: str | None) -> Sink:
        return type(self)(self.path / sanitise_name(tag), self._overwrite) if tag else self

    def register_outputs(self, files: FileRegistry) -> None:
        files.add_output(self.path, self.name, member_name=f"000000{self.suffix}")

    def write(self, result: Result) -> None:
        stem = result.name or format(result.frame, "06d")
        if (self.path / f"{stem}{self.suffix}").parent != self.path:
            raise SaliencyError(f"A frame is named {result.name}, which is a path. Pass a plain file stem.")
        while self._stale_paths:
            self._stale_paths.pop().unlink(missing_ok=True)
        if is_repeat := self._is_repeat(result):
            self._wait_for_writes(0)
        for file_stem, encode in self._prepare_files(result, stem, is_repeat).items():
            path = self.path / f"{file_stem}{self.suffix}"
            reject_existing_path(path, self._overwrite or is_repeat)
            self._wait_for_writes(WRITER_COUNT - 1)
            try:
                self._futures.append(self._writers.submit(_write_file, path, encode))
            except RuntimeError:  # pools stop when Python exits, before a stream that was left open is closed
                _write_file(path, encode)

    def close(self) -> None:
        with self._writers:
            self._wait_for_writes(0)

    def _list_files(self) -> list[Path]:
        return [path for path in self.path.glob("*") if path.name.lower().endswith(self.suffix)]

    def _is_repeat(self, result: Result) -> bool:
        """A looping source returns to files that this sink has written, which it may replace."""
        if result.name:
            is_repeat = result.name in self._written_names
            self._written_names.add(result.name)
        else:
            is_repeat, self._last_index = result.frame <= self._last_index, max(result.frame, self._last_index)
        return is_repeat

    def _wait_for_writes(self, max_pending_count: int) -> None:
        while self._futures and (len(self._futures) > max_pending_count or self._futures[0].done()):
            self._futures.popleft().result()


def compute_checksum(path: Path, content: bytes) -> bytes:
    """Eight hexadecimal digits, which no longer match once the file is edited or renamed."""
    return b"%08x" % deflate.crc32(content, deflate.crc32(os.fsencode(path.name)))


def _is_readable_file(path: Path) -> bool:
    return not path.is_symlink() and path.is_file() and os.access(path, os.R_OK)


def _write_file(path: Path, encode: Encoder) -> None:
    write_atomically(path, encode(path))
