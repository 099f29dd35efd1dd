"""Objects as JSON Lines."""

import json
import os
import sys
from pathlib import Path
from typing import Any, BinaryIO

from ...support.console import require_standard_output
from ...support.files import add_tag
from ..objects.salient_object import DECIMALS
from ..result import Result
from ..sources import Source
from .base import Sink
from .file_sink import FileSink

VERSION = 1
STANDARD_OUTPUT = "-"


class ObjectLines(FileSink):
    """One JSON line for each frame, in one unbuffered write. The stream ends when the reader of a pipe closes it.

    Args:
        path: The output file, or "-" for standard output.
        overwrite: Whether to replace an existing file.

    Raises:
        SaliencyError: `path` is a directory, or exists without `overwrite`.
    """

    outputs = ("objects",)
    drop_cause = "objects"

    def __init__(self, path: str | Path, overwrite: bool = False) -> None:
        super().__init__(path, overwrite)
        self._is_stdout = str(path) == STANDARD_OUTPUT
        self.name = f"the objects {'on standard output' if self._is_stdout else f'in {path}'}"
        if self._is_stdout:
            require_standard_output()
        else:
            self._check_path()
        self._file: BinaryIO | None = None

    def for_source(self, source: Source, tag: str | None) -> Sink:
        is_shared = self._is_stdout or (self.path.exists() and not self.path.is_file())
        return ObjectLines(add_tag(self.path, tag), self._overwrite) if tag and not is_shared else self

    def write(self, result: Result) -> None:
        if self.finished:
            return
        line = _format_line(result)
        try:
            if self._is_stdout and sys.stdout is not sys.__stdout__:  # a notebook, or a program that redirects it
                print(line, end="", flush=True)
            else:
                self._file = self._file or self._open_file()
                _write_line(self._file, line.encode())
        except BrokenPipeError:
            self.finished = True

    def _open_file(self) -> BinaryIO:
        if not self._is_stdout:
            return self._create_file(buffering=0)
        sys.stdout.flush()
        # Bypasses Python's buffer, which would keep the data that a closed pipe rejects and report an error at exit.
        return open(sys.stdout.fileno(), "wb", buffering=0, closefd=False)

    def close(self) -> None:
        if self._file:
            self._file.close()


def describe_scene(result: Result) -> dict[str, Any]:
    """The objects, the target and the plane, for `json.dumps`."""
    plane = result.plane and {
        "normal": [round(value, DECIMALS) for value in result.plane.normal],
        "offset_m": round(result.plane.offset_m, DECIMALS),
    }
    return {
        "coordinate_frame": get_coordinate_frame(result),
        "objects": [salient_object.to_dict() for salient_object in result.objects],
        "target": result.target and result.target.to_dict(),
        "plane": plane,
    }


def get_coordinate_frame(result: Result) -> str:
    return "camera" if result.camera_pose is None else "robot"


def _format_line(result: Result) -> str:
    fields = {
        "version": VERSION,
        "camera": result.camera,
        "frame": int(result.frame),
        "timestamp": round(float(result.timestamp), 6),
        "clock": result.clock,
    }
    return json.dumps(fields | describe_scene(result), separators=(",", ":")) + "\n"


def _write_line(file: BinaryIO, line: bytes) -> None:
    """A full disk leaves no partial line."""
    byte_count = 0
    try:
        while byte_count < len(line):
            byte_count += os.write(file.fileno(), line[byte_count:])
    except OSError:
        if byte_count and file.seekable():
            file.truncate(file.tell() - byte_count)
        raise
