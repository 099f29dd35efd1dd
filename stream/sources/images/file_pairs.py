"""Finds colour, depth and mask files by the names that datasets and capture tools use, and pairs them by stem."""

import os
import re
from collections.abc import Iterable, Sequence
from contextlib import suppress
from pathlib import Path

from ....support.errors import SaliencyError
from .decoding import PNG_START

STANDARD_NAMES = {"colour": ("color", "colour", "rgb"), "depth": ("depth",), "mask": ("gt",)}
IMAGE_SUFFIXES = {".png", ".jpg", ".jpeg", ".bmp", ".webp", ".tif", ".tiff"}
EXTRA_SUFFIXES = {"colour": (".ppm",), "depth": (".raw", ".pgm", ".pfm", ".exr", ".npy")}  # the last is preferred
COLOUR_WORD, IMAGE_WORD = "colou?rs?|rgbs?", "images?|imgs?|frames?|jpe?gs?"
# Non-standard subdirectory names, the most specific first. Each has one required word, and may have NEUTRAL_WORDS.
DIRECTORY_WORDS = {
    "colour": (COLOUR_WORD, IMAGE_WORD),
    "depth": ("aligned|registered|transformed|align", "depths?|depthmaps?"),
}
NEUTRAL_WORDS = (
    f"{COLOUR_WORD}|{IMAGE_WORD}|maps?|raw|rect|rectified|undistorted|to|camera|cam|data|png|npy|exr|lowres|wide|sync"
)
DERIVED_FILE = re.compile(r"vis|colou?r_?map|colou?ri[sz]ed|preview|conf|mask|label|seg|normal|overlay|legend")
FILE_WORDS = {"colour": re.compile(rf"(?<![a-z])(?:{COLOUR_WORD}|{IMAGE_WORD})(?![a-z])"), "depth": re.compile("depth")}

FilesByStem = dict[str, Path]


def pair_files(directory: Path, kinds: Sequence[str]) -> dict[str, list[Path]]:
    """Maps each stem, in natural order, to its file of each kind. Only the standard names are recognised."""
    files_by_kind = {}
    for kind in kinds:
        files_by_kind[kind] = _find_standard_files(directory, kind)
        if not files_by_kind[kind]:
            raise create_no_images_error(directory, kind)
    return pair_by_stem(files_by_kind)


def pair_by_stem(files_by_kind: dict[str, FilesByStem]) -> dict[str, list[Path]]:
    """Colour must be the first kind."""
    first, *others = files_by_kind.values()
    if not any(first.keys() & files.keys() for files in others):  # as with rgb/rgb_01.png and depth/depth_01.png
        files_by_kind = {
            kind: _index_uniquely((_strip_kind(stem, kind) or stem, path) for stem, path in files.items())
            for kind, files in files_by_kind.items()
        }
    # An array with no image of the same stem is not a frame; it may be the camera matrix.
    paths = {stem: path for files in files_by_kind.values() for stem, path in files.items() if not _is_array(path)}
    stems = sorted(paths, key=get_natural_order)
    for kind, files in files_by_kind.items():
        if missing := [stem for stem in stems if stem not in files]:
            unpaired = next(others[missing[0]] for others in files_by_kind.values() if missing[0] in others)
            raise SaliencyError(
                f"{unpaired} is unpaired: there is no {kind} file for '{missing[0]}' ({len(missing)} of {len(stems)} "
                "lack one). Files pair by name without the extension: add the missing files or remove the others."
            )
    return {stem: [files[stem] for files in files_by_kind.values()] for stem in stems}


def match_by_number(colours: FilesByStem, depths: FilesByStem) -> FilesByStem | None:
    """`depths` under the stems of `colours`, if the names differ only in words and leading zeros. Otherwise None."""
    colour_stems, depth_stems = (
        {tuple(map(int, re.findall(r"\d+", stem))): stem for stem in files} for files in (colours, depths)
    )
    is_unique = len(colour_stems) == len(colours) and len(depth_stems) == len(depths) and () not in colour_stems
    if not (is_unique and colour_stems.keys() & depth_stems.keys()):
        return None
    return {colour_stems.get(numbers, stem): depths[stem] for numbers, stem in depth_stems.items()}


def find_frame_files(directory: Path, kind: str) -> FilesByStem:
    """By the standard names, else by other subdirectory names, else by other file names. May be empty."""
    return (
        _find_standard_files(directory, kind)
        or _find_in_other_subdirectory(directory, kind)
        or index_by_stem((path.stem, path) for path in list_files(directory, kind) if _has_kind(path.stem, kind))
    )


def would_be_listed(directory: Path, path: Path, kind: str, listed_file: Path) -> bool:
    """Whether a new file at `path` would join or replace the files of `kind`, which include `listed_file`."""
    if path.suffix.lower() not in get_suffixes(kind):
        return False
    is_flat = listed_file.parent == directory
    is_standard = _strip_kind(listed_file.stem, kind) if is_flat else _has_standard_name(listed_file.parent, kind)
    if path.parent == directory.resolve():
        if _strip_kind(path.stem, kind):
            return is_flat or not is_standard
        return is_flat and not is_standard and _has_kind(path.stem, kind)
    if path.parent.parent == directory.resolve():
        has_other_name = not is_standard and _rank_directory(path.parent.name.lower(), kind) is not None
        if _has_standard_name(path.parent, kind) or has_other_name:
            return True
    return path.parent == listed_file.parent.resolve()


def create_no_images_error(directory: Path, kind: str) -> SaliencyError:
    names = STANDARD_NAMES[kind]
    return SaliencyError(
        f"{directory} has no {kind} images. Put them in a subdirectory named {' or '.join(names)}, "
        f"or name them like 0001.{names[0]}.png."
    )


