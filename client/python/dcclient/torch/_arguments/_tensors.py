"""PyTorch's tensors in the library's terms. Every tensor that the library sees has passed here."""

import functools
import operator
import re
from collections.abc import Iterable, Iterator

import torch
from torch import Tensor
from torch._C import DispatchKey, _dispatch_keys

from dcclient._library import Handle, c_text
from dcclient._views import HOST, TYPES, View
from dcclient.errors import InvalidError

_TYPES = {getattr(torch, name): code for name, code in TYPES.items() if hasattr(torch, name)}
_STAND_INS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
_WRAPPERS = (
    DispatchKey.Python,
    DispatchKey.Functionalize,
    DispatchKey.FuncTorchBatched,
    DispatchKey.FuncTorchGradWrapper,
    DispatchKey.ZeroTensor,
)

# The sets of dispatch keys that plain tensors have been seen with. Those keys say all that makes a
# tensor more than its address, so one look-up replaces a dozen questions.
_plain_keys: set[int] = set()


class NotPlainError(InvalidError):
    """A tensor's elements are not simply what lies at its address. See _operands.py."""


def is_wrapper(tensor: Tensor) -> bool:
    """Whether only PyTorch's dispatcher can find its elements, if it has any."""
    keys = _dispatch_keys(tensor)
    return any(map(keys.has, _WRAPPERS)) or keys.has(DispatchKey.Meta)


def is_lazy(tensor: Tensor) -> bool:
    """Whether its memory holds its elements conjugated or negated."""
    return tensor.is_conj() or tensor.is_neg()


def require_plain(tensor: Tensor) -> None:
    keys = _dispatch_keys(tensor).raw_repr()
    if keys in _plain_keys:
        return
    if is_wrapper(tensor):
        raise NotPlainError(
            f"a {type(tensor).__name__} on {tensor.device} has no memory of its own"
        )
    if tensor.is_nested or tensor.layout is not torch.strided:
        layout = "nested ones" if tensor.is_nested else tensor.layout
        raise InvalidError(f'this operation of the "dc" backend takes dense tensors, not {layout}')
    if not (tensor.is_cpu or tensor.is_cuda):
        raise InvalidError(f'the "dc" backend takes CPU and CUDA tensors, not {tensor.device}')
    if tensor.is_quantized:
        raise InvalidError("a quantized tensor's scale would be lost; give its int_repr()")
    if is_lazy(tensor):
        raise NotPlainError("call resolve_conj() and resolve_neg() on the tensor first")
    _plain_keys.add(keys)


def require_storage(tensor: Tensor) -> None:
    start, end = extent(tensor)
    storage = tensor.untyped_storage()
    if end > start and end > storage.data_ptr() + storage.nbytes():
        raise InvalidError(
            f"a tensor of shape {list(tensor.shape)} has a storage of only {storage.nbytes()} "
            "bytes, as after untyped_storage().resize_(0)"
        )


def view(tensor: Tensor) -> View:
    """For moving elements: a type that the library lacks travels as an integer of its size.

    A complex element is two real ones, which is also how PyTorch hands it to a backend.
    """
    require_plain(tensor)
    # A tensor of our own, since the caller's lets go of its memory with `.data =` or set_(), and
    # its class may override any method.
    tensor = tensor.detach() if type(tensor) is Tensor else Tensor._make_subclass(Tensor, tensor)
    element_type = _TYPES.get(tensor.dtype)
    if element_type is None:
        return view(torch.view_as_real(tensor)) if tensor.is_complex() else _stand_in(tensor)
    require_storage(tensor)
    device = HOST if tensor.is_cpu else tensor.get_device()
    strides = None if tensor.is_contiguous() else tensor.stride()
    return View(tensor, tensor.data_ptr(), device, element_type, tensor.shape, strides)


def extent(tensor: Tensor) -> tuple[int, int]:
    """The addresses at which its first element begins and its last one ends."""
    start = tensor.data_ptr()
    if tensor.is_contiguous():
        return start, start + tensor.nbytes
    steps = zip(tensor.shape, tensor.stride(), strict=True)
    return start, start + (1 + sum((size - 1) * stride for size, stride in steps)) * tensor.itemsize


def _stand_in(tensor: Tensor) -> View:
    result = view(tensor.view(_STAND_INS[tensor.element_size()]))
    result.format = _format(tensor.dtype)
    return result


@functools.cache
def _format(dtype: torch.dtype) -> Handle:
    """The name that ranks compare: float4_e2m1fn_x2 is "e2m1fnx2"."""
    return c_text(re.sub(r"^torch\.(float\d+_)?|_", "", str(dtype)))


def views(tensors: list[Tensor]) -> list[View]:
    return [view(tensor) for tensor in tensors]


def devices(arguments: Iterable[object]) -> Iterator[torch.device]:
    """Those that a call's arguments are on, or name. A list counts as its first entry."""
    for argument in arguments:
        while isinstance(argument, list) and argument:
            argument = argument[0]
        device = argument.device if isinstance(argument, Tensor) else argument
        if isinstance(device, torch.device):
            yield device


def require_reducible(tensor: Tensor, is_linear: bool) -> None:
    if tensor.dtype not in _TYPES and not (is_linear and tensor.is_complex()):
        raise InvalidError(f'the "dc" backend cannot apply this reduction to {tensor.dtype}')


def split_counts(tensor: Tensor, sizes: Iterable[int], ranks: int) -> list[int]:
    """The elements in each rank's rows of dimension 0. No sizes: equal shares."""
    height = tensor.size(0) if tensor.dim() else 1
    rows = list(map(operator.index, sizes)) or [height // ranks] * ranks
    if len(rows) != ranks or sum(rows) != height or min(rows) < 0:
        raise InvalidError(
            f"the split sizes {rows} do not divide {height} rows among {ranks} ranks"
        )
    width = tensor.numel() // height if height else 0
    return [count * width * (2 if tensor.is_complex() else 1) for count in rows]
