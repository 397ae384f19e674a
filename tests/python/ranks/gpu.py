"""Streams, memory and graphs, on two ranks, with the most important first. Takes the device.

They are meant for a GPU. Most also run on CPU tensors, which keeps them working between GPUs.
Each check has a default process group of its own.
"""

import contextlib
import ctypes
import fcntl
import linecache
import os
import signal
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import dcclient.torch
import torch
import torch.distributed as dist
from checking import RANK, SIZE, NotApplicableError, raises, run_checks
from dcclient._operation import ALL_REDUCE, REDUCTIONS, Operation, prepare
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import _abort_process_group
from torch.distributed.tensor import DTensor, Replicate, Shard
from torch.multiprocessing.reductions import StorageWeakRef
from torching import PATIENCE, is_a_backend, start

SLOW_CYCLES = 200_000_000
COUNT = 1_000_000
ON_GPU = sys.argv[1] == "cuda"
DEVICE = torch.device("cuda", RANK % torch.cuda.device_count()) if ON_GPU else torch.device("cpu")
STREAMS = torch.get_device_module(DEVICE)
KEPT_UNTIL_EXIT = []


@contextlib.contextmanager
def world(backend="dc", bound=False):
    os.environ["STORE"] += "+"
    # Older releases bind only to an accelerator.
    can_bind = ON_GPU or is_a_backend()
    device_id = torch.device(DEVICE.type, DEVICE.index or 0) if bound and can_bind else None
    start(DEVICE.type, backend, device_id=device_id)
    yield
    if dist.is_initialized():
        dist.destroy_process_group()


@contextlib.contextmanager
def takes_a_gpu(what):
    if not ON_GPU:
        raise NotApplicableError(f"{what} takes a GPU")
    yield


def beside_a_gpu():
    """Makes CPU tensors take the way that they take in a process that uses CUDA."""
    return mock.patch("torch.cuda.is_initialized", lambda: True)


def expect_sum(group=None):
    dist.all_reduce(x := torch.ones(3, device=DEVICE), group=group)
    assert torch.all(x == SIZE)


def on_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        pool.submit(function).result()


@world()
def check_work_is_ordered_with_the_current_stream():
    for stream in (STREAMS.current_stream(), STREAMS.Stream()):
        for is_async in (False, True):
            with STREAMS.stream(stream):
                x = torch.zeros(COUNT, device=DEVICE)
                if ON_GPU:
                    torch.cuda._sleep(SLOW_CYCLES)
                x += 1
                work = dist.all_reduce(x, async_op=is_async)
                if is_async:
                    work.wait()
                assert torch.all(x.clone() == SIZE)


@world(bound=True)
def check_a_dropped_input_is_not_reused_early():
    out = torch.zeros(SIZE, COUNT, device=DEVICE)
    time.sleep(0.5 * RANK)
    work = dist.all_gather_into_tensor(out, torch.ones(1, COUNT, device=DEVICE), async_op=True)
    sevens = torch.full((1, COUNT), 7.0, device=DEVICE)
    work.wait()
    assert torch.all(out == 1) and torch.all(sevens == 7)


@world(bound=True)
def check_every_stream_that_waits_sees_a_received_lazy_view():
    """The first to wait makes the copy, late since it is busy."""
    x = torch.zeros(COUNT, device=DEVICE)._neg_view()
    work = dist.irecv(x, 1 - RANK)
    dist.send(torch.ones(COUNT, device=DEVICE), 1 - RANK)
    with STREAMS.stream(STREAMS.Stream()):
        if ON_GPU:
            torch.cuda._sleep(SLOW_CYCLES)
        work.wait()
    sevens = torch.full((COUNT,), 7.0, device=DEVICE)
    work.wait()
    assert torch.all(x == 1) and torch.all(sevens == 7)


@takes_a_gpu("a graph")
@world(bound=True)
def check_a_graph_communicates_in_every_replay():
    x, graph = torch.ones(1000, device=DEVICE), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
        dist.all_reduce(x, async_op=True).wait()
    for _ in range(3):
        graph.replay()
    assert torch.all(x == SIZE**6)


@takes_a_gpu("a graph")
@world(bound=True)
def check_every_replay_reads_the_factor_of_a_premul_sum():
    x, factor = torch.ones(1000, device=DEVICE), torch.zeros(1, device=DEVICE)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x, dist._make_nccl_premul_sum(factor.add_(1)))
    for _ in range(3):
        graph.replay()
    assert torch.all(x == 6 * SIZE**3)


