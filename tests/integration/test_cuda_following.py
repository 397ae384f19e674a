"""What a program sees when its stream has ended is the same with either executor."""

import time

import pytest
from support.cuda import needs_cuda
from support.cuda_scenario import passes

pytestmark = [needs_cuda, pytest.mark.slow]


@pytest.mark.parametrize(
    ("name", "memory", "ranks"),
    [
        ("source_in_stream_order", "dc_alloc", 2),
        ("corrected_call", "dc_alloc", 2),
        ("large_beside_the_host", "cuMemMap", 2),
        ("large_mismatch", "cuMemMap", 2),
        ("one_rank_has_little", "cuMemAlloc", 3),
        ("one_rank_has_little", "dc_alloc", 3),
        ("leaving_behind_a_message", "dc_alloc", 3),
    ],
)
def test_scenario(executor, name, memory, ranks):
    passes(executor.launch(executor.start(), name, memory, "dedicated", ranks=ranks))


def test_a_rank_may_exit_once_its_stream_has_ended(executor):
    job = executor.launch(
        executor.start(), "exit_behind_a_kernel", "dc_alloc", "dedicated", ranks=3
    )
    job[1].reach("late")
    time.sleep(0.3)  # so that the others are seen to wait
    job[1].resume()
    assert job[0].wait() == 0
    for rank in job[1:]:
        rank.reach("summed")
        rank.resume()
    assert all("passed" in output for output in job.finish()[1:])


@pytest.mark.parametrize("memory", ["dc_alloc", "cuMemAlloc"])
def test_operations_go_on_when_waiting_ones_have_every_cell(executor, memory):
    queues = {"CUDA_DEVICE_MAX_CONNECTIONS": 32}
    passes(executor.launch(executor.start(), "every_cell_taken", memory, "dedicated", **queues))
