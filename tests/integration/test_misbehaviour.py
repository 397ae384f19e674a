"""Clients that abuse what they share with the daemon, while it serves a job beside them."""

import contextlib
import signal
import socket
import struct

import pytest
from support.build import BUILD
from support.process import eventually
from support.scenario import scenario


@contextlib.contextmanager
def bystanders(cluster):
    """A job that checks its own results, and must work before, throughout and afterwards."""
    job = cluster.launch([BUILD / "tests/chaos/chaos-rank", 1, 10], 2)
    job[0].expect("^worked")
    yield
    steps = job[0].stdout.count("worked")
    eventually(lambda: job[0].stdout.count("worked") > steps + 2, job.describe)
    for rank in job:
        assert "failed" not in rank.stdout, job.describe()
    for rank in job:
        rank.signal(signal.SIGTERM)
    job.resume()
    job.finish()


def test_scribbling_on_a_board_harms_only_its_group(cluster):
    with bystanders(cluster):
        cluster.run(scenario("scribble_on_the_board"), 2, env={"DC_SUBMIT": "socket"})


@pytest.mark.parametrize("place", ["only", "surplus", "unread"])
def test_descriptor_that_is_slow_to_close_stalls_nobody(node, place):
    """The last close of a lingering socket waits for its reader, and here the daemon makes it."""
    daemon = node.daemons[0]
    with (
        bystanders(node),
        socket.create_server(("127.0.0.1", 0)) as never_reads,
        socket.socket(socket.AF_UNIX, socket.SOCK_SEQPACKET) as client,
    ):
        client.connect(str(daemon.socket))
        with socket.create_connection(never_reads.getsockname()) as lingering:
            lingering.setsockopt(socket.SOL_SOCKET, socket.SO_LINGER, struct.pack("ii", 1, 600))
            with contextlib.suppress(BlockingIOError):
                while True:
                    lingering.send(bytes(1 << 20), socket.MSG_DONTWAIT)
            daemon.process.suspend()
            if place == "unread":
                client.send(bytes(8))
            others = [never_reads.fileno()] * (5 if place == "surplus" else 0)
            socket.send_fds(client, [bytes(8)], [*others, lingering.fileno()])
        daemon.process.proceed()
        node.run(scenario("second_run"), 2)
