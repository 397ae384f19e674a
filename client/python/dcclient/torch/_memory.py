"""Tensors in the daemon's shared memory."""

import weakref
from collections.abc import Sequence

import numpy
import torch

from dcclient import Memory
from dcclient.torch import _contexts


def empty(
    *size: int | Sequence[int],
    dtype: torch.dtype | None = None,
    device: torch.device | str | int | None = None,
) -> torch.Tensor:
    """As torch.empty, in memory that operations use without a copy. It cannot be resized."""
    like = torch.empty(*size, dtype=dtype, device="meta")
    device = torch.get_default_device() if device is None else torch.device(device)
    memory = _contexts.context(_contexts.ordinal(device)).alloc(max(like.nbytes, 1))
    if memory.device is None:
        raw = torch.from_numpy(numpy.asarray(memory))
    else:
        raw = torch.as_tensor(_CudaMemory(memory), device=torch.device("cuda", memory.device))
    return raw.new_empty(0, dtype=like.dtype).set_(raw.untyped_storage(), 0, like.shape)


class _CudaMemory:
    """Frees after the device's kernels, as cudaFree does: the library knows only its own work."""

    def __init__(self, memory: Memory) -> None:
        self.__cuda_array_interface__ = memory.__cuda_array_interface__
        weakref.finalize(self, _outlast_kernels, memory).atexit = False


def _outlast_kernels(memory: Memory) -> None:
    torch.cuda.synchronize(memory.device)
