"""dcclient.torch.redistribute on every kind of layout. Takes the device, and 4 or more ranks."""

import functools
import itertools
import math
import os
import random

import torch
import torch.distributed as dist
from checking import RANK, SIZE, NotApplicableError, raises
from dcclient.torch import redistribute
from torch import nn
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor._dtensor_spec import DTensorSpec, TensorMeta
from torch.distributed.tensor._ops._math_ops import _NormPartial
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.distributed.tensor.placement_types import _MaskPartial, _StridedShard
from torching import shared_device

DEVICE = shared_device()
CASES = int(os.environ.get("DCD_LAYOUT_CASES", "150"))
COMBINE = {
    "sum": torch.add,
    "avg": torch.add,
    "min": torch.minimum,
    "max": torch.maximum,
    "product": torch.mul,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}


@functools.cache
def grid():
    return init_device_mesh(DEVICE.type, (SIZE // 2, 2), mesh_dim_names=("dp", "tp"))


@functools.cache
def meshes():
    ranks = torch.arange(SIZE)
    others = (ranks, ranks.flip(0).view(2, 1, -1), ranks[1:4])
    # Without process groups, so that nothing but redistribute() can move data on them.
    return [grid(), *(DeviceMesh(DEVICE.type, each, _init_backend=False) for each in others)]


def places(mesh):
    """The coordinate of each rank."""
    return {mesh.mesh[at].item(): at for at in itertools.product(*map(range, mesh.shape))}


def piece(whole, mesh, placements, at, is_order=True):
    """Cut by PyTorch's own code, in the order that its redistribute() assumes."""
    order = is_order and DTensorSpec._maybe_convert_StridedShard_to_shard_order(placements, mesh)
    cuts = [(a, each) for a, each in enumerate(placements) if hasattr(each, "dim")]
    if order:
        cuts = [(a, Shard(entry.tensor_dim)) for entry in order for a in entry.mesh_dims]
    for axis, cut in cuts:
        whole = cut._split_tensor(whole, mesh.size(axis), with_padding=False)[0][at[axis]]
    return whole


def draw_placements(draw, mesh, ndim, reductions):
    def placement():
        kind = draw.choice("RPSSTTT" if ndim else "RP")
        if kind in "RP":
            return Replicate() if kind == "R" else Partial(draw.choice(reductions))
        dim = draw.choice([0, draw.randrange(ndim)])
        factor = draw.choice([1, 2, 2, 2, 3, 5, SIZE // 2])
        return Shard(dim) if kind == "S" else _StridedShard(dim, split_factor=factor)

    return tuple(placement() for _ in range(mesh.ndim))


def pending_axes(placements):
    return [axis for axis, each in enumerate(placements) if each.is_partial()]


def reduced(terms, mesh, placements):
    axes = pending_axes(placements)
    if not axes:
        return terms[0]
    total = functools.reduce(COMBINE[placements[axes[0]].reduce_op], terms)
    count = math.prod(mesh.size(axis) for axis in axes if placements[axis].reduce_op == "avg")
    return total / count if count > 1 else total


def draw_source(draw, mesh, placements, shape, dtype, is_order):
    """A DTensor, and the tensor that it stands for."""
    axes = pending_axes(placements)
    generator = torch.Generator().manual_seed(draw.getrandbits(32))
    terms = {
        at: torch.randint(-4, 5, shape, generator=generator).to(DEVICE, dtype)
        * (1 + 2j if dtype.is_complex else 1)
        for at in itertools.product(*(range(mesh.size(axis)) for axis in axes))
    }
    whole = reduced(list(terms.values()), mesh, placements)
    local = whole.new_empty(0)
    if (at := places(mesh).get(RANK)) is not None:
        local = piece(terms[tuple(at[axis] for axis in axes)], mesh, placements, at, is_order)
    meta = TensorMeta(whole.shape, whole.stride(), dtype)
    spec = DTensorSpec(mesh, placements, meta, None, None if is_order else False)
    return DTensor(local, spec, requires_grad=False), whole


def expect_value(tensor, whole, pieces, case):
    """`pieces` has every rank's, since only all the terms together have a defined value."""
    mesh, placements = tensor.device_mesh, tensor.placements
    if (at := places(mesh).get(RANK)) is None:
        assert not pieces[RANK].numel(), case
        return
    fixed = [axis for axis in range(mesh.ndim) if axis not in pending_axes(placements)]
    terms = [pieces[r] for r, to in places(mesh).items() if all(to[a] == at[a] for a in fixed)]
    got, expected = reduced(terms, mesh, placements), piece(whole.cpu(), mesh, placements, at)
    torch.testing.assert_close(got, expected, msg=lambda text: f"{case}\n{text}")


def check_random_changes():
    draw, results = random.Random(19), []
    for _ in range(CASES):
        dtype, kinds = draw.choice(
            [
                (torch.float64, [["sum", "avg"], ["min"], ["max"], ["product"]]),
                (torch.int64, [["sum"], ["product"], ["band"], ["bor"], ["bxor"]]),
                (torch.complex128, [["sum", "avg"], ["product"]]),
            ]
        )
        shape = [draw.choice([0, 1, 2, 5, 7, 7, 12, 13, 24]) for _ in range(draw.randrange(4))]
        old = draw.choice([grid(), *meshes()])
        new = draw.choice([old, draw.choice(meshes())])
        before = draw_placements(draw, old, len(shape), kind := draw.choice(kinds))
        after = draw_placements(draw, new, len(shape), draw.choice([kind, draw.choice(kinds)]))
        is_order = draw.random() < 0.8
        source, whole = draw_source(draw, old, before, shape, dtype, is_order)
        result, case = None, (shape, dtype, old.shape, before, is_order, new.shape, after)
        if RANK in places(old) | places(new):
            untouched = source.to_local().clone()
            result = redistribute(source, new, after)
            assert (result.placements, result.shape) == (after, whole.shape), case
            assert torch.equal(source.to_local(), untouched), case
        results.append((result, whole, case))
    everyone = [None] * SIZE
    dist.all_gather_object(everyone, [x if x is None else x.to_local().cpu() for x, *_ in results])
    for (result, whole, case), *pieces in zip(results, *everyone, strict=True):
        if result is not None:
            expect_value(result, whole, pieces, case)


def check_gradients_come_back_in_the_sources_layout():
    draw, mesh = random.Random(20), grid()
    for _ in range(CASES // 5):
        shape = [draw.choice([1, 5, 7, 12]) for _ in range(2)]
        before, after = (draw_placements(draw, mesh, 2, ["sum"]) for _ in range(2))
        after = tuple(Replicate() if each.is_partial() else each for each in after)
        source, whole = draw_source(draw, mesh, before, shape, torch.float64, is_order=True)
        redistribute(source.requires_grad_(), mesh, after).to_local().square().sum().backward()
        expected = piece(2 * whole, mesh, before, places(mesh)[RANK])
        assert torch.equal(source.grad.to_local(), expected), (shape, before, after)


def check_an_axis_that_stays_partial_keeps_its_terms():
    mesh = grid()
    for pending in (Partial(), Partial("product"), _NormPartial(3)):
        term = torch.arange(12.0, device=DEVICE) + mesh.get_local_rank("dp")
        source = DTensor.from_local(term, mesh, [pending, Replicate()])
        result = redistribute(source, mesh, [pending, _StridedShard(0, split_factor=3)])
        assert torch.equal(result.to_local(), term.view(3, 2, 2)[:, RANK % 2].flatten())


def check_the_parameters_of_fsdp2_with_tensor_parallelism():
    mesh = grid()
    torch.manual_seed(2)
    model = nn.Sequential(nn.Linear(5, 14), nn.Linear(14, 3), nn.Linear(3, 7))
    model.to(DEVICE, torch.float64)
    inputs = torch.randn(3, 5, dtype=torch.float64, device=DEVICE)
    model(inputs).sum().backward()
    wholes = [each.detach().clone() for p in model.parameters() for each in (p, p.grad)]
    model.zero_grad()
    plan = {"0": ColwiseParallel(), "1": RowwiseParallel(), "2": ColwiseParallel()}
    parallelize_module(model, mesh["tp"], plan)
    fully_shard(model, mesh=mesh["dp"])
    model(inputs).sum().backward()
    assert type(model[0].weight.placements[0]) is _StridedShard
    sharded = [each.detach() for p in model.parameters() for each in (p, p.grad)]
    line = meshes()[1]
    for tensor, whole in zip(sharded, wholes, strict=True):
        torch.testing.assert_close(redistribute(tensor).to_local(), whole)
        columns = redistribute(tensor, line, [Shard(-1)])
        expected = piece(whole, line, (Shard(whole.ndim - 1),), [RANK])
        torch.testing.assert_close(columns.to_local(), expected)
        back = redistribute(columns, tensor.device_mesh, tensor.placements)
        assert torch.equal(back.to_local(), tensor.to_local())


def check_strided_shards_agree_with_distribute_tensor():
    mesh, whole = grid(), torch.arange(77, device=DEVICE).view(11, 7)
    three = _StridedShard(0, split_factor=3)
    layouts = [(Shard(1), three), (Shard(0), three), (three, _StridedShard(-1, split_factor=4))]
    for before, after in itertools.product(layouts, repeat=2):
        source, theirs = (
            distribute_tensor(whole.byte(), mesh, each, src_data_rank=None)
            for each in (before, after)
        )
        # A type that PyTorch can hardly do more with than store it.
        odd = source.to_local().view(torch.float8_e4m3fnuz)
        source = DTensor.from_local(odd, mesh, before, shape=whole.shape, stride=whole.stride())
        ours = redistribute(source, mesh, after).to_local()
        assert torch.equal(ours.view(torch.uint8), theirs.to_local())


def check_flattened_dimensions():
    if torch.__version__ < "2.13":
        raise NotApplicableError("this PyTorch cannot flatten an inner dimension that is sharded")
    mesh, whole = grid(), torch.arange(3.0 * SIZE * 4, device=DEVICE).view(3, SIZE, 4)
    for placements in ([Shard(1), Shard(2)], [Shard(1), Shard(1)], [Replicate(), Shard(1)]):
        flat = distribute_tensor(whole, mesh, placements, src_data_rank=None).flatten(0, 1)
        rows = redistribute(flat, mesh, after := (Shard(1), Shard(0)))
        expected = piece(whole.flatten(0, 1), mesh, after, places(mesh)[RANK])
        assert torch.equal(rows.to_local(), expected), flat.placements


def check_partial_norms():
    mesh, whole = grid(), torch.arange(-50.0, 70.0, device=DEVICE).view(12, 10) * 4 + 1
    for order, dtype in ((2, torch.float32), (3, torch.float16), (-1.5, torch.float64)):
        rows = distribute_tensor(whole.to(dtype), mesh, [Shard(0)] * 2, src_data_rank=None)
        norms = torch.linalg.vector_norm(rows, order, dim=0)
        assert _NormPartial in map(type, norms.placements)
        expected = torch.linalg.vector_norm(whole.double(), order, dim=0).to(dtype)
        half_done = redistribute(norms, mesh, [norms.placements[0], Shard(0)])
        for each in (norms, half_done):
            torch.testing.assert_close(redistribute(each).to_local(), expected)


def check_masked_partials():
    mesh, table = grid(), torch.arange(1.0, 41.0, device=DEVICE).view(10, 4)
    rows = distribute_tensor(table, mesh, [Replicate(), Shard(0)], src_data_rank=None)
    for first, keeps in itertools.product((0, 3), (False, True)):
        words = torch.tensor([[first, 9, 4], [5, 5, 1]], device=DEVICE)
        found = nn.functional.embedding(DTensor.from_local(words, mesh), rows)
        assert type(found.placements[1]) is _MaskPartial
        if keeps:
            found = redistribute(found, mesh, [Shard(1), found.placements[1]])
        assert torch.equal(redistribute(found).to_local(), table[words])


def check_refusals():
    class Novel(Partial):
        pass

    mesh = grid()
    source = DTensor.from_local(torch.ones(4, device=DEVICE), mesh)
    for kind, cause, placements in (
        (ValueError, "one placement for each axis", [Shard(0)]),
        (ValueError, "out of range", [Shard(-2), Replicate()]),
        (ValueError, "must be positive", [_StridedShard(0, split_factor=0), Replicate()]),
        (ValueError, "do not commute", [Partial("product"), Partial()]),
        (ValueError, "takes integers", [Partial("bor"), Replicate()]),
        (ValueError, "no reduction 'mean'", [Partial("mean"), Replicate()]),
        (ValueError, "lose its signs", [_NormPartial(2), Replicate()]),
        (NotImplementedError, "Novel", [Novel(), Replicate()]),
    ):
        with raises(kind, cause):
            redistribute(source, mesh, placements)
    strided = [Replicate(), _StridedShard(0, split_factor=3)]
    wrong = DTensor.from_local(source.to_local(), mesh, strided, shape=(12,), stride=(1,))
    with raises(ValueError, "has 4 indices", "gives it 6"):
        redistribute(wrong)
    assert torch.equal(redistribute(source).to_local(), source.to_local())
