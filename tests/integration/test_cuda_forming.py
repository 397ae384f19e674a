"""Forming a group with the ranks' kernels, and its first copy, while other operations wait."""

import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import pytest
from support.cluster import Cluster, Job
from support.cuda import cuda_program, driver_env, needs_cuda, needs_double
from support.cuda_scenario import passes, status
from support.dcctl import dcctl_on
from support.executor import RANK_KERNELS, Executor
from support.process import eventually
from support.sandbox import Sandbox

# They count on which calls the double holds up, and on how it deals out hardware queues.
pytestmark = [needs_cuda, needs_double, pytest.mark.slow, *RANK_KERNELS]

MANY_QUEUES = {"CUDA_DEVICE_MAX_CONNECTIONS": 32}
LAUNCHES = 5


@pytest.fixture
def kernels(start_cluster: Callable[..., Cluster], sandbox: Sandbox) -> Executor:
    """Groups may fall back here, so each test checks for itself whose kernels they have."""
    return Executor("rank", start_cluster, sandbox)


def groups(cluster: Cluster) -> dict[str, Any]:
    return {group["name"]: group for group in status(cluster)["groups"]}


def go_past(job: Job, point: str) -> None:
    job.reach(point)
    job.resume()


def finish(job: Job) -> None:
    job.resume()
    passes(job)


def test_groups_get_the_ranks_kernels_while_a_receive_waits(kernels: Executor) -> None:
    cluster = kernels.start()
    job = kernels.launch(
        cluster, "forming_beside_a_receive", "dc_alloc", "dedicated", **MANY_QUEUES
    )
    go_past(job, "receiving")
    job.reach("done")
    names = ["world", "split", "grown", "shrunk", "first", "second"]
    chosen = {name: group["kernels"] for name, group in groups(cluster).items()}
    assert chosen == dict.fromkeys(names, "rank")
    finish(job)


def test_a_trial_behind_a_waiting_operation_gives_up_and_says_so(kernels: Executor) -> None:
    cluster = kernels.start()
    job = kernels.launch(
        cluster, "forming_behind_a_receive", "dc_alloc", "dedicated", CUDA_DEVICE_MAX_CONNECTIONS=1
    )
    go_past(job, "receiving")
    job.reach("done")
    held_up = "the trial failed on rank 0: {} was held up behind a waiting operation".format
    assert {name: group["kernels_reason"] for name, group in groups(cluster).items()} == {
        "world": None,
        "first": held_up("its GPU's hardware queue"),
        "second": held_up("its GPU's hardware queue"),
        "third": held_up("a call of the CUDA driver"),
        "later": None,
    }
    finish(job)


def test_a_trial_makes_no_stream_and_pins_no_memory(kernels: Executor) -> None:
    cluster = kernels.start()
    passes(kernels.launch(cluster, "forming_makes_no_stream"))
    assert cluster.daemons[0].process.stderr.count("uses its ranks' kernels") == 11


def start_stuck_trial(kernels: Executor, cluster: Cluster, scenario: str, hang: Path) -> Job:
    env = driver_env(**kernels.variables(2), TEST_INTERRUPT=hang.with_name("interrupt"))
    fault = {"CUDA_DOUBLE_HANG": "cuMemsetD8Async", "CUDA_DOUBLE_HANG_WHILE": hang}
    job = cluster.launch(
        [cuda_program("scenario"), scenario], 2, env=lambda rank: env | (fault if rank else {})
    )
    job.reach("ready")
    hang.touch()
    job.resume()
    job[1].expect("cuMemsetD8Async hangs")
    eventually(lambda: groups(cluster)["stuck"]["kernels"] == "trial", "the trial")
    return job


@pytest.mark.parametrize("scenario", ["abort_on_trial", "interrupt_on_trial"])
def test_a_program_can_give_up_a_trial_that_hangs(
    kernels: Executor, sandbox: Sandbox, scenario: str
) -> None:
    cluster, hang = kernels.start(), sandbox.path / "hang"
    job = start_stuck_trial(kernels, cluster, scenario, hang)
    if scenario == "abort_on_trial":
        go_past(job, "forming")
    else:
        hang.with_name("interrupt").touch()
    job.reach("given up")
    cluster.daemons[0].process.expect("the trial failed on rank .: its program gave the group up")
    hang.unlink()
    finish(job)


def test_a_context_waits_only_once_for_a_peer_that_cannot_map_its_seats(kernels: Executor) -> None:
    cluster = kernels.start()
    job = kernels.launch(
        cluster, "first_copies_to_a_waiting_peer", "cuMemAlloc", "dedicated", **MANY_QUEUES
    )
    go_past(job, "receiving")
    job.reach("done")
    counts = [group["daemon_operations"] for group in groups(cluster).values()]
    assert sorted(counts) == [0, 1, 1, 1, 1]
    finish(job)


def test_the_launches_of_a_graph_that_the_daemon_runs_are_counted(kernels: Executor) -> None:
    cluster = kernels.start()
    job = kernels.launch(
        cluster, "capture_beside_a_receive", "dc_alloc", "dedicated", **MANY_QUEUES
    )
    go_past(job, "receiving")
    job.reach("replayed")
    assert groups(cluster)["world"]["daemon_operations"] == LAUNCHES
    table = dcctl_on(cluster).run("groups").stdout
    assert "BY DAEMON" in table and re.search(rf" rank +{LAUNCHES}$", table, re.M), table
    job.resume()
    job.reach("done")
    assert groups(cluster)["world"]["daemon_operations"] == LAUNCHES
    finish(job)


def test_a_graph_captured_after_a_warm_up_has_the_ranks_kernels(kernels: Executor) -> None:
    cluster = kernels.start()
    job = kernels.launch(cluster, "capture_after_a_warm_up", "dc_alloc", "dedicated", **MANY_QUEUES)
    go_past(job, "receiving")
    job.reach("done")
    assert groups(cluster)["world"]["daemon_operations"] == 1
    finish(job)


def test_a_late_rank_finds_its_seats_made_and_mapped(kernels: Executor) -> None:
    cluster = kernels.start()
    job = kernels.launch(cluster, "first_copy_with_a_late_rank", "dc_alloc", "dedicated")
    job[1].reach("late")
    eventually(lambda: dcctl_on(cluster).json("why")["waits"], "rank 0's kernel to wait")
    job[1].resume()
    job.reach("done")
    assert groups(cluster)["world"]["daemon_operations"] == 0
    finish(job)
