"""The choice of algorithm, and what dcctl plan says of it."""

import pytest
from support.dcctl import Dcctl, dcctl_on
from support.network import Network, can_make_networks
from support.process import eventually
from support.scenario import scenario

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30


def chosen(plan):
    (travel,) = (travel for travel in plan["travels"] if travel["chosen"])
    return travel


@pytest.mark.skipif(not can_make_networks(), reason="cannot make network namespaces")
def test_a_slow_link_gets_the_algorithm_that_sends_least(sandbox):
    nodes, size, times = 4, 16 * KIB, 10
    network = Network(sandbox, nodes)
    for host in range(nodes):
        network.shape(host, 0, 4e6)
    cluster = network.cluster().start()
    for node in range(nodes):
        eventually(lambda node=node: dcctl_on(cluster, node).json("status")["link"], "a survey")
    question = "plan", "all-reduce", "--nodes", nodes, "--size", size
    assumed = Dcctl(sandbox).json(*question)
    assert (chosen(assumed)["name"], assumed["data_bytes"]) == ("gathered", 3 * size)

    job = cluster.launch(scenario("sum_on_demand", "heap"), nodes)
    totals = []
    for turn in (1, 2):  # the first also pays for the join
        for rank in job:
            rank.resume(f"{size} {times}")
        job.reach(f"turn {turn}")
        totals.append(network.sent_bytes(2, 0))
    sent = (totals[1] - totals[0]) / times
    assert 1.5 * size <= sent < 2 * size
