"""Each kind of parallelism trains a transformer to the losses of one process. Takes the device."""

import copy
import itertools

import dcclient.torch
import torch
import torch.distributed as dist
from checking import RANK, SIZE
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.pipelining import PipelineStage, Schedule1F1B
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard, distribute_tensor
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn import functional
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler
from torching import shared_device

DEVICE = shared_device()
WORDS, WIDTH, HEAD, LENGTH, BATCH, STEPS = 31, 16, 4, 6, 8, 4


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(WIDTH), nn.LayerNorm(WIDTH)
        self.q, self.k, self.v, self.o = (nn.Linear(WIDTH, WIDTH) for _ in range(4))
        self.up, self.down = nn.Linear(WIDTH, 2 * WIDTH), nn.Linear(2 * WIDTH, WIDTH)

    def forward(self, x):
        normal = self.norm1(x)
        heads = (
            f(normal).unflatten(2, (-1, HEAD)).transpose(1, 2) for f in (self.q, self.k, self.v)
        )
        mixed = functional.scaled_dot_product_attention(*heads, is_causal=True)
        x = x + self.o(mixed.transpose(1, 2).flatten(2))
        return x + self.down(functional.gelu(self.up(self.norm2(x))))


torch.manual_seed(1)
MODEL = nn.Sequential(nn.Embedding(WORDS, WIDTH), Block(), Block(), nn.Linear(WIDTH, WORDS))
MODEL.double()
TEXT = torch.randint(WORDS, (BATCH, LENGTH + 1))


def new_model():
    return copy.deepcopy(MODEL).to(DEVICE)


def loss_of(logits, targets):
    return functional.cross_entropy(logits.flatten(0, 1), targets.flatten())


def train(model, batches=None):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.5, foreach=False)
    losses = []
    for text in batches or [TEXT] * STEPS:
        text = text.to(DEVICE)
        optimizer.zero_grad()
        loss = loss_of(model(text[:, :-1]), text[:, 1:])
        loss.backward()
        optimizer.step()
        losses.append(loss.detach())
    return torch.stack(losses)


EXPECTED = train(new_model())
assert EXPECTED[-1] < 0.9 * EXPECTED[0]


def expect(losses):
    torch.testing.assert_close(losses, EXPECTED, rtol=1e-9, atol=0)


def train_on_shards(model, batches=None):
    losses = train(model, batches or [TEXT.chunk(SIZE)[RANK]] * STEPS)
    dist.all_reduce(losses, dist.ReduceOp.AVG)
    expect(losses)


def check_ddp():
    model = new_model()
    if RANK != 0:
        nn.init.constant_(model[3].bias, RANK)  # DDP starts from the weights of rank 0
    train_on_shards(DistributedDataParallel(model, bucket_cap_mb=0.004))


def check_ddp_with_a_hook_and_unused_parameters():
    model = new_model()
    model.unused = nn.Parameter(torch.ones(3, dtype=torch.float64, device=DEVICE))
    model = DistributedDataParallel(model, find_unused_parameters=True)
    model.register_comm_hook(None, allreduce_hook)
    train_on_shards(model)


def check_ddp_joins_ranks_that_run_out_of_input():
    layer = nn.Linear(1, 1, bias=False, device=DEVICE)
    model = DistributedDataParallel(layer, find_unused_parameters=True)
    gradients = []
    with model.join():
        for _ in range(RANK + 1):
            model.zero_grad()
            model(torch.ones(1, device=DEVICE)).sum().backward()
            gradients.append(layer.weight.grad.item())
    assert gradients == [(SIZE - step) / SIZE for step in range(RANK + 1)]


def check_dataloader_workers_fork():
    def epochs():
        for _ in range(STEPS):
            # The workers fork, and exit, while an operation is in flight.
            work = dist.all_reduce(x := torch.ones(200_000), async_op=True)
            yield from loader
            work.wait()
            assert torch.all(x == SIZE)

    sampler = DistributedSampler(TEXT, shuffle=False)
    loader = DataLoader(
        TEXT, BATCH // SIZE, sampler=sampler, num_workers=2, multiprocessing_context="fork"
    )
    train_on_shards(DistributedDataParallel(new_model()), epochs())


