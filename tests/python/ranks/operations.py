"""Every operation of torch.distributed, on four ranks, against Gloo. Takes the device."""

import itertools
import warnings

import dcclient.torch
import torch
import torch.distributed as dist
import torch.distributed._functional_collectives as functional
from checking import RANK, SIZE, raises
from torch.distributed import ReduceOp
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import _coalescing_manager
from torching import PATIENCE, shared_device

warnings.simplefilter("ignore", FutureWarning)
DEVICE = shared_device()
GLOO = dist.new_group(backend="gloo")
NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def data(rank, *shape, dtype=torch.float32):
    """Small integers, so that the order of a sum does not matter."""
    generator = torch.Generator().manual_seed(hash((rank, *shape)) % 2**31)
    return torch.randint(1, 4, shape, generator=generator).to(dtype)


def plain(tensor):
    return tensor.to(DEVICE, copy=True)


def strided(tensor):
    wide = torch.zeros(tensor.size(1), tensor.size(0), 2, dtype=tensor.dtype, device=DEVICE)
    return wide[..., 0].t().copy_(tensor)


def shared(tensor):
    return dcclient.torch.empty(tensor.shape, dtype=tensor.dtype, device=DEVICE).copy_(tensor)


class Case:
    """Makes the tensors of one run, and calls in its manner."""

    def __init__(self, group, place, width, dtype, manner):
        self.group, self.place, self.width = group, place, width
        self.dtype, self.manner = dtype, manner
        self._made = itertools.count(RANK * 100)

    def input(self, rows=2):
        return self.place(data(next(self._made), rows, self.width, dtype=self.dtype))

    def output(self, rows=2):
        return self.place(torch.zeros(rows, self.width, dtype=self.dtype))

    def call(self, function, *arguments, **options):
        work = function(*arguments, group=self.group, async_op=self.manner != "block", **options)
        if self.manner == "future":
            assert isinstance(work.get_future().wait(), list)
        elif self.manner == "wait":
            assert work.wait()

    @property
    def is_reference(self):
        return self.group is GLOO

    def collect(self, value):
        """Everyone's value, to compose what Gloo itself lacks."""
        values = [None] * SIZE
        dist.all_gather_object(values, value, group=GLOO)
        return values


def compare(operation, dtype=torch.float32, widths=(0, 3, 20_001)):
    """`operation` takes a Case and returns its outputs."""
    for width in widths:
        expected = operation(Case(GLOO, torch.clone, width, dtype, "block"))
        for place, manner in itertools.product(
            (plain, strided, shared), ("block", "wait", "future")
        ):
            actual = operation(Case(dist.group.WORLD, place, width, dtype, manner))
            torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)


def against_gloo(operation):
    return lambda: compare(operation)


def all_reduce(case, op=ReduceOp.SUM):
    case.call(dist.all_reduce, x := case.input(), op)
    return x


def check_all_reduce():
    assert dist.get_backend() == "dc"
    compare(all_reduce)


def check_types_and_reductions():
    for dtype in ("float64", "float16", "bfloat16", "int8", "uint8", "int64", "bool", "complex64"):
        compare(all_reduce, getattr(torch, dtype), widths=[5])
    for op in ("PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR"):
        compare(lambda case, op=op: all_reduce(case, getattr(ReduceOp, op)), torch.int32, [5])
    for op, factor in ((ReduceOp.AVG, 1 / SIZE), (dist._make_nccl_premul_sum(0.5), 0.5)):

        def scaled(case, op=op, factor=factor):
            return all_reduce(case) * factor if case.is_reference else all_reduce(case, op)

        compare(scaled, widths=[5])


def check_premul_sum_with_a_factor_for_each_rank():
    weight = RANK + 0.5
    tensors = torch.tensor([weight], device=DEVICE), torch.tensor(weight, dtype=torch.float64)
    for factor in (weight, *tensors):

        def weighted(case, factor=factor):
            op = ReduceOp.SUM if case.is_reference else dist._make_nccl_premul_sum(factor)
            x, y, whole, block = case.input(), case.input(), case.input(2 * SIZE), case.output()
            uneven = [case.input(rank + 1) for rank in range(SIZE)]
            if case.is_reference:
                x, y, whole, *uneven = case_sums = [
                    each * weight for each in (x, y, whole, *uneven)
                ]
                for each in case_sums:
                    case.call(dist.all_reduce, each)
                return [x, y if RANK == 1 else None, whole.chunk(SIZE)[RANK], uneven[RANK]]
            before = whole.clone()
            case.call(dist.all_reduce, x, op)
            case.call(dist.reduce, y, 1, op)
            case.call(dist.reduce_scatter_tensor, block, whole, op)
            case.call(dist.reduce_scatter, own := case.output(RANK + 1), uneven, op)
            assert torch.equal(whole, before)
            return [x, y if RANK == 1 else None, block, own]

        compare(weighted, widths=[3])


