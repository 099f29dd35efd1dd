"""Temporary files and directories, registered so that even an immediate exit can remove them."""

import atexit
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

_paths: set[Path] = set()


@contextmanager
def register_temporary_path(path: Path) -> Iterator[Path]:
    _paths.add(path)
    try:
        yield path
    finally:
        remove_path(path)
        _paths.discard(path)


def create_private_directory() -> Path:
    """It lasts as long as the process, unless it is passed to `register_temporary_path`."""
    _paths.add(directory := Path(tempfile.mkdtemp(prefix="rgbd-saliency-")))
    return directory


def remove_path(path: Path) -> None:
    """A file or a directory, if it is there and may be removed."""
    with suppress(OSError):
        shutil.rmtree(path) if path.is_dir() else path.unlink()


@atexit.register
def remove_temporary_paths() -> None:
    for path in list(_paths):
        remove_path(path)
