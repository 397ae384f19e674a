"""Lets DDP read a future of ours without running Python, so that a signal's exception survives.

At the end of backward(), DDP waits for its futures in C++, where no signal handler runs. It then
asks torch._jit_internal._extract_tensors for the tensors in any value that Python has set. A
pending handler would run there, and PyTorch would turn its KeyboardInterrupt or SystemExit into a
RuntimeError. So that function is replaced by one that serves our values with built-ins alone.
"""

import functools
import operator

import torch
from torch import _jit_internal

_extract_tensors = _jit_internal._extract_tensors


class _Extractor(list[torch.Tensor]):
    """`_Extractor() @ value` gives the tensors in the value."""

    def __matmul__(self, value: object) -> object:
        return _extract_tensors(value)


class _Outputs(_Extractor):
    # Python prefers the reflected operator of a subclass. This one joins the two lists.
    __rmatmul__ = list.__add__


def for_future(outputs: list[torch.Tensor]) -> list[torch.Tensor]:
    """Outside backward() it stays a plain list, which PyTorch's tree functions need."""
    return outputs if torch._C._current_graph_task_id() == -1 else _Outputs(outputs)


def install() -> None:
    _jit_internal._extract_tensors = functools.partial(operator.matmul, _Extractor())