def check_directory(path: Path) -> None:
    if not path.is_dir():
        raise SaliencyError(f"{path} is not a directory. Check the path.")


def list_subdirectories(directory: Path) -> list[Path]:
    check_directory(directory)
    with os.scandir(directory) as entries:  # needs no system call for each file
        return sorted(directory / entry.name for entry in entries if entry.is_dir() and entry.name[0] != ".")


def list_subdirectories_of_kind(directory: Path, kind: str) -> list[Path]:
    return [entry for entry in list_subdirectories(directory) if _has_standard_name(entry, kind)]


def list_files(directory: Path, kind: str) -> list[Path]:
    suffixes = get_suffixes(kind)
    return [path for path in directory.iterdir() if path.name[0] != "." and path.suffix.lower() in suffixes]


def get_suffixes(kind: str) -> set[str]:
    return IMAGE_SUFFIXES.union(EXTRA_SUFFIXES.get(kind, ()))


def get_natural_order(stem: str) -> tuple[list[str | int], str]:
    return [int(part) if part.isdecimal() else part.lower() for part in re.split(r"(\d+)", stem)], stem


def index_images_by_stem(directory: Path) -> FilesByStem:
    return _index_uniquely((path.stem, path) for path in list_files(directory, "mask"))


def index_by_stem(stems_and_paths: Iterable[tuple[str, Path]]) -> FilesByStem:
    """An image with the stem of a data file is its preview, unless it has 16 bits and the data is not .npy."""
    entries = list(stems_and_paths)
    images = _index_uniquely(entry for entry in entries if entry[1].suffix.lower() in IMAGE_SUFFIXES)
    files = images.copy()
    for suffix in (*EXTRA_SUFFIXES["colour"], *EXTRA_SUFFIXES["depth"]):
        for stem, path in _index_uniquely(entry for entry in entries if entry[1].suffix.lower() == suffix).items():
            if stem not in images or suffix == ".npy" or (_is_array(path) and not _is_16_bit_png(images[stem])):
                files[stem] = path
    return files


def _index_uniquely(stems_and_paths: Iterable[tuple[str, Path]]) -> FilesByStem:
    files: FilesByStem = {}
    for stem, path in stems_and_paths:
        if files.setdefault(stem, path) != path:
            raise SaliencyError(f"Both {files[stem]} and {path} could be the image of '{stem}'. Remove one.")
    return files


def _find_standard_files(directory: Path, kind: str) -> FilesByStem:
    if subdirectories := list_subdirectories_of_kind(directory, kind):
        return index_by_stem((path.stem, path) for entry in subdirectories for path in list_files(entry, kind))
    tagged = [(stem, path) for path in list_files(directory, kind) if (stem := _strip_kind(path.stem, kind))]
    # Beside 01.depth.png, a file such as depth_legend.png is not a frame.
    return index_by_stem([entry for entry in tagged if entry[1].stem.lower().endswith(STANDARD_NAMES[kind])] or tagged)


def _find_in_other_subdirectory(directory: Path, kind: str) -> FilesByStem:
    ranks = {entry: _rank_directory(entry.name, kind) for entry in list_subdirectories(directory)}
    for rank in range(len(DIRECTORY_WORDS[kind])):
        matches = [entry for entry in ranks if ranks[entry] == rank and list_files(entry, kind)]
        if len(matches) > 1:
            raise SaliencyError(
                f"Both {matches[0]} and {matches[1]} could contain the {kind} images. "
                f"Rename the correct one to {STANDARD_NAMES[kind][0]}."
            )
        if matches:
            return index_by_stem((path.stem, path) for path in list_files(matches[0], kind))
    return {}


def _rank_directory(name: str, kind: str) -> int | None:
    """The index of the first entry of DIRECTORY_WORDS that `name` has. None if it is not a directory of `kind`."""
    words = re.findall(r"[A-Z]?[a-z]+|[A-Z]+(?![a-z])", name)
    known_word = re.compile("|".join([NEUTRAL_WORDS, *DIRECTORY_WORDS[kind]]), re.IGNORECASE)
    if (kind == "depth" and "depth" not in name.lower()) or not all(map(known_word.fullmatch, words)):
        return None
    ranks = enumerate(DIRECTORY_WORDS[kind])
    return next((rank for rank, pattern in ranks if any(re.fullmatch(pattern, word.lower()) for word in words)), None)


def _has_standard_name(directory: Path, kind: str) -> bool:
    return directory.name.lower() in STANDARD_NAMES[kind]


def _strip_kind(stem: str, kind: str) -> str | None:
    """`stem` without a leading or trailing standard name of `kind`. None if it has neither."""
    word = f"(?:{'|'.join(STANDARD_NAMES[kind])})"
    match = re.fullmatch(rf"(.+)[._-]{word}|{word}(?:[._-]|(?=\d))(.+)", stem, re.IGNORECASE)
    return match and (match[1] or match[2])


def _has_kind(stem: str, kind: str) -> bool:
    name = stem.lower()
    is_other_kind = kind == "colour" and "depth" in name
    return bool(FILE_WORDS[kind].search(name)) and not is_other_kind and not DERIVED_FILE.search(name)


def _is_array(path: Path) -> bool:
    return path.suffix.lower() in EXTRA_SUFFIXES["depth"]


def _is_16_bit_png(path: Path) -> bool:
    with suppress(OSError), path.open("rb") as file:
        header = file.read(25)
        return header.startswith(PNG_START) and header[-1] == 16
    return False