def check_premul_sum_rounds_its_factor_as_pytorch_does():
    """Only rank 0 adds anything, so the sum is its factor. Some are ties, and some subnormal."""
    numbers = (1 / 3, -447.0, 1 + 2**-3, 1 + 2**-4, 1 + 2**-8, 1 + 3 * 2**-11, 2 - 2**-20, 2**-16)
    for name in ("float64", "float32", "float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"):
        dtype = getattr(torch, name)
        for number in numbers:
            x = plain(torch.tensor([float(RANK == 0)]).to(dtype))
            dist.all_reduce(x, dist._make_nccl_premul_sum(number))
            assert x.item() == torch.tensor(number, dtype=torch.float64).to(dtype).item()
    x = plain(torch.full([1], 7.0 * (RANK == 0), dtype=torch.bfloat16))
    expected = torch.tensor(7.0, dtype=torch.bfloat16) * (1 / 3)  # by a rounded third, 2.34375
    dist.all_reduce(x, dist._make_nccl_premul_sum(1 / 3))
    assert x.item() == expected.item() == 2.328125
    with raises(ValueError, "float32 cannot multiply torch.int32"):
        op = dist._make_nccl_premul_sum(torch.ones(1, device=DEVICE))
        dist.all_reduce(plain(data(RANK, 3, dtype=torch.int32)), op)
    dist.barrier()


def check_types_that_only_move():
    for dtype in (torch.uint16, torch.float8_e4m3fnuz, torch.float8_e5m2, torch.complex128):
        dist.broadcast(x := plain(data(RANK, 3, dtype=dtype)), 1)
        assert torch.equal(x.cpu().view(torch.uint8), data(1, 3, dtype=dtype).view(torch.uint8))


@against_gloo
def check_reduce(case):
    case.call(dist.reduce, x := case.input(), 2)
    return x if RANK == 2 else []


@against_gloo
def check_broadcast(case):
    case.call(dist.broadcast, x := case.input(), 3)
    return x


@against_gloo
def check_all_gather(case):
    case.call(dist.all_gather, blocks := [case.output() for _ in range(SIZE)], case.input())
    case.call(dist.all_gather_into_tensor, whole := case.output(2 * SIZE), case.input())
    return [*blocks, whole]


@against_gloo
def check_uneven_all_gather(case):
    if case.is_reference:
        return case.collect(case.input(RANK))
    case.call(dist.all_gather, blocks := [case.output(n) for n in range(SIZE)], case.input(RANK))
    return blocks


@against_gloo
def check_gather_and_scatter(case):
    blocks = [case.output() for _ in range(SIZE)] if RANK == 1 else None
    case.call(dist.gather, case.input(), blocks, 1)
    sources = [case.input() for _ in range(SIZE)] if RANK == 2 else None
    case.call(dist.scatter, piece := case.output(), sources, 2)
    return [piece, *(blocks or [])]


@against_gloo
def check_gather_into_a_tensor(case):
    x, whole = case.input(), case.output(2 * SIZE)
    if case.is_reference or not hasattr(dist, "gather_single"):
        case.call(dist.gather, x, list(whole.split(2)) if RANK == 1 else None, 1)
    else:
        case.call(dist.gather_single, x, whole, 1)
    return whole


@against_gloo
def check_reduce_scatter(case):
    case.call(dist.reduce_scatter, x := case.output(), [case.input() for _ in range(SIZE)])
    case.call(dist.reduce_scatter_tensor, y := case.output(), case.input(2 * SIZE), ReduceOp.MAX)
    return [x, y]


@against_gloo
def check_uneven_reduce_scatter(case):
    blocks = [case.input(rows) for rows in range(SIZE)]
    if case.is_reference:
        return sum(theirs[RANK] for theirs in case.collect(blocks))
    case.call(dist.reduce_scatter, x := case.output(RANK), blocks)
    return x


