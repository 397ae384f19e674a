"""Process groups that lose and gain ranks."""

import contextlib
import os
from datetime import timedelta

import dcclient.torch
import torch
import torch.distributed as dist
from checking import NotApplicableError, raises
from forking import FORK, SECONDS, Job, die, run, start
from torch.distributed import distributed_c10d
from torch.distributed.device_mesh import init_device_mesh
from torching import PATIENCE, is_a_backend


def expect_members(own, expected, group=None):
    """Each rank has a number of its `own` that no change of the ranks affects."""
    assert dist.get_world_size(group) == len(expected)
    assert dist.get_rank(group) == expected.index(own)
    everyone = torch.empty(len(expected), dtype=torch.int64)
    dist.all_gather(list(everyone.split(1)), torch.tensor([own]), group)
    assert everyone.tolist() == expected


def expect_failure(group=None):

    with raises(dist.DistBackendError):
        dist.barrier(group)


@contextlib.contextmanager
def then_dies(is_victim, barrier):
    """The victim dies once all ranks are through the block, so none of it is cut short."""
    yield
    barrier.wait(SECONDS)
    if is_victim:
        die()


def expect_a_working_store():
    store, rank = distributed_c10d._get_default_store(), dist.get_rank()
    store.set(f"from {rank}", str(rank))
    keys = [f"from {each}" for each in range(dist.get_world_size())]
    store.wait(keys)
    assert store.clone().multi_get(keys) == [key[5:].encode() for key in keys]
    assert store.add(own := f"own {rank}", 2) == 2 and store.num_keys() > len(keys)
    assert store.compare_set(own, "2", "3") == b"3"
    assert store.delete_key(own) and not store.check([own])
    dist.barrier()


def check_shrinking_without_the_stores_host():
    def rank(barrier):
        with then_dies(os.environ["RANK"] == "0", barrier):
            own = start()
            dist.new_group([1, 2])
        expect_failure()
        assert dcclient.torch.shrink() == [1, 2, 3]
        with then_dies(own == 2, second):
            expect_members(own, [1, 2, 3])
            assert dist.get_process_group_ranks(dist.group.WORLD) == [0, 1, 2]
            expect_a_working_store()
            for backend in "dc", "gloo":
                pair = dist.new_group([0, 2], backend=backend)
                if own != 2:
                    expect_members(own, [1, 3], pair)
            expect_members(own, [1, 2, 3], init_device_mesh("cpu", (3, 1)).get_group(0))
        expect_failure()
        assert dcclient.torch.shrink() == [0, 2]
        expect_members(own, [1, 3])

    second = FORK.Barrier(3)
    run(rank, 4, FORK.Barrier(4), killed=[0, 2])


def check_shrinking_frees_a_rank_that_waits_in_another_group():
    def rank(barrier):
        with then_dies(os.environ["RANK"] == "2", barrier):
            own = start()
            pair = dist.new_group([0, 1])
        expect_failure(pair if own == 1 else None)
        assert dcclient.torch.shrink() == [0, 1]
        expect_members(own, [0, 1])

    run(rank, 3, FORK.Barrier(3), killed=[2])


def check_a_rank_that_dies_within_the_shrink():
    def rank(barrier):
        with then_dies(os.environ["RANK"] == "1", barrier):
            own = start()
        if own == 0:
            dcclient.torch._recovery._store.create = lambda *_: die()
        assert dcclient.torch.shrink() == [2, 3]
        expect_members(own, [2, 3])

    run(rank, 4, FORK.Barrier(4), killed=[0, 1])


def check_shrinking_beside_another_backend():
    def rank(barrier):
        with then_dies(os.environ["RANK"] == "0", barrier):
            own = start("cpu:gloo,cuda:dc")
        assert dcclient.torch.shrink() == [1, 2]
        assert dist.get_backend() == "cpu:gloo,cuda:dc"
        expect_members(own, [1, 2])

    run(rank, 3, FORK.Barrier(3), killed=[0])


def check_excluding_a_rank_that_lives():
    def rank(barrier):
        with raises(RuntimeError, "needs a default process group"):
            dcclient.torch.shrink()
        own = start()
        for bad in own, 3, -1:
            with raises(ValueError, f"rank {own} of 3 cannot exclude rank {bad}"):
                dcclient.torch.shrink(exclude=[bad])
        expect_members(own, [0, 1, 2])
        barrier.wait(SECONDS)
        if own == 1:
            expect_failure()
            with raises(dist.DistBackendError, "exclud"):
                dcclient.torch.shrink()
        else:
            assert dcclient.torch.shrink(exclude=[1]) == [0, 2]
            expect_members(own, [0, 2])

    run(rank, 3, FORK.Barrier(3))


