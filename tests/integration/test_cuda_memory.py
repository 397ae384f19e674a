"""Device memory that the program allocates itself: when it is mapped, staged and refused."""

import json
import os

import pytest
from support.cuda import (
    allocations,
    cuda_program,
    driver_env,
    need_devices,
    needs_cuda,
    needs_double,
)
from support.cuda_scenario import status
from support.dcctl import dcctl_on
from support.process import PATIENCE, eventually

pytestmark = needs_cuda

SMALL, LARGE = 128, 1 << 19  # elements that share a block of the driver's, and that fill one
LONG = 4 * PATIENCE  # for thousands of launches on the double, perhaps under a sanitizer
PEERS = {"CUDA_DOUBLE_ISLAND": 2}


def launch(cluster, *arguments, ranks=2, prefix=(), **env):
    command = [*prefix, cuda_program("allocations"), *map(str, arguments)]
    return cluster.launch(command, ranks, env=driver_env(**env))


def staged(cluster):
    nodes = range(len(cluster.daemons))
    return sum(group["staged_operations"] for n in nodes for group in status(cluster, n)["groups"])


def finish(job):
    job.resume()
    assert all(output.endswith("passed\n") for output in job.finish())


def count_staged(cluster, job):
    """Lets the job end, and gives the number of its operations that were staged."""
    job.reach("done", LONG)
    count = staged(cluster)
    finish(job)
    return count


# ---- Addresses that are used again


@pytest.mark.parametrize("count", [SMALL, LARGE])
@pytest.mark.parametrize(("nodes", "places"), [(1, "00"), (1, "01"), (2, "00")])
def test_an_address_that_is_allocated_again_is_never_staged(start_cluster, nodes, places, count):
    need_devices(int(max(places)) + 1)
    cluster = start_cluster(nodes, env=driver_env(**PEERS))
    assert count_staged(cluster, launch(cluster, "reuse", count, TEST_DEVICES=places)) == 0


def test_a_graph_does_not_keep_freed_memory_mapped(start_cluster):
    cluster = start_cluster(env=driver_env())
    assert count_staged(cluster, launch(cluster, "reuse_under_graph")) == 0


def test_a_handle_that_did_not_open_is_tried_again(start_cluster):
    cluster = start_cluster(env=driver_env())
    job = launch(cluster, "reuse_across_contexts", ranks=1)
    job.reach("reused")
    # The first context lets go, which leaves the second one's staging area or its allocation.
    eventually(lambda: status(cluster)["devices"][0]["mappings"] == 1, "the old handle to close")
    job.resume()
    # Its first four uses, as the input and the output of two sums, include the next try.
    assert count_staged(cluster, job) <= 2


# ---- Allocations that share a block


@pytest.mark.parametrize("places", ["00", "01"])
def test_dropping_a_handle_leaves_the_others_in_its_block_alone(start_cluster, places):
    need_devices(int(max(places)) + 1)
    cluster = start_cluster(env=driver_env(**PEERS))
    assert count_staged(cluster, launch(cluster, "crowd", TEST_DEVICES=places)) == 0
    eventually(lambda: not status(cluster)["devices"], "the contexts to go")


def test_an_idle_neighbour_makes_way_for_a_new_allocation(start_cluster):
    cluster = start_cluster(env=driver_env())
    assert count_staged(cluster, launch(cluster, "reuse_beside_idle")) == 0


def test_a_neighbour_in_use_stays_mapped(start_cluster):
    cluster = start_cluster(env=driver_env())
    job = launch(cluster, "reuse_beside_busy", 20)
    job.reach("done")
    [group] = dcctl_on(cluster).json("history")["groups"]
    assert not max(group["last_operations"], key=lambda each: each["sequence"])["staged"]
    finish(job)


@pytest.mark.long
@needs_double
@pytest.mark.slow
def test_handles_that_wait_for_a_neighbour_do_not_pile_up(start_cluster):
    cluster = start_cluster(env=driver_env(CUDA_DOUBLE_LAX_IPC=1))
    job = launch(cluster, "reuse_beside_busy", 4300, ranks=1)
    job.reach("done", LONG)
    assert allocations(cluster.daemons[0].process) < 4200 and staged(cluster) == 0
    finish(job)


# ---- Overruns


@pytest.mark.parametrize("count", [SMALL, LARGE])
@pytest.mark.parametrize("scenario", ["overrun_pool", "overrun_block"])
def test_a_range_that_runs_into_the_next_allocation_is_refused(start_cluster, scenario, count):
    cluster = start_cluster(env=driver_env())
    job = launch(cluster, scenario, count, ranks=1)
    assert count_staged(cluster, job) == (2 if scenario == "overrun_pool" else 0)


def test_a_range_over_a_hole_in_virtual_memory_is_refused(start_cluster):
    cluster = start_cluster(env=driver_env())
    assert count_staged(cluster, launch(cluster, "span_hole", ranks=1)) == 2


# ---- Containers


def in_pid_namespace(sandbox):
    isolate = ["unshare", "--mount", "--pid", "--kill-child", "--mount-proc"]
    isolate += ["--map-root-user"] if os.geteuid() else []
    if sandbox.spawn([*isolate, "true"]).wait() != 0:
        pytest.skip("cannot create PID and mount namespaces")
    return isolate


@needs_double
@pytest.mark.parametrize("contained", [True, False])
def test_whoever_is_staged_can_find_out_why(start_cluster, sandbox, contained):
    prefix = in_pid_namespace(sandbox) if contained else ()
    cluster = start_cluster(env=driver_env(CUDA_DOUBLE_NO_IPC=int(not contained)))
    job = launch(cluster, "reuse", SMALL, ranks=1, prefix=prefix)
    job.reach("done")
    [client] = status(cluster)["clients"]
    cause = client["staging_cause"]
    assert "cuIpcOpenMemHandle" in cause and ("PID namespace" in cause) == contained
    checks = json.loads(dcctl_on(cluster).run("doctor", "--json").stdout)["checks"]
    [check] = [check for check in checks if check["check"] == "staging"]
    assert check["state"] == "warning" and f"pid {client['pid']} " in check["finding"]
    assert cause in check["finding"] and "--pid=host" in check["remedy"]
    assert staged(cluster) == 200
    finish(job)
    cluster.daemons[0].stop()
    assert cluster.daemons[0].process.stderr.count(cause) == 1


def test_a_client_whose_handles_open_has_no_cause(start_cluster):
    cluster = start_cluster(env=driver_env())
    job = launch(cluster, "once", ranks=1)
    job.reach("done")
    assert [client["staging_cause"] for client in status(cluster)["clients"]] == [None]
    finish(job)