@against_gloo
def check_all_to_all_single(case):
    case.call(dist.all_to_all_single, even := case.output(2 * SIZE), case.input(2 * SIZE))
    sent = [(RANK + 2 * peer) % 3 for peer in range(SIZE)]
    received = [(peer + 2 * RANK) % 3 for peer in range(SIZE)]
    uneven = case.output(sum(received))
    case.call(dist.all_to_all_single, uneven, case.input(sum(sent)), received, sent)
    return [even, uneven]


@against_gloo
def check_all_to_all(case):
    blocks = [case.input((RANK + peer) % 3) for peer in range(SIZE)]
    if case.is_reference:
        return [theirs[RANK] for theirs in case.collect(blocks)]
    case.call(dist.all_to_all, out := [case.output(len(block)) for block in blocks], blocks)
    return out


@against_gloo
def check_coalesced(case):
    sums, inputs = [case.input(1), case.input(3)], [case.input(1), case.input(3)]
    gathered = [[case.output(1), case.output(3)] for _ in range(SIZE)]
    is_async = case.manner != "block"
    for future in (
        dist.all_reduce_coalesced(sums, group=case.group, async_op=is_async),
        dist.all_gather_coalesced(gathered, inputs, group=case.group, async_op=is_async),
    ):
        if is_async:
            future.wait()
    return [sums, gathered]


@against_gloo
def check_coalescing_manager(case):
    device = None if case.is_reference or case.manner == "block" else DEVICE
    outputs = []
    for function, rows_in, rows_out in (
        (dist.all_gather_into_tensor, 1, SIZE),
        (dist.reduce_scatter_tensor, SIZE, 1),
    ):
        pairs = [(case.output(n * rows_out), case.input(n * rows_in)) for n in (1, 2)]
        with _coalescing_manager(case.group, device, async_ops=True) as manager:
            for output, source in pairs:
                function(output, source, group=case.group)
        manager.wait()
        outputs += [output for output, _ in pairs]
    sums = [case.input(1), case.input(2)]
    with _coalescing_manager(case.group, device, async_ops=True) as manager:
        for x in sums:
            dist.all_reduce(x, group=case.group)
    manager.wait()
    return outputs + sums


@against_gloo
def check_send_and_receive(case):
    x, y = case.output(), case.output()
    if RANK % 2 == 0:
        dist.send(case.input(), NEXT, case.group)
    else:
        assert dist.recv(x, PREVIOUS, case.group) == PREVIOUS
    works = [dist.isend(case.input(), NEXT, case.group), dist.irecv(y, PREVIOUS, case.group)]
    for work in works:
        work.wait()
    return [x, y]


@against_gloo
def check_batch_isend_irecv(case):
    x, y = case.output(), case.output(3)
    operations = [
        dist.P2POp(dist.isend, case.input(), NEXT, case.group),
        dist.P2POp(dist.isend, case.input(3), PREVIOUS, case.group),
        dist.P2POp(dist.irecv, y, NEXT, case.group),
        dist.P2POp(dist.irecv, x, PREVIOUS, case.group),
    ]
    for work in dist.batch_isend_irecv(operations):
        work.wait()
    return [x, y]


def check_the_short_forms_of_the_groups_methods():
    def call_all(group, place):
        made = (place(data(RANK + 10 * index, SIZE)) for index in itertools.count())
        a, b, c, d, e, f, g, h, i = itertools.islice(made, 9)
        gathered, at_root, blocks = (list(itertools.islice(made, SIZE)) for _ in range(3))
        group.allreduce(a).wait()
        group.allreduce([b]).wait()
        group.allreduce([c], ReduceOp.MAX).wait()
        group.allreduce(tensor=d, op=ReduceOp.MIN, timeout=PATIENCE).wait()
        group.broadcast(e, 2).wait()
        group.reduce(f, root=1, op=ReduceOp.PRODUCT).wait()
        group.allgather(gathered, input_tensor=blocks[0]).wait()
        group.gather(at_root if RANK == 3 else [], blocks[1], 3).wait()
        group.scatter(g, blocks if RANK == 2 else [], 2).wait()
        group.reduce_scatter(h, blocks, ReduceOp.MAX).wait()
        group.alltoall_base(i, blocks[2], [], []).wait()
        group.barrier().wait()
        group.barrier(timeout=PATIENCE).wait()
        return [a, b, c, d, e, f if RANK == 1 else [], g, h, i, gathered, at_root]

    actual, expected = call_all(dist.group.WORLD, plain), call_all(GLOO, torch.clone)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, check_device=False)
    with raises(TypeError):
        dist.group.WORLD.broadcast(plain(data(RANK, 1)))


