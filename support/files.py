"""Writing files without losing their previous content."""

import itertools
import os
import re
import uuid
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from .errors import SaliencyError
from .temp_files import register_temporary_path

PARTIAL_SUFFIX = ".unfinished"


def reject_existing_path(path: Path, overwrite: bool) -> None:
    if path.exists() and not overwrite:
        raise SaliencyError(f"{path} already exists. Choose another name, or pass `overwrite=True` to replace it.")


def sanitise_name(text: str) -> str:
    """`text` as one part of a file's name."""
    return re.sub(r"[^\w-]", "_", text)


def add_tag(path: Path, tag: str) -> Path:
    return path.with_stem(f"{path.stem}-{sanitise_name(tag)}")


def create_unique_file(path: Path) -> Path:
    """Creates `path`, or if it exists the same with -2, -3 and so on."""
    for number in itertools.count(1):
        candidate = path if number == 1 else add_tag(path, str(number))
        with suppress(FileExistsError):
            candidate.touch(exist_ok=False)
            return candidate
    raise AssertionError("unreachable")


@contextmanager
def stage_file(path: Path) -> Iterator[Path]:
    """Yields a temporary name beside `path`, which replaces it only if the block succeeds."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with register_temporary_path(path.with_name(f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}{path.suffix}")) as partial_path:
        yield partial_path
        partial_path.replace(path)


def write_atomically(path: Path, data: bytes) -> None:
    with stage_file(path) as partial_path:
        partial_path.write_bytes(data)


def write_files_atomically(files: Mapping[Path, bytes]) -> None:
    """No file is replaced until all are written. They are then renamed in order."""
    with ExitStack() as stack:
        for path in reversed(list(files)):
            stack.enter_context(stage_file(path)).write_bytes(files[path])


def redirect_to_null_device(descriptor: int) -> None:
    with Path(os.devnull).open("wb") as null_device:
        os.dup2(null_device.fileno(), descriptor)
