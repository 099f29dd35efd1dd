"""Warp's cache of compiled kernels, which Warp itself neither verifies nor repairs."""

import logging
import os
import shutil
import threading
import zlib
from collections.abc import Callable, Iterator
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar

import warp as wp

from .cache_directories import get_home_cache, get_writable_cache_directory
from .errors import SaliencyError
from .files import write_atomically
from .temp_files import create_private_directory, remove_path

logger = logging.getLogger(__name__)

BINARY_SUFFIXES = (".o", ".ptx", ".cubin", ".meta")
MIN_FREE_BYTES = 16_000_000  # several times the largest module
_DIRECTORY_LOCK = threading.Lock()  # held to replace the cache directory, since modules load in parallel

Loaded = TypeVar("Loaded")


def select_kernel_cache() -> None:
    """Warp cannot run without writing its compiled kernels, and has no fallback directory."""
    is_chosen = wp.config.kernel_cache_dir or "WARP_CACHE_PATH" in os.environ
    if not is_chosen and get_home_cache("warp", "NVIDIA", wp.config.version, access=os.W_OK) is None:
        wp.config.kernel_cache_dir = str(get_writable_cache_directory() / "warp")


def load_with_cache(module: Any, load: Callable[[], Loaded], is_first_load: bool) -> Loaded:
    """Calls `load`, which may compile `module`. A corrupt entry is recompiled, and an unwritable cache is bypassed."""
    if is_first_load:
        with _DIRECTORY_LOCK:
            _avoid_full_disk(module.name)
        _remove_corrupt_binaries(module.name)
    cache_directory = wp.config.kernel_cache_dir
    try:
        loaded = load()
    except Exception as error:  # Warp raises plain `Exception` for a binary that does not load
        module.mark_modified()  # or Warp would repeat the recorded failure
        with _DIRECTORY_LOCK:
            is_replaced = wp.config.kernel_cache_dir != cache_directory  # after another module's failure
            loaded = load() if is_replaced else _load_without_cache(module.name, load, error)
    if is_first_load:
        _write_checksums(module.name)
    return loaded


def _avoid_full_disk(module_name: str) -> None:
    """LLVM ends the process if it cannot write a binary, so the free space is checked beforehand."""
    cache_directory = Path(wp.config.kernel_cache_dir or "")
    if _has_free_space(cache_directory):
        return
    with suppress(OSError):
        if _has_free_space(temporary_directory := create_private_directory()):
            for entry in cache_directory.glob("wp_rgbd_saliency.*"):
                shutil.copytree(entry, temporary_directory / entry.name)
            wp.config.kernel_cache_dir = str(temporary_directory)
            logger.warning(
                f"The kernel cache {cache_directory} is on a full disk, so this run uses a temporary directory."
            )
            return
    if not _find_entries(module_name):
        raise _create_write_error(cache_directory, "the disk is full")


def _has_free_space(directory: Path) -> bool:
    return not directory.is_dir() or shutil.disk_usage(directory).free >= MIN_FREE_BYTES


def _create_write_error(cache_directory: object, reason: str | None) -> SaliencyError:
    return SaliencyError(
        f"Cannot write compiled kernels to {cache_directory} or the temporary directory: {reason}. "
        "Free some space, or set WARP_CACHE_PATH to a writable directory."
    )


def _load_without_cache(module_name: str, load: Callable[[], Loaded], cause: Exception) -> Loaded:
    """Switches the process to a temporary cache. An error that is not the cache's recurs, and is raised."""
    cache_directory, entries = wp.config.kernel_cache_dir, _find_entries(module_name)
    try:
        wp.config.kernel_cache_dir = str(create_private_directory())
        loaded = load()
    except BaseException as error:
        wp.config.kernel_cache_dir = cache_directory
        if isinstance(error, OSError):
            raise _create_write_error(cache_directory, error.strerror) from error
        raise
    for entry in entries:
        remove_path(entry)
    reason = cause.strerror if isinstance(cause, OSError) else "a corrupt or incomplete entry was removed"
    logger.warning(
        f"The kernel cache {cache_directory} failed ({reason}), so this run compiles into a temporary directory."
    )
    return loaded


def _find_entries(module_name: str) -> list[Path]:
    """One directory for each version of the module, named by a seven-digit hash."""
    return list(Path(wp.config.kernel_cache_dir or "").glob(f"wp_{module_name}_{'[0-9a-f]' * 7}"))


def _find_binaries(module_name: str) -> Iterator[tuple[Path, Path]]:
    """Each file that Warp loads, with the path of its checksum."""
    for entry in _find_entries(module_name):
        for path in list(entry.glob("*")):
            if path.suffix in BINARY_SUFFIXES:
                yield path, path.with_name(f"{path.name}.crc32")


def _remove_corrupt_binaries(module_name: str) -> None:
    """Corrupt machine code may load without an error, and then crash or compute wrong results."""
    for binary_path, checksum_path in _find_binaries(module_name):
        with suppress(OSError):
            if checksum_path.read_bytes() != _compute_checksum(binary_path):
                remove_path(binary_path.parent)


def _write_checksums(module_name: str) -> None:
    for binary_path, checksum_path in _find_binaries(module_name):
        with suppress(OSError):  # a warm cache may be read-only
            if not checksum_path.exists():
                write_atomically(checksum_path, _compute_checksum(binary_path))


def _compute_checksum(path: Path) -> bytes:
    return b"%08x" % zlib.crc32(path.read_bytes())
