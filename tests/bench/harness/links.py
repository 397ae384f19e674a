"""Collectives on links that are slower than the processors, so that only their use of them counts.

Every node is a network namespace, and the kernel's token bucket holds each link to its rate.
"""

import contextlib
import itertools
import json
from collections.abc import Iterator
from typing import Any

from support.network import Network
from support.sandbox import Sandbox

from harness.contest import Contest, progress
from harness.results import Figure
from harness.tools import BUILD, DCCTL, MIB, Failure, ucx_perftest

SIZE = 16 * MIB
ALL_LINKS_BITS_PER_SECOND = 3.2e9
NODES = (2, 4, 8)
DELAY_SECONDS = 1e-3

# A bucket fills while its link is idle, and so hides that much idleness. It holds this share of
# what the link carries in one operation.
BURST_SHARE = 0.01


def least_bytes(operation: str, nodes: int) -> float:
    """What a node must send, whatever the algorithm."""
    return SIZE * (nodes - 1) / nodes * (2 if operation == "all-reduce" else 1)


@contextlib.contextmanager
def shaped_network(nodes: int, rails: int, **bucket: Any) -> Iterator[Any]:
    """The tests' helpers report a failure as an assertion."""
    try:
        with contextlib.closing(Sandbox()) as sandbox:
            network = Network(sandbox, nodes, rails)
            for host, rail in itertools.product(range(nodes), range(rails)):
                network.shape(host, rail, ALL_LINKS_BITS_PER_SECOND / nodes / rails, **bucket)
            yield network
    except AssertionError as error:
        raise Failure(str(error)) from None


def bytes_per_second(contest: Contest, network: Any, cluster: Any, operation: str) -> float:
    """The least bytes over the median time of an operation, whose results are checked."""
    nodes = len(network.hosts)
    least = least_bytes(operation, nodes)
    command = [DCCTL, "bench", operation, "--launched", "--json", "--memory", "malloc"]
    command += ["--sizes", SIZE, "--time", contest.time]

    def sent() -> int:
        return sum(network.sent_bytes(0, rail) for rail in range(network.rails))

    before = sent()
    (row,) = json.loads(cluster.launch(command, nodes).finish(600)[0])["results"]
    if sent() - before < least * row["operations"]:
        raise Failure(f"the data of {operation} did not cross the shaped links")
    return least / row["median_seconds"]


def plain_bytes_per_second(network: Any, cluster: Any, least: float) -> float:
    """What sockets get with no protocol at all, when each host sends as much."""
    nodes = len(network.hosts)
    everyone = itertools.product(range(nodes), range(network.rails))
    arguments = [nodes, int(least), *(network.address(*each) for each in everyone)]
    hosts = [
        cluster.sandbox.spawn([*host.enter, BUILD / "tests/bench/sockets", number, *arguments])
        for number, host in enumerate(network.hosts)
    ]
    return least / max(float(host.finish()) for host in hosts)


def links(contest: Contest) -> Iterator[Figure]:
    """The share of the links' rate that 16 MiB of malloc memory gets, at 3.2 Gb/s in all"""
    operations = ("all-reduce", "all-gather", "all-to-all")
    for both_ways, operation, rails, nodes in itertools.product(
        (False, True), operations, (1, 4), NODES
    ):
        name = f"{operation}, {nodes} nodes, {rails} rail{'s' * (rails > 1)}"
        name += ", receiving limited too" * both_ways
        if not contest.wants(name):
            continue
        progress(name)
        least, rate = least_bytes(operation, nodes), ALL_LINKS_BITS_PER_SECOND / 8 / nodes
        burst = int(BURST_SHARE * least / rails)
        with shaped_network(nodes, rails, burst=burst, both_ways=both_ways) as network:
            cluster = network.cluster().start()
            best = max(
                bytes_per_second(contest, network, cluster, operation)
                for _ in range(contest.rounds)
            )
            yield Figure(name, best / rate, "ratio", at_least=0.9)
            if operation == "all-to-all":
                plain = plain_bytes_per_second(network, cluster, least)
                yield Figure("  plain TCP sockets", plain / rate, "ratio")


def stream_bytes_per_second(network: Any) -> float:
    """What ucx_perftest sends from one host to another, while the other links rest."""
    client, server = network.hosts[:2]
    test: list[str | int] = ["-t", "tag_bw", "-s", SIZE, "-n", 8, "-w", 2]
    figures = ucx_perftest(
        test, network.device(0, 0), network.address(1), server.enter, client.enter
    )
    return SIZE / (figures[3] / 1e6)


def delay(contest: Contest) -> Iterator[Figure]:
    """That all-reduce on one rail with 1 ms of delay each way, beside ucx_perftest"""
    for nodes in NODES:
        name = f"all-reduce, {nodes} nodes"
        if not contest.wants(name):
            continue
        progress(name)
        ours = theirs = 0.0
        with shaped_network(nodes, 1) as network:
            network.delay(DELAY_SECONDS)
            cluster = network.cluster().start()
            for _ in range(contest.rounds):
                ours = max(ours, bytes_per_second(contest, network, cluster, "all-reduce"))
                theirs = max(theirs, stream_bytes_per_second(network))
        rate = ALL_LINKS_BITS_PER_SECOND / 8 / nodes
        yield Figure(f"{name}: share of the links' rate", ours / rate, "ratio")
        yield Figure("  ucx_perftest's share", theirs / rate, "ratio")
        yield Figure("  dcd over ucx_perftest", ours / theirs, "ratio", at_least=0.85)
