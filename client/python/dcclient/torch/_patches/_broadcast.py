"""Gives 8-bit floats their type back, so that ranks can compare it.

Newer releases of torch.distributed.broadcast hand every backend such a tensor as uint8, for the
sake of NCCL on older GPUs.
"""

import functools
import threading
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

_pytorchs_own = distributed_c10d.broadcast
_is_disguised = getattr(distributed_c10d, "_is_fp8", None)
_this_thread = threading.local()


@functools.wraps(_pytorchs_own)
def broadcast(tensor: torch.Tensor, *arguments: Any, **keywords: Any) -> Any:
    if not (isinstance(tensor, torch.Tensor) and _is_disguised and _is_disguised(tensor)):
        return _pytorchs_own(tensor, *arguments, **keywords)
    before, _this_thread.given = getattr(_this_thread, "given", None), tensor
    try:
        return _pytorchs_own(tensor, *arguments, **keywords)
    finally:
        _this_thread.given = before


def as_given(tensor: torch.Tensor) -> torch.Tensor:
    """A backend's tensor, with the type that the caller of broadcast() gave."""
    given = getattr(_this_thread, "given", None)
    # A signal handler may broadcast something else meanwhile.
    is_it = given is not None and torch._C._is_alias_of(given, tensor)
    return tensor.view(given.dtype) if given is not None and is_it else tensor


def install() -> None:
    if _is_disguised:
        dist.broadcast = distributed_c10d.broadcast = broadcast
