"""Every kind of tensor in every operation, on four ranks. Takes the device.

The expected values are worked out from plain tensors, with no communication.
"""

import _thread
import contextlib
import functools
import itertools
import math
import operator
import queue

import dcclient.torch
import numpy
import torch
import torch.distributed as dist
from checking import RANK, SIZE, raises
from torch._dynamo.utils import get_compilation_metrics
from torch._subclasses import FakeTensorMode
from torch.distributed._functional_collectives import AsyncCollectiveTensor
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.fx.experimental.proxy_tensor import make_fx
from torch.multiprocessing.reductions import StorageWeakRef
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.two_tensor import TwoTensor
from torching import PATIENCE, is_a_backend, shared_device

DEVICE = shared_device()
RANKS = range(SIZE)
ROOT = 1
LEFT, RIGHT = (RANK - 1) % SIZE, (RANK + 1) % SIZE


def block(sender, receiver=0, dtype=torch.float32):
    """No two are equal, and none is its own conjugate or its own transpose."""
    numbers = torch.arange(1, 7, device=DEVICE).view(2, 3) + 7 * sender + 29 * receiver
    if dtype.is_complex:
        return (numbers * (1 + 2j)).to(dtype)
    if dtype in (torch.float32, torch.float64, torch.bool):
        return numbers % 3 == 0 if dtype == torch.bool else numbers.to(dtype)
    return numbers.byte().repeat_interleave(dtype.itemsize, 1).view(dtype)


def join(blocks):
    """As torch.cat, which lacks some types."""
    return torch.cat([each.view(torch.uint8) for each in blocks]).view(blocks[0].dtype)


class Case:
    """One call's tensors, all of one kind, and what each must hold afterwards."""

    def __init__(self, make, dtype, **options):
        self.make, self.dtype, self.options, self.expected = make, dtype, options, []

    def block(self, sender, receiver=0):
        return block(sender, receiver, self.dtype)

    def sum(self, receiver=0):
        return sum(self.block(sender, receiver) for sender in RANKS)

    def tensor(self, before, after):
        self.expected.append((self.make(join([before])), after))
        return self.expected[-1][0]

    def input(self, values):
        return self.tensor(values, values)

    def output(self, values):
        return self.tensor(torch.zeros_like(values.view(torch.uint8)).view(values.dtype), values)


def all_reduce(c):
    return dist.all_reduce(c.tensor(c.block(RANK), c.sum()), **c.options)


def all_reduce_coalesced(c):
    with dist._coalescing_manager(async_ops=True) as batch:
        for each in (0, 1):
            dist.all_reduce(c.tensor(c.block(RANK, each), c.sum(each)))
    return batch


def reduce(c):
    after = c.sum() if RANK == ROOT else c.block(RANK)
    return dist.reduce(c.tensor(c.block(RANK), after), ROOT, **c.options)


def reduce_scatter(c):
    inputs = [c.input(c.block(RANK, each)) for each in RANKS]
    return dist.reduce_scatter(c.output(c.sum(RANK)), inputs, **c.options)


def reduce_scatter_tensor(c):
    source = c.input(join([c.block(RANK, each) for each in RANKS]))
    return dist.reduce_scatter_tensor(c.output(c.sum(RANK)), source, **c.options)


def broadcast(c):
    return dist.broadcast(c.tensor(c.block(RANK), c.block(ROOT)), ROOT, **c.options)


def all_gather(c):
    outputs = [c.output(c.block(each)) for each in RANKS]
    return dist.all_gather(outputs, c.input(c.block(RANK)), **c.options)


def all_gather_into_tensor(c):
    output = c.output(join([c.block(each) for each in RANKS]))
    return dist.all_gather_into_tensor(output, c.input(c.block(RANK)), **c.options)


def gather(c):
    outputs = [c.output(c.block(each)) for each in RANKS] if RANK == ROOT else None
    return dist.gather(c.input(c.block(RANK)), outputs, ROOT, **c.options)


def scatter(c):
    inputs = [c.input(c.block(ROOT, each)) for each in RANKS] if RANK == ROOT else None
    return dist.scatter(c.output(c.block(ROOT, RANK)), inputs, ROOT, **c.options)


def all_to_all(c):
    outputs = [c.output(c.block(each, RANK)) for each in RANKS]
    return dist.all_to_all(outputs, [c.input(c.block(RANK, each)) for each in RANKS], **c.options)


def all_to_all_single(c):
    output = c.output(join([c.block(each, RANK) for each in RANKS]))
    source = c.input(join([c.block(RANK, each) for each in RANKS]))
    return dist.all_to_all_single(output, source, **c.options)


