"""The ranks' own kernels: what they cost, that groups stay independent, and their trial."""

import json
import re
import time

import pytest
from support.cuda import cuda_program, driver_env, essential, needs_cuda, needs_double
from support.cuda_scenario import devices, finish_basic, passes, status
from support.dcctl import dcctl_on
from support.executor import RANK_KERNELS, Executor
from support.process import eventually
from support.threads import cpu_seconds, frozen, wake_ups

pytestmark = needs_cuda

slow = pytest.mark.slow
MEMORY = ["dc_alloc", "cuMemAlloc"]  # read in place, and passed through the seats
MANY_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": 32}


@pytest.fixture(params=[pytest.param("rank", marks=RANK_KERNELS)])
def kernels(request, start_cluster, sandbox):
    """As the fixture `executor`, with only the ranks' kernels."""
    with Executor(request.param, start_cluster, sandbox) as made:
        yield made


# ---- What they cost


@needs_double
@pytest.mark.parametrize("memory", [pytest.param("dc_alloc", marks=slow), "cuMemAlloc"])
def test_a_small_operation_is_one_launch_and_does_not_wake_the_daemon(kernels, memory):
    cluster = kernels.start()
    job = kernels.launch(cluster, "counted", memory, "non-blocking")
    job.reach("ready")
    daemon = cluster.daemons[0].process
    began, before = time.monotonic(), wake_ups(daemon)
    job.resume()
    job.reach("counted")
    # Its timers go on. The ranks have made 200 operations.
    assert wake_ups(daemon) - before <= 10 + 10 * (time.monotonic() - began)
    assert [device["kernel_launches"] for device in devices(cluster)] in ([0], [0, 0])
    job.resume()
    passes(job)


@essential
@pytest.mark.parametrize("memory", ["dc_alloc", pytest.param("cuMemAlloc", marks=slow)])
def test_calls_and_replays_need_no_thread_of_the_library_and_no_daemon(kernels, memory):
    cluster = kernels.start()
    job = kernels.launch(cluster, "unattended", memory, "non-blocking")
    job.reach("ready")
    daemon = cluster.daemons[0].process
    with frozen(job[0], "dc-") as first, frozen(job[1], "dc-") as second:
        assert "dc-progress" in first & second
        daemon.suspend()
        job.resume()
        job.reach("done")
        daemon.proceed()
    job.resume()
    job.reach("caught up")
    counted = rf'^dcd_operations_total{{kind="all_reduce"}} {2 * (4 + 2 * 40)}$'
    dcctl = dcctl_on(cluster)
    eventually(lambda: re.search(counted, dcctl.run("metrics").stdout, re.M), "every operation")
    job.resume()
    passes(job)


@slow
@needs_double
def test_a_rank_sleeps_while_its_kernel_waits_for_a_late_peer(kernels):
    job = kernels.launch(kernels.start(), "late_three_times", "dc_alloc", "dedicated")
    for step in "sum", "receive", "send":
        job[1].reach(step)

        def sleeps():
            began, woken, used = time.monotonic(), wake_ups(job[0]), cpu_seconds(job[0])
            time.sleep(0.5)
            passed = time.monotonic() - began
            wakes_rarely = wake_ups(job[0]) - woken < 40 * passed
            return wakes_rarely and cpu_seconds(job[0]) - used < 0.01 * passed

        eventually(sleeps, "rank 0 to sleep")
        job[1].resume()
    passes(job)


@slow
@pytest.mark.parametrize("ranks", [2, 8])
def test_a_group_takes_under_a_mebibyte_of_each_gpu(kernels, ranks):
    cluster = kernels.start()
    job = kernels.launch(cluster, "cheap_groups", ranks=ranks)
    job.reach("summed")
    assert [group["kernels"] for group in status(cluster)["groups"]] == ["rank"] * 6
    arenas = sum(device["mapped_bytes"] for device in devices(cluster)) // (32 << 20)
    assert arenas == ranks
    job.resume()
    passes(job)


# ---- Independence


@slow
@essential
@pytest.mark.parametrize(("ranks", "memory"), [(2, "dc_alloc"), (3, "cuMemAlloc")])
@pytest.mark.parametrize("scenario", ["opposite_orders", "two_streams", "graphs_beside_calls"])
def test_operations_on_different_streams_meet_in_any_order(executor, scenario, ranks, memory):
    passes(executor.launch(executor.start(), scenario, memory, ranks=ranks, **MANY_QUEUES))


