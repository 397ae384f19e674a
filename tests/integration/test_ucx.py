"""What the daemon needs of any UCX: it outlives aborted transfers, and sends no stale pages.

`scripts/release-check ucx` and `scripts/rdma-check` run these on several versions. DCD_TEST_UCX is
then the folder of the UCX that the daemons must have loaded.
"""

import os
import re
import signal
from pathlib import Path

import pytest
from support import rdma
from support.build import DCD, program
from support.cluster import board_bytes
from support.dcctl import dcctl_on
from support.diagnosis import await_why
from support.process import eventually
from support.scenario import failure, scenario

MIB = 1 << 20

# Left alone, UCX chooses by its version and the link's speed, and may never use a rendezvous.
RENDEZVOUS = {"UCX_RNDV_THRESH": "1k"}


@pytest.fixture
def start_pair(start_cluster):
    return lambda **options: start_cluster(2, **options)


def traffic(cluster, node, direction):
    """Bytes count from when their transfer starts."""
    peers = dcctl_on(cluster, node).json("peers")["peers"]
    return sum(peer[f"{direction}_bytes"] for peer in peers)


def freeze_peer_during_a_send(cluster, job):
    """Node 0 offers its data, which node 1 never takes."""
    sent = traffic(cluster, 0, "sent")
    cluster.daemons[1].process.suspend()
    job[0].resume()
    eventually(lambda: traffic(cluster, 0, "sent") > sent, "node0 to send")


def freeze_peer_during_a_receive(cluster, job):
    """Node 0 asks for the data that node 1 has offered, which over TCP never comes."""
    sent, received = traffic(cluster, 1, "sent"), traffic(cluster, 0, "received")
    cluster.daemons[0].process.suspend()
    job[1].resume()
    eventually(lambda: traffic(cluster, 1, "sent") > sent, "node1 to send")
    cluster.daemons[1].process.suspend()
    cluster.daemons[0].process.proceed()
    job[0].resume()
    eventually(lambda: traffic(cluster, 0, "received") > received, "node0 to receive")


def freeze_peer_during_a_pull(cluster, job):
    """Likewise for a large sum, which node 1 offers only once it has heard from node 0."""
    sent, received = traffic(cluster, 1, "sent"), traffic(cluster, 0, "received")
    job[0].resume()
    await_why(dcctl_on(cluster), lambda answer: answer["waits"])
    cluster.daemons[0].process.suspend()
    job[1].resume()
    eventually(lambda: traffic(cluster, 1, "sent") > sent, "node1 to send")
    cluster.daemons[1].process.suspend()
    cluster.daemons[0].process.proceed()
    eventually(lambda: traffic(cluster, 0, "received") > received, "node0 to receive")


SEND = freeze_peer_during_a_send, "small"
RECEIVE = freeze_peer_during_a_receive, "small"
if rdma.PORTS:  # a small sum is then sent whole, and node 0 would finish it
    RECEIVE = freeze_peer_during_a_pull, "large"


@pytest.fixture(params=[SEND, RECEIVE], ids=["send", "receive"])
def stalled(request, start_pair):
    """A cluster and its job, with a rendezvous that node 0 cannot finish."""
    freeze, size = request.param
    cluster = start_pair(env=RENDEZVOUS)
    job = cluster.launch(scenario("sum_on_cue", size), 2)
    job.reach("ready")
    freeze(cluster, job)
    return cluster, job


def check_survivor(cluster):
    """Node 0 finishes with the lost job, and gives right sums with node 1 once that is back."""
    survivor = cluster.daemons[0].process

    def has_let_go():
        assert survivor.status is None, survivor.describe()
        return " /memfd:" not in Path(f"/proc/{survivor.pid}/maps").read_text()

    # A board stays mapped until UCX has ended every transfer that uses it.
    eventually(has_let_go, "node0 to unmap the job's memory")
    cluster.daemons[1].start()
    job = cluster.launch(scenario("work_before_and_after_a_pause"), 2)
    job.reach("halfway")
    job.resume()
    job.finish()


