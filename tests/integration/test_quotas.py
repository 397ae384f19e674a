"""What one user may take of a daemon, the stated limits, and what happens past them."""

import fcntl
import mmap
import os
import re
import resource
import socket
import struct
import time
from pathlib import Path

import pytest
from support.build import is_sanitized
from support.cluster import Cluster, board_bytes
from support.cuda import needs_cuda, needs_double
from support.dcctl import Dcctl
from support.executor import Executor
from support.process import Process, eventually
from support.scenario import failure, introductions, scenario
from test_protocol import ARENA_ADD, assert_serves, connect, greet, message, receive

MIB = 1 << 20
ARENA_GET, JOIN, JOINED, CHANNEL = 4, 6, 7, 8


def assert_serves_another_user(node: Cluster) -> None:
    """Needs a socket_mode of 0666. Without root there is no other user to be."""
    if os.geteuid() == 0:
        node.sandbox.path.chmod(0o711)
        job = node.launch(scenario("introduce", 1), 1, env={"SCENARIO_USER": 60001})
        assert introductions(job) == [(0, 1, 1)]


def limit(process: Process, which: int, soft: int) -> None:
    resource.prlimit(process.pid, which, (soft, resource.prlimit(process.pid, which)[1]))


def add_arena(client: socket.socket) -> tuple[str, bytes]:
    with open(os.memfd_create("tiny", os.MFD_ALLOW_SEALING), "wb") as memory:
        memory.truncate(1 << 16)
        fcntl.fcntl(
            memory, fcntl.F_ADD_SEALS, fcntl.F_SEAL_SHRINK | fcntl.F_SEAL_GROW | fcntl.F_SEAL_SEAL
        )
        request = message(ARENA_ADD, struct.pack("IIQ64x", 1, 0, 1 << 16))
        socket.send_fds(client, [request], [memory.fileno()])
    return receive(client)


@pytest.mark.parametrize(
    ("what", "key", "taken"),
    [("contexts", "connections", 5), ("groups", "groups", 5), ("pairs", "groups", 2)],
)
def test_quota_binds_one_user_and_comes_back(
    start_cluster, what: str, key: str, taken: int
) -> None:
    node = start_cluster(config={"socket_mode": "0666", "per_user": {key: 6}})
    dcctl = Dcctl(node.sandbox, f"{node.daemons[0].socket}.admin")
    for _ in range(2):
        (rank,) = node.launch(scenario("hoard", what), 1)
        failure(rank, "DC_ERR_LIMIT", f"per_user.{key} is 6", "node0")
        assert f"took {taken}\n" in rank.stdout
        assert_serves_another_user(node)
        rank.resume()
        rank.finish()
        eventually(lambda: not any(map(dcctl.json("status").get, ("groups", "clients"))), "an end")


@pytest.mark.parametrize("what", ["contexts", "groups", "arenas"])
def test_no_user_can_take_all_descriptors(start_cluster, what: str) -> None:
    node = start_cluster(config={"socket_mode": "0666"})
    limit(node.daemons[0].process, resource.RLIMIT_NOFILE, 200)
    with connect(node.daemons[0]) as client:
        if what == "arenas":
            greet(client)
            status, text = next(r for r in map(add_arena, [client] * 100) if r[0] != "DC_OK")
            assert status == "DC_ERR_LIMIT" and b"LimitNOFILE" in text
        else:
            failure(node.launch(scenario("hoard", what), 1)[0], "DC_ERR_LIMIT", "LimitNOFILE")
        assert_serves_another_user(node)
        Dcctl(node.sandbox, f"{node.daemons[0].socket}.admin").run("status")


def test_daemon_out_of_descriptors_refuses_and_recovers(node: Cluster) -> None:
    daemon = node.daemons[0].process
    before = resource.prlimit(daemon.pid, resource.RLIMIT_NOFILE)[0]
    with connect(node.daemons[0]) as client:
        greet(client)
        held = set(map(int, os.listdir(f"/proc/{daemon.pid}/fd")))
        lowest_free = min(set(range(len(held) + 1)) - held)
        limit(daemon, resource.RLIMIT_NOFILE, lowest_free)
        cause = f"descriptor limit (ulimit -n) of dcd (pid {daemon.pid}) is {lowest_free}"
        status, text = add_arena(client)
        assert status == "DC_ERR_LIMIT" and cause.encode() in text
        for _ in range(3):
            failure(node.launch(scenario("introduce"), 1)[0], "DC_ERR_LIMIT", cause)
    limit(daemon, resource.RLIMIT_NOFILE, before)
    assert_serves(node)


