"""The step between a call's tensors and the library, for the tensors that are not plain.

A method of the backend is written for plain tensors, and view() stops it at any other. It is then
called again with plain ones: those inside wrappers, or resolved copies of lazy views.
"""

import functools
import inspect
from collections.abc import Callable
from typing import Any, TypeVar, cast

from torch import Tensor
from torch.utils import _pytree

from dcclient._operation import RECV, SEND, Kind
from dcclient._refusals import announced
from dcclient.torch._arguments import _dispatcher
from dcclient.torch._arguments._tensors import NotPlainError, is_lazy, is_wrapper, require_storage

_Method = TypeVar("_Method", bound=Callable[..., Any])


def takes_any_tensor(kind: Kind) -> Callable[[_Method], _Method]:
    """For a method whose first argument holds what it writes, unless it is a send.

    Its object has `_conclude()`, which makes one result of several.
    """

    def decorate(method: _Method) -> _Method:
        signature = inspect.signature(method)

        @functools.wraps(method)
        def call(self: Any, *arguments: Any, **keywords: Any) -> Any:
            if keywords:
                arguments = signature.bind(self, *arguments, **keywords).args[1:]
            if _dispatcher.is_traced():
                return _unwrapping(self, call, _Operands(arguments, kind is not SEND))
            try:
                return method(self, *arguments)
            except NotPlainError:
                pass
            operands = _Operands(arguments, kind is not SEND)
            if any(map(is_wrapper, operands.tensors)):
                return _unwrapping(self, call, operands)
            return _resolving(self, method, operands, kind)

        return announced(kind)(cast(_Method, call))

    return decorate


class _Operands:
    """The tensors among a call's arguments, the outputs first."""

    def __init__(self, arguments: tuple[Any, ...], writes: bool) -> None:
        self._leaves, self._structure = _pytree.tree_flatten(arguments)
        self.tensors = [each for each in self._leaves if isinstance(each, Tensor)]
        written = len(_pytree.tree_leaves(arguments[0])) if writes else 0
        self.outputs, self.inputs = self.tensors[:written], self.tensors[written:]

    def arguments_with(self, tensors: list[Tensor]) -> Any:
        remaining = iter(tensors)
        leaves = [next(remaining) if isinstance(each, Tensor) else each for each in self._leaves]
        return _pytree.tree_unflatten(leaves, self._structure)


def _unwrapping(backend: Any, call: Callable[..., Any], operands: _Operands) -> Any:
    """A wrapper may hold one tensor, or several, or like a fake tensor none."""
    works = []

    def call_with(tensors: list[Tensor]) -> None:
        works.append(call(backend, *operands.arguments_with(tensors)))

    _dispatcher.unwrap(operands.outputs, operands.inputs, call_with)
    return backend._conclude(works, operands.outputs, [])


def _resolving(backend: Any, method: Callable[..., Any], operands: _Operands, kind: Kind) -> Any:
    resolved = list(map(_resolved, operands.tensors))
    work = method(backend, *operands.arguments_with(resolved))
    pairs = zip(operands.outputs, resolved, strict=False)
    copies = [(output.detach(), copy) for output, copy in pairs if copy is not output]
    results = operands.outputs or operands.inputs
    return backend._conclude([work], results, copies, has_messages=kind is RECV)


def _resolved(tensor: Tensor) -> Tensor:
    if not is_lazy(tensor):
        return tensor
    require_storage(tensor)  # clone() would crash
    return tensor.detach().clone()
