"""A function of tensors as one CUDA graph.

Augmentation and these networks have so many small kernels that launching them takes longer than running them.
"""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

WARM_UP_CALLS = 3  # cuDNN's choice of kernels and the optimiser's initial state must precede the capture


class CudaGraphFunction:
    """Each call has the effects of one call of `function`, which must not synchronise. Input shapes must not change."""

    def __init__(self, function: Callable[..., Sequence[Tensor]], device: torch.device) -> None:
        self._function, self._device = function, device
        self._stream = torch.cuda.Stream(device)
        self._graph = torch.cuda.CUDAGraph()
        self._inputs: list[Tensor] = []
        self._call_count = 0

    def __call__(self, *inputs: Tensor) -> Sequence[Tensor]:
        self._inputs = self._inputs or [torch.empty_like(tensor, device=self._device) for tensor in inputs]
        for target, tensor in zip(self._inputs, inputs, strict=True):
            target.copy_(tensor, non_blocking=True)
        self._call_count += 1
        if self._call_count <= WARM_UP_CALLS:
            self._stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(self._stream):
                outputs = self._function(*self._inputs)
            self._stream.synchronize()
            return outputs
        if self._call_count == WARM_UP_CALLS + 1:
            # The loader pins memory on another thread, which would invalidate a capture in the default mode.
            with torch.cuda.graph(self._graph, stream=self._stream, capture_error_mode="thread_local"):
                self._outputs = self._function(*self._inputs)
        self._graph.replay()
        return [output.clone() for output in self._outputs]
