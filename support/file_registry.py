"""The check that no output of a run replaces one of its inputs or another output."""

import os
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from .errors import SaliencyError

URL_SCHEME = re.compile(r"[A-Za-z][A-Za-z0-9+.-]+:")  # one letter is a Windows drive

FileId = tuple[int, int]


@dataclass(frozen=True)
class _Output:
    description: str
    path: Path  # as the user gave it
    resolved_path: Path
    member_name: str | None  # for a directory, the name of a typical file in it

    def matches_member(self, name: str) -> bool:
        return self.member_name is not None and Path(name).suffix.lower() == Path(self.member_name).suffix

    @cached_property
    def replaceable_ids(self) -> set[FileId]:
        """The existing files that writing this output may replace."""
        paths = [self.path]
        if self.member_name and self.path.is_dir():
            paths = [path for path in self.path.iterdir() if self.matches_member(path.name)]
        return {file_id for path in paths if (file_id := _get_file_id(path))}

    def conflicts_with(self, other: "_Output") -> bool:
        """Whether `other` is this output, or lies in it without being a separate file of a directory."""
        if not other.resolved_path.is_relative_to(self.resolved_path):
            return False
        parts = other.resolved_path.relative_to(self.resolved_path).parts
        return not parts or self.member_name is None or self.matches_member(parts[0])


class FileRegistry:
    """The inputs and outputs of one run. Each is compared with all earlier ones, through symbolic and hard links.

    A conflict raises SaliencyError, whether or not overwriting is allowed.
    """

    def __init__(self, input_files: Iterable[str | Path | None] = ()) -> None:
        self._input_files: list[Path] = []
        self._source_predicates: list[Callable[[Path], bool]] = []
        self._outputs: list[_Output] = []
        self.add_inputs(input_files)

    def add_inputs(
        self, input_files: Iterable[str | Path | None], would_read: Callable[[Path], bool] | None = None
    ) -> None:
        """`would_read` tells whether a new file at a resolved path would become part of these inputs."""
        new_files = [Path(path) for path in input_files if path]
        self._input_files += new_files
        self._source_predicates += [would_read] if would_read else []
        for output in self._outputs:
            self._check_against_inputs(output, new_files)

    def add_output(self, path: Path | None, description: str, member_name: str | None = None) -> None:
        """With `member_name`, `path` is a directory that receives files with that name's suffix."""
        if path is not None and not path.is_char_device():  # such as /dev/null, which holds no data
            self._outputs.append(self.check_output(path, description, member_name))

    def check_output(self, path: Path, description: str, member_name: str | None = None) -> _Output:
        """As `add_output`, but without registering the output."""
        validate_output_path(path)
        output = _Output(description, path, Path(os.path.normcase(os.path.realpath(path))), member_name)
        self._check_against_inputs(output, self._input_files)
        for other in self._outputs:
            is_linked = output.replaceable_ids & other.replaceable_ids
            if is_linked or output.conflicts_with(other) or other.conflicts_with(output):
                raise SaliencyError(f"{path} is used by {other.description} and {description}. Give each its own name.")
        return output

    def _check_against_inputs(self, output: _Output, input_files: list[Path]) -> None:
        if output.replaceable_ids:
            for path in input_files:
                if _get_file_id(path) in output.replaceable_ids:
                    raise SaliencyError(
                        f"Writing {output.description} would replace the input {path}. Choose another output path."
                    )
        new_file = Path(os.path.realpath(output.path), output.member_name or "")
        if any(would_read(new_file) for would_read in self._source_predicates):
            raise SaliencyError(
                f"Writing {output.description} would add files to the input in {new_file.parent}. "
                "Choose an output path outside that directory."
            )


def validate_output_path(path: Path) -> None:
    """Rejects a URL or an unexpanded `~`, either of which would create a directory of that name."""
    first_part = path.parts[0] if len(path.parts) > 1 else ""
    if URL_SCHEME.fullmatch(first_part):
        raise SaliencyError(f"An output is a URL ({first_part}//), but only local files are written. Give a file path.")
    if first_part == "~":
        raise SaliencyError(f"The output path {path} starts with an unexpanded ~. Give the home directory in full.")


def _get_file_id(path: Path) -> FileId | None:
    try:
        status = path.stat()
    except OSError:
        return None
    return status.st_dev, status.st_ino
