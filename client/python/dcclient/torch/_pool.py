"""PyTorch's caching allocator over dc_alloc."""

from __future__ import annotations

import functools
import threading
from typing import Any

import torch

from dcclient._library import PATH
from dcclient.torch import _contexts

_own_pools: dict[int, torch.cuda.MemPool] = {}
_own_lock = threading.RLock()  # PyTorch lets one thread at a time allocate from a pool


def memory_pool(device: torch.device | str | int | None = None) -> torch.cuda.MemPool:
    """A new pool for torch.cuda.use_mem_pool(), whose tensors operations use in place.

    The default is the current CUDA device. It may be made before init_process_group(), and its
    tensors outlive destroy_process_group().
    """
    ordinal = _cuda_ordinal(device)
    hooks = allocator(ordinal)
    with torch.cuda.device(ordinal):  # a pool belongs to the device that is current at its making
        return torch.cuda.MemPool(hooks)


def allocator(device: torch.device | str | int | None) -> Any:
    """What torch.cuda.MemPool takes."""
    if not is_available():
        raise ValueError(
            "a memory pool takes PyTorch's native allocator, but PYTORCH_CUDA_ALLOC_CONF chooses "
            f"{torch.cuda.get_allocator_backend()}"
        )
    _contexts.attach_allocator(_cuda_ordinal(device))
    return _hooks()


def is_available() -> bool:
    return bool(torch.cuda.get_allocator_backend() == "native")


def empty(size: int, dtype: torch.dtype, device: torch.device) -> torch.Tensor:
    """From a pool of the backend's own, for the buffers that FSDP and DDP ask it for."""
    ordinal = _cuda_ordinal(device)
    with _own_lock:
        if ordinal not in _own_pools:
            _own_pools[ordinal] = memory_pool(ordinal)
        with torch.cuda.use_mem_pool(_own_pools[ordinal], ordinal):
            return torch.empty(size, dtype=dtype, device=torch.device("cuda", ordinal))


@functools.cache
def _hooks() -> Any:
    """C functions, since PyTorch calls them under a lock that a holder of the GIL may wait for."""
    names = "dc_allocator_alloc", "dc_allocator_free"
    return torch.cuda.memory.CUDAPluggableAllocator(PATH, *names).allocator()


def _cuda_ordinal(device: torch.device | str | int | None) -> int:
    if isinstance(device, int):
        return device
    ordinal = _contexts.ordinal(torch.device("cuda" if device is None else device))
    if ordinal is None:
        raise ValueError("a memory pool is for a CUDA device; on the CPU, use dcclient.torch.empty")
    return ordinal
