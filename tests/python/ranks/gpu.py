"""What only CUDA tensors have, on two ranks. In the end a mismatch must end the process."""

import time

import dcclient.torch
import torch
import torch.distributed as dist
from checking import RANK, SIZE, raises, run_checks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import _abort_process_group
from torching import PATIENCE, start

SLOW_CYCLES = 200_000_000
GPU = torch.device("cuda", RANK % torch.cuda.device_count())


def check_nccl_beside_dc():
    start("cuda", "cpu:dc,cuda:nccl")
    dist.all_reduce(x := torch.ones(3))
    assert torch.all(x == SIZE)
    # NCCL refuses two ranks on one GPU, so each uses it alone.
    alone, _ = dist.new_subgroups(1)
    dist.all_reduce(y := torch.ones(3, device=GPU), group=alone)
    assert torch.all(y == 1) and "nccl" in alone._get_backend(GPU).name()
    dist.destroy_process_group()


def check_aborting_groups_that_hold_each_other_up():
    start("cuda", device_id=GPU)
    first, second = dist.new_group(), dist.new_group()
    if RANK == 0:
        dist.recv(torch.zeros(1), 1)
        for group in (first, second):
            dist.all_reduce(torch.ones(3, device=GPU), group=group)
        began = time.monotonic()
        _abort_process_group()
        assert time.monotonic() - began < PATIENCE.total_seconds() / 2
    else:
        with raises(dist.DistBackendError, "aborted"):
            dist.send(torch.zeros(1), 0)
            dist.barrier()
        _abort_process_group()


def check_device_id():
    start("cuda", device_id=GPU)
    for group in (dist.new_group(), init_device_mesh("cuda", (SIZE, 1)).get_group(0)):
        dist.all_reduce(x := torch.ones(3, device=GPU), group=group)
        assert torch.all(x == SIZE)


def check_dropping_a_shared_tensor_waits_for_nothing():
    shared, x = dcclient.torch.empty(3, device=GPU), torch.zeros(3, device=GPU)
    ones = torch.ones(3, device=GPU)
    receiving = dist.irecv(x, 1 - RANK)
    del shared
    dist.isend(ones, 1 - RANK).wait()
    receiving.wait()
    assert torch.all(x == 1)


def check_the_core_takes_cuda_tensors():
    with dcclient.Context(GPU.index) as context:
        context.join(name="core").all_reduce(x := torch.ones(3, device=GPU)).wait()
        assert torch.all(x == SIZE)


def check_a_split_group_is_connected_at_once():
    """Otherwise the receive would wait for rank 0 to connect, and rank 0 for the barrier."""
    if not dist.group.WORLD._get_backend(GPU).supports_splitting:
        return
    group, x = dist.split_group(split_ranks=[[0, 1]]), torch.full((3,), RANK, device=GPU)
    work = dist.irecv(x, 0, group) if RANK else None
    dist.barrier()
    (work or dist.isend(x, 1, group)).wait()
    assert torch.all(x == 0)


def check_work_is_ordered_with_the_current_stream():
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        for is_async in (False, True):
            with torch.cuda.stream(stream):
                x = torch.zeros(1_000_000, device=GPU)
                torch.cuda._sleep(SLOW_CYCLES)
                x += 1
                work = dist.all_reduce(x, async_op=is_async)
                if is_async:
                    work.wait()
                assert torch.all(x.clone() == SIZE)


def check_a_dropped_input_is_not_reused_early():
    out = torch.zeros(SIZE, 1_000_000, device=GPU)
    time.sleep(0.5 * RANK)
    work = dist.all_gather_into_tensor(out, torch.ones(1, 1_000_000, device=GPU), async_op=True)
    sevens = torch.full((1, 1_000_000), 7.0, device=GPU)
    work.wait()
    assert torch.all(out == 1) and torch.all(sevens == 7)


def check_a_graph_communicates_in_every_replay():
    x, graph = torch.ones(1000, device=GPU), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        dist.all_reduce(x)
        dist.all_reduce(x, async_op=True).wait()
    for _ in range(3):
        graph.replay()
    assert torch.all(x == SIZE**6)


run_checks(globals())
dist.barrier()
dist.all_reduce(torch.ones(4 + RANK, device=GPU))
time.sleep(60)