@slow
def test_a_waiting_kernel_holds_up_no_call_that_is_the_first_to_need_a_copy(kernels):
    job = kernels.launch(kernels.start(), "first_copy", **MANY_QUEUES)
    job.reach("called")
    job.resume()
    passes(job)


@slow
@pytest.mark.parametrize("memory", MEMORY)
def test_sixteen_waiting_groups_leave_room_for_compute_and_for_each_other(kernels, memory):
    cluster = kernels.start()
    env = {"CUDA_DOUBLE_MULTIPROCESSORS": 32, **MANY_QUEUES}
    job = kernels.launch(cluster, "waiting_groups", memory, "non-blocking", **env)
    job.reach("waiting")
    dcctl = dcctl_on(cluster)

    def states():
        return [op["state"] for op in dcctl.json("ops")["ops"]]

    eventually(lambda: states() == ["posted"] * 16, lambda: f"16 kernels that wait: {states()}")
    job.resume()
    job.reach("computed")
    job.resume()
    passes(job)


# ---- Who sees them


def test_why_history_trace_and_metrics_see_the_operations(kernels):
    cluster = kernels.start()
    dcctl = dcctl_on(cluster)
    job = kernels.launch(cluster, "late", "dc_alloc", "dedicated")
    job[1].reach("late")

    def blamed():
        waits = dcctl.json("why")["waits"]
        return [(w["kind"], w["sequence"], [s["rank"] for s in w["suspects"]]) for w in waits]

    eventually(lambda: blamed() == [("all_reduce", 5, [1])], lambda: f"rank 1, not {blamed()}")
    job[1].resume()
    job.reach("summed")

    [group] = dcctl.json("history")["groups"]
    done = group["last_operations"]
    assert sorted(op["sequence"] for op in done) == list(range(6))
    assert {(op["state"], op["bytes"], op["staged"]) for op in done} == {("done", 20000, False)}
    assert [op["last_rank"] for op in done if op["sequence"] == 5] == [1]

    dcctl.run("trace", "--output", cluster.folder / "trace.json")
    events = json.loads((cluster.folder / "trace.json").read_text())["traceEvents"]
    sums = [event for event in events if event.get("cat") == "operation"]
    assert sorted(event["args"]["sequence"] for event in sums) == sorted(2 * list(range(6)))
    assert all(event["dur"] > 0 for event in sums)

    metrics = dcctl.run("metrics").stdout
    assert 'dcd_operations_total{kind="all_reduce"} 12\n' in metrics
    assert 'dcd_operation_bytes_total{kind="all_reduce"} 240000\n' in metrics
    assert not any(device["kernel_launches"] for device in devices(cluster))
    job.resume()
    passes(job)


# ---- The trial


@needs_double
@pytest.mark.parametrize(
    ("fault", "reason"),
    [
        ({"CUDA_DOUBLE_REFUSE": "cuMemImportFromShareableHandle"}, "cuMemImportFromShareable"),
        pytest.param({"CUDA_DOUBLE_NO_LINKS": 1}, "TOO_MANY_PEERS", marks=slow),
        pytest.param(
            {"CUDA_DOUBLE_HANG": "cuMemImportFromShareableHandle"},
            "rank 1 had not mapped",
            marks=slow,
        ),
    ],
    ids=["refused", "no_links", "deadline"],
)
def test_a_failed_trial_leaves_the_group_to_the_daemon_and_says_why(
    start_cluster, sandbox, fault, reason
):
    """Only rank 1's driver has the fault."""
    switch = sandbox.path / "hanging"
    switch.touch()
    island = {"CUDA_DOUBLE_ISLAND": 2, "CUDA_DOUBLE_HANG_WHILE": switch}
    cluster = start_cluster(env=driver_env(**island))
    env = driver_env(TEST_DEVICES="01", DC_DEVICE_KERNELS="auto", **island)
    job = cluster.launch(
        [cuda_program("scenario"), "basic"], 2, env=lambda rank: env | (fault if rank else {})
    )
    job.reach("summed")
    [group] = status(cluster)["groups"]
    assert group["kernels"] == "daemon"
    assert re.match(f"the trial failed on rank .*{reason}", group["kernels_reason"])
    assert group["kernels_reason"] in dcctl_on(cluster).run("groups").stdout
    cluster.daemons[0].process.expect(re.escape(f"daemon's kernels: {group['kernels_reason']}"))
    switch.unlink()
    finish_basic(job)
