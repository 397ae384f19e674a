"""What batch_isend_irecv leaves undone for a group with the "dc" backend."""

import functools

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from dcclient.torch._arguments._dispatcher import backend_of
from dcclient.torch._collectives import Collectives
from dcclient.torch._process_group import ProcessGroup

_pytorchs_own = distributed_c10d.batch_isend_irecv


@functools.wraps(_pytorchs_own)
def batch_isend_irecv(p2p_op_list: list[dist.P2POp]) -> list[dist.Work]:
    distributed_c10d._check_p2p_op_list(p2p_op_list)
    group, device = p2p_op_list[0].group, p2p_op_list[0].tensor.device
    try:
        # Before 2.14 only PyTorch's own class of group gets a batch. NCCL may deadlock without.
        if not (isinstance(group, ProcessGroup) and group._get_backend(device).supports_coalescing):
            return _pytorchs_own(p2p_op_list)
        with distributed_c10d._coalescing_manager(group, device, async_ops=True) as batch:
            _pytorchs_own(p2p_op_list)
    except BaseException:
        _drop_batch(group, device)
        raise
    works: list[dist.Work] = batch.works
    return works


def _drop_batch(group: dist.ProcessGroup, device: torch.device) -> None:
    """PyTorch leaves a batch that raised open, and it would swallow every later operation."""
    if group in distributed_c10d._world.pg_coalesce_state:
        backend = backend_of(group, device)
        if isinstance(backend, Collectives):
            del distributed_c10d._world.pg_coalesce_state[group]
            backend._coalesced = None


def install() -> None:
    dist.batch_isend_irecv = distributed_c10d.batch_isend_irecv = batch_isend_irecv