def check_growing():
    def member(barrier):
        with then_dies(os.environ["RANK"] == "0", barrier):
            own = start()
            assert dcclient.torch.grow() == 0
            with raises(dist.DistBackendError):
                dcclient.torch.grow(1, timeout=timedelta(milliseconds=50))
            with raises(ValueError, "has a default process group"):
                dcclient.torch.join()
            expect_members(own, [0, 1, 2])
        dcclient.torch.shrink()
        dist.new_group()  # which the newcomers never make
        shrunk.set()
        assert dcclient.torch.grow(2) == 2
        go_on(own)

    def newcomer():
        with raises(dist.DistBackendError, "nobody"):
            dcclient.torch.join("nobody", timeout=timedelta(milliseconds=50))
        with raises(ValueError, "among its backends"):
            dcclient.torch.join(backend="gloo")
        name = os.environ.pop("DC_TORCH_JOB")
        with raises(ValueError, "DC_TORCH_JOB"):
            dcclient.torch.join()
        assert shrunk.wait(SECONDS)
        dcclient.torch.join(name, timeout=PATIENCE)
        go_on(dist.get_rank() + 1)

    def go_on(own):
        expect_members(own, [1, 2, 3, 4])
        expect_a_working_store()
        for backend in "dc", "gloo":
            expect_members(own, [1, 2, 3, 4], dist.new_group(backend=backend))

    job, barrier, shrunk = Job(3), FORK.Barrier(3), FORK.Event()
    for _ in range(3):
        job.fork(member, barrier)
    for _ in range(2):
        job.fork(newcomer)
    job.finish(killed=[0])


def require_a_backend():
    if not is_a_backend():
        raise NotApplicableError("PyTorch before 2.14 does not let Python implement this")


def check_shrink_group_says_where_it_cannot_work():
    def rank():
        own = start()
        with raises(NotImplementedError, r"dcclient\.torch\.shrink\(exclude"):
            dist.shrink_group([1 - own])
        expect_members(own, [0, 1])

    if is_a_backend():
        raise NotApplicableError("this PyTorch lets it work")
    run(rank, 2)


def check_shrink_group_of_healthy_groups():
    def rank():
        own = start()
        group = dist.new_group()
        expect_members(own, [0, 1, 2, 3], group)
        if own != 1:
            expect_members(own, [0, 2, 3], dist.shrink_group([1], group))
        expect_members(own, [0, 1, 2, 3])
        if own != 2:
            assert dist.shrink_group([2]) is dist.group.WORLD
            expect_members(own, [0, 1, 3])
            pair = dist.new_group([1, 2])
            if own != 0:
                expect_members(own, [1, 3], pair)

    require_a_backend()
    run(rank, 4)


def check_shrink_group_after_a_death():
    def rank(flags, barrier):
        with then_dies(os.environ["RANK"] == "0", barrier):
            own = start()
        expect_failure()
        dist.shrink_group([0], shrink_flags=flags)
        expect_members(own, [1, 2])
        expect_a_working_store()

    require_a_backend()
    for flags in distributed_c10d.SHRINK_DEFAULT, distributed_c10d.SHRINK_ABORT:
        run(rank, 3, flags, FORK.Barrier(3), killed=[0])


def check_shrink_group_names_the_dead_that_it_was_not_told_of():
    def rank(barrier):
        with then_dies(os.environ["RANK"] != "0", barrier):
            start()
        with raises(dist.DistBackendError, r"exclude ranks \[1\], but ranks \[2\] are gone"):
            dist.shrink_group([1], shrink_flags=distributed_c10d.SHRINK_ABORT)

    require_a_backend()
    run(rank, 3, FORK.Barrier(3), killed=[1, 2])


def check_a_framework_may_wrap_the_making_of_groups():
    """As DeepSpeed does."""

    def _new_process_group_helper(*arguments, **keywords):
        return original(*arguments, **keywords)

    def rank():
        distributed_c10d._new_process_group_helper = _new_process_group_helper
        expect_members(start(), [0, 1], dist.new_group())

    original = distributed_c10d._new_process_group_helper
    run(rank, 2)


def check_reconfiguring():
    def rank(barrier):
        own = start(enable_reconfigure=True)
        assert dist._supports_reconfigure()
        with raises(dist.DistBackendError, "until it is reconfigured"):
            dist.barrier()
        store = distributed_c10d._get_default_store()
        store.set(f"handle{own}", dist._get_reconfigure_handle())
        handles = [store.get(f"handle{each}").decode() for each in range(4)]

        def reconfigure(uuid, members, **options):
            dist._reconfigure(uuid, [handles[each] for each in members], **options).wait()

        with then_dies(own == 0, barrier):
            if own != 3:
                reconfigure(1, [2, 0, 1])
                model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
                for uuid, members, cause in (
                    (1, [2, 0, 1], "uuid 1 before"),
                    (2, [3], "this rank's"),
                    (2, [own, own], "once"),
                ):
                    with raises(ValueError, cause):
                        reconfigure(uuid, members)
                expect_members(own, [2, 0, 1])
        if own != 3:
            expect_failure()
            reconfigure(2, [1, 2])
            model(torch.tensor([float(own)])).backward()
            assert model.module.weight.grad.item() == 1.5
            summed.wait(SECONDS)  # the next reconfiguration would fail a slower rank's sum
            pending = dist.barrier(async_op=True) if own == 1 else None
        else:
            with raises(dist.DistBackendError, "rank 0"):
                reconfigure(2, [0, 3], timeout=timedelta(milliseconds=50))
        dist._reconfigure(3, set(handles[1:])).wait()
        if own == 1:
            with raises(dist.DistBackendError):
                pending.wait()
        members = sorted([1, 2, 3], key=handles.__getitem__)
        expect_members(own, members)
        expect_members(own, members, dist.new_group())

    if not hasattr(dist, "_reconfigure"):
        raise NotApplicableError("this PyTorch has no reconfigurable groups")
    summed = FORK.Barrier(2)
    run(rank, 4, FORK.Barrier(4), killed=[0])
