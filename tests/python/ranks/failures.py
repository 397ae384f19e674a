"""What goes wrong, on three ranks. Rank 2 is the culprit, and in the end it is killed."""

import os
import signal
from datetime import timedelta
from unittest import mock

import dcclient
import torch
import torch.distributed as dist
from checking import RANK, SIZE, raises, run_checks
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.distributed_c10d import _abort_process_group
from torch.nn.parallel import DistributedDataParallel
from torching import PATIENCE, is_a_backend, start

CULPRIT = 2
CPU = torch.device("cpu")


def restart(**options):
    """The store keeps all its keys, as torchrun's does."""
    dist.barrier()
    dist.destroy_process_group()
    start(**options)


def expect_sum(group=None):
    dist.all_reduce(x := torch.ones(3), group=group)
    assert torch.all(x == dist.get_world_size(group))


def check_a_store_with_stale_keys():
    for _ in range(3):
        restart()
        expect_sum()


def check_device_id():
    try:
        restart(device_id=torch.device("cpu", 0))
    except ValueError as error:
        # Older releases bind only to an accelerator, which the CUDA tests cover.
        assert "must be an accelerator" in str(error)
        start()
        return
    expect_sum(dist.new_group())
    expect_sum(init_device_mesh("cpu", (SIZE, 1)).get_group(1))
    group = dist.split_group(split_ranks=[[0, 2]])
    if RANK != 1:
        expect_sum(group)
    restart()


def check_a_mesh_after_binding_to_a_gpu():
    """Before 2.14 a mesh splits a bound group without asking. Gloo stands in for NCCL."""
    if is_a_backend():
        return
    gpu = torch.device("cuda", 0)
    os.environ["STORE"] += "+"
    with (
        mock.patch("torch.accelerator.current_accelerator", return_value=gpu),
        mock.patch("torch.accelerator.device_count", return_value=1),
    ):
        restart(backend="cpu:dc,cuda:gloo", device_id=gpu)
    with mock.patch("torch.cuda.is_available", return_value=True):
        group = init_device_mesh("cpu", (SIZE, 1)).get_group(1)
    assert group.device_id == gpu
    expect_sum(group)
    expect_sum()  # in place of a barrier, which would go to the GPU
    dist.destroy_process_group()
    start()


def check_beside_another_backend():
    """NCCL needs a GPU, so Gloo stands in for it."""
    for cpu, cuda in (("dc", "gloo"), ("gloo", "dc")):
        os.environ["STORE"] += "+"  # Gloo cannot start from stale keys
        restart(backend=f"cpu:{cpu},cuda:{cuda}")
        for group in (dist.group.WORLD, dist.new_group()):
            assert group._get_backend(torch.device("cpu")).name() == cpu
            assert group._get_backend(torch.device("cuda")).name() == cuda
            expect_sum(group)
            group.allreduce(tensor=(x := torch.ones(1))).wait()
            group.barrier().wait()
            assert x == SIZE
            with torch.profiler.profile() as profiler:
                expect_sum(group)
            assert f"{cpu}:all_reduce" in (event.name for event in profiler.events())
        dist.destroy_process_group(group)
        assert dist.distributed_c10d._world.pg_names.keys() == {dist.group.WORLD}
    restart()


def check_a_batch_of_messages_is_one_work_where_cuda_is_in_use():
    x = torch.zeros(100_000)
    operations = [
        dist.P2POp(dist.isend, torch.full_like(x, RANK), (RANK + 1) % SIZE),
        dist.P2POp(dist.irecv, x, (RANK - 1) % SIZE),
    ]
    with mock.patch("torch.cuda.is_initialized", return_value=True):
        with raises(ValueError, "tag -1"):
            dist.batch_isend_irecv(
                [operations[0], dist.P2POp(dist.irecv, x, (RANK - 1) % SIZE, tag=-1)]
            )
        expect_sum()
        (work,) = dist.batch_isend_irecv(operations)
    work.wait()
    assert torch.all(x == (RANK - 1) % SIZE)


def check_a_mismatched_shape():
    x = torch.ones(5 if RANK == CULPRIT else 4, 1000)
    for finish in (None, lambda work: work.wait(), lambda work: work.get_future().wait()):
        group = dist.new_group()
        with raises(RuntimeError, "rank 2", "5000", "4000"):
            finish(dist.all_reduce(x, group=group, async_op=finish is not None))
        assert torch.all(x == 1)
    expect_sum()