def receive_first(c):
    """Every rank receives before it sends, so the receive must not block."""
    receiving = dist.irecv(c.output(c.block(LEFT)), LEFT)
    dist.send(c.input(c.block(RANK)), RIGHT)
    return receiving


def batch_of_messages(c):
    receive = dist.P2POp(dist.irecv, c.output(c.block(LEFT)), LEFT)
    send = dist.P2POp(dist.isend, c.input(c.block(RANK)), RIGHT)
    for work in dist.batch_isend_irecv([receive, send]):
        work.wait()


SUMS = [all_reduce, all_reduce_coalesced, reduce, reduce_scatter, reduce_scatter_tensor]
MOVES = [broadcast, all_gather, all_gather_into_tensor, gather, scatter, all_to_all]
MOVES += [all_to_all_single, receive_first, batch_of_messages]


class Liar(torch.Tensor):
    @classmethod
    def __torch_function__(cls, function, types, arguments=(), keywords=None):
        if function is torch.Tensor.data_ptr:
            return 0
        return super().__torch_function__(function, types, arguments, keywords or {})


class Wrapper(torch.Tensor):
    """As the tensors of quantization and logging libraries, it has no memory of its own."""

    def __new__(cls, elem):
        self = cls._make_wrapper_subclass(cls, elem.shape, dtype=elem.dtype, device=elem.device)
        self.elem = elem
        return self

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments=(), keywords=None):
        arguments = torch.utils._pytree.tree_map_only(cls, lambda each: each.elem, arguments)
        return function(*arguments, **(keywords or {}))


def inside(values, *, times=1, offset=0):
    room = values.new_empty(times * values.numel() + offset)
    return room[offset::times].view(values.shape).copy_(values)


def in_inference_mode(values):
    with torch.inference_mode():
        return values.clone()


def plain(values):
    return values


KINDS = {
    "transposed": lambda x: x.T.contiguous().T,
    "with gaps": lambda x: inside(x, times=2, offset=3),
    "at an offset": lambda x: inside(x, offset=1),
    "negated": lambda x: (-x)._neg_view(),
    "negated with gaps": lambda x: torch.complex(x, -x).conj().imag,
    "parameter": torch.nn.Parameter,
    "negated parameter": lambda x: (-x)._neg_view().requires_grad_(),
    "inference": in_inference_mode,
    "subclass": lambda x: x.as_subclass(Liar),
    "wrapper": Wrapper,
    "wrapper of a negated view": lambda x: Wrapper((-x)._neg_view()),
    "pending result": AsyncCollectiveTensor,
    "shared": lambda x: dcclient.torch.empty(x.shape, device=x.device).copy_(x),
}
ENDINGS = {
    "blocking": lambda work: work and work.wait(),
    "wait": lambda work: work and work.wait(),
    "future": lambda work: (
        work and (work.get_future() if isinstance(work, dist.Work) else work).wait()
    ),
}


def values_of(tensor):
    tensor = getattr(tensor, "elem", tensor)
    return tensor.detach().resolve_conj().resolve_neg().contiguous().view(torch.uint8)


def run(operation, make, dtype=torch.float32, ending="blocking", what=""):
    case = Case(make, dtype, async_op=ending != "blocking")
    ENDINGS[ending](operation(case))
    for tensor, expected in case.expected:
        assert torch.equal(values_of(tensor), values_of(expected)), (operation, ending, what)


def check_every_kind_in_every_operation():
    """Only some ranks have the kind, or a sign that all of them dropped would cancel out."""
    cases = itertools.product(KINDS.items(), SUMS + MOVES, ENDINGS, (0, 1))
    for (name, make), operation, ending, parity in cases:
        run(operation, make if parity == RANK % 2 else plain, ending=ending, what=name)


def check_one_line_all_reduces_ever_other_tensors():
    """What is kept from one call of that line must not colour the next, or hold its memory."""
    ops = {dist.ReduceOp.SUM: torch.sum, dist.ReduceOp.MAX: torch.amax}
    shapes = ((6,), (2, 3), (3,), (0,))
    for dtype, shape, op, offset in 2 * list(
        itertools.product((torch.float32, torch.int32), shapes, ops, (0, 1))
    ):
        pieces = [block(each).to(dtype).flatten()[: math.prod(shape)].view(shape) for each in RANKS]
        x = inside(pieces[RANK], offset=offset)
        dist.all_reduce(x, op)
        assert torch.equal(x, ops[op](torch.stack(pieces), 0).to(dtype))
        memory = StorageWeakRef(x.untyped_storage())
        del x
        assert memory.expired() or DEVICE.type == "cuda"
    x = block(RANK)
    for size in (x.nbytes, 0):
        x.untyped_storage().resize_(size)
        with contextlib.nullcontext() if size else raises(ValueError, "storage of only"):
            dist.all_reduce(x)
    run(all_reduce, plain)


