"""What this backend asks of PyTorch's dispatcher, all through torch.library."""

import functools
import itertools
import weakref
from collections.abc import Callable
from typing import Any

import torch
import torch.distributed as dist
from torch import Tensor
from torch._C import DispatchKey, _get_dispatch_mode, _is_tracing, _len_torch_dispatch_stack
from torch.utils import _pytree

_TRACING_MODES = (torch._C._TorchDispatchModeKey.PROXY, torch._C._TorchDispatchModeKey.FAKE)
_LAZY_KEYS = (DispatchKey.Conjugate, DispatchKey.Negative)


def _lasting_library(namespace: str, kind: str) -> torch.library.Library:
    """PyTorch would remove its kernels at exit, before the earliest exit handlers have run."""
    library = torch.library.Library(namespace, kind)
    for reference in weakref.getweakrefs(library):
        if isinstance(finalizer := reference.__callback__, weakref.finalize):
            finalizer.atexit = False
    return library


_ours = _lasting_library("dcclient", "DEF")  # DeepSpeed's compiler has "dc"
_c10d = _lasting_library("c10d", "IMPL")
_tickets = itertools.count()
_receivers: dict[int, Callable[[list[Tensor]], None]] = {}


def is_traced() -> bool:
    """Whether a graph is being recorded or results are faked, which takes the dispatcher."""
    if _len_torch_dispatch_stack() and any(map(_get_dispatch_mode, _TRACING_MODES)):
        return True
    return _is_tracing()


def unwrap(
    outputs: list[Tensor], inputs: list[Tensor], receive: Callable[[list[Tensor]], None]
) -> None:
    """Has wrappers open themselves, as they do for any operator, and passes on what is inside.

    Before 2.14 a ProcessGroup in Python is called without the dispatcher, which would have done so.
    """
    if _is_tracing():
        raise RuntimeError("torch.jit.trace cannot record a collective")
    ticket = next(_tickets)
    _receivers[ticket] = receive
    try:
        torch.ops.dcclient.collective(outputs, inputs, ticket)
    finally:
        del _receivers[ticket]


def _arrive(outputs: list[Tensor], inputs: list[Tensor], ticket: int) -> None:
    if ticket not in _receivers:
        raise RuntimeError(
            'before PyTorch 2.14, a traced graph cannot replay a collective of the "dc" backend. '
            "Trace a functional collective instead"
        )
    _receivers[ticket](outputs + inputs)


_ours.define("collective(Tensor(a!)[] outputs, Tensor[] inputs, int ticket) -> ()")
_ours.impl("collective", _arrive, "CompositeExplicitAutograd")
torch.library.register_fake("dcclient::collective", lambda *_: None, lib=_ours)
for _key in (DispatchKey.Autograd, *_LAZY_KEYS):
    _ours.impl("collective", torch.library.fallthrough_kernel, _key.name)


def backend_of(group: object, device: torch.device) -> Any:
    """None if it has none for that device. A group that is written in Python may have none."""
    if isinstance(group, dist.ProcessGroup) and torch.device(device.type) in group._device_types:
        return group._get_backend(device)
    return None


def keep_lazy_views(backend: type) -> None:
    """Lets conjugated and negated views through to that class of Backend.

    c10d's operators do not declare what they write. So the dispatcher would hand over a resolved
    copy of such an output, and the result would be lost with it.
    """
    for name in torch._C._dispatch_get_all_op_names():
        if name.startswith("c10d::"):
            packet, _, overload = name.removeprefix("c10d::").partition(".")
            operator = getattr(getattr(torch.ops.c10d, packet), overload or "default")
            for key in _LAZY_KEYS:
                if not torch._C._dispatch_has_kernel_for_dispatch_key(name, key):
                    kernel = functools.partial(_pass_lazy_views, backend, operator, key)
                    _c10d.impl(operator, kernel, key.name, with_keyset=True)


def _pass_lazy_views(
    backend: type, operator: Any, key: DispatchKey, keys: Any, *arguments: Any
) -> Any:
    leaves = _pytree.tree_leaves(arguments)
    device = next(each.device for each in leaves if isinstance(each, Tensor))
    groups = [dist.ProcessGroup.unbox(each) for each in leaves if _is_process_group(each)]
    if not any(isinstance(backend_of(group, device), backend) for group in groups):
        # Other backends get what they always have.
        resolve = Tensor.resolve_conj if key == DispatchKey.Conjugate else Tensor.resolve_neg
        arguments = _pytree.tree_map_only(Tensor, resolve, arguments)
    return operator.redispatch(keys.remove(key), *arguments)


def _is_process_group(argument: object) -> bool:
    return isinstance(argument, torch.ScriptObject) and argument._type().name() == "ProcessGroup"
