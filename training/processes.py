"""The device and rank of this process, among those that torchrun started."""

import ctypes
import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

import torch
from torch import distributed

from ..models.network import Network

M_TRIM_THRESHOLD, M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@dataclass(frozen=True)
class Process:
    device: torch.device
    rank: int = 0
    world_size: int = 1

    @property
    def is_leader(self) -> bool:
        """Only the leader validates, reports and writes files."""
        return self.rank == 0

    @property
    def low_precision(self) -> torch.dtype | None:
        """The 16-bit type that this device computes faster than FP32."""
        if self.device.type == "cuda":
            return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16
        return torch.bfloat16 if torch.cpu._is_avx512_bf16_supported() else None

    def move_to_device(self, network: Network) -> Network:
        return network.to(self.device, memory_format=torch.channels_last)  # pyright: ignore[reportCallIssue]

    def create_autocast(self) -> torch.autocast:
        dtype = self.low_precision
        return torch.autocast(
            self.device.type, dtype, enabled=dtype is not None, cache_enabled=False
        )  # for CUDA graphs

    def is_equal_on_all_ranks(self, value: object) -> bool:
        values = [value] * self.world_size
        if self.world_size > 1:
            distributed.all_gather_object(values, value)
        return all(other == value for other in values)


@contextmanager
def join_processes() -> Iterator[Process]:
    device = torch.device("cpu")
    if torch.cuda.is_available():
        device = torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)))
        torch.cuda.set_device(device)
        torch.backends.cudnn.benchmark = True
    elif platform.libc_ver()[0] == "glibc":
        _retain_freed_memory()
    if not distributed.is_torchelastic_launched():
        yield Process(device)
        return
    distributed.init_process_group("nccl" if device.type == "cuda" and distributed.is_nccl_available() else "gloo")
    try:
        yield Process(device, distributed.get_rank(), distributed.get_world_size())
    finally:
        distributed.destroy_process_group()


def _retain_freed_memory() -> None:
    """By default glibc unmaps each large tensor when it is freed, and the page faults take a third of a step."""
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(M_MMAP_MAX, 0)
    mallopt(M_TRIM_THRESHOLD, -1)  # never trim