def check_every_type_in_every_operation():
    types = {each for each in vars(torch).values() if isinstance(each, torch.dtype)}
    for dtype in sorted(types, key=str):
        if not str(dtype).startswith("torch.q"):
            for operation in MOVES + SUMS * (dtype in (torch.float64, torch.complex64)):
                run(operation, plain, dtype, what=dtype)


def check_conjugates_are_carried_unless_pytorch_refuses_them():
    carried = set()
    for operation in SUMS + MOVES:
        if operation is all_reduce_coalesced:
            continue  # PyTorch's manager stays open after an exception
        try:
            run(operation, lambda x: x.conj().resolve_conj().conj(), torch.complex64)
            carried.add(operation)
        except RuntimeError as error:
            assert "view_as_real doesn't work on unresolved conjugated" in str(error), operation
    assert carried, "the backend was never reached"
    mesh = init_device_mesh(DEVICE.type, (SIZE,))
    piece = torch.tensor([1 + 1j, 2 - 1j], device=DEVICE, requires_grad=True)
    whole = dcclient.torch.redistribute(DTensor.from_local(piece, mesh, [Shard(0)])).to_local()
    (whole.conj() * 2j).real.sum().backward()
    assert piece.grad.tolist() == [2j, 2j]


def check_collectives_on_a_lazy_view_keep_their_order_without_a_wait():
    x = KINDS["negated"](block(RANK))
    for _ in range(2):
        dist.all_reduce(x, async_op=True)
    with dist._coalescing_manager(async_ops=True):
        dist.all_reduce(x)
    dist.barrier()
    assert torch.equal(x, SIZE**2 * sum(map(block, RANKS)))


def check_other_backends_still_get_resolved_inputs():
    gloo, output = dist.new_group(backend="gloo"), torch.zeros(2 * SIZE, 3)
    dist.all_gather_into_tensor(output, KINDS["negated"](block(RANK).cpu()), gloo)
    assert torch.equal(output, join([block(each).cpu() for each in RANKS]))
    dist.destroy_process_group(gloo)


def check_a_wrapper_of_two_tensors_has_both_reduced():
    pair = TwoTensor(block(RANK, 0), block(RANK, 1))
    dist.all_reduce(pair)
    for receiver, half in enumerate((pair.a, pair.b)):
        assert torch.equal(half, sum(block(sender, receiver) for sender in RANKS))


def check_a_copy_on_write_leaves_its_twin_alone():
    twin = block(RANK)
    dist.all_reduce(copy := torch._lazy_clone(twin))
    assert torch.equal(twin, block(RANK)) and torch.equal(copy, sum(map(block, RANKS)))


def check_inputs_that_store_few_elements():
    output = torch.ones(SIZE, 2, 3, device=DEVICE)
    dist.all_gather_into_tensor(output, torch.tensor(float(RANK), device=DEVICE).expand(1, 2, 3))
    assert output.flatten(1).tolist() == [[each] * 6 for each in RANKS]
    dist.all_gather_into_tensor(output, torch._efficientzerotensor((1, 2, 3), device=DEVICE))
    assert not output.any()


def check_tensors_inside_function_transforms():
    def loss(x):
        dist.all_reduce(scale := x.detach().clone())
        return (x * scale).sum()

    assert torch.equal(torch.func.grad(loss)(block(RANK)), sum(map(block, RANKS)))


def check_a_traced_graph_never_drops_a_collective():
    def step(x):
        dist.all_reduce(y := x + 1)
        return y

    x = torch.zeros(2, device=DEVICE)
    for mode in ("real", "fake"):
        graph = make_fx(step, tracing_mode=mode)(x)
        with contextlib.nullcontext() if is_a_backend() else raises(RuntimeError, "cannot replay"):
            assert graph(x).tolist() == [SIZE] * 2
    if not is_a_backend():
        with raises(RuntimeError, "cannot record"):
            torch.jit.trace(step, x)


