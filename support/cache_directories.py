"""Selection of the cache directory, and of its fallbacks."""

import os
import stat
import tempfile
from contextlib import suppress
from functools import cache
from pathlib import Path

from platformdirs import user_cache_path

from .errors import SaliencyError
from .temp_files import create_private_directory

CACHE_VARIABLE = "RGBD_SALIENCY_CACHE"
CACHE_HINT = f"Set {CACHE_VARIABLE} to a directory that only you can write."
_create_fallback_directory = cache(create_private_directory)


def get_cache_directory() -> Path:
    """The directory of exports and engines. A warm cache may be read-only."""
    if not (directory := os.environ.get(CACHE_VARIABLE)):
        return get_home_cache("rgbd-saliency", access=os.R_OK) or _get_temp_cache()
    try:
        Path(directory).mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise SaliencyError(f"Cannot make the cache directory {directory}. {CACHE_HINT}") from error
    return Path(directory)


def get_writable_cache_directory() -> Path:
    with suppress(SaliencyError):
        if _is_private(directory := get_cache_directory()):
            return directory
    return _get_temp_cache()


def get_home_cache(program: str, author: str | None = None, version: str | None = None, *, access: int) -> Path | None:
    """Creates a program's default cache. None without a home directory or `access`, or if another user owns it."""
    with suppress(OSError, RuntimeError):
        directory = user_cache_path(program, author, version)
        if directory.is_absolute():  # without a home directory, "~" may stay unexpanded
            directory.mkdir(mode=0o700, parents=True, exist_ok=True)
            if os.access(directory, access | os.X_OK) and directory.stat().st_uid in (_get_user_id(), 0):
                return directory
    return None


def get_fallback_directory() -> Path:
    """The last resort of every cache: a private directory that is deleted when the process exits."""
    try:
        return _create_fallback_directory()
    except OSError as error:
        raise SaliencyError(f"Cannot create a temporary cache directory ({error.strerror}). {CACHE_HINT}") from error


def find_fallback_directory() -> Path | None:
    """None unless it has been created."""
    return _create_fallback_directory() if _create_fallback_directory.cache_info().currsize else None


def _get_temp_cache() -> Path:
    """Persists between runs. Caches contain code, so a directory that another user can write is not used."""
    with suppress(OSError):
        directory = Path(tempfile.gettempdir(), f"rgbd-saliency-{_get_user_id()}")
        directory.mkdir(mode=0o700, exist_ok=True)
        if not directory.is_symlink() and _is_private(directory):
            return directory
    return get_fallback_directory()


def _is_private(directory: Path) -> bool:
    """Whether only this user can write in it."""
    status = directory.stat()
    is_shared = os.name == "posix" and status.st_mode & (stat.S_IWGRP | stat.S_IWOTH)
    return status.st_uid == _get_user_id() and not is_shared and os.access(directory, os.W_OK | os.X_OK)


def _get_user_id() -> int:
    return os.geteuid() if os.name == "posix" else 0  # on Windows, every file's st_uid is 0
