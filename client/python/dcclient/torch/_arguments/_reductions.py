"""PyTorch's reductions in the library's terms."""

import torch
from torch import Tensor
from torch.distributed import ReduceOp

import dcclient
from dcclient._operation import REDUCTIONS, Kind, Operation
from dcclient._views import View
from dcclient.errors import InvalidError
from dcclient.torch._arguments._aliases import apart
from dcclient.torch._arguments._tensors import (
    require_plain,
    require_reducible,
    require_storage,
    view,
    views,
)
from dcclient.torch._releases import is_current

_REDUCTIONS = {
    ReduceOp.SUM: REDUCTIONS["sum"],
    ReduceOp.PREMUL_SUM: REDUCTIONS["sum"],
    ReduceOp.AVG: REDUCTIONS["avg"],
    ReduceOp.PRODUCT: REDUCTIONS["prod"],
    ReduceOp.MIN: REDUCTIONS["min"],
    ReduceOp.MAX: REDUCTIONS["max"],
    ReduceOp.BAND: REDUCTIONS["band"],
    ReduceOp.BOR: REDUCTIONS["bor"],
    ReduceOp.BXOR: REDUCTIONS["bxor"],
}
_PREMUL_SUM = int(ReduceOp.PREMUL_SUM)
_CODES = {int(op): code for op, code in _REDUCTIONS.items()}
_LINEAR = (REDUCTIONS["sum"], REDUCTIONS["avg"])


def reduction(
    group: dcclient.Group,
    kind: Kind,
    op: ReduceOp,
    inputs: Tensor | list[Tensor],
    output: Tensor | None,
    root: int = 0,
) -> Operation:
    """A list of inputs has a block for each rank."""
    op_type = int(op.op)
    if op_type not in _CODES:
        raise InvalidError(f'the "dc" backend has no reduction {op.op}')
    code, factor = _CODES[op_type], None
    blocks = inputs if isinstance(inputs, list) else [inputs]
    for block in blocks:
        require_plain(block)
        require_reducible(block, code in _LINEAR)
    if op_type == _PREMUL_SUM:
        _, given = op.__getstate__()
        # Release 0.1.0 has no factors: it sums scaled copies, and so must every rank beside it.
        factor = _factor_for(blocks[0], given) if is_current(group) else None
        if factor is None or _would_be_rounded(given, blocks[0].dtype):
            for block in blocks:
                require_storage(block)  # clone() would crash
            blocks = [block.detach().clone().mul_(given) for block in blocks]
            factor = None if factor is None else 1
    source = views(blocks) if isinstance(inputs, list) else view(blocks[0])
    in_place = output is blocks[0] and not isinstance(inputs, list)
    target = source if in_place else None if output is None else view(output)
    if target is not None and not in_place:
        source = apart(source, target, group.rank if kind.many_in else None)
    return Operation(group, kind, source, target, code, root, factor=factor)


def _would_be_rounded(factor: Tensor | float, dtype: torch.dtype) -> bool:
    """PyTorch multiplies 16-bit numbers by a wider factor, and the library only by one like them.

    In bfloat16, a third would become 0.334.
    """
    if dtype not in (torch.float16, torch.bfloat16):
        return False
    if isinstance(factor, Tensor):
        return factor.dtype != dtype
    return torch.tensor(factor, dtype=dtype, device="cpu").item() != factor


def _factor_for(tensor: Tensor, factor: Tensor | float) -> View | float:
    """A factor on the tensor's device is read in stream order, and any other is read now."""
    if not isinstance(factor, Tensor):
        return factor
    if factor.numel() != 1 or factor.is_complex():
        raise InvalidError(
            f"the factor must be 1 real number, and is {factor.numel()} of type {factor.dtype}"
        )
    if factor.device != tensor.device:
        return float(factor.item()) if factor.is_floating_point() else int(factor.item())
    dtype = tensor.dtype.to_real()
    if not torch.can_cast(factor.dtype, dtype):
        raise InvalidError(f"a factor of type {factor.dtype} cannot multiply {dtype}")
    return view(factor.detach().resolve_neg().to(dtype))
