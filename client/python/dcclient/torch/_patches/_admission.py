"""Admits "dc" groups to functions that older releases of PyTorch keep for their own backends."""

import functools
from datetime import timedelta

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from dcclient.torch._arguments._dispatcher import backend_of
from dcclient.torch._collectives import Collectives
from dcclient.torch._process_group import MixedProcessGroup, ProcessGroup

_pytorchs_barrier = distributed_c10d.monitored_barrier
_pytorchs_setter = distributed_c10d._set_pg_timeout
_CPU = torch.device("cpu")


@functools.wraps(_pytorchs_barrier)
def monitored_barrier(
    group: dist.ProcessGroup | None = None,
    timeout: timedelta | float | None = None,
    wait_all_ranks: bool = False,
) -> None:
    backend = backend_of(dist.group.WORLD if group is None else group, _CPU)
    if not isinstance(backend, Collectives):
        _pytorchs_barrier(group, timeout, wait_all_ranks)
        return
    if isinstance(timeout, float):
        timeout = timedelta(seconds=timeout)
    if timeout is not None:
        distributed_c10d._check_valid_timeout(timeout)
    backend.monitored_barrier(timeout, wait_all_ranks)


@functools.wraps(_pytorchs_setter)
def _set_pg_timeout(timeout: timedelta, group: dist.ProcessGroup | None = None) -> None:
    chosen = dist.group.WORLD if group is None else group
    if not isinstance(chosen, ProcessGroup):
        _pytorchs_setter(timeout, group)
        return
    chosen.set_timeout(timeout)
    if isinstance(chosen, MixedProcessGroup):
        _pytorchs_setter(timeout, chosen.others)


def install() -> None:
    distributed_c10d._set_pg_timeout = _set_pg_timeout
    dist.monitored_barrier = distributed_c10d.monitored_barrier = monitored_barrier
