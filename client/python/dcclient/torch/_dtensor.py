"""Changing a DTensor's layout in one step."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import DeviceMesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard

import dcclient
from dcclient._mesh import redistribution
from dcclient._refusals import announcing
from dcclient.torch._team import Team
from dcclient.torch._tensors import require_reducible, view


def redistribute(
    tensor: DTensor, device_mesh: DeviceMesh | None, placements: Sequence[Placement] | None
) -> DTensor:
    mesh = tensor.device_mesh if device_mesh is None else device_mesh
    if placements is None:
        placements = [Replicate()] * mesh.ndim
    normal = tuple(
        Shard(each.dim + tensor.ndim) if type(each) is Shard and each.dim < 0 else each
        for each in placements
    )
    return _Redistribute.apply(tensor, mesh, normal)


class _Redistribute(torch.autograd.Function):
    @staticmethod
    def forward(
        ctx: Any, tensor: DTensor, mesh: DeviceMesh, placements: Sequence[Placement]
    ) -> DTensor:
        ctx.mesh, ctx.placements = tensor.device_mesh, tensor.placements
        return _move(tensor, mesh, placements)

    @staticmethod
    def backward(ctx: Any, gradient: DTensor) -> tuple[DTensor, None, None]:
        # Each term of a sum has the whole gradient.
        placements = [Replicate() if each.is_partial() else each for each in ctx.placements]
        return redistribute(gradient, ctx.mesh, placements), None, None


def _move(tensor: DTensor, mesh: DeviceMesh, placements: Sequence[Placement]) -> DTensor:
    local = tensor.to_local()
    if isinstance(local, AsyncCollectiveTensor):
        local = local.wait()
    team = _team_of(tensor.device_mesh, mesh)
    lane = team.lane(local)
    with announcing(lane.group, "redistribute"):
        for each in tensor.placements:
            if isinstance(each, Partial):
                require_reducible(local, each.reduce_op in ("sum", "avg"))
        # A complex element is a last dimension of two real ones.
        inner = (2,) if tensor.is_complex() else ()
        shape = (*tensor.shape, *inner)
        source = _layout(team, lane.group, tensor.device_mesh, shape, tensor.placements)
        target = _layout(team, lane.group, mesh, shape, placements)
        is_member = target.mesh.coordinate() is not None
        result = local.new_empty(target.piece().shape[: tensor.ndim] if is_member else 0)
        try:
            with redistribution([(view(local), source, view(result), target)]) as call:
                lane.call(call, (local, result))
        except dcclient.InvalidError:
            raise
        except dcclient.Error as error:
            raise team.explain(error) from error
    stride = torch.empty(tensor.shape, device="meta").stride()
    return DTensor.from_local(result, mesh, placements, shape=tensor.shape, stride=stride)


def _team_of(*meshes: DeviceMesh) -> Team:
    if Team.world is None:
        raise RuntimeError('dcclient.torch.redistribute needs "dc" in the default process group')
    ranks = tuple(sorted({rank for mesh in meshes for rank in _ranks(mesh)}))
    if dist.get_rank() not in ranks:
        raise ValueError(f"rank {dist.get_rank()} is in neither mesh; only ranks {ranks} call this")
    return Team.world.offshoot(ranks)


def _ranks(mesh: DeviceMesh) -> tuple[int, ...]:
    return tuple(mesh.mesh.flatten().tolist())


def _layout(
    team: Team,
    group: dcclient.Group,
    mesh: DeviceMesh,
    shape: Sequence[int],
    placements: Sequence[Placement],
) -> dcclient.Layout:
    key = (group, tuple(mesh.shape), _ranks(mesh))
    if key not in team.meshes:
        position = {rank: index for index, rank in enumerate(team.ranks)}
        team.meshes[key] = dcclient.Mesh(group, key[1], ranks=[position[rank] for rank in key[2]])
    return dcclient.Layout(team.meshes[key], shape, list(map(_spell, placements)))


def _spell(placement: Placement) -> str:
    # Exact types: subclasses such as the strided shard and the masked partial mean other things.
    if type(placement) is Replicate:
        return "R"
    if type(placement) is Shard:
        return f"S{placement.dim}"
    if type(placement) is Partial and placement.reduce_op in ("sum", "avg", "min", "max"):
        return f"P{placement.reduce_op}"
    raise NotImplementedError(f"dcclient.torch.redistribute cannot honour {placement!r}")
