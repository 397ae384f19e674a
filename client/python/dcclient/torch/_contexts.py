"""The process's one context for each device, which all its process groups share."""

import os
import threading

import torch

from dcclient import Context, DaemonError
from dcclient._library import check, lib
from dcclient._memory import Connection

_contexts: dict[int | None, Context] = {}
# The contexts that memory pools draw on. PyTorch may hold their memory until the process ends, so
# their connections are never let go.
_pooled: dict[Context, Connection | None] = {}
_lock = threading.RLock()  # a signal handler may come in


def ordinal(device: torch.device) -> int | None:
    """None for the host."""
    if device.type == "cpu":
        return None
    if device.type != "cuda":
        raise ValueError(f'the "dc" backend takes CPU and CUDA tensors, not {device}')
    return torch.cuda.current_device() if device.index is None else device.index


def context(device: int | None) -> Context:
    with _lock:
        return _find_or_open(device)


def attach_allocator(device: int) -> None:
    """From now on, the device's context is also the one that its memory pools draw on."""
    with _lock:
        _attach(_find_or_open(device))


def release_idle() -> None:
    """Closes the contexts that have no group left, so that a restarted daemon is found again."""
    with _lock:
        for device, each in list(_contexts.items()):
            if not each._groups and each not in _pooled:
                _contexts.pop(device, each).close()


def _find_or_open(device: int | None) -> Context:
    found = _contexts.get(device)
    if found is None:
        _contexts[device] = Context(device)
    elif found in _pooled and not found._groups:
        # It has stayed open for the pools' sake, which is of no use once its daemon has gone.
        try:
            _attach(found)
        except DaemonError:
            _contexts[device] = _attach(Context(device))
            found.close()
    return _contexts[device]


def _attach(context: Context) -> Context:
    check(lib.dc_allocator_attach(context._handle))
    _pooled[context] = context._connection
    return context


os.register_at_fork(after_in_child=_contexts.clear)
