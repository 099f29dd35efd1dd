"""ONNX Runtime, for the benchmark's baseline."""

import os
from typing import Any

from ..support.errors import require_extra


def load_onnx_runtime(task: str) -> Any:
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    with require_extra("bench", task):
        import onnxruntime

    return onnxruntime