def test_daemon_outlives_a_peer_that_dies_in_a_rendezvous(stalled):
    cluster, job = stalled
    cluster.daemons[1].kill()
    failure(job[0], "DC_ERR_PEER", "node1")
    job[0].finish()
    check_survivor(cluster)


def test_daemon_stops_cleanly_in_a_rendezvous(stalled):
    cluster, _ = stalled
    cluster.daemons[0].stop()
    cluster.daemons[1].kill()


@pytest.mark.parametrize("env", [{}, RENDEZVOUS], ids=["as_ucx_chooses", "rendezvous"])
def test_daemon_outlives_a_peer_that_dies_in_large_transfers(start_pair, env):
    cluster = start_pair(env=env)
    job = cluster.launch(scenario("reduce_until_failure"), 2)
    eventually(lambda: traffic(cluster, 0, "sent") > MIB, "the data to flow")
    cluster.daemons[1].kill()
    failure(job[0], "DC_ERR_PEER", "node1")
    job[0].finish()
    check_survivor(cluster)


def test_daemon_answers_for_the_missing_registration_cache(sandbox):
    """Only UCX 1.16 to 1.21 crash in the tests above. This makes their call on any version."""

    def preloaded(*command):
        preload = f"LD_PRELOAD={program('ucs/libucs.so.0')}"
        # AddressSanitizer otherwise insists on being loaded first.
        env = {"ASAN_OPTIONS": f"verify_asan_link_order=0:{os.environ['ASAN_OPTIONS']}"}
        return sandbox.spawn(["prlimit", "--core=0", "env", preload, *command], env)

    assert preloaded("true").wait() == -signal.SIGSEGV
    lines = preloaded(DCD, "--version").finish().splitlines()
    assert lines[:3] == ["the cache drops region 1", "transfer 1 ends", "transfer 2 ends"]


def mappings(process):
    """Each one's first line in /proc, and its sizes in KiB by name."""
    text = Path(f"/proc/{process.pid}/smaps").read_text()
    for entry in re.split(r"^(?=[0-9a-f]+-)", text, flags=re.M)[1:]:
        sizes = re.findall(r"^(\w+): +(\d+) kB$", entry, re.M)
        yield entry.partition("\n")[0], {name: int(size) for name, size in sizes}


def test_environment_cannot_turn_the_registration_cache_on(start_pair):
    """UCX has no cache without its hooks, for which it rewrites the code of munmap and its kin."""
    cluster = start_pair(env={"UCX_MEM_EVENTS": "yes", "UCX_RCACHE_ENABLE": "yes"})
    cluster.run(scenario("second_run"), 2)
    code = {
        line: sizes["Anonymous"]
        for line, sizes in mappings(cluster.daemons[0].process)
        if re.search(r" r.xp .*\.so", line)
    }
    assert any("libc.so" in line for line in code)
    assert [line for line, rewritten in code.items() if rewritten] == []


def test_sums_are_right_after_pages_are_replaced(start_pair):
    """dc_free replaces a buffer's pages, and a rest those of the scratch.

    Only an adapter holds on to old pages, so it takes DCD_TEST_RDMA to expose a registration cache.
    """
    cluster = start_pair(env=RENDEZVOUS)
    job = cluster.launch(scenario("sum_while_pages_are_replaced"), 2)
    job.reach("resting")
    eventually(lambda: max(map(board_bytes, cluster.daemons)) < MIB / 4, "the scratch to go")
    job.resume()
    job.finish()


@pytest.mark.skipif("DCD_TEST_UCX" not in os.environ, reason="DCD_TEST_UCX names no other UCX")
def test_daemon_loads_the_ucx_under_test(start_pair):
    files = [line.split()[-1] for line, _ in mappings(start_pair().daemons[0].process)]
    folders = {Path(file).parent for file in files if re.search(r"/libuc[mpst]\.so", file)}
    assert folders == {Path(os.environ["DCD_TEST_UCX"]).resolve()}