def check_fsdp2():
    for shape, names in (((SIZE,), ("shard",)), ((2, 2), ("replicate", "shard"))):
        mesh, model = init_device_mesh(DEVICE.type, shape, mesh_dim_names=names), new_model()
        for module in (model[1], model[2], model):
            fully_shard(module, mesh=mesh)
        train_on_shards(model)


def check_fsdp2_with_a_divide_factor():
    """With one that is not the group's size, FSDP2 reduces with PREMUL_SUM."""
    layer = nn.Linear(1, SIZE, bias=False, device=DEVICE)
    fully_shard(layer, mesh=init_device_mesh(DEVICE.type, (SIZE,)))
    layer.set_gradient_divide_factor(16.0)
    layer(torch.full([1], RANK + 1.0, device=DEVICE)).sum().backward()
    assert layer.weight.grad.to_local().item() == SIZE * (SIZE + 1) / 2 / 16


def check_tensor_parallelism():
    mesh, model = init_device_mesh(DEVICE.type, (SIZE,)), new_model()
    plan = {name: ColwiseParallel() for name in ("q", "k", "v", "up")}
    plan |= {name: RowwiseParallel() for name in ("o", "down")}
    for block in model[1:3]:
        parallelize_module(block, mesh, plan)
    expect(train(model))


def check_pipeline():
    part, text = new_model()[RANK], TEXT.to(DEVICE)
    schedule = Schedule1F1B(PipelineStage(part, RANK, SIZE, DEVICE), SIZE, loss_fn=loss_of)
    optimizer = torch.optim.SGD(part.parameters(), lr=0.5)
    losses = torch.zeros_like(EXPECTED)
    for step in range(STEPS):
        optimizer.zero_grad()
        if RANK == SIZE - 1:
            schedule.step(target=text[:, 1:], losses=(parts := []))
            losses[step] = torch.stack(parts).mean().detach()
        else:
            schedule.step(*([text[:, :-1].contiguous()] if RANK == 0 else []))
        optimizer.step()
    dist.broadcast(losses, SIZE - 1)
    expect(losses)


def check_redistribute_agrees_with_dtensor():
    mesh = init_device_mesh(DEVICE.type, (2, 2), mesh_dim_names=("y", "x"))
    whole = torch.arange(35.0, device=DEVICE).view(5, 7)
    layouts = list(itertools.product((Replicate(), Shard(0), Shard(1)), repeat=2))
    sources = [distribute_tensor(whole, mesh, layout) for layout in layouts]
    sources += [
        DTensor.from_local(whole * RANK, mesh, [Partial(op)] * 2) for op in ("sum", "avg", "max")
    ]
    for source, layout in itertools.product(sources, layouts):
        ours = dcclient.torch.redistribute(source, mesh, layout)
        assert ours.placements == layout and ours.shape == whole.shape
        theirs = distribute_tensor(source.full_tensor(), mesh, layout, src_data_rank=None)
        torch.testing.assert_close(ours.to_local(), theirs.to_local(), rtol=0, atol=0)
    row = distribute_tensor(whole * 1j + RANK // 2, mesh["x"], [Shard(0)])
    ours = dcclient.torch.redistribute(row, placements=[Shard(-1)])
    assert torch.equal(ours.to_local(), (whole * 1j + RANK // 2).chunk(2, 1)[RANK % 2])
    assert torch.equal(dcclient.torch.redistribute(sources[4]).to_local(), whole)
    factors = dcclient.torch.redistribute(sources[0], placements=[Partial("product"), Replicate()])
    assert torch.equal(factors.full_tensor(), whole)


def check_redistribute_between_meshes_and_back_in_the_gradient():
    line, grid = (init_device_mesh(DEVICE.type, shape) for shape in ((SIZE,), (2, 2)))
    whole = torch.arange(32.0, device=DEVICE).view(4, 8)
    source = distribute_tensor(whole, line, [Shard(1)]).requires_grad_()
    pair = DeviceMesh(DEVICE.type, [1, 3])
    moved = dcclient.torch.redistribute(source.detach(), pair, placements=[Shard(0)]).to_local()
    assert torch.equal(moved, whole.chunk(2)[RANK // 2]) if RANK % 2 else not moved.numel()
    moved = dcclient.torch.redistribute(source, grid, placements=[Shard(0), Shard(1)]).to_local()
    moved.square().sum().backward()
    assert torch.equal(source.grad.to_local(), 2 * whole.chunk(SIZE, 1)[RANK])
