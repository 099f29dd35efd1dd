"""The exceptions for failures that the user can fix, and the hints in their messages."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path


class SaliencyError(RuntimeError):
    """An expected failure. Its message gives the cause and the remedy, and the commands print it with no traceback."""


class InputError(SaliencyError, ValueError):
    """An argument has the wrong shape, type or value."""


class LibraryError(SaliencyError, ImportError):
    """A library that the package requires does not load."""


def format_pip_command(arguments: str) -> str:
    """Names this Python, as its environment may not be the active one."""
    python = f'"{sys.executable}"' if " " in sys.executable else sys.executable
    return f"`{python} -m pip {arguments}`"


def format_install_command(extra: str) -> str:
    """Lists the extra's packages: a wheel's user has no project directory, and no index knows the project's name."""
    from importlib.metadata import requires  # it would slow every start

    lines = (line.partition(";") for line in requires("rgbd-saliency") or ())
    packages = " ".join(f'"{package.strip()}"' for package, _, marker in lines if f'extra == "{extra}"' in marker)
    return f"{format_pip_command(f'install {packages}')} (the [{extra}] extra)"


@contextmanager
def require_extra(extra: str, job: str) -> Iterator[None]:
    """Turns a failed import into the command that installs what is missing."""
    try:
        yield
    except ModuleNotFoundError as error:
        raise SaliencyError(f"{job} needs {error.name}. Run {format_install_command(extra)}.") from error


@contextmanager
def add_error_context(first: Path, second: Path) -> Iterator[None]:
    """Names the two files whose contents are incompatible."""
    try:
        yield
    except InputError as error:
        raise SaliencyError(f"{first} and {second}: {error}") from error


def get_opencv_hint(error: ImportError) -> str | None:
    """None unless it is OpenCV that does not load."""
    if error.name != "cv2":
        return None
    return (
        "Run `sudo apt install libgl1 libglib2.0-0 libxcb1`." if ".so." in str(error) else get_opencv_reinstall_hint()
    )


def get_opencv_reinstall_hint() -> str:
    """Both of OpenCV's packages write the same files, so removing one breaks the other."""
    removal, repair = "uninstall opencv-python-headless", "install --force-reinstall --no-deps opencv-python"
    return f"Run {format_pip_command(removal)}, then {format_pip_command(repair)}."


@contextmanager
def require_opencv() -> Iterator[None]:
    try:
        yield
    except ImportError as error:
        raise LibraryError(f"OpenCV does not load ({error}). {get_opencv_hint(error) or ''}") from error
