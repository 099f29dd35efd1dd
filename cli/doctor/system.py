"""`doctor`'s checks of the driver, TensorRT and the cache."""

import os
from collections.abc import Iterator
from contextlib import suppress
from importlib.metadata import PackageNotFoundError, distribution
from pathlib import Path

from ...engines import cache
from ...engines.system import jetson
from ...engines.system.gpu import CUDA_13_DRIVER, WARP_PIN, find_gpu, get_driver_version, is_driver_too_old
from ...engines.tensorrt.library import find_installed_module, get_install_hint, load_tensorrt
from ...support.errors import SaliencyError
from ...support.findings import Finding

ROOT = Path("/")
NVIDIA, DISPLAY_CLASS = "0x10de", "0x03"


def check_driver() -> Iterator[Finding]:
    gpu, board = find_gpu(), jetson.get_jetson_release()
    if gpu is not None:
        cuda = "CUDA {}.{}".format(*get_driver_version())
        properties = gpu.name, f"SM {gpu.arch}", f"{gpu.total_memory / 2**30:.0f} GiB", cuda, board
        yield Finding("driver", "ok", ", ".join(filter(None, properties)))
        if board:
            yield from jetson.check_torch(get_driver_version()[0])
    elif (hidden := os.environ.get("CUDA_VISIBLE_DEVICES")) in ("", "-1"):
        yield Finding("driver", "note", f"CUDA_VISIBLE_DEVICES='{hidden}' hides every GPU.", "Unset it to use one.")
    elif board or any(get_driver_version()) or _has_nvidia_card():
        # Without TensorRT, this GPU is not needed.
        yield Finding(
            "driver", "fault" if board or find_installed_module() else "warning", *_diagnose_unusable_gpu(bool(board))
        )
    else:
        yield Finding("driver", "note", "There is no NVIDIA GPU, so the CPU engine is used.")


def check_tensorrt() -> Iterator[Finding]:
    module, gpu, board = find_installed_module(), find_gpu(), jetson.get_jetson_release()
    if module is None:
        if board:
            yield jetson.diagnose_missing_tensorrt()
        elif gpu is not None:
            yield Finding("TensorRT", "warning", f"Not installed, so {gpu.name} is not used.", get_install_hint())
        else:
            yield Finding("TensorRT", "note", "Not installed, and not needed without a GPU.")
        return
    package = module.replace("_", "-")
    if gpu is not None and get_driver_version() < CUDA_13_DRIVER and _is_installed(f"{package}-cu13"):
        removal = f"pip uninstall {package} {package}-cu13 {package}-cu13-libs {package}-cu13-bindings"
        hint = f"Run `{removal}`." if board else f"Update the driver, or run `{removal} && pip install {package}-cu12`."
        yield Finding("TensorRT", "fault", "It is built for CUDA 13, which needs driver 580 or later.", hint)
        return
    try:
        name = load_tensorrt().name
    except SaliencyError as error:
        yield Finding("TensorRT", "fault" if gpu or board else "warning", str(error))
    else:
        yield Finding("TensorRT", "ok", name)


def check_cache() -> Iterator[Finding]:
    try:
        cache.require_writable(directory := cache.get_trusted_directory())
    except SaliencyError as error:
        yield Finding("cache", "warning", "Nothing new is cached, so starts may be slow.", str(error))
    else:
        yield Finding("cache", "ok", str(directory))


def _diagnose_unusable_gpu(is_jetson: bool) -> tuple[str, str]:
    if is_driver_too_old():
        hint = f"Run {WARP_PIN}." if is_jetson else f"Update the driver to 580 or later, or run {WARP_PIN}."
        return "The driver has CUDA {}.{}, and this Warp needs CUDA 13.".format(*get_driver_version()), hint
    nodes = [node for pattern in ("nvidiactl", "nvidia[0-9]*", "nvmap") for node in (ROOT / "dev").glob(pattern)]
    if inaccessible := [node for node in nodes if not os.access(node, os.R_OK | os.W_OK)]:
        return f"You may not open {inaccessible[0]}.", "Run `sudo usermod -aG video,render $USER`, and log in again."
    if not nodes and any((ROOT / mark).exists() for mark in (".dockerenv", "run/.containerenv")):
        option = "--runtime nvidia" if is_jetson else "--gpus all"
        return "This container has not been given the GPU.", f"Start it with `{option}`."
    if not any(get_driver_version()):
        hint = "Install driver 580 or later (on Ubuntu, `sudo ubuntu-drivers install`), and restart."
        return "There is an NVIDIA GPU, but no driver answers.", jetson.JETPACK_HINT if is_jetson else hint
    if (visible_devices := os.environ.get("CUDA_VISIBLE_DEVICES")) is not None:
        return (
            f"CUDA shows no GPU under CUDA_VISIBLE_DEVICES='{visible_devices}'.",
            "Unset it, or choose from `nvidia-smi -L`.",
        )
    return "The driver is installed, but CUDA shows no GPU.", "Restart if it was just updated, then try `nvidia-smi`."


def _has_nvidia_card() -> bool:
    for device in (ROOT / "sys/bus/pci/devices").glob("*"):
        with suppress(OSError):
            vendor, device_class = ((device / name).read_text() for name in ("vendor", "class"))
            if vendor.startswith(NVIDIA) and device_class.startswith(DISPLAY_CLASS):
                return True
    return False


def _is_installed(package: str) -> bool:
    try:
        distribution(package)
    except PackageNotFoundError:
        return False
    return True