def test_daemon_out_of_memory_refuses_and_recovers(node: Cluster) -> None:
    if is_sanitized():
        pytest.skip("the sanitizer itself cannot run out of address space")
    daemon = node.daemons[0].process
    assert_serves(node)
    eventually(lambda: "memfd" not in Path(f"/proc/{daemon.pid}/maps").read_text(), "unmapping")
    used = int(Path(f"/proc/{daemon.pid}/statm").read_text().split()[0]) * mmap.PAGESIZE
    limit(daemon, resource.RLIMIT_AS, used + 16 * MIB)
    failure(node.launch(scenario("introduce"), 1)[0], "DC_ERR_NO_MEMORY", "memory", "ulimit -v")
    limit(daemon, resource.RLIMIT_AS, resource.RLIM_INFINITY)
    assert_serves(node)


def test_staging_past_the_quota_fails_only_its_group(start_cluster) -> None:
    cluster = start_cluster(2, config={"per_user": {"working_bytes": "1MiB"}})
    job = cluster.launch(scenario("sum_in_one_group_after_another"), 2)
    for rank in job:
        failure(rank, "DC_ERR_LIMIT", "per_user.working_bytes is 1MiB", "group 0")
    job.finish()


def test_idle_groups_give_up_their_staging_to_a_busy_one(start_cluster) -> None:
    cluster = start_cluster(2, config={"per_user": {"working_bytes": "10MiB"}})
    assert cluster.run(scenario("sum_in_one_group_after_another"), 2) == ["", ""]


def test_staging_is_given_back_after_a_rest(start_cluster) -> None:
    cluster = start_cluster(2)
    job = cluster.launch(scenario("sum_before_and_after_a_rest"), 2)
    job.reach("resting")
    assert board_bytes(cluster.daemons[0]) > MIB
    eventually(lambda: max(map(board_bytes, cluster.daemons)) < MIB / 4, "the scratch to go")
    job.resume()
    job.finish()


@pytest.mark.parametrize(("flags", "reserved"), [(1 << 31, 0), (0, 1)])
def test_a_join_with_unknown_wishes_is_refused(node, flags, reserved) -> None:
    with connect(node.daemons[0]) as client:
        greet(client)
        add_arena(client)
        join = struct.pack("256s256sQ4I", b"mine", b"world", 0, 0, 1, flags, reserved)
        client.send(message(JOIN, join))
        assert receive(client)[0] == "DC_ERR_VERSION"


def test_another_tenant_gets_fresh_memory_and_no_other(start_cluster) -> None:
    cluster = start_cluster(2)
    cluster.run(scenario("both_send_64_mib_first"), 2)
    job = cluster.launch(scenario("sum_before_and_after_a_rest"), 2, env={"DC_JOB_TOKEN": "theirs"})
    job.reach("resting")
    with connect(cluster.daemons[0]) as client:
        greet(client)
        (own_arena,) = struct.unpack_from("Q", add_arena(client)[1])
        client.send(message(JOIN, struct.pack("256s256sQ4I", b"mine", b"world", 0, 0, 1, 0, 0)))
        client.send(message(JOINED, receive(client)[1]))
        reply, (board,), _, _ = socket.recv_fds(client, 8192, 1)
        with open(board, "rb"), pytest.raises(OSError, match="No such device or address"):
            os.lseek(board, MIB, os.SEEK_DATA)
        (own_group,) = struct.unpack_from("Q", reply, 8)
        for other in range(1, own_arena):
            client.send(message(ARENA_GET, struct.pack("QQ", own_group, other)))
            assert receive(client)[0] == "DC_ERR_PERMISSION"
            client.send(message(CHANNEL, struct.pack("QQ", other, 0)))
            assert receive(client)[0] == "DC_ERR_INVALID"
    job.resume()
    job.finish()


