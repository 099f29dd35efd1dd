"""The terminal. Every message goes to standard error, which leaves standard output to data."""

import sys
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, TypeVar

from .errors import SaliencyError
from .files import redirect_to_null_device

if TYPE_CHECKING:  # rich is imported only to draw, since it would slow every start
    from rich.console import Console, RenderableType
    from rich.progress import Progress

Item = TypeVar("Item")


def print_message(message: str) -> None:
    """A progress bar replaces `sys.stderr` while it is shown, and prints the message above itself."""
    if sys.stderr is None:
        return
    try:
        sys.stderr.write(f"{message}\n")
        sys.stderr.flush()
    except BrokenPipeError:
        redirect_to_null_device(2)  # or the flush at exit would fail again
        sys.exit(1)


def require_standard_output() -> None:
    if sys.stdout is None or sys.stdout.closed:
        raise SaliencyError("Standard output is closed, so the results cannot be printed. Redirect it to a file.")


def print_output(text: object) -> None:
    """Prints a command's result. A reader that has left, as `head` does, is no error."""
    require_standard_output()
    try:
        print(text, flush=True)
    except OSError as error:
        redirect_to_null_device(sys.stdout.fileno())  # or the flush at exit would fail again
        if not isinstance(error, BrokenPipeError):
            raise SaliencyError(f"Cannot write standard output: {error.strerror}. Redirect it elsewhere.") from error


def render_text(table: "RenderableType", width: int = 120) -> str:
    from rich.console import Console

    plain = Console(width=width, color_system=None)
    with plain.capture() as printed:
        plain.print(table)
    return "\n".join(line.rstrip() for line in printed.get().splitlines())


def create_progress(shown: bool = True) -> "Progress":
    """Bars that show on a terminal, and leave nothing behind in it or in a log."""
    from rich import progress

    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
        progress.TimeRemainingColumn(),
    )
    is_hidden = not (shown and _is_terminal())
    return progress.Progress(*columns, console=_get_console(), transient=True, disable=is_hidden, redirect_stdout=False)


def track_progress(items: Iterable[Item], description: str, total: int | None) -> Iterator[Item]:
    if not _is_terminal():
        yield from (item for item in items)  # closing this generator must not close `items`
        return
    with create_progress() as progress:
        task = progress.add_task(description, total=total)
        for item in items:
            yield item
            progress.advance(task)


@contextmanager
def show_spinner(description: str) -> Iterator[None]:
    with create_progress() if _is_terminal() else nullcontext() as progress:
        if progress:
            progress.add_task(description, total=None)
        yield


def _is_terminal() -> bool:
    return sys.stderr is not None and sys.stderr.isatty()


@cache
def _get_console() -> "Console":
    """Without markup, so that file names with brackets are printed unchanged."""
    from rich.console import Console

    return Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)