def check_a_refusal_reaches_the_others():
    group, even = dist.new_group(), [1] * SIZE
    dist.barrier()
    kind, splits = (ValueError, [1, 1, 2]) if RANK == CULPRIT else (dist.DistBackendError, even)
    with raises(kind, r"split sizes \[1, 1, 2\]") as caught:
        dist.all_to_all_single(torch.empty(SIZE), torch.ones(SIZE), even, splits, group=group)
    assert RANK == CULPRIT or isinstance(caught[0].__cause__, dcclient.MismatchError)
    dist.barrier()


def check_a_subgroup_names_the_global_rank():
    pair = dist.new_group([0, CULPRIT], timeout=timedelta(seconds=2))
    if RANK == 0:
        with raises(dist.DistBackendError, "global rank 2"):
            dist.all_reduce(torch.ones(1), group=pair)
    dist.barrier()


def check_the_time_out_of_one_call():
    group = dist.new_group()
    dist.barrier()
    if RANK == 0:
        options = dist.BarrierOptions()
        options.timeout = timedelta(milliseconds=200)
        with raises(dist.DistBackendError, "ranks? 1"):
            group.barrier(options).wait()
    dist.barrier()


def check_a_new_time_out_of_a_group():
    group = dist.new_group()
    backend = group._get_backend(CPU)
    backend.set_timeout(timedelta(milliseconds=200))
    dist.barrier()
    if RANK == 0:
        with raises(dist.DistBackendError, "ranks? 1"):
            backend.monitored_barrier(dist.BarrierOptions())
        assert not is_a_backend() or backend.get_error().name == "TIMEOUT"
    dist.barrier()


def check_a_monitored_barrier_names_all_that_are_missing():
    calls = (
        lambda group, limit: dist.monitored_barrier(group, limit, wait_all_ranks=True),
        lambda group, limit: group.monitored_barrier(timeout=limit),
    )
    for call in calls:
        group = dist.new_group()
        call(group, PATIENCE)
        dist.barrier()
        if RANK == 1:
            with raises(dist.DistBackendError, "timed out after", "missing: ranks 0, 2"):
                call(group, timedelta(milliseconds=200))
        dist.barrier()


def check_a_timed_wait_leaves_the_work_running():
    group, x = dist.new_group(), torch.ones(1)
    if RANK != CULPRIT:
        work = dist.all_reduce(x, group=group, async_op=True)
        with raises(dist.DistBackendError, "timed out"):
            work.wait(timedelta(milliseconds=50))
        assert not work.is_completed()
    dist.barrier()
    (dist.all_reduce(x, group=group, async_op=True) if RANK == CULPRIT else work).wait()
    assert x == SIZE


def check_abort():
    group = dist.new_group()
    if RANK == CULPRIT:
        work = dist.irecv(torch.ones(1), 0, group)
    else:
        work = dist.all_reduce(torch.ones(1), group=group, async_op=True)
    dist.barrier()
    if RANK == CULPRIT:
        _abort_process_group(group)
    with raises(dist.DistBackendError, "rank 2", "aborted"):
        work.wait()
    expect_sum()


def check_an_aborted_gpu_group_is_closed_once_nothing_holds_it_up():
    """The host's communicator stands in for the GPU's."""
    aborted, busy = dist.new_group(), dist.new_group()
    team = aborted._get_backend(CPU)._team
    team.cuda = team.host
    held = team.host.group.context._groups
    work = dist.irecv(torch.ones(1), (RANK - 1) % SIZE, busy)
    _abort_process_group(aborted)
    assert team.host.group in held
    dist.barrier()
    dist.send(torch.ones(1), (RANK + 1) % SIZE, busy)
    work.wait()
    dist.destroy_process_group(busy)
    assert team.host.group not in held


def check_abort_of_all_groups():
    groups = dist.group.WORLD, dist.new_group()
    dist.barrier()
    works = [dist.irecv(torch.ones(1), RANK - 1, group) for group in groups if RANK == CULPRIT]
    store = dist.FileStore(os.environ["STORE"] + "aborting")
    store.set(str(RANK), "")
    store.wait([str(rank) for rank in range(SIZE)])
    _abort_process_group()
    for work in works:
        with raises(dist.DistBackendError, "aborted"):
            work.wait()
    start()
    expect_sum()


def check_a_killed_rank():
    model, other = DistributedDataParallel(torch.nn.Linear(4, 4)), dist.new_group()
    loss = model(torch.ones(4)).sum()
    if RANK == CULPRIT:
        for peer in range(CULPRIT):
            dist.recv(torch.ones(1), peer)
        os.kill(os.getpid(), signal.SIGKILL)
    dist.send(torch.ones(1), CULPRIT)
    with raises(RuntimeError, "rank 2"):
        loss.backward()
    with raises(dist.DistBackendError, "rank 2"):
        dist.all_reduce(torch.ones(1), group=other)


start()
run_checks(globals())
dist.destroy_process_group()