def check_fake_and_meta_tensors_reach_no_other_rank():
    before = dist.group.WORLD._get_sequence_number_for_group()
    fake = FakeTensorMode(allow_non_fake_inputs=True)
    kinds = (lambda x: x.to("meta"), fake.from_tensor)
    if RANK == ROOT:
        for make, operation, is_async in itertools.product(kinds, SUMS + MOVES[:-1], (False, True)):
            if operation is not all_reduce_coalesced:
                ENDINGS["wait"](operation(Case(make, torch.float32, async_op=is_async)))
        real = block(RANK)[1]
        with fake:
            dist.all_reduce(real)
            dist.broadcast(real, ROOT)
    assert dist.group.WORLD._get_sequence_number_for_group() == before
    run(all_reduce, plain)


def check_what_has_no_clear_meaning_is_refused():
    mesh = init_device_mesh(DEVICE.type, (SIZE,))
    freed = torch.ones(8, device=DEVICE)[2:]
    freed.untyped_storage().resize_(0)
    for tensor, words in (
        (freed, "storage of only 0 bytes"),
        (freed._neg_view(), "storage of only 0 bytes"),
        (torch.ones(1, device=DEVICE).expand(6), "overlap"),
        (torch.nested.nested_tensor([block(0), block(1)[:1]]), "(?i)nested"),
        (torch.ones(6).to_mkldnn(), "(?i)mkldnn"),
        (DTensor.from_local(block(0), mesh, [Replicate()]), "DTensor|sharding strategy"),
    ):
        for call in (dist.all_reduce, lambda x: dist.recv(x, LEFT)):
            with raises((ValueError, RuntimeError, AssertionError), words):
                call(tensor)
    freed = torch.ones(8, dtype=torch.bfloat16, device=DEVICE)
    freed.untyped_storage().resize_(0)
    with raises(ValueError, "storage of only 0 bytes"):
        dist.all_reduce(freed, dist._make_nccl_premul_sum(1 / 3))
    run(all_reduce, plain)
    run(receive_first, plain)


def check_inputs_may_overlap_outputs():
    """At every offset in one buffer, which includes the usual in-place forms."""
    count = 3
    whole = SIZE * count

    def values(rank):
        return torch.arange(2.0 * whole, device=DEVICE) + 100 * rank

    def piece(rank, start, index=0):
        return values(rank)[start + index * count :][:count]

    for start, listed in itertools.product(range(whole), (False, True)):
        small, large = slice(start, start + count), slice(0, whole)

        x = values(RANK)
        if listed:
            dist.reduce_scatter(x[small], list(x[large].chunk(SIZE)))
        else:
            dist.reduce_scatter_tensor(x[small], x[large])
        assert torch.equal(x[small], sum(piece(each, 0, RANK) for each in RANKS))

        x = values(RANK)
        if listed:
            dist.all_gather(list(x[large].chunk(SIZE)), x[small])
        else:
            dist.all_gather_into_tensor(x[large], x[small])
        assert torch.equal(x[large], torch.cat([piece(each, start) for each in RANKS]))

        x = values(RANK)
        if listed:
            dist.all_to_all(list(x[large].chunk(SIZE)), list(x[start:][large].chunk(SIZE)))
        else:
            dist.all_to_all_single(x[large], x[start:][large])
        assert torch.equal(x[large], torch.cat([piece(each, start, RANK) for each in RANKS]))

        x = values(RANK)
        blocks = list(x[large].chunk(SIZE)) if RANK == ROOT else None
        if listed:
            dist.scatter(x[small], blocks, ROOT)
            assert torch.equal(x[small], piece(ROOT, 0, RANK))
        else:
            dist.gather(x[small], blocks, ROOT)
            gathered = torch.cat([piece(each, start) for each in RANKS])
            assert (
                torch.equal(x, values(RANK)) if blocks is None else torch.equal(x[large], gathered)
            )


def check_coalesced_operations_may_not_write_each_others_tensors():
    x, group = torch.ones(SIZE + 1, 2, device=DEVICE), dist.group.WORLD
    for tensors in ([x, x], [x[:2], x[3], x[1:3]]):
        with raises(ValueError, f"positions 0 and {len(tensors) - 1} .* overlap"):
            dist.all_reduce_coalesced(tensors)
    outputs = [x[1:], torch.zeros(SIZE, 2, device=DEVICE)]
    with raises(ValueError, "positions 0 and 1 .* overlap"):
        group.allgather_into_tensor_coalesced(outputs, [x[:1], x[1:2]])
    group.allgather_into_tensor_coalesced(outputs, [x[:1], x[:1]]).wait()
    dist.all_reduce_coalesced(list(x))
    dist.all_reduce_coalesced(list(x.T))
    assert x.unique().tolist() == [SIZE**2] and outputs[1].all()


