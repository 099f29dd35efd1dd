"""The files that make up a bag: one file, the parts that metadata.yaml lists, or the numbered parts of a directory."""

import mimetypes
import re
from collections import defaultdict
from pathlib import Path, PurePath
from typing import NamedTuple

from ....calibration.files.documents import parse_fields, read_text
from ....support.errors import SaliencyError

CONTAINER_SUFFIXES, ZSTD_SUFFIXES = (".bag", ".db3", ".mcap"), (".zstd", ".zst")
SQLITE_JOURNALS = ("-wal", "-journal")
METADATA_NAME, MAX_METADATA_BYTES = "metadata.yaml", 10_000_000
# `rosbag reindex` and `rosbag compress` keep a backup as NAME.orig.bag.
EXTENSION_PATTERN = r"(?<!\.orig)\.(?P<container>bag|db3|mcap)(?:\.active|\.zstd?)?"
ROSBAG2_TIMESTAMP = r"_\d{4}_\d\d_\d\d-\d\d_\d\d_\d\d"
ROSBAG1_TIMESTAMP = r"_?\d{4}(?:-\d\d){5}"


class _PartName(NamedTuple):
    """Parts of one recording differ only in `part_index`."""

    prefix: str
    container: str
    part_index: int


class DatabaseInUseError(SaliencyError):
    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is still being recorded, or is open in another program. Stop that program first.")


def get_container_suffix(part: Path) -> str:
    return (part.with_suffix("") if is_zstd_file(part) else part).suffix.lower()


def is_zstd_file(path: Path) -> bool:
    return path.suffix.lower() in ZSTD_SUFFIXES


def is_bag_directory(directory: Path) -> bool:
    """An image directory that also contains a recording is not a bag, unless the recording has rosbag2's file names."""
    if not (recordings := _group_parts(directory)):
        return False
    if any(container != "bag" and _is_directory_prefix(prefix, directory) for prefix, container in recordings):
        return True
    return (directory / METADATA_NAME).exists() or not any(
        path.is_dir() or (mimetypes.guess_type(path.name)[0] or "").startswith("image/") for path in directory.iterdir()
    )


def find_parts(path: Path) -> list[Path]:
    """Returns the files of the bag at `path`, in recording order."""
    if not path.exists():
        raise SaliencyError(f"{path} does not exist. Check the path.")
    if not path.is_dir():
        return [path]
    if not (recordings := _group_parts(path)):
        raise SaliencyError(
            f"{path} is a directory, but not a ROS 2 bag or a split ROS 1 bag. Pass a file that ends in "
            f"{', '.join(CONTAINER_SUFFIXES)}, or pass an image directory as `images`."
        )
    if (path / METADATA_NAME).exists() and any(container != "bag" for _, container in recordings):
        return _read_listed_parts(path / METADATA_NAME)  # a killed recorder writes no metadata.yaml
    matches = [parts for (prefix, _), parts in recordings.items() if _is_directory_prefix(prefix, path)]
    parts, *others = matches or recordings.values()
    if others or len(dict(parts)) < len(parts):
        names = sorted(part.name for recording in (parts, *others) for _, part in recording)
        raise SaliencyError(
            f"{path} contains several recordings: {', '.join(names[:6])}{', ...' * (len(names) > 6)}. "
            "Pass the path of one file, or move the parts of one recording into a separate directory."
        )
    return [part for _, part in sorted(parts)]


def list_input_files(path: Path, parts: list[Path]) -> list[Path]:
    auxiliary_files = [*_list_sqlite_files(parts), path / METADATA_NAME]
    return list(dict.fromkeys([*parts, *(file for file in auxiliary_files if file.exists())]))


def is_potential_input(new_file: Path, path: Path, parts: list[Path]) -> bool:
    """Whether a reader of the bag at `path` would read `new_file`, which is a resolved path."""
    if new_file.parent == path.resolve() and (new_file.name == METADATA_NAME or _parse_part_name(new_file.name, "")):
        return True
    return new_file in _list_sqlite_files(parts)


def list_database_paths(part: Path) -> list[Path]:
    """The paths that a journal may be named after: SQLite resolves symlinks, but data stores link each file."""
    return [part.resolve(), part.parent.resolve() / part.name]


def list_auxiliary_files(database: Path) -> list[Path]:
    """The journals and the shared-memory file that SQLite may create beside `database`."""
    return [Path(f"{database}{suffix}") for suffix in (*SQLITE_JOURNALS, "-shm")]


def _list_sqlite_files(parts: list[Path]) -> list[Path]:
    databases = [path for part in parts if part.suffix.lower() == ".db3" for path in list_database_paths(part)]
    return [path for database in databases for path in list_auxiliary_files(database)]


def _is_directory_prefix(prefix: str, directory: Path) -> bool:
    """rosbag2 names its files after their directory, and newer releases omit the directory's timestamp."""
    name = directory.resolve().name
    return prefix in (name, re.sub(f"{ROSBAG2_TIMESTAMP}$", "", name))


def _parse_part_name(name: str, directory_name: str) -> _PartName | None:
    patterns = (
        rf"(?P<prefix>{re.escape(directory_name)})(?:_(?P<index>\d+))?",
        rf"(?P<index>\d+)_(?P<prefix>.+){ROSBAG2_TIMESTAMP}",
        rf"(?P<prefix>.*?)(?:{ROSBAG1_TIMESTAMP})?(?:_(?P<index>\d+))?",
    )
    for pattern in patterns:
        if match := re.fullmatch(rf"(?!\.){pattern}{EXTENSION_PATTERN}", name, re.IGNORECASE):
            return _PartName(match["prefix"], match["container"].lower(), int(match["index"] or 0))
    return None


def _group_parts(directory: Path) -> dict[tuple[str, str], list[tuple[int, Path]]]:
    """Groups (index, path) pairs by prefix and container. An uncompressed file replaces its compressed copy."""
    recordings, directory_name = defaultdict(list), directory.resolve().name
    for path in directory.iterdir():
        name = _parse_part_name(path.name, directory_name)
        if name and not path.is_dir() and not (is_zstd_file(path) and path.with_suffix("").exists()):
            recordings[name.prefix, name.container].append((name.part_index, path))
    return recordings


def _read_listed_parts(metadata: Path) -> list[Path]:
    try:
        fields = parse_fields(read_text(metadata, MAX_METADATA_BYTES))
        names = fields["rosbag2_bagfile_information"]["relative_file_paths"]
        if not (isinstance(names, list) and names):
            raise ValueError(f"relative_file_paths is {names!r}")
        parts = [metadata.parent / PurePath(name).name for name in names]
    except (ValueError, KeyError, TypeError) as error:
        raise SaliencyError(
            f"{metadata} lists no files ({' '.join(str(error).split())[:200]}). Repair it with `ros2 bag reindex`."
        ) from error
    if missing := [part for part in parts if not part.is_file()]:
        raise SaliencyError(f"{metadata} lists {missing[0].name}, which is missing. Copy the entire directory again.")
    return parts