def check_objects():
    def exchange(group):
        mine = {"rank": RANK, "text": "é" * RANK * 3000}
        everyone, at_root, told, dealt, passed = (
            [None] * SIZE,
            [None] * SIZE,
            [mine],
            [None],
            [None],
        )
        dist.all_gather_object(everyone, mine, group=group)
        dist.gather_object(mine, at_root if RANK == 1 else None, 1, group=group)
        dist.broadcast_object_list(told, 2, group=group)
        dist.scatter_object_list(dealt, everyone[::-1], 3, group=group)
        if RANK % 2:
            dist.send_object_list([mine], PREVIOUS, group=group)
        else:
            dist.recv_object_list(passed, NEXT, group=group)
        return everyone, at_root, told, dealt, passed

    assert exchange(None) == exchange(GLOO)


def check_functional_collectives():
    def apply(x, group):
        results = [
            functional.all_reduce(x, "sum", group),
            functional.all_gather_tensor(x, 0, group),
            functional.reduce_scatter_tensor(x, "sum", 0, group),
            functional.all_to_all_single(x, None, None, group),
            functional.broadcast(x, 1, group),
        ]
        return [(result + 0).cpu() for result in results]

    x = data(RANK, SIZE, 3)
    torch.testing.assert_close(apply(plain(x), dist.group.WORLD), apply(x, GLOO))


def check_a_blocking_call_follows_earlier_work():
    x = torch.ones(1_000_000, device=DEVICE)
    work = dist.all_reduce(x, async_op=True)
    dist.all_reduce(x)
    assert work.is_completed() or x.is_cuda
    assert torch.all(x == SIZE * SIZE)


def check_the_groups_allocator_serves_the_host():
    backend, cpu = dist.group.WORLD._get_backend(DEVICE), torch.device("cpu")
    assert backend.supports_tensor_alloc(cpu)  # test_pool.py has the GPUs
    dist.all_reduce(x := backend.allocate_tensor(5, dtype=torch.int64, device=cpu).fill_(RANK))
    assert x.tolist() == [6] * 5


def check_a_callback_may_wait_for_another_future():
    def again(future):
        return dist.all_reduce(future.value()[0], async_op=True).get_future().wait()

    first = dist.all_reduce(torch.ones(100_000, device=DEVICE), async_op=True).get_future()
    assert torch.all(first.then(again).wait()[0] == SIZE * SIZE)


def check_barrier():
    store = dist.distributed_c10d._get_default_store()
    for round, barrier in enumerate((dist.barrier, lambda: dist.barrier(async_op=True).wait())):
        store.add(f"arrived{round}", 1)
        barrier()
        assert store.add(f"arrived{round}", 0) == SIZE


def check_new_group():
    odd = dist.new_group([1, 3])
    x = plain(torch.tensor(RANK))
    if RANK % 2:
        dist.broadcast(x, 3, group=odd)
        assert x == 3
        dist.destroy_process_group(odd)
    pair, _ = dist.new_subgroups(2)
    dist.all_reduce(x := plain(torch.tensor(RANK)), group=pair)
    assert x == [1, 5][RANK // 2]


def check_device_mesh():
    mesh = init_device_mesh(DEVICE.type, (2, 2), mesh_dim_names=("y", "x"))
    dist.all_reduce(x := plain(torch.tensor(RANK)), group=mesh.get_group("y"))
    assert x == [2, 4][RANK % 2]


def check_what_cannot_be_honoured_raises():
    x = plain(data(RANK, 6))
    with raises(ValueError, "tag -7", "0 to 2147483647"):
        dist.send(x, NEXT, tag=-7)
    # A Backend is not even called, since the dispatcher refuses.
    with raises((ValueError, NotImplementedError), "dense|SparseC"):
        dist.all_gather([x] * SIZE, x.to_sparse())
    with raises(ValueError, "uint16"):
        dist.all_reduce(x.to(torch.uint16))
    with raises(ValueError, "6 elements and another 2"):
        dist.all_gather_into_tensor(x.new_empty(8), x)
    with raises(ValueError, "6 rows among 4 ranks"):
        dist.all_to_all_single(x.clone(), x)
