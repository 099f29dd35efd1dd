"""Jetson diagnostics. There, CUDA and TensorRT come from JetPack and not from pip."""

import re
import sys
from collections.abc import Iterator
from contextlib import suppress
from importlib.util import find_spec
from pathlib import Path

from ...support.errors import format_pip_command
from ...support.findings import Finding

ROOT = Path("/")
JETPACK_HINT = "Install JetPack 6.1 or later, then run `sudo apt install nvidia-jetpack`."


def get_jetson_release() -> str | None:
    """Such as "Jetson Linux 36.4.3". None on any other machine."""
    try:
        text = (ROOT / "etc/nv_tegra_release").read_text()
    except OSError:
        return None
    release = re.search(r"R(\d+).*?REVISION: ([\d.]+)", text)
    return "Jetson Linux" + (f" {release[1]}.{release[2]}" if release else "")


def diagnose_missing_tensorrt() -> Finding:
    """Why this Python does not see the system's TensorRT."""
    pythons = [path.parent.parent.name for path in ROOT.glob("usr/lib/python3.*/dist-packages/tensorrt")]
    if not pythons:
        return Finding("TensorRT", "fault", "JetPack's TensorRT is not installed.", JETPACK_HINT)
    venv_config = Path(sys.prefix) / "pyvenv.cfg"
    if "python{}.{}".format(*sys.version_info) in pythons and venv_config.is_file():
        pip_command = format_pip_command("install -U pip")
        hint = f"Set `include-system-site-packages = true` in {venv_config}, and run {pip_command}."
    else:
        # Ubuntu 22.04's pip would build with the system's old setuptools, whose editable installs cannot be imported.
        hint = (
            f"Recreate the environment: `/usr/bin/{pythons[0]} -m venv --system-site-packages .venv && "
            ".venv/bin/python -m pip install -U pip`."
        )
    return Finding("TensorRT", "fault", f"JetPack has it for {pythons[0]}, but this environment hides it.", hint)


def get_broken_tensorrt_hint(module: str, error: Exception) -> str:
    if "libnvdla_compiler" in str(error):
        return "On JetPack 6, run `sudo apt install nvidia-l4t-dla-compiler`, on the host if this is a container."
    spec = find_spec(module)
    if spec and spec.origin and "site-packages" in Path(spec.origin).parts:  # apt installs into dist-packages
        return f"A copy from pip hides JetPack's. Run `pip uninstall {module}`."
    return JETPACK_HINT


def check_torch(driver_major: int) -> Iterator[Finding]:
    """pip may replace NVIDIA's Jetson build with a generic one. Importing torch to check would take seconds."""
    spec = find_spec("torch")
    with suppress(OSError):
        text = Path(spec.origin).with_name("version.py").read_text() if spec and spec.origin else ""
        cuda = re.search(r"^cuda\b.*= *(?:None|['\"](\d+))", text, re.MULTILINE)
        if cuda and not 0 < int(cuda[1] or 0) <= driver_major:
            detail = "This build cannot use the Jetson's GPU. Streaming does not need it, but training does."
            yield Finding("torch", "warning", detail, "Run `pip uninstall torch`, and install NVIDIA's Jetson build.")
