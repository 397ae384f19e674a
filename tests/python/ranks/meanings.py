"""Tensors that mean more than their address and type, on four ranks. Takes the device."""

import _thread
import itertools
import signal
import sys
import time

import dcclient.torch
import torch
import torch.distributed as dist
from checking import RANK, SIZE, raises
from torch.distributed import _functional_collectives
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Replicate, Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec, ShardOrderEntry, TensorMeta
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel
from torching import shared_device

DEVICE = shared_device()
GLOO = dist.new_group(backend="gloo")
CORE = dcclient.Context(DEVICE.index).join(name="core")
E4M3, E5M2 = torch.float8_e4m3fnuz, torch.float8_e5m2fnuz
COUNT = 100_000  # too many for a send to end without its receive


def cut(whole, mesh, cuts):
    """This rank's piece. `cuts` lists (axis, dimension) in the order in which they apply."""
    for axis, dimension in cuts:
        length = -(-whole.size(dimension) // mesh.size(axis))
        before = (slice(None),) * dimension
        first = length * mesh.get_local_rank(axis)
        whole = whole[(*before, slice(first, first + length))]
    return whole.clone()


def spread(whole, mesh, cuts):
    """A DTensor of such pieces. Along the other axes it is a pending sum of equal terms."""
    dimensions = dict(cuts)
    axes = range(mesh.ndim)
    placements = tuple(Shard(dimensions[a]) if a in dimensions else Partial() for a in axes)
    order = tuple(
        ShardOrderEntry(dimension, tuple(axis for axis, each in cuts if each == dimension))
        for dimension in sorted(set(dimensions.values()))
    )
    spec = DTensorSpec(
        mesh, placements, TensorMeta(whole.shape, whole.stride(), whole.dtype), order
    )
    terms = SIZE // mesh.mesh[tuple(slice(None) if a in dimensions else 0 for a in axes)].numel()
    return DTensor(cut(whole / terms, mesh, cuts), spec, requires_grad=False)


def check_redistribute_follows_the_order_of_the_cuts():
    whole = torch.arange(35.0, device=DEVICE).view(7, 5)
    for shape in ((2, 2), (2, 1, 2), (1, 2, 2)):
        mesh = init_device_mesh(DEVICE.type, shape)
        orders = itertools.permutations(range(mesh.ndim))
        for axes, dimensions in itertools.product(orders, ((0, 0, 0), (1, 0, 1), (1, 1))):
            cuts = list(zip(axes, dimensions, strict=False))
            source = spread(whole, mesh, cuts).requires_grad_()
            rows = dcclient.torch.redistribute(source, placements=[Shard(0)] * mesh.ndim)
            expected = cut(whole, mesh, [(axis, 0) for axis in range(mesh.ndim)])
            assert torch.equal(rows.to_local(), expected), cuts
            rows.to_local().square().sum().backward()
            assert torch.equal(dcclient.torch.redistribute(source.grad).to_local(), 2 * whole), cuts


def check_the_core_refuses_a_lazy_sign():
    plain, out = torch.ones(2, device=DEVICE), torch.zeros(SIZE, 2, device=DEVICE)
    negated = torch.tensor([1 + 2j, 3 + 4j], device=DEVICE).conj().imag
    layout = dcclient.Layout(dcclient.Mesh(CORE), (2,))
    for call in (
        lambda: CORE.all_gather(negated, out),
        lambda: CORE.all_gather(plain, [*out[1:], negated]),
        lambda: CORE.all_reduce(plain, negated),
        lambda: dcclient.redistribute(negated, layout, plain, layout),
    ):
        with raises(dcclient.InvalidError, "resolve_neg"):
            call()
    CORE.all_gather(negated.resolve_neg(), out).wait()
    assert out.tolist() == [[-2, -4]] * SIZE


def check_the_backend_never_drops_a_scale():
    if hasattr(torch, "quantize_per_tensor"):
        quantized = torch.quantize_per_tensor(torch.ones(4), 0.5 + RANK, 0, torch.qint8)
        with raises((ValueError, NotImplementedError), "(?i)quantized"):
            dist.broadcast(quantized, 0)
        dist.barrier()


def sample(dtype, rank=RANK, count=4):
    return (torch.arange(count * dtype.itemsize, device=DEVICE) + rank).byte().view(dtype)


def check_every_type_moves():
    kinds = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    for dtype in sorted(kinds - {torch.bool}, key=str):
        if not str(dtype).startswith("torch.q"):
            dist.broadcast(x := sample(dtype), 1)
            assert torch.equal(x.view(torch.uint8), sample(dtype, 1).view(torch.uint8)), dtype
    mesh = init_device_mesh(DEVICE.type, (SIZE,))
    moved = dcclient.torch.redistribute(DTensor.from_local(sample(E4M3), mesh, [Shard(0)]))
    expected = torch.cat([sample(torch.uint8, rank) for rank in range(SIZE)])
    assert moved.dtype == E4M3 and torch.equal(moved.to_local().view(torch.uint8), expected)


def check_broadcast_still_serves_gloo_and_the_compiler():
    compiled = torch.compile(lambda x: dist.broadcast(x, 1), backend="eager")
    for dtype in (torch.int32, E4M3):
        compiled(x := sample(dtype))
        assert torch.equal(x.view(torch.uint8), sample(dtype, 1).view(torch.uint8)), dtype
    dist.broadcast(tensor=(x := sample(torch.uint8).cpu()), src=1, group=GLOO)
    assert x.tolist() == [1, 2, 3, 4]


def check_a_compiled_collective_has_the_scripts_line():
    group = dist.new_group()
    dist.barrier(group)  # a failure also reaches the ranks that have yet to join
    compiled = torch.compile(
        lambda x: _functional_collectives.all_reduce(x * 2, "sum", group) + 1, backend="aot_eager"
    )
    with raises(RuntimeError, r"called it at meanings\.py:\d+ with .* at meanings\.py:\d+ with"):
        compiled(torch.ones(1 + RANK))
    dist.barrier()
    dist.destroy_process_group(group)


def check_a_signal_at_the_end_of_backward_keeps_its_exception():
    """On the host, where backward() ends on the thread that runs signal handlers."""
    model = DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
    loss = model(torch.full((1,), float(RANK))).sum()
    # The signal comes after the last all-reduce has started, and before DDP waits for it.
    engine = torch.autograd.Variable._execution_engine
    loss.register_hook(lambda _: engine.queue_callback(_thread.interrupt_main))
    previous = signal.signal(signal.SIGINT, lambda *_: sys.exit("saved"))
    try:
        with raises(SystemExit, "saved"):
            loss.backward()
    finally:
        signal.signal(signal.SIGINT, previous)
    assert model.module.weight.grad.item() == (SIZE - 1) / 2

    # Values that are not ours are still searched.
    (found,) = torch._jit_internal._extract_tensors({"nested": [(loss, 1)]})
    assert found is loss


def check_ranks_must_agree_on_a_type_that_the_library_lacks():
    """On the host, since a failure of CUDA work ends the process."""

    def exchange(x, group):
        dist.barrier(group)  # a failure also reaches the ranks that have yet to join
        if RANK in (0, 3):
            (dist.send if RANK == 0 else dist.recv)(x, 3 - RANK, group)
        dist.barrier(group)

    for ours, theirs, names in (
        (E4M3, E5M2, ("e4m3fnuz as uint8", "e5m2fnuz as uint8")),
        (torch.float8_e4m3fn, torch.float8_e5m2, ("has float8_e4m3fn", "has float8_e5m2")),
        (torch.uint8, E4M3, ("has uint8", "e4m3fnuz as uint8")),
        (torch.uint16, torch.int16, ("uint16 as int16", "has int16")),
    ):
        for count, call in (
            (4, lambda x, group: dist.broadcast(x, 0, group)),
            (COUNT, lambda x, group: dist.all_to_all_single(x.clone(), x, group=group)),
            (COUNT, exchange),
        ):
            x, group = sample(theirs if RANK == 3 else ours, 0, count).cpu(), dist.new_group()
            with raises(dist.DistBackendError, "disagree on the type", *names):
                call(x, group)
            dist.barrier()
            dist.destroy_process_group(group)
    with raises(ValueError, "e4m3fnuz and e5m2fnuz"):
        dist.all_gather_into_tensor(sample(E5M2, 0, 4 * SIZE).cpu(), sample(E4M3).cpu())
    dist.barrier()


def check_redistribute_compares_such_types_too():
    mesh = dist.DeviceMesh("cpu", [0, 3])
    if RANK in (0, 3):
        x = DTensor.from_local(sample(E5M2 if RANK else E4M3).cpu(), mesh, [Shard(0)])
        with raises(dist.DistBackendError, "e4m3fnuz", "e5m2fnuz"):
            dcclient.torch.redistribute(x, placements=[Replicate()])
    dist.barrier()


def check_memory_outlives_a_tensor_that_lets_go_of_it():
    """Rank 1 receives only after rank 0 has dropped the memory, and filled what it got next."""

    def assign(x):
        x.data = x.new_empty(1)

    ways = (
        (lambda x: dist.isend(x, 1), lambda x: dist.recv(x, 0)),
        (lambda x: CORE.send(x, 1, stream=CORE.stream), lambda x: CORE.recv(x, 0).wait()),
    )
    dist.all_reduce(torch.ones(1, device=DEVICE))  # connects the group
    for (send, receive), let_go in itertools.product(ways, (assign, torch.Tensor.set_)):
        x = torch.full((COUNT,), float(RANK == 0), device=DEVICE)
        x.sum().item()  # the core's stream does not wait for PyTorch's
        if RANK == 0:
            memory, work = StorageWeakRef(x.untyped_storage()), send(x)
            let_go(x)
            assert not memory.expired() or x.is_cuda, let_go
            x = torch.full((COUNT,), 7.0, device=DEVICE)
        dist.barrier(GLOO)
        if RANK == 1:
            receive(x)
            assert torch.all(x == 1), let_go
        if RANK == 0:
            work.wait()
            del work
            while not memory.expired():
                time.sleep(0.01)
        dist.barrier(GLOO)
