"""Memory is registered once, never stays registered after its pages go, and need not be."""

import re
from pathlib import Path

import pytest
from sums import KIB, MIB, Sums
from support import rdma
from support.cluster import Cluster, board_bytes
from support.dcctl import dcctl_on
from support.process import eventually
from support.scenario import scenario

MEMORIES = pytest.mark.parametrize("memory", ["heap", "shared"])

# Root's CAP_IPC_LOCK would lift the limit.
WITHOUT_IPC_LOCK = ["setpriv", "--bounding-set=-ipc_lock"]


def surveyed(cluster):
    """Waits until the daemons have measured their links, for which they register memory too."""
    for node in range(len(cluster.daemons)):
        dcctl = dcctl_on(cluster, node)
        eventually(lambda dcctl=dcctl: dcctl.json("status").get("link"), "the survey to end")
    return cluster


@MEMORIES
def test_steady_state_registers_nothing(start_cluster, memory):
    sums = Sums(surveyed(start_cluster(2)), memory)
    for size, times in (8, 30), (16 * KIB, 20), (256 * KIB, 10), (4 * MIB, 4):
        sums.run(size, times)
        before = rdma.registrations()
        sums.run(size, times)
        assert rdma.registrations() == before, f"{times} sums of {size} bytes"
    sums.finish()


@MEMORIES
def test_memory_of_a_job_is_registered_until_it_ends(start_cluster, memory):
    cluster = start_cluster(2)
    sums = Sums(cluster, memory)
    sums.run(2 * MIB)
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
def test_sums_are_right_if_the_lock_limit_admits_only_ucx(sandbox, memory):
    cluster = Cluster(sandbox, 2)
    daemon = cluster.daemons[0]
    daemon.prefix = WITHOUT_IPC_LOCK
    sums = Sums(surveyed(cluster.start()), memory)
    sums.run(16 * KIB, 10)
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    limit = int(re.search(r"VmPin:\s+(\d+)", status)[1]) * KIB + MIB
    sandbox.spawn(["prlimit", f"--pid={daemon.process.pid}", f"--memlock={limit}"]).finish()
    sums.run(4 * MIB, 2)
    sums.finish()
    assert "locked memory" in daemon.process.stderr


@pytest.mark.parametrize("limit", [64 * KIB, 8 * MIB], ids=["old_default", "default"])
def test_sums_go_over_tcp_if_the_lock_limit_does_not_admit_ucx(sandbox, limit):
    """These are the kernel's defaults. The daemons choose their own devices, and so may use TCP."""
    cluster = Cluster(sandbox, 2)
    for daemon in cluster.daemons:
        daemon.prefix = ["prlimit", f"--memlock={limit}", *WITHOUT_IPC_LOCK]
        del daemon.config["network"]
    sums = Sums(cluster.start())
    for size in 8, 2 * MIB:
        sums.run(size, 2)
    sums.finish()
    assert "using TCP: RDMA needs over" in cluster.daemons[0].process.stderr


def test_named_ports_are_refused_if_the_lock_limit_does_not_admit_ucx(sandbox):
    daemon = Cluster(sandbox, 2).daemons[0]
    daemon.prefix = ["prlimit", f"--memlock={8 * MIB}", *WITHOUT_IPC_LOCK]
    daemon.spawn()
    assert daemon.process.wait() == 1
    assert "LimitMEMLOCK" in daemon.process.stderr
