"""Lower bounds on the time per frame of any pipeline around an engine."""

from collections.abc import Callable
from typing import Any

import warp as wp

from ..engines.contract import Engine
from ..stream.inference.cuda_stream import CudaStream
from ..stream.memory.capture_lock import CAPTURE_LOCK

BYTES_IN, BYTES_OUT = 5, 4  # per pixel: colour and 16-bit depth, then the mask and the overlay


def create_lower_bounds(engine: Engine, size: tuple[int, int]) -> dict[str, Callable[[object], object]]:
    context = engine.create_context()
    if engine.device.is_cpu:
        return {"floor: the engine": lambda _: context.infer(None)}
    pixels, stream = size[0] * size[1], CudaStream(engine.device)
    host: Any = wp.zeros(BYTES_IN * pixels, dtype=wp.uint8, device="cpu", pinned=True)
    device: Any = wp.zeros_like(host, device=engine.device, pinned=False)
    wp.synchronize_device(engine.device)
    context.infer(stream.warp)
    with CAPTURE_LOCK.exclusive():
        graph = stream.capture(context.infer)

    def launch_graph(with_copies: bool, _keep_alive: object = context) -> None:
        with stream:
            if with_copies:
                stream.copy(device.ptr, host.ptr, BYTES_IN * pixels)
            stream.launch(graph)
            if with_copies:
                stream.copy(host.ptr, device.ptr, BYTES_OUT * pixels)
            stream.synchronise()

    return {
        "floor: the engine in a graph": lambda _: launch_graph(False),
        "floor: that and two copies": lambda _: launch_graph(True),
    }
