"""The NVIDIA GPU that engines are built for and run on."""

import warp as wp

from ...support import warp_launch  # noqa: F401  starts Warp without its banner

CUDA_13_DRIVER = (13, 0)
WARP_PIN = '`pip install "warp-lang<1.18"`'


def find_gpu() -> wp.Device | None:
    """The first GPU that CUDA enumerates. CUDA_VISIBLE_DEVICES selects another."""
    return wp.get_device("cuda:0") if wp.is_cuda_available() else None


def get_driver_version() -> tuple[int, int]:
    """The newest CUDA that the driver supports, or zeros with no driver."""
    return wp.get_cuda_driver_version() or (0, 0)


def is_driver_too_old() -> bool:
    return (0, 0) < get_driver_version() < CUDA_13_DRIVER <= (wp.get_cuda_toolkit_version() or (0, 0))


def explain_missing_gpu() -> str:
    if is_driver_too_old():
        return f"the NVIDIA driver is older than 580 (update it, or run {WARP_PIN})"
    return "no NVIDIA GPU was found"
