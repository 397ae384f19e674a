"""A short way for torch.distributed.all_reduce() calls that a script makes again and again.

Python takes several times as long to describe a small all-reduce as the library takes to run it.
So the description of a blocking one on a CPU tensor is kept. Any other call goes the usual way.
"""

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from torch import Tensor
from torch._C import _dispatch_keys
from torch.autograd import profiler
from torch.distributed import ReduceOp, distributed_c10d

import dcclient
from dcclient._library import NULL, Handle, ffi, lib
from dcclient._operation import ALL_REDUCE
from dcclient._sites import here
from dcclient._stream import refusal
from dcclient.torch._arguments._dispatcher import is_traced
from dcclient.torch._arguments._reductions import reduction
from dcclient.torch._arguments._tensors import require_storage
from dcclient.torch._reporting import _flight_recorder

_MOST_KEPT = 256  # for each group, which then starts afresh
_RECORD = ffi.typeof("dc_op *")
_ADDRESS = ffi.typeof("void *")
# It passes one tensor and sets no time-out, and needs no Work from a blocking call.
_CALLER = inspect.unwrap(distributed_c10d.all_reduce).__code__


class Repeat:
    """An operation's record for one address. It never changes, since the library may be reading."""

    __slots__ = ("address", "record", "texts")

    def __init__(self, fields: Any, texts: object, address: int) -> None:
        self.address = address
        self.texts = texts  # that the record points to
        self.record: Handle = ffi.new(_RECORD, fields)
        getattr(self.record, "in").data = self.record.out.data = ffi.cast(_ADDRESS, address)


def repeating(usual: Callable[..., Any]) -> Callable[..., Any]:
    """For the method allreduce(), outside its other decorators."""

    @functools.wraps(usual)
    def allreduce(self: Any, *arguments: Any, **keywords: Any) -> Any:
        try:
            is_from_script = sys._getframe(1).f_code is _CALLER
        except ValueError:  # C++ calls on a thread of its own, as DDP does for a GPU's gradients
            is_from_script = False
        if not is_from_script or self._coalesced is not None:
            return usual(self, *arguments, **keywords)
        (tensor,), opts = arguments
        comm = self._team.host
        if (
            opts.asyncOp
            or type(tensor) is not Tensor
            or profiler._is_profiler_enabled
            or is_traced()
            or getattr(opts, "config", None)
            or not (comm.runs_on_caller() and comm.group._handle)
        ):
            return usual(self, *arguments)
        op = opts.reduceOp
        try:
            _memory = tensor.untyped_storage()  # another thread may take it from the tensor
            kind = _dispatch_keys(tensor).raw_repr(), tensor.dtype, tensor.is_contiguous()
            key = here(3), kind, tensor.shape, hash(op)
            repeat = comm.repeats.get(key)
            if repeat is None or repeat.address != tensor.data_ptr():
                repeat = _prepare(comm, key, repeat, tensor, op)
        except (RuntimeError, dcclient.Error):
            repeat = None  # the usual way takes such a tensor, or says what is wrong with it
        if repeat is None:
            return usual(self, *arguments)
        self._sequence += 1
        if status := lib.dc_submit(repeat.record, 1, NULL):
            raise self._team.explain(refusal(status, [comm.group]))
        return _flight_recorder.ENDED if self._is_recorded else None

    return allreduce


def _prepare(comm: Any, key: Any, like: Repeat | None, tensor: Tensor, op: Any) -> Repeat | None:
    """`like` differs only in its address."""
    if like is not None:
        require_storage(tensor)
        repeat = Repeat(like.record[0], like.texts, tensor.data_ptr())
    elif tensor.is_cpu and tensor.is_contiguous() and op != ReduceOp.PREMUL_SUM:
        fields = reduction(comm.group, ALL_REDUCE, op, tensor, tensor).record
        repeat = Repeat(fields, fields, tensor.data_ptr())
        if len(comm.repeats) >= _MOST_KEPT:
            comm.repeats.clear()
    else:
        return None
    comm.repeats[key] = repeat
    return repeat