@world(bound=True)
def check_device_id():
    expect_sum(dist.new_group())
    expect_sum(init_device_mesh(DEVICE.type, (SIZE, 1)).get_group(0))


@world(bound=True)
def check_memory_that_pytorch_did_not_allocate():
    """Rank 1 comes only after rank 0 has dropped its input, which no allocator then protects."""
    for make in (
        lambda: dcclient.torch.empty(COUNT, device=DEVICE),
        lambda: torch.from_dlpack(torch.empty(COUNT, device=DEVICE)),
    ):
        x, out = make().fill_(1), dcclient.torch.empty(SIZE * COUNT, device=DEVICE)
        memory = StorageWeakRef(x.untyped_storage())
        if RANK == 1:
            dist.recv(torch.zeros(1), 0)
        work = dist.all_gather_into_tensor(out, x, async_op=True)
        del x
        if RANK == 0:
            assert not memory.expired()
            dist.send(torch.zeros(1), 1)
        work.wait()
        assert torch.all(out == 1)
        del work
        while not memory.expired():
            time.sleep(0.01)


@takes_a_gpu("a memory pool")
def check_a_memory_pool():
    def is_the_contexts(tensor):
        """Only of dc_alloc's own memory does the library know where it ends."""
        group = dist.group.WORLD._get_backend(DEVICE)._team.connect(DEVICE).group
        assert group.context in dcclient.torch._contexts._pooled
        beyond = dcclient.torch._arguments._tensors.view(tensor)
        beyond.count = 1 << 30
        operation = Operation(group, ALL_REDUCE, beyond, beyond, REDUCTIONS["sum"])
        with raises(dcclient.InvalidError) as caught:
            prepare([operation])
        return "lower the count or allocate more" in str(caught[0])

    def ones_from(pool):
        with torch.cuda.use_mem_pool(pool, DEVICE):
            return torch.ones(COUNT, device=DEVICE)

    early = ones_from(pool := dcclient.torch.memory_pool(DEVICE))
    for turn in (1, 2):
        with world(bound=True):
            backend = dist.group.WORLD._get_backend(DEVICE)
            late = ones_from(other := torch.cuda.MemPool(backend.mem_allocator))
            given = backend.allocate_tensor(COUNT, dtype=torch.float32, device=DEVICE).fill_(1)
            for tensor in early, late, given:
                assert is_the_contexts(tensor)
                dist.all_reduce(tensor)
        assert torch.all(early == SIZE**turn) and torch.all(late + given == 2 * SIZE)
        del late, tensor, other

    # The block is freed while a kernel has yet to read it, and is at once reused on another stream.
    torch.cuda._sleep(SLOW_CYCLES)
    copy = early.clone()
    del early, pool
    with torch.cuda.stream(torch.cuda.Stream()):
        KEPT_UNTIL_EXIT.append(ones_from(pool := dcclient.torch.memory_pool(DEVICE)))
    KEPT_UNTIL_EXIT.append(pool)
    assert torch.all(copy == SIZE**2)


def is_in_the_library(thread):
    frame = sys._current_frames()[thread]
    line = linecache.getline(frame.f_code.co_filename, frame.f_lineno)
    return "lib.dc_event_wait(" in line or "lib.dc_submit(" in line


def finish_without_the_gil(first, second):
    """Rank 0 calls `first` on a thread, and then holds the GIL until rank 1 has done `second`."""
    libc = ctypes.PyDLL(None)  # whose calls keep the GIL, as some of CUDA's do
    with open(os.environ["STORE"] + "lock", "w") as file, ThreadPoolExecutor(1) as pool:
        if RANK == 1:
            fcntl.flock(file, fcntl.LOCK_EX)
        dist.barrier()
        if RANK == 0:
            thread, waiting = pool.submit(threading.get_ident).result(), pool.submit(first)
            while not is_in_the_library(thread):
                time.sleep(0.01)
            assert libc.flock(file.fileno(), fcntl.LOCK_EX) == 0
            waiting.result()
        else:
            time.sleep(1)
            second()


@world(bound=True)
def check_a_waiter_needs_no_gil_for_the_stream_to_go_on():
    group = dist.group.WORLD._get_backend(DEVICE)._team.connect(DEVICE).group
    x = torch.full((COUNT,), float(RANK), device=DEVICE)
    sends = [group.send(x, 1, stream=group.stream) for _ in range(3)] if RANK == 0 else []
    finish_without_the_gil(
        lambda: sends[-1].wait(), lambda: [group.recv(x, 0).wait() for _ in range(3)]
    )
    assert torch.all(x == 0)