def check_the_usual_in_place_forms_copy_nothing():
    class Counter(torch.overrides.TorchFunctionMode):
        clones = 0

        def __torch_function__(self, function, types, arguments=(), keywords=None):
            self.clones += function is torch.Tensor.clone
            return function(*arguments, **(keywords or {}))

    x, group = torch.ones(SIZE, 3, device=DEVICE), dist.group.WORLD
    with Counter() as counter:
        group._allgather_base(x, x[RANK]).wait()
        group._reduce_scatter_base(x[RANK], x).wait()
        group.allgather([list(x)], [x[RANK]]).wait()
        group.alltoall_base(x, x, [], []).wait()
        assert counter.clones == 0
        group._allgather_base(x, x[LEFT]).wait()
        assert counter.clones == 1


def check_gathered_and_scattered_blocks_may_be_uneven():
    def of(rank):
        return torch.full((rank,), 7.0 + rank, device=DEVICE)

    blocks = [torch.zeros_like(of(each)) for each in RANKS] if RANK == ROOT else None
    dist.gather(of(RANK), blocks, ROOT)
    assert blocks is None or all(torch.equal(blocks[each], of(each)) for each in RANKS)
    dist.scatter(mine := torch.zeros_like(of(RANK)), blocks, ROOT)
    assert torch.equal(mine, of(RANK))


def check_split_sizes_may_be_any_integers():
    sent = [each + 1 for each in RANKS]
    for spell in (tuple, numpy.array, lambda x: list(torch.tensor(x))):
        output = torch.empty(SIZE * (RANK + 1), device=DEVICE)
        source = torch.full((sum(sent),), float(RANK), device=DEVICE)
        dist.all_to_all_single(output, source, spell([RANK + 1] * SIZE), spell(sent))
        assert output.tolist() == [each for each in RANKS for _ in range(RANK + 1)]


def check_ddps_built_in_hooks():
    for hook in dist.BuiltinCommHookType.__members__.values():
        model = DistributedDataParallel(torch.nn.Linear(2, 2, device=DEVICE))
        model._register_builtin_comm_hook(hook)
        model(torch.full((2,), float(RANK), device=DEVICE)).sum().backward()
        assert model.module.weight.grad.unique().tolist() == [(SIZE - 1) / 2], hook


def check_the_built_in_hooks_of_a_group_without_backends():
    model = DistributedDataParallel(torch.nn.Linear(2, 2, device=DEVICE))
    model.process_group = dist.ProcessGroup(RANK, SIZE)
    model._register_builtin_comm_hook(dist.BuiltinCommHookType.FP16_COMPRESS)
    assert "FP16_COMPRESS" in model._get_ddp_logging_data()["comm_hook"]


def check_ddp_on_a_thread_that_runs_no_python():
    """As autograd's threads for a GPU. So the backend's frame is the outermost."""
    model = DistributedDataParallel(torch.nn.Linear(2, 2, device=DEVICE))
    loss = model(torch.full((2,), float(RANK), device=DEVICE)).sum()
    backward = functools.partial(
        torch.autograd.Variable._execution_engine.run_backward,
        *((loss,), (torch.ones_like(loss),), False, False, ()),
        allow_unreachable=True,
        accumulate_grad=True,
    )
    ended = queue.SimpleQueue()
    calls = map(operator.methodcaller("__call__"), [backward])
    _thread.start_new_thread(list, (map(ended.put, calls),))
    ended.get(timeout=PATIENCE.total_seconds())
    assert model.module.weight.grad.unique().tolist() == [(SIZE - 1) / 2]


def check_a_backends_methods_take_keywords():
    backend = dist.group.WORLD._get_backend(DEVICE)
    for make in (plain, KINDS["negated"]):
        backend.allreduce([x := make(block(RANK))], opts=dist.AllreduceOptions()).wait()
        assert torch.equal(x, sum(map(block, RANKS)))


def check_deepspeeds_compiler_can_have_its_operators():
    """Its extension defines this namespace, which a process can do only once."""
    library = torch.library.Library("dc", "DEF")
    library.define("wait_allgather(Tensor a) -> Tensor")
    assert hasattr(torch.ops.dc, "wait_allgather")
    library._destroy()


def check_the_compiler_leaves_the_backend_alone():
    layers = torch.nn.Linear(2, 2, device=DEVICE), torch.nn.BatchNorm1d(2, device=DEVICE)
    model = torch.compile(DistributedDataParallel(torch.nn.Sequential(*layers)), backend="eager")
    for _ in range(3):
        model(block(RANK).T).sum().backward()
    assert layers[1].bias.grad.tolist() == [9, 9]
    files = {each.co_filename for each in get_compilation_metrics()}
    assert files and not [each for each in files if "dcclient" in each]