@needs_cuda
@needs_double
@pytest.mark.slow
def test_another_job_gets_none_of_the_device_memory_that_ranks_lend(start_cluster, sandbox) -> None:
    with Executor("rank", start_cluster, sandbox) as kernels:
        cluster = kernels.start()
        jobs = [kernels.launch(cluster, "late", "dc_alloc") for _ in range(2)]
        for job in jobs:
            job[1].reach("late")
        mapped = [[device_files(rank) for rank in job] for job in jobs]
        assert all(first & second for first, second in mapped)
        assert not set.union(*mapped[0]) & set.union(*mapped[1])
        with connect(cluster.daemons[0]) as client:
            greet(client)
            (own_arena,) = struct.unpack_from("Q", add_arena(client)[1])
            client.send(message(JOIN, struct.pack("256s256sQ4I", b"mine", b"world", 0, 0, 1, 0, 0)))
            client.send(message(JOINED, receive(client)[1]))
            (own_group,) = struct.unpack_from("Q", receive(client)[1])
            assert own_arena > 8  # each of the four ranks has one on the host and one on its GPU
            for other in range(1, own_arena):
                client.send(message(ARENA_GET, struct.pack("QQ", own_group, other)))
                assert receive(client)[0] == "DC_ERR_PERMISSION"


def device_files(rank: Process) -> set[str]:
    """The inodes behind the double's device memory that it has mapped."""
    maps = Path(f"/proc/{rank.pid}/maps").read_text().splitlines()
    return {line.split()[4] for line in maps if "cuda-double-memory-" in line}


def test_daemon_does_not_commit_a_clients_buffer(node: Cluster) -> None:
    env = {"DC_SUBMIT": "socket"}
    job = node.launch(scenario("delegate_pages_that_were_given_back"), 2, env=env)
    for rank in job:
        assert failure(rank, "DC_ERR_MISMATCH", "not committed").rank == 1
    job.finish()


def test_large_records_are_planned_off_the_loop_and_not_hoarded(start_cluster) -> None:
    """The daemons are busy for longer than their peer time-out, and must stay linked."""
    cluster = start_cluster(2, config={"workers": 1}, peer_timeout="2s")
    daemon = cluster.daemons[0].process
    cluster.run(scenario("dispatch_to_very_many_experts", 12), 2)
    on_loop = int(Path(f"/proc/{daemon.pid}/schedstat").read_text().split()[0]) / 1e9
    assert on_loop < daemon.cpu_seconds() / 2
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path(f"/proc/{daemon.pid}/status").read_text())
    assert is_sanitized() or int(peak) << 10 < 300 * MIB


def test_daemons_that_got_no_processor_do_not_blame_each_other(start_cluster) -> None:
    cluster = start_cluster(2, peer_timeout="2s")
    job = cluster.launch(scenario("work_before_and_after_a_pause"), 2)
    job.reach("halfway")
    for daemon in cluster.daemons:
        daemon.process.suspend()
    time.sleep(2.2)
    for daemon in cluster.daemons:
        daemon.process.proceed()
    job.resume()
    job.finish()


def test_large_records_count_as_working_bytes(start_cluster) -> None:
    cluster = start_cluster(2, config={"per_user": {"working_bytes": "1MiB"}})
    for rank in cluster.launch(scenario("dispatch_to_very_many_experts", 1), 2):
        failure(rank, "DC_ERR_LIMIT", "per_user.working_bytes")


def test_256_ranks_on_each_node(start_cluster) -> None:
    nodes = int(os.environ.get("DCD_FULL_NODES", "2"))
    outputs = start_cluster(nodes).run(scenario("sum_over_many_ranks", 256), nodes)
    assert outputs == [f"{256 * nodes} ranks\n"] * nodes


def test_257_ranks_on_a_node_are_refused(cluster: Cluster) -> None:
    job = cluster.launch(scenario("sum_over_many_ranks", 257), len(cluster.daemons))
    for rank in job:
        failure(rank, "DC_ERR_LIMIT", 257, 256)
    job.finish()


def test_two_of_1024_nodes_run_a_job(sandbox) -> None:
    """A node dials only those before it, so the absent ones are never called."""
    cluster = Cluster(sandbox, 2)
    for daemon in cluster.daemons:
        daemon.config["cluster"]["nodes"].append("absent[1-1022].invalid")
    assert_serves(cluster.start())
    assert len(Dcctl(sandbox, cluster.daemons[0].socket).json("peers")["peers"]) == 1023
