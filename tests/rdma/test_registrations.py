"""Memory is registered once, never stays registered after its pages go, and need not be."""

import itertools
import json
import re
import time
from pathlib import Path

import pytest
from sums import KIB, MIB, Sums
from support import rdma
from support.cluster import Cluster, board_bytes
from support.dcctl import dcctl_on
from support.process import PATIENCE, eventually
from support.scenario import scenario

MEMORIES = pytest.mark.parametrize("memory", ["heap", "shared"])

KEPT_SECONDS = 5  # after which a registration that has not been used ends

# Root's CAP_IPC_LOCK would lift the limit.
WITHOUT_IPC_LOCK = ["setpriv", "--bounding-set=-ipc_lock"]


def surveyed(cluster):
    """Waits until the daemons have measured their links, for which they register memory too."""

    def has_link(node):
        """dcctl gives up after 10 s, which a starved emulator can spend on UCX's buffers."""
        dcctl = dcctl_on(cluster, node).start("status", "--json")
        if dcctl.wait() and "did not answer" in dcctl.stderr:
            return False
        return json.loads(dcctl.finish()).get("link")

    for node in range(len(cluster.daemons)):
        eventually(lambda node=node: has_link(node), "the survey to end")
    return cluster


def registrations_of_steady_sums(sums, size):
    """Yields how many each makes, unless the emulator was so slow that the old ones may have ended.

    They go one at a time. A sum that begins before the daemon has ended the last one gets another
    region of the scratch, and it is chance when that first happens.
    """
    earlier, deadline = time.monotonic(), time.monotonic() + 2 * PATIENCE
    sums.run(size)
    while (began := time.monotonic()) < deadline:
        before = rdma.registrations()
        sums.run(size)
        if time.monotonic() - earlier < KEPT_SECONDS:
            yield rdma.registrations() - before
        earlier = began


@MEMORIES
def test_steady_state_registers_nothing(start_cluster, memory):
    sums = Sums(surveyed(start_cluster(2)), memory)
    for size, times in (8, 30), (16 * KIB, 20), (256 * KIB, 10), (4 * MIB, 4):
        sums.run(size, times)
        counts = list(itertools.islice(registrations_of_steady_sums(sums, size), times))
        assert counts == [0] * times, f"sums of {size} bytes"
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


def sum_under_a_lock_limit(sandbox, memory, room, env):
    """Node 0 may lock `room` bytes more than UCX has for small messages, and must not use them."""
    cluster = Cluster(sandbox, 2)
    daemon = cluster.daemons[0]
    daemon.prefix = WITHOUT_IPC_LOCK
    daemon.env.update(env)
    sums = Sums(surveyed(cluster.start()), memory)
    sums.run(16 * KIB, 10)
    status = Path(f"/proc/{daemon.process.pid}/status").read_text()
    limit = int(re.search(r"VmPin:\s+(\d+)", status)[1]) * KIB + room
    sandbox.spawn(["prlimit", f"--pid={daemon.process.pid}", f"--memlock={limit}"]).finish()
    sums.run(4 * MIB, 2)
    assert not rdma.shared_regions(daemon.process.pid)
    sums.finish()
    assert "locked memory" in daemon.process.stderr


@MEMORIES
def test_sums_are_right_if_the_lock_limit_admits_only_ucx(sandbox, memory):
    """With its default, UCX has all the buffers that it needs here from the start."""
    sum_under_a_lock_limit(sandbox, memory, MIB, {"UCX_IB_TX_BUFS_GROW": 1024})


def test_registrations_leave_ucx_room_for_more_buffers(sandbox):
    """With few at first, it needs more for the pieces, as it would for many peers."""
    sum_under_a_lock_limit(sandbox, "heap", 16 * MIB, {"UCX_IB_TX_BUFS_GROW": 128})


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