@world(bound=True)
def check_a_blocking_call_on_the_host_needs_no_gil():
    x = torch.ones(16 * COUNT)
    with beside_a_gpu():
        finish_without_the_gil(lambda: dist.all_reduce(x), lambda: dist.all_reduce(x))
    assert torch.all(x == SIZE)


@world(bound=True)
def check_redistributing_on_the_host():
    part = DTensor.from_local(torch.tensor([RANK]), init_device_mesh("cpu", (SIZE,)), [Shard(0)])
    with beside_a_gpu():
        whole = dcclient.torch.redistribute(part, placements=[Replicate()])
    assert whole.to_local().tolist() == list(range(SIZE))


@world(bound=True)
def check_a_signal_aborts_a_blocking_call_on_the_host():
    group = dist.new_group()
    if RANK == 0:
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        with beside_a_gpu(), raises(KeyboardInterrupt):
            signal.setitimer(signal.ITIMER_REAL, 1)
            dist.all_reduce(torch.ones(3), group=group)
    dist.barrier()
    with raises(dist.DistBackendError, "interrupted"):
        dist.all_reduce(torch.ones(3), group=group)


@takes_a_gpu("a graph")
@world(bound=True)
def check_a_capture_survives_what_other_threads_do():
    x, graph, stream = torch.ones(1000, device=DEVICE), torch.cuda.CUDAGraph(), torch.cuda.Stream()
    other, shared = dist.new_group(), [dcclient.torch.empty(3, device=DEVICE) for _ in range(2)]
    with torch.cuda.stream(stream):
        shared += [dcclient.torch.empty(3, device=DEVICE) for _ in range(2)]
    expect_sum(other)
    with torch.cuda.graph(graph, stream=stream):
        dist.all_reduce(x)
        del shared[::2]
        on_another_thread(shared.clear)
        on_another_thread(lambda: dist.barrier(other))
        on_another_thread(lambda: dist.destroy_process_group(other))
    graph.replay()
    assert torch.all(x == SIZE)


@world(bound=True)
def check_dropping_a_shared_tensor_waits_for_nothing():
    shared, x = dcclient.torch.empty(3, device=DEVICE), torch.zeros(3, device=DEVICE)
    ones = torch.ones(3, device=DEVICE)
    receiving = dist.irecv(x, 1 - RANK)
    del shared
    dist.isend(ones, 1 - RANK).wait()
    receiving.wait()
    assert torch.all(x == 1)


@world(bound=True)
def check_aborting_groups_that_hold_each_other_up():
    first, second = dist.new_group(), dist.new_group()
    if RANK == 0:
        dist.recv(torch.zeros(1), 1)
        for group in (first, second):
            dist.all_reduce(torch.ones(3, device=DEVICE), group=group, async_op=not ON_GPU)
        began = time.monotonic()
        _abort_process_group()
        assert time.monotonic() - began < PATIENCE.total_seconds() / 2
    else:
        with raises(dist.DistBackendError, "aborted"):
            dist.send(torch.zeros(1), 0)
            dist.barrier()
        _abort_process_group()


def check_the_core_takes_tensors():
    with dcclient.Context(DEVICE.index) as context:
        context.join(name="core").all_reduce(x := torch.ones(3, device=DEVICE)).wait()
        assert torch.all(x == SIZE)


def check_a_split_group_is_connected_at_once():
    """Otherwise the receive would wait for rank 0 to connect, and rank 0 for the barrier."""
    if not is_a_backend():
        raise NotApplicableError("split_group takes PyTorch 2.14")
    with world(bound=True):
        group, x = dist.split_group(split_ranks=[[0, 1]]), torch.full((3,), RANK, device=DEVICE)
        work = dist.irecv(x, 0, group) if RANK else None
        dist.barrier()
        (work or dist.isend(x, 1, group)).wait()
        assert torch.all(x == 0)


@takes_a_gpu("NCCL")
@world("cpu:dc,cuda:nccl")
def check_nccl_beside_dc():
    dist.all_reduce(x := torch.ones(3))
    assert torch.all(x == SIZE)
    # NCCL refuses two ranks on one GPU, so each uses it alone.
    alone, _ = dist.new_subgroups(1)
    dist.all_reduce(y := torch.ones(3, device=DEVICE), group=alone)
    assert torch.all(y == 1) and "nccl" in alone._get_backend(DEVICE).name()


run_checks(globals())
