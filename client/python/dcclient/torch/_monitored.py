"""Lets torch.distributed.monitored_barrier take a "dc" group. Older releases admit only Gloo."""

import functools
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from dcclient.torch._collectives import Collectives

_pytorchs_own = distributed_c10d.monitored_barrier
_CPU = torch.device("cpu")


@functools.wraps(_pytorchs_own)
def monitored_barrier(
    group: dist.ProcessGroup | None = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> None:
    chosen = dist.group.WORLD if group is None else group
    has_host = isinstance(chosen, dist.ProcessGroup) and _CPU in chosen._device_types
    backend = chosen._get_backend(_CPU) if has_host else None
    if not isinstance(backend, Collectives):
        _pytorchs_own(group, timeout, wait_all_ranks)
        return
    if isinstance(timeout, float):
        timeout = timedelta(seconds=timeout)
    if timeout is not None:
        distributed_c10d._check_valid_timeout(timeout)
    backend.monitored_barrier(timeout, wait_all_ranks)


def install() -> None:
    dist.monitored_barrier = distributed_c10d.monitored_barrier = monitored_barrier
