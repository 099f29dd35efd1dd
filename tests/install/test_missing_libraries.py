"""A library is taken away by putting an empty file of its name first on the loader's path."""

import builtins
import os
import re
import subprocess
import sys

import pytest

from rgbd_saliency.stream.sources.realsense.sdk import load_sdk
from rgbd_saliency.support.errors import SaliencyError, format_install_command

pytestmark = pytest.mark.integration
on_linux = pytest.mark.skipif(sys.platform != "linux", reason="names Debian's packages")


@pytest.fixture
def without(tmp_path):
    def without(library, *arguments):
        (tmp_path / library).touch()
        environment = {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}
        command = [sys.executable, *arguments]
        done = subprocess.run(command, env=environment, cwd=tmp_path, capture_output=True, text=True, timeout=300)
        assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
        return re.findall(r"`sudo apt install (.*?)`", done.stdout + done.stderr)[0].split()

    return without


def tool(*arguments):
    return "-c", "from rgbd_saliency.cli.main import main; main()", *arguments


def importing(name):
    return "-c", f"try: import rgbd_saliency.{name}\nexcept ImportError as error: raise SystemExit(error)"


@on_linux
@pytest.mark.parametrize(
    ("library", "package", "arguments"),
    [
        ("libGL.so.1", "libgl1", tool("doctor")),
        ("libxcb.so.1", "libxcb1", tool("stream", "--camera=demo")),
        ("libglib-2.0.so.0", "libglib2.0-0", importing("stream")),
        ("libudev.so.1", "libudev1", tool("devices")),
    ],
)
def test_missing_system_library_error_names_its_package(library, package, arguments, without):
    assert package in without(library, *arguments)


@pytest.mark.parametrize(("symbol", "expected"), [("GLIBC_2.38", "glibc 2.34"), ("GLIBCXX_3.4.30", "newer libstdc")])
def test_load_sdk_names_an_outdated_system_library(symbol, expected, monkeypatch):
    def fail_import(*_):
        raise ImportError(f"version `{symbol}' not found (required by pyrealsense2.so)")

    with pytest.raises(SaliencyError, match=expected), monkeypatch.context() as patch:
        patch.setattr(builtins, "__import__", fail_import)
        load_sdk()


def test_install_command_lists_packages_of_extra():
    assert re.fullmatch(
        r'`.*python.* -m pip install "onnxruntime>=[\d.]+" "scipy>=[\d.]+"` \(the \[bench\] extra\)',
        format_install_command("bench"),
    )


def test_partially_removed_opencv_error_gives_reinstall_command(tmp_path):
    (tmp_path / "cv2.py").touch()
    done = subprocess.run([sys.executable, *tool("devices")], cwd=tmp_path, capture_output=True, text=True)
    assert (done.returncode, "--force-reinstall" in done.stderr, "Traceback" in done.stderr) == (1, True, False)
