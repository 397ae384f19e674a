"""The sum of sparse tensors: every rank gathers all the entries, and adds them up in rank order."""

import struct
from collections.abc import Callable
from typing import TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor

from dcclient.errors import InvalidError

Gather: TypeAlias = Callable[[list[Tensor], Tensor], object]
"""A blocking all-gather, whose blocks may be uneven."""

_HEADER = struct.Struct("<q248s")  # the number of entries, and what the ranks must agree on


def all_reduce(tensor: Tensor, op: dist.ReduceOp, ranks: int, gather: Gather) -> None:
    """It blocks, since the sizes of its later steps come from the first."""
    if op != dist.ReduceOp.SUM:
        raise InvalidError(f'the "dc" backend reduces sparse tensors only with SUM, not {op.op}')
    # PyTorch hands over a complex tensor as a real view, which would not pass on new entries.
    if tensor._base is not None and tensor._base.is_complex():
        tensor = tensor._base
    with torch.inference_mode(tensor.is_inference()), torch.no_grad():
        own = tensor.coalesce()
        counts = _exchange_counts(own, ranks, gather)
        indices = _gather_rows(own._indices().T, counts, gather)
        values = _gather_rows(own._values(), counts, gather)
        # PyTorch 2.11 warns of unchecked indices in sparse_coo_tensor(), whatever it is told.
        total = torch.ops.aten._sparse_coo_tensor_unsafe(
            indices.T, values, own.shape, dtype=own.dtype, layout=own.layout, device=own.device
        )
        tensor.copy_(total.coalesce())


def _exchange_counts(own: Tensor, ranks: int, gather: Gather) -> list[int]:
    form = f"{own.dtype}, {own.sparse_dim()} sparse dimensions and the shape {list(own.shape)}"
    packed = _HEADER.pack(own._nnz(), form.encode())
    header = torch.tensor(list(packed), dtype=torch.uint8, device=own.device)
    headers = _gather_rows(header[None], [1] * ranks, gather).cpu().numpy().tobytes()
    counts, forms = zip(*_HEADER.iter_unpack(headers), strict=True)
    for rank, other in enumerate(forms):
        if other != forms[0]:
            first, second = (each.rstrip(b"\0").decode() for each in (forms[0], other))
            raise dist.DistBackendError(
                f"all_reduce: ranks disagree on a sparse tensor: rank 0 has {first}, "
                f"and rank {rank} has {second}"
            )
    return list(counts)


def _gather_rows(rows: Tensor, counts: list[int], gather: Gather) -> Tensor:
    everyones = rows.new_empty(sum(counts), *rows.shape[1:])
    gather(list(everyones.split(counts)), rows)
    return everyones
