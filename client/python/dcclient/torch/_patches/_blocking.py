"""Tells the backend that a message comes from send() or recv(), and so is waited for at once.

PyTorch calls a backend in the same way for those as for isend() and irecv().
"""

import functools
import threading
from collections.abc import Callable
from typing import Any

import torch.distributed as dist
from torch.distributed import distributed_c10d

_this_thread = threading.local()


def is_inside() -> bool:
    return getattr(_this_thread, "is_inside", False)


def _marked(pytorchs_own: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(pytorchs_own)
    def call(*arguments: Any, **keywords: Any) -> Any:
        before, _this_thread.is_inside = is_inside(), True
        try:
            return pytorchs_own(*arguments, **keywords)
        finally:
            _this_thread.is_inside = before

    return call


send, recv = _marked(distributed_c10d.send), _marked(distributed_c10d.recv)


def install() -> None:
    dist.send = distributed_c10d.send = send
    dist.recv = distributed_c10d.recv = recv
