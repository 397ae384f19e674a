"""Operations in CUDA graphs, and what an idle process pays for having some."""

import time

import pytest
from support.build import is_sanitized
from support.cuda import essential, needs_cuda, needs_double, needs_gpu_faults
from support.cuda_scenario import devices, launch, passes, starter
from support.threads import cpu_seconds

pytestmark = needs_cuda


@pytest.fixture
def start(start_cluster):
    return starter(start_cluster)


@pytest.mark.parametrize(
    ("nodes", "memory", "stream"),
    [
        pytest.param(1, "cuMemAlloc", "non-blocking", marks=essential),
        (2, "dc_alloc", "dedicated"),
        (1, "cuMemMap", "per-thread"),
        (1, "pinned", "dedicated"),
    ],
)
def test_every_replay_of_a_graph_communicates(executor, nodes, memory, stream):
    passes(executor.launch(executor.start(nodes), "graphs", memory, stream, ranks=3))


@pytest.mark.parametrize(
    ("nodes", "memory"), [(1, "cuMemAlloc"), (2, "dc_alloc"), (1, "cuMemMap"), (1, "pinned")]
)
def test_every_call_start_and_replay_reads_its_factor_in_stream_order(executor, nodes, memory):
    passes(executor.launch(executor.start(nodes), "factors", memory, "non-blocking", ranks=3))


def test_a_missed_replay_times_out_and_a_destroyed_graph_lets_go(executor):
    passes(executor.launch(executor.start(), "graph_failure", "dc_alloc", "dedicated").without(1))


@needs_gpu_faults
def test_a_fault_ahead_of_a_replay_fails_the_group(executor):
    passes(executor.launch(executor.start(), "trap_before_graph", "cuMemAlloc", "non-blocking"))


@essential
def test_destroying_a_group_awaits_its_launches_and_spares_a_capture(executor):
    passes(
        executor.launch(executor.start(), "destroy_during_capture", "cuMemAlloc", "non-blocking")
    )


def test_a_spoilt_capture_refuses_an_operation_and_the_group_goes_on(executor):
    passes(executor.launch(executor.start(), "spoilt_capture", "cuMemAlloc", "non-blocking"))


def test_thousands_of_captured_operations_share_their_staging_memory(start):
    cluster = start()
    job = launch(cluster, "server", "cuMemAllocAsync", "dedicated")
    job.reach("idle")
    assert devices(cluster)[0]["mapped_bytes"] == 2 * (32 << 20)  # each rank's smallest arena
    job.resume()
    passes(job)


def test_graphs_that_run_side_by_side_get_a_staging_area_each(start):
    job = launch(
        start(), "crossed_graphs", "cuMemAllocAsync", "dedicated", CUDA_DEVICE_MAX_CONNECTIONS=32
    )
    passes(job)


@needs_double
def test_a_graph_that_gets_no_staging_area_says_so(start, sandbox):
    flag = sandbox.path / "hang"
    env = {"CUDA_DOUBLE_HANG": "cuMemCreate", "CUDA_DOUBLE_HANG_WHILE": flag}
    env["CUDA_DEVICE_MAX_CONNECTIONS"] = 32
    job = launch(start(), "crossed_graphs_without_room", "cuMemAllocAsync", "dedicated", **env)
    job.reach("captured")
    flag.touch()
    job.resume()
    job.reach("failed")
    flag.unlink()
    job.resume()
    passes(job)


@pytest.mark.skipif(is_sanitized(), reason="the sanitizers make every poll dearer")
@pytest.mark.parametrize(("scenario", "step"), [("server", "idle"), ("lagging", "submitted")])
def test_idle_graphs_and_long_kernels_cost_under_one_percent_of_a_core(executor, scenario, step):
    cluster = executor.start()
    job = executor.launch(cluster, scenario, "cuMemAlloc", "dedicated")
    everyone = [cluster.daemons[0].process, *job]
    job.reach(step)
    time.sleep(1)
    began, before = time.monotonic(), [cpu_seconds(process) for process in everyone]
    time.sleep(1.5)
    for process, earlier in zip(everyone, before, strict=True):
        assert cpu_seconds(process) - earlier < 0.01 * (time.monotonic() - began), process.name
    job.resume()
    passes(job)
