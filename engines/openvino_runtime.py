"""OpenVINO, imported without telemetry or its model converter, and what it reports about the CPU."""

import importlib
import os
import sys
from typing import Any

import numpy as np

CONVERTER_MODULE = "openvino.tools.ovc"


def _convert_model(*arguments: Any, **options: Any) -> Any:
    return importlib.import_module(CONVERTER_MODULE).convert_model(*arguments, **options)


os.environ["OPENVINO_TELEMETRY_OPTOUT"] = "1"  # the converter sends telemetry otherwise
if "openvino" not in sys.modules:
    # The converter takes over half of the import time, and OpenVINO omits it if its import fails.
    sys.modules[CONVERTER_MODULE] = None  # pyright: ignore[reportArgumentType]
    try:
        vars(importlib.import_module("openvino"))["convert_model"] = _convert_model  # the user's code may call it
    finally:
        del sys.modules[CONVERTER_MODULE]

import openvino as ov  # noqa: E402

# A singleton. Each Core installs a signal stack on its thread, and frees it when destroyed. Unless they are destroyed
# in reverse order and on that thread, the next SIGINT is handled on freed memory.
CORE = ov.Core()


def is_x86() -> bool:
    return CORE.get_property("CPU", "DEVICE_ARCHITECTURE") == "intel64"


def get_native_type_name() -> str:
    """The floating-point type in which the CPU computes by default: "f32", "bf16" or "f16"."""
    return CORE.get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()


def is_int8_preferred() -> bool:
    """Whether the CPU has INT8 kernels and no 16-bit type, which would give a similar speed-up more accurately."""
    return is_x86() and get_native_type_name() == "f32"


def describe_compilation_target() -> tuple[object, ...]:
    """What a compiled model depends on. The name of a virtual CPU does not determine its instruction sets."""
    instruction_sets = np.show_config(mode="dicts")["SIMD Extensions"].get("found")
    return ov.__version__, CORE.get_property("CPU", "FULL_DEVICE_NAME"), get_native_type_name(), instruction_sets
