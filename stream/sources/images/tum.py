"""Parses the index files of the TUM RGB-D layout, which list colour and depth files with their timestamps."""

import itertools
import os
import re
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path, PureWindowsPath

from ....calibration.files.documents import ENCODING_ERROR_MESSAGE
from ....support.errors import SaliencyError
from .file_pairs import get_suffixes
from .timestamps import TimedFiles

DEPTH_SCALE = 1 / 5000
MAX_INDEX_BYTES = 100_000_000
OTHER_FILES = ("groundtruth.txt", "accelerometer.txt")
INDEX_NAME = re.compile(r"(rgb|depth|associat.*)\.txt", re.IGNORECASE)
MAX_LINE_CHARACTERS = 10_000
FIELD = re.compile(r"""[^\s,;"']+""")
TIME = re.compile(r"\d{1,20}(\.\d*)?([eE]\+?\d\d?)?")
FILE_NAME = re.compile(r".+\.[A-Za-z]\w*")


def read_indexes(directory: Path) -> tuple[TimedFiles, TimedFiles] | None:
    """Colour and depth by time, from rgb.txt and depth.txt or from an association file. None if there is neither."""
    index_paths = {path.name.lower(): path for path in find_indexes(directory)}
    if "rgb.txt" in index_paths and "depth.txt" in index_paths:
        colours, depths = _read_entries(index_paths["rgb.txt"]), _read_entries(index_paths["depth.txt"])
        if bool(colours) != bool(depths):
            raise SaliencyError(f"{index_paths['depth.txt' if colours else 'rgb.txt']} lists no images. Copy it again.")
    else:
        associations = [path for name, path in index_paths.items() if name.startswith("associat")]
        entries = [entry for path in associations for entry in _read_entries(path)]
        if associations and not entries:  # ignoring it would change the depth scale
            raise SaliencyError(f"{associations[0]} lists no images. Copy it again, or remove it.")
        depths = [(time, path) for time, path in entries if "depth" in (path.parent.name + path.name).lower()]
        colours = list(set(entries) - set(depths))
    return (sorted(set(colours)), sorted(set(depths))) if colours and depths else None


def find_indexes(directory: Path) -> list[Path]:
    return sorted(path for path in directory.glob("*.[tT][xX][tT]") if INDEX_NAME.fullmatch(path.name))


def has_index_entries(directory: Path) -> bool:
    """Whether there is an rgb.txt or a depth.txt with an entry. Its files are not read, so they need not exist."""
    for index_path in find_indexes(directory):
        with suppress(SaliencyError, OSError):
            if any(_split_entries(text.replace("\0", "")) for _, text in itertools.islice(_read_lines(index_path), 20)):
                return True
    return False


def _split_entries(text: str) -> list[tuple[str, str]] | None:
    """A line's times and file names, or None if it has anything else."""
    fields = FIELD.findall(text)
    times, names = fields[::2], fields[1::2]
    is_valid = len(times) == len(names) and all(map(TIME.fullmatch, times)) and all(map(FILE_NAME.fullmatch, names))
    return list(zip(times, names, strict=True)) if is_valid else None


def _read_entries(index_path: Path) -> TimedFiles:
    entries: TimedFiles = []
    for line_number, text in _read_lines(index_path):
        if "\0" in text or ("\N{REPLACEMENT CHARACTER}" in text and _has_image_suffix(text)):
            raise SaliencyError(f"{index_path}, line {line_number}: {ENCODING_ERROR_MESSAGE}.")
        if (pairs := _split_entries(text)) is not None:
            entries += [(float(time), _resolve_entry(index_path, name)) for time, name in pairs]
        elif entries or _has_image_suffix(text):  # otherwise it is a title or a heading
            raise SaliencyError(
                f"{index_path}, line {line_number}, is {text[:80]!r}. Write a time in seconds and a file, as in "
                "`1305031102.175304 rgb/1305031102.175304.png`."
            )
    return entries


def _read_lines(index_path: Path) -> Iterator[tuple[int, str]]:
    """Yields line numbers from 1, and lines without comments."""
    if index_path.stat().st_size > MAX_INDEX_BYTES:
        raise SaliencyError(f"{index_path} is over {MAX_INDEX_BYTES // 10**6} MB, the limit for an index. Split it.")
    with index_path.open(encoding="utf-8-sig", errors="replace") as file:
        for line_number, line in enumerate(iter(lambda: file.readline(MAX_LINE_CHARACTERS + 1), ""), 1):
            if len(line) > MAX_LINE_CHARACTERS:
                raise SaliencyError(
                    f"{index_path}, line {line_number}, is over {MAX_LINE_CHARACTERS} characters. Split it."
                )
            yield line_number, line.partition("#")[0].strip()


def _has_image_suffix(text: str) -> bool:
    return any(suffix in text.lower() for suffix in get_suffixes("colour") | get_suffixes("depth"))


def _resolve_entry(index_path: Path, name: str) -> Path:
    path = index_path.parent.joinpath(*PureWindowsPath(name).parts) if "\\" in name else index_path.parent / name
    if not os.path.isfile(path):  # noqa: PTH113  Path.is_file raises for a name that is too long
        raise SaliencyError(f"{index_path} lists {name[:200]}, which does not exist. Add it, or remove its line.")
    return path
