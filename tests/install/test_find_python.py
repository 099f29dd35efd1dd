"""How `make` chooses an interpreter when the default one is too new."""

import shutil
import subprocess
import sys

import pytest

pytestmark = [pytest.mark.integration, pytest.mark.skipif(sys.platform == "win32", reason="needs a POSIX shell")]


@pytest.fixture
def add_python(tmp_path):
    """Adds an interpreter that reports a version to the search path of `find_python`."""

    def add_python(name, minor):
        program = f"import sys; sys.version_info = (3, {minor}, 0); sys.executable = '{name}'; exec(sys.argv[2])"
        (tmp_path / name).write_text(f'#!/bin/sh\nexec "{sys.executable}" -c "{program}" "$@"\n')
        (tmp_path / name).chmod(0o755)

    return add_python


@pytest.fixture
def find_python(root, tmp_path):
    for name in ("cat", "seq"):
        (tmp_path / name).symlink_to(shutil.which(name))

    def find_python(*arguments):
        command = [shutil.which("sh"), root / "scripts/find_python.sh", *arguments]
        return subprocess.run(command, env={"PATH": str(tmp_path)}, capture_output=True, text=True)

    return find_python


@pytest.mark.parametrize(
    ("minors", "expected"),
    [
        ({"python3": 15, "python3.14": 14, "python3.12": 12}, "python3.14"),
        ({"python3": 10, "python3.12": 12}, "python3"),
        ({"python3": 15, "python3.10": 10, "python3.12": 12}, "python3.12"),
    ],
)
def test_find_python_selects_a_supported_interpreter(minors, expected, add_python, find_python):
    for name, minor in minors.items():
        add_python(name, minor)
    process = find_python()
    assert (process.returncode, process.stdout) == (0, f"{expected}\n")


@pytest.mark.parametrize("minor", [9, 15])
def test_find_python_prints_install_commands_if_none_is_supported(minor, add_python, find_python):
    add_python("python3", minor)
    process = find_python()
    assert (process.returncode, process.stdout) == (1, "")
    assert "uv python install 3.14" in process.stderr


def test_find_python_rejects_an_unsupported_explicit_interpreter(add_python, find_python):
    add_python("python3", 15)
    add_python("python3.14", 14)
    process = find_python("python3")
    assert process.returncode == 1
    assert "python3 is not Python 3.10 to 3.14" in process.stderr
