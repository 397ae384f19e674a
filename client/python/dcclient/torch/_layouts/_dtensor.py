"""Changing a DTensor's layout in one step.

What the library's layouts cannot say is arranged on each rank before and after that step.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Placement, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor.placement_types import _StridedShard

import dcclient
from dcclient._mesh import redistribution
from dcclient._operation import ALL_GATHER, Operation
from dcclient._refusals import announcing
from dcclient.errors import InvalidError
from dcclient.torch._arguments._tensors import require_reducible, view
from dcclient.torch._communicators import CudaCommunicator, HostCommunicator
from dcclient.torch._layouts._partials import Reductions, is_partial, unmasked
from dcclient.torch._layouts._shards import cuts_of, is_shard, piece_at, table_for
from dcclient.torch._team import Team

_SOURCE, _TARGET = 0, 1


def redistribute(
    tensor: DTensor, device_mesh: DeviceMesh | None, placements: Sequence[Placement] | None
) -> DTensor:
    mesh = tensor.device_mesh if device_mesh is None else device_mesh
    if placements is None:
        placements = [Replicate()] * mesh.ndim
    return _Redistribute.apply(tensor, mesh, tuple(placements))


class _Redistribute(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tensor: DTensor, mesh: DeviceMesh, placements: Sequence[Placement]
    ) -> DTensor:
        ctx.mesh, ctx.placements = tensor.device_mesh, tensor.placements
        return _move(tensor, mesh, placements)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor) -> tuple[DTensor, None, None]:
        # Each term of a sum has the whole gradient. The placements alone say how it is cut, since
        # PyTorch 2.11 forgets a spec's shard order when it stores a gradient.
        placements = [Replicate() if each.is_partial() else each for each in ctx.placements]
        return redistribute(gradient, ctx.mesh, placements), None, None


def _move(tensor: DTensor, mesh: DeviceMesh, placements: Sequence[Placement]) -> DTensor:
    local = tensor.to_local()
    if isinstance(local, AsyncCollectiveTensor):
        local = local.wait()
    team = _team_of(tensor.device_mesh, mesh)
    comm = team.communicator(local)
    with announcing(comm.group, "redistribute"):
        _checked(tensor.placements, tensor.device_mesh, tensor.ndim)
        placements = _checked(placements, mesh, tensor.ndim)
        change = _Change(tensor, DTensorSpec(mesh, placements))
        source, target = (change.layout(side, team, comm.group) for side in (_SOURCE, _TARGET))
        sent = change.pack(local)
        for each in (*tensor.placements, *placements):
            if is_partial(each):
                require_reducible(local, each.reduce_op in ("sum", "avg", "product"))
        is_member = target.mesh.coordinate() is not None
        arrived = sent.new_empty(target.piece().shape[: len(change.dimensions)] if is_member else 0)
        try:
            old, new = view(sent), view(arrived)
            with redistribution([(old, source, new, target)]) as call:
                if old.format:
                    _compare_formats(comm, local)
                comm.call(call, (old, new))
        except InvalidError:
            raise
        except dcclient.Error as error:
            raise team.explain(error) from error
    result = change.unpack(arrived) if is_member else local.new_empty(0)
    if result.device.type != mesh.device_type:
        result = result.to(mesh.device_type)
    # Not from_local(), which gives a scalar the wrong shape on ranks outside the mesh.
    meta = TensorMeta(tensor.shape, torch.empty(tensor.shape, device="meta").stride(), tensor.dtype)
    return DTensor(result, DTensorSpec(mesh, placements, meta), requires_grad=False)


def _checked(placements: Sequence[Any], mesh: DeviceMesh, ndim: int) -> tuple[Placement, ...]:
    """As a result has them: with no negative dimension and no mask."""
    if len(placements) != mesh.ndim:
        raise InvalidError(
            f"a mesh of shape {mesh.shape} needs one placement for each axis, not {placements}"
        )
    result = []
    for each in placements:
        if is_shard(each) and not -ndim <= each.dim < ndim:
            raise InvalidError(f"{each!r} is out of range for a tensor of {ndim} dimensions")
        # Exact types, since a subclass means something else.
        if type(each) is Shard:
            result.append(Shard(each.dim % ndim))
        elif type(each) is _StridedShard:
            if each.split_factor < 1:
                raise InvalidError(f"the split factor of {each!r} must be positive")
            result.append(_StridedShard(each.dim % ndim, split_factor=each.split_factor))
        elif type(each) is Replicate or is_partial(each):
            result.append(unmasked(each))
        else:
            raise NotImplementedError(
                f"dcclient.torch.redistribute does not know the placement {type(each).__name__}"
            )
    return tuple(result)


class _Dimension(NamedTuple):
    """Of the tensor that travels. Each side has the axes that shard it, in their order."""

    extent: int
    axes: tuple[Sequence[int], Sequence[int]]


class _Change:
    """A change of layout, as one that the library can make on a rearranged tensor."""

    def __init__(self, tensor: DTensor, target: DTensorSpec) -> None:
        self._specs = (tensor._spec, target)
        self._cuts = [cuts_of(spec, tensor.ndim) for spec in self._specs]
        self._reductions = pending = Reductions(*self._specs, tensor.dtype)
        self._tables = list(map(table_for, tensor.shape, *self._cuts))
        # A complex element is a last dimension of two real ones.
        self._element = (2,) if tensor.is_complex() else ()
        self.dimensions: list[_Dimension] = []
        if pending.has_dimension:
            self._add(pending.terms, pending.kept + pending.stacked, pending.kept)
        self._first = len(self.dimensions)  # where the tensor's own dimensions begin
        for dim, table in enumerate(self._tables):
            old, new = ([cut.axis for cut in cuts[dim]] for cuts in self._cuts)
            if table is None:
                self._add(tensor.size(dim), old, new)
            else:
                self._add(table.shape[0], old, new if table.aligned else [])
                self._add(table.shape[1], [], [] if table.aligned else new)

    def layout(self, side: int, team: Team, group: dcclient.Group) -> dcclient.Layout:
        mesh = self._specs[side].mesh
        placements = [self._reductions.spelled[side].get(axis, "R") for axis in range(mesh.ndim)]
        # The library's axes always cut from the first to the last, so those of one dimension trade
        # places until that is their order.
        order = list(range(mesh.ndim))
        for dim, each in enumerate(self.dimensions):
            for place, axis in zip(sorted(each.axes[side]), each.axes[side], strict=True):
                order[place], placements[place] = axis, f"S{dim}"
        shape = (*(each.extent for each in self.dimensions), *self._element)
        return dcclient.Layout(_mesh(team, group, mesh.mesh.permute(order)), shape, placements)

    def pack(self, local: torch.Tensor) -> torch.Tensor:
        coordinate = self._specs[_SOURCE].mesh.get_coordinate()
        if coordinate is None:
            return local.new_empty(0, dtype=self._reductions.carrier())
        local = self._reductions.before(local.resolve_conj().resolve_neg())
        for dim, table in reversed(list(enumerate(self._tables))):
            if table is not None:
                piece = piece_at(coordinate, self._cuts[_SOURCE][dim])
                local = table.pack(local, self._first + dim, piece)
        return local

    def unpack(self, arrived: torch.Tensor) -> torch.Tensor:
        coordinate = self._specs[_TARGET].mesh.get_coordinate()
        for dim, table in enumerate(self._tables):
            if table is not None:
                piece = piece_at(coordinate, self._cuts[_TARGET][dim])
                arrived = table.unpack(arrived, self._first + dim, piece)
        return self._reductions.after(arrived, coordinate)

    def _add(self, extent: int, source: Sequence[int], target: Sequence[int]) -> None:
        self.dimensions.append(_Dimension(extent, (source, target)))


def _compare_formats(comm: HostCommunicator | CudaCommunicator, like: torch.Tensor) -> None:
    """A layout has no place for a format, so an empty operation carries it."""
    nothing = view(like.new_empty(0))
    comm.run([Operation(comm.group, ALL_GATHER, nothing, nothing)])


def _team_of(*meshes: DeviceMesh) -> Team:
    if Team.world is None:
        raise RuntimeError('dcclient.torch.redistribute needs "dc" in the default process group')
    ranks = tuple(sorted({rank for mesh in meshes for rank in mesh.mesh.flatten().tolist()}))
    if dist.get_rank() not in ranks:
        raise ValueError(f"rank {dist.get_rank()} is in neither mesh; only ranks {ranks} call this")
    return Team.world.offshoot(ranks)


def _mesh(team: Team, group: dcclient.Group, grid: torch.Tensor) -> dcclient.Mesh:
    """`grid` holds global ranks."""
    key = (group, tuple(grid.shape), tuple(grid.flatten().tolist()))
    if key not in team.meshes:
        position = {rank: index for index, rank in enumerate(team.ranks)}
        team.meshes[key] = dcclient.Mesh(group, key[1], ranks=[position[rank] for rank in key[2]])
    return team.meshes[key]
