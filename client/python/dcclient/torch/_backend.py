"""Registration, and the Backend that PyTorch's own ProcessGroup dispatches to."""

from __future__ import annotations

import functools
from typing import Any

import torch
import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.distributed import distributed_c10d

import dcclient
from dcclient.torch import _process_group
from dcclient.torch._arguments import _dispatcher
from dcclient.torch._collectives import Collectives, Options
from dcclient.torch._patches import _admission, _batches, _blocking, _broadcast, _builtin_hook
from dcclient.torch._recovery import _membership, _reconfigurable
from dcclient.torch._team import Team


class Backend(Collectives, c10d.Backend):
    supports_splitting = True
    supports_shrinking = True
    _bound: torch.device | None = None  # PyTorch does not show Python a Backend's own

    def __init__(self, team: Team) -> None:
        c10d.Backend.__init__(self, team.rank, len(team.ranks))
        self._team = team

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options("dc", self._team.timeout)

    def split(self, _store: dist.Store, ranks: list[int], options: Options) -> Backend | None:
        parent = self._team
        if parent.rank not in ranks:
            return None
        members = [parent.ranks[rank] for rank in ranks]
        label = _label(options.group_desc, options.group_name)
        team = parent.subteam(label, ranks.index(parent.rank), members, options._timeout)
        return self._child(team)

    def shrink(self, exclude: list[int], flags: int = 0, options: Options = None) -> Backend:
        timeout = self._team.timeout if options is None else options._timeout
        abort = bool(flags & distributed_c10d.SHRINK_ABORT)
        return self._child(_membership.without(self._team, exclude, abort, timeout))

    def _child(self, team: Team) -> Backend:
        child = Backend(team)
        if self._bound is not None:
            child.eager_connect_single_device(self._bound)
        return child

    def eager_connect_single_device(self, device: torch.device) -> None:
        self._bound = device
        super().eager_connect_single_device(device)

    def perform_nocolor_split(self, _device: torch.device) -> None:
        """A new group needs nothing from the ranks outside it."""

    def get_error(self) -> c10d.ErrorType:
        error = self._team.failure()
        if error is None:
            return c10d.ErrorType.SUCCESS
        timed_out = isinstance(error, dcclient.TimedOutError)
        return c10d.ErrorType.TIMEOUT if timed_out else c10d.ErrorType.COMM_ERROR


class ReconfigurableBackend(_reconfigurable.Reconfigurable, Backend):
    def __init__(self, request: Any) -> None:
        c10d.Backend.__init__(self, request.group_rank, request.group_size)
        _reconfigurable.Reconfigurable.__init__(self, request)

    @property
    def options(self) -> c10d.Backend.Options:
        return c10d.Backend.Options("dc", self._timeout)


def _label(description: str, name: str) -> str:
    return name if description in ("", "undefined") else description


@functools.cache
def _python_can_be_a_backend() -> bool:
    class Probe(c10d.Backend):
        pass

    try:
        Probe(0, 1)
    except TypeError:
        return False
    return True


def _create(request: Any, _options: object) -> Backend | dist.ProcessGroup:
    if getattr(request, "enable_reconfigure", False):
        return _reconfigurable.ProcessGroup(ReconfigurableBackend(request), request)
    team = Team.meet(
        request.store,
        _label(getattr(request, "group_desc", ""), request.group_id),
        request.group_rank,
        request.group_size,
        request.global_ranks_in_group,
        request.timeout,
    )
    return Backend(team) if _python_can_be_a_backend() else _process_group.create(team, request)


def register() -> None:
    """Also the entry point by which PyTorch finds "dc" without an import."""
    dist.Backend.register_backend("dc", _create, extended_api=True, devices=["cpu", "cuda"])
    _batches.install()
    _blocking.install()
    _broadcast.install()
    _admission.install()
    _builtin_hook.install()
    if _python_can_be_a_backend():
        _dispatcher.keep_lazy_views(Backend)
