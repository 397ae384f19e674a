"""Memory is registered once, never stays registered after its pages go, and need not be."""

import pytest
from sums import KIB, MIB, Sums
from support import rdma
from support.cluster import Cluster, board_bytes
from support.process import eventually
from support.scenario import scenario

MEMORIES = pytest.mark.parametrize("memory", ["heap", "shared"])

# Root's CAP_IPC_LOCK would lift the limit.
WITHOUT_IPC_LOCK = ["setpriv", "--bounding-set=-ipc_lock"]


@MEMORIES
def test_steady_state_registers_nothing(start_cluster, memory):
    sums = Sums(start_cluster(2), memory)
    for size, times in (8, 100), (16 * KIB, 50), (256 * KIB, 20), (8 * MIB, 5):
        sums.run(size, times)
        before = rdma.registrations()
        sums.run(size, times)
        assert rdma.registrations() == before, f"{times} sums of {size} bytes"
    sums.finish()


@MEMORIES
def test_memory_of_a_job_is_registered_until_it_ends(start_cluster, memory):
    cluster = start_cluster(2)
    sums = Sums(cluster, memory)
    sums.run(4 * MIB, 2)
    first, second = (rdma.shared_regions(daemon.process.pid) for daemon in cluster.daemons)
    assert first and second, "the data was copied through UCX's own buffers"
    sums.finish()
    eventually(lambda: (first | second).isdisjoint(rdma.regions()), "the registrations to go")


def test_no_registration_outlives_its_pages(start_cluster):
    """dc_free replaces a buffer's pages, and a rest those of the scratch.

    An adapter would go on sending from the old ones, and the sums would be wrong with DC_OK.
    """
    cluster = start_cluster(2)
    job = cluster.launch(scenario("sum_while_pages_are_replaced"), 2)
    job.reach("resting")
    eventually(lambda: max(map(board_bytes, cluster.daemons)) < MIB / 4, "the scratch to go")
    job.resume()
    job.finish()


@MEMORIES
def test_sums_are_right_under_a_low_lock_limit(sandbox, memory):
    """8 MiB is the kernel's default. UCX's own buffers take most of it."""
    cluster = Cluster(sandbox, 2)
    for daemon in cluster.daemons:
        daemon.prefix = ["prlimit", f"--memlock={8 * MIB}", *WITHOUT_IPC_LOCK]
    sums = Sums(cluster.start(), memory)
    for size in 8, 256 * KIB, 16 * MIB:
        sums.run(size, 2)
    sums.finish()
