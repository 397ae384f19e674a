"""A whole ProcessGroup, for where a Backend will not do, as in PyTorch before 2.14."""

import inspect
from collections.abc import Callable
from typing import Any, NoReturn

import torch
import torch.distributed as dist
from torch.distributed import distributed_c10d

from dcclient.torch._arguments._tensors import devices
from dcclient.torch._collectives import Collectives, Result
from dcclient.torch._overloads import FORMS, overloaded
from dcclient.torch._repeats import repeating
from dcclient.torch._team import Team
from dcclient.torch._work import HostWork


class ProcessGroup(Collectives, dist.ProcessGroup):
    """It is its own backend."""

    _is_recorded = False  # the flight recorder hooks into the dispatcher, which this bypasses
    supports_splitting = False
    supports_shrinking = True  # so that shrink() gets to say why not
    # Not bound_device_id, with which a device mesh would split the group without asking.
    device_id: torch.device | None = None

    def __init__(self, team: Team, store: dist.Store, devices: list[str]) -> None:
        dist.ProcessGroup.__init__(self, team.rank, len(team.ranks))
        self._team = team
        self._store = store
        self._devices = devices
        self._name = self._description = ""

    def _finished(self, outputs: list[torch.Tensor], enqueued: object = ()) -> Result:
        return HostWork([], outputs, self._team.explain)

    _allgather_base = Collectives.all_gather_single
    allgather_into_tensor_coalesced = Collectives.all_gather_single_coalesced
    _reduce_scatter_base = Collectives.reduce_scatter_single
    reduce_scatter_tensor_coalesced = Collectives.reduce_scatter_single_coalesced
    alltoall_base = Collectives.all_to_all_single
    _start_coalescing = Collectives.start_coalescing
    _end_coalescing = Collectives.end_coalescing

    def shrink(self, *_arguments: object) -> NoReturn:
        raise NotImplementedError(
            "shrink_group() needs a Backend, which Python can implement only from PyTorch 2.14. "
            "Call dcclient.torch.shrink(exclude=...) instead"
        )

    def _get_backend(self, _device: torch.device) -> Any:
        return self

    @property
    def _device_types(self) -> list[torch.device]:
        return [torch.device(device) for device in self._devices]

    def get_group_store(self) -> dist.Store:
        return self._store

    # PyTorch keeps these in the group's Backend objects.

    def setGroupName(self, name: str) -> None:
        self._name = name

    def getGroupName(self) -> str:
        return self._name

    def setGroupDesc(self, description: str) -> None:
        self._description = description

    def getGroupDesc(self) -> str:
        return self._description


class MixedProcessGroup(ProcessGroup):
    """For a request such as "cpu:dc,cuda:nccl": hands the other devices' tensors to `others`."""

    others: dist.ProcessGroup

    def _is_foreign(self, *arguments: object) -> bool:
        return any(device.type not in (*self._devices, "meta") for device in devices(arguments))

    def _get_backend(self, device: torch.device) -> Any:
        return self.others._get_backend(device) if self._is_foreign(device) else self

    @property
    def _device_types(self) -> list[torch.device]:
        return super()._device_types + self.others._device_types

    def barrier(self, opts: Any = None) -> Result:
        if self.device_id is not None and not opts.device_ids:
            opts.device = self.device_id
        if self._is_foreign(opts.device):
            return self.others.barrier(opts)
        return super().barrier(opts)

    def monitored_barrier(self, timeout: Any = None, wait_all_ranks: bool = False) -> None:
        if self._is_foreign(torch.device("cpu")):
            self.others.monitored_barrier(timeout, wait_all_ranks)
        else:
            super().monitored_barrier(timeout, wait_all_ranks)

    def abort(self) -> None:
        super().abort()
        self.others.abort()

    def shutdown(self) -> None:
        super().shutdown()
        self.others.shutdown()


def _routed(name: str) -> Callable[..., Any]:
    def method(self: MixedProcessGroup, *arguments: object) -> Any:
        if self._is_foreign(*arguments):
            return getattr(self.others, name)(*arguments)
        return getattr(ProcessGroup, name)(self, *arguments)

    return method


for _name in {*FORMS, "recv_anysource", "_start_coalescing", "_end_coalescing"} - {"barrier"}:
    setattr(MixedProcessGroup, _name, _routed(_name))

for _name in FORMS:
    for _class in (ProcessGroup, MixedProcessGroup):
        setattr(_class, _name, overloaded(_name, getattr(_class, _name)))

ProcessGroup.allreduce = repeating(ProcessGroup.allreduce)  # type: ignore[method-assign]


def requested_backends() -> tuple[list[str], list[str]]:
    """Of the group being made: the devices that "dc" is to serve, and the rest as "cuda:nccl"."""
    asked = _creators_variables()
    backends: dict[str, str] = asked["backend_config"].get_device_backend_map()
    return (
        [device for device, backend in backends.items() if backend == "dc"],
        [f"{device}:{backend}" for device, backend in backends.items() if backend != "dc"],
    )


def create(team: Team, request: Any) -> ProcessGroup:
    asked = _creators_variables()
    ours, theirs = requested_backends()
    device_id: torch.device | None = asked["device_id"] or getattr(
        dist.group.WORLD, "device_id", None
    )
    binds_ours = device_id is not None and device_id.type in ours

    group: ProcessGroup
    if theirs:
        group = MixedProcessGroup(team, request.store, ours)
        group.others, _ = distributed_c10d._new_process_group_helper(
            request.group_size,
            request.group_rank,
            request.global_ranks_in_group,
            ",".join(theirs),
            request.store,
            f"{request.group_id}:others",
            backend_options=asked["backend_options"],
            timeout=request.timeout,
            device_id=None if binds_ours else device_id,
        )
        _unlist(group.others)
    else:
        group = ProcessGroup(team, request.store, ours)
    group.device_id = device_id
    if device_id is not None and binds_ours:
        team.connect(device_id)
    return group


def _unlist(group: dist.ProcessGroup) -> None:
    """PyTorch expects more of the groups in its tables, such as their ranks when it profiles."""
    world = distributed_c10d._world
    for table in (world.pg_map, world.pg_names, world.pg_backend_config):
        del table[group]
    for tag in ("", world.pg_to_tag.pop(group)):
        world.tags_to_pg[tag].remove(group)
    distributed_c10d._unregister_process_group(group.group_name)


def _creators_variables() -> dict[str, Any]:
    """Those of PyTorch's function that is making the group, further up the stack.

    PyTorch puts a ProcessGroup in the place of every backend that was asked for, and does not tell
    it what that was. The releases before 2.14 no longer change, so their variables' names are safe
    to rely on. Later ones come here only for a reconfigurable group.
    """
    # By its name, since DeepSpeed replaces the module's attribute with a wrapper.
    name, frame = "_new_process_group_helper", inspect.currentframe()
    while frame is not None:
        if frame.f_code.co_name == name and frame.f_globals is vars(distributed_c10d):
            return frame.f_locals
        frame = frame.f_back
    raise RuntimeError(f'the "dc" backend must be created by {name}')
