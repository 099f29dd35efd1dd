"""Loading of the installed TensorRT: 10.x, 11.x or TensorRT for RTX."""

import importlib
import platform
from collections import deque
from dataclasses import dataclass
from functools import cache
from importlib.util import find_spec
from typing import Any, Literal

import warp as wp

from ...support.errors import SaliencyError, format_install_command
from ..system import jetson
from ..system.gpu import get_driver_version

MODULES = ("tensorrt", "tensorrt_rtx")
MIN_VERSION = (10, 3)


@dataclass(frozen=True)
class TensorRT:
    api: Any
    logger: Any
    errors: deque[str]

    @property
    def is_rtx(self) -> bool:
        return self.api.__name__ == "tensorrt_rtx"

    @property
    def name(self) -> str:
        return f"TensorRT{' for RTX' if self.is_rtx else ''} {self.api.__version__}"

    def create_object(self, class_name: Literal["Builder", "Runtime"]) -> Any:
        """Their constructors raise TypeError, for a null pointer, when CUDA does not initialise."""
        try:
            return getattr(self.api, class_name)(self.logger)
        except TypeError as error:
            package = self.api.__name__.replace("_", "-")
            hint = (
                f"A build for CUDA 13 needs driver 580 or later; on an older driver, install {package}-cu12 instead. "
                'Run `rgbd-saliency doctor` for the exact commands, or pass `engine="cpu"`.'
            )
            raise self.create_error("cannot initialise CUDA", hint) from error

    def create_error(self, cause: str, hint: str) -> SaliencyError:
        """Most calls only return None or False, and leave their reason in the log."""
        reasons = [f"  {self.errors.popleft()}" for _ in range(len(self.errors))]
        return SaliencyError("\n".join([f"{self.name} {cause}. {hint}", *reasons]))


def get_install_hint() -> str:
    return (
        f"Run {format_install_command('tensorrt')}, or for TensorRT for RTX {format_install_command('rtx')}. "
        "On a Jetson, create the environment with `python -m venv --system-site-packages`."
    )


def find_installed_module() -> str | None:
    return next((name for name in MODULES if find_spec(name)), None)


def get_machine_key(gpu: wp.Device | None) -> dict[str, str]:
    """What plans and TensorRT's caches depend on. Without a GPU, TensorRT for RTX builds for several types."""
    return {
        "library": load_tensorrt().name,
        "GPU": f"{gpu.name} (SM {gpu.arch})" if gpu else "none",
        "CUDA driver": str(get_driver_version()[0]) if gpu else "none",
        "platform": f"{platform.system()} {platform.machine()}",
    }


@cache
def load_tensorrt() -> TensorRT:
    """Cached, because TensorRT accepts one logger in a process."""
    module = find_installed_module()
    if module is None:
        raise SaliencyError(f"TensorRT is not installed. {get_install_hint()}")
    try:
        api = importlib.import_module(module)
    except (ImportError, OSError) as error:
        hint = jetson.get_broken_tensorrt_hint(module, error) if jetson.get_jetson_release() else get_install_hint()
        raise SaliencyError(f"{module} is installed but does not load ({error}). {hint}") from error
    if module == "tensorrt" and tuple(map(int, api.__version__.split(".")[:2])) < MIN_VERSION:
        raise SaliencyError(f"TensorRT {api.__version__} is too old. Install 10.3 or later (JetPack 6.1 on a Jetson).")
    errors: deque[str] = deque(maxlen=5)

    class Logger(api.ILogger):
        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(api.ILogger.Severity.ERROR):
                errors.append(message)

    logger = Logger()
    if module == "tensorrt":
        # The parser registers the plugins that it needs, but nothing does so in a process that only loads a plan.
        api.init_libnvinfer_plugins(logger, "")
    return TensorRT(api, logger, errors)
