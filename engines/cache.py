"""The cache of exports, plans and validation results. Each entry is a file, with its checksum in NAME.sha256.

An entry that the cache directory cannot store goes to the process's fallback directory: that costs time, not the run.
"""

import functools
import hashlib
import logging
import os
import stat
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from ..support.cache_directories import CACHE_HINT, find_fallback_directory, get_cache_directory, get_fallback_directory
from ..support.errors import SaliencyError
from ..support.files import PARTIAL_SUFFIX, write_files_atomically
from ..support.temp_files import remove_path
from .contract import MAX_MODEL_BYTES

logger = logging.getLogger(__name__)

CHECKSUM_LENGTH = 64


@dataclass(frozen=True)
class HashedFile:
    """A file that is hashed once, however many cache keys depend on it."""

    path: Path

    @functools.cached_property
    def content_hash(self) -> "hashlib._Hash":
        return hashlib.sha256(self.path.read_bytes())


def compute_checksum(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()


def create_entry_name(stem: str, suffix: str, *settings: object, source: HashedFile | None = None) -> str:
    """Names what is derived from `source` under `settings`. Changing the formula orphans users' registrations."""
    key = source.content_hash.copy() if source else hashlib.sha256()
    key.update(repr(settings).encode())
    return f"{stem}-{key.hexdigest()[:20]}{suffix}"


def find_entries(name: str) -> Iterator[Path]:
    """Yields the existing copies of an entry. Unlike `get_entry_path`, it does not warn about a read-only cache."""
    directories = [find_fallback_directory()]
    with suppress(SaliencyError):
        directories.append(get_trusted_directory())
    # Path.exists would raise in an unreadable directory.
    return filter(os.path.exists, (directory / name for directory in directories if directory))


def get_entry_path(name: str) -> Path:
    """The path at which to read or write the entry."""
    try:
        path = get_trusted_directory() / name
        if not os.path.exists(path):  # noqa: PTH110  never raises
            require_writable(path.parent)
        return path
    except SaliencyError as error:
        _warn_of_fallback(str(error))
        return get_fallback_directory() / name


def is_temporary(path: Path) -> bool:
    return path.parent == find_fallback_directory()


def get_trusted_directory() -> Path:
    directory = get_cache_directory()
    if os.name == "posix" and directory.stat().st_mode & stat.S_IWOTH:
        raise SaliencyError(
            f"The cache {directory} is world-writable, and plans are executable code. Run `chmod o-w {directory}`."
        )
    return directory


def require_writable(directory: Path) -> None:
    with _translate_write_error(directory):
        tempfile.TemporaryFile(dir=directory).close()


@contextmanager
def lock_entry(path: Path, silent: bool = False) -> Iterator[None]:
    """An inter-process lock, released if its owner dies. Writes are atomic, so a failed lock only duplicates work."""
    from filelock import FileLock, Timeout  # only a write needs it

    lock = FileLock(path.with_name(f"{path.name}.lock"))
    with ExitStack() as stack:
        with suppress(OSError, NotImplementedError):
            try:
                stack.enter_context(lock.acquire(blocking=False))
            except Timeout:
                if not silent:
                    logger.warning(f"Waiting for another process, which is creating {path.name}.")
                stack.enter_context(lock.acquire())
        yield


def write_files(files: Mapping[Path, bytes], required: bool = False) -> None:
    """Writes the files of one entry. A failure is logged, or raised as SaliencyError if they are `required`."""
    directory = next(iter(files)).parent
    try:
        with _translate_write_error(directory), lock_entry(directory / "writing", silent=True):
            # Writers are serialised, so any partial file is from a killed process.
            for stale_path in (*directory.glob(f".*{PARTIAL_SUFFIX}*"), *filter(Path.is_dir, files)):
                remove_path(stale_path)
            write_files_atomically(files)
    except SaliencyError as error:
        if required:
            raise
        logger.warning(f"{error} Until then, startup is slower.")


def write_entry(path: Path, data: bytes, required: bool = False) -> None:
    write_files({_get_checksum_path(path): compute_checksum(data).encode(), path: data}, required)


def read_entry(path: Path, silent: bool = False) -> bytes | None:
    """None if the entry is missing or corrupt. TensorRT may crash on a corrupt one."""
    checksum, data = _read_file(_get_checksum_path(path)), _read_file(path)
    if not checksum:  # the first release stored a registration with its checksum as a prefix
        checksum, data = data[:CHECKSUM_LENGTH], data[CHECKSUM_LENGTH:]
    if checksum == compute_checksum(data).encode():
        return data
    if not silent and os.path.exists(path):  # noqa: PTH110  never raises
        logger.warning(f"The cache entry {path} does not match its checksum, so it is ignored.")
    return None


def find_valid_entry(name: str) -> Path | None:
    return next((path for path in find_entries(name) if read_entry(path, silent=True) is not None), None)


def get_or_create(name: str, create: Callable[[], bytes]) -> Path:
    """The path of a valid entry. If there is none, one process calls `create` while the others wait."""
    if path := find_valid_entry(name):
        return path
    with lock_entry(path := get_entry_path(name)):
        if read_entry(path) is None:  # unless another process has created it meanwhile
            data = create()
            try:
                write_entry(path, data, required=True)
            except SaliencyError as error:
                _warn_of_fallback(str(error))
                write_entry(path := get_fallback_directory() / name, data, required=True)
        return path


def _read_file(path: Path) -> bytes:
    """Empty if the file is missing, unreadable or larger than any entry."""
    with suppress(OSError):
        if path.is_file() and path.stat().st_size <= MAX_MODEL_BYTES:
            return path.read_bytes()
    return b""


def _get_checksum_path(path: Path) -> Path:
    return path.with_name(f"{path.name}.sha256")


@functools.cache  # once for each reason
def _warn_of_fallback(reason: str) -> None:
    logger.warning(f"{reason} Until then, nothing is cached for the next run.")


@contextmanager
def _translate_write_error(directory: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SaliencyError(
            f"Cannot write to the cache {directory} ({error.strerror}). Check its free space. {CACHE_HINT}"
        ) from error
