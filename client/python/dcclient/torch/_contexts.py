"""The process's one context for each device, which all its process groups share."""

import os
import threading

import torch

from dcclient import Context

_contexts: dict[int | None, Context] = {}
_lock = threading.Lock()


def ordinal(device: torch.device) -> int | None:
    """None for the host."""
    if device.type == "cpu":
        return None
    if device.type != "cuda":
        raise ValueError(f'the "dc" backend takes CPU and CUDA tensors, not {device}')
    return torch.cuda.current_device() if device.index is None else device.index


def context(device: int | None) -> Context:
    with _lock:
        if device not in _contexts:
            _contexts[device] = Context(device)
        return _contexts[device]


def release_idle() -> None:
    """Closes the contexts that have no group left, so that a restarted daemon is found again."""
    with _lock:
        for device in [device for device, each in _contexts.items() if not each._groups]:
            _contexts.pop(device).close()


os.register_at_fork(after_in_child=_contexts.clear)
