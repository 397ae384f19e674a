"""The choice of algorithm, and what dcctl plan says of it."""

import pytest
from support.dcctl import Dcctl, dcctl_on
from support.network import Network, can_make_networks
from support.process import eventually
from support.scenario import scenario

KIB, MIB, GIB = 1 << 10, 1 << 20, 1 << 30
CLUSTER = "--nodes=512", "--ranks-per-node=8", "--rails=8", "--bandwidth=400Gb/s", "--latency=5us"


def chosen(plan):
    (travel,) = (travel for travel in plan["travels"] if travel["chosen"])
    return travel


@pytest.mark.parametrize(("size", "name"), [("8", "gathered"), ("256M", "sliced")])
def test_plan_chooses_by_size(sandbox, size, name):
    plan = Dcctl(sandbox).json(
        "plan", "all-reduce", "--nodes", 512, "--ranks-per-node", 8, "-s", size
    )
    assert (plan["agreement_stages"], plan["agreement_messages"]) == (3, 21)
    assert chosen(plan)["name"] == name
    if name == "gathered":
        assert plan["data_rides_on_agreement"] and plan["data_messages"] == 0
    else:
        assert plan["data_bytes"] == pytest.approx(2 * (256 << 20) * 511 / 512, rel=0.05)


def test_plan_prints_steps_and_refuses_what_is_past_the_limits(sandbox):
    dcctl = Dcctl(sandbox)
    assert "without a copy" in dcctl.run("plan", "all-reduce", "--steps").stdout
    assert "limits" in dcctl.run("plan", "broadcast", "--size", "4096T", status=2).stderr


@pytest.mark.parametrize("memory", ["dc_alloc", "malloc", "cuda"])
def test_plan_shows_large_messages_on_512_nodes(sandbox, memory):
    plan = Dcctl(sandbox).json("plan", "all-reduce", *CLUSTER, "--size=1G", "--memory", memory)
    assert plan["optimal_bytes"] == 2 * GIB * 511 // 512
    for traffic in plan["sent"], plan["received"]:
        assert 256 * KIB <= traffic["smallest_message_bytes"] <= traffic["median_message_bytes"]
        assert 1 <= traffic["bytes"] / plan["optimal_bytes"] <= 1.05
    used, unused = ("gpu", "host") if memory == "cuda" else ("host", "gpu")
    assert 0 < plan[f"{used}_scratch_bytes"] <= (256 * MIB if memory == "cuda" else GIB)
    assert plan[f"{unused}_scratch_bytes"] == 0
    assert plan["link"] == {"latency_seconds": 5e-6, "bytes_per_second": 400e9, "rails": 8}
    assert chosen(plan)["seconds"] > plan["optimal_bytes"] / 400e9


def test_plan_shows_what_a_tree_saves(sandbox):
    question = "plan", "all-reduce", *CLUSTER, "--size=16M", "--memory=cuda"
    flat, tree = Dcctl(sandbox).json(*question), Dcctl(sandbox).json(*question, "--tree")
    assert (chosen(tree)["name"], chosen(tree)["hops"]) == ("forwarded", 6)
    assert tree["sent"]["messages_per_rail"] <= 64 < flat["sent"]["messages_per_rail"]
    assert chosen(tree)["seconds"] < chosen(flat)["seconds"]


# Of 4 nodes with 2 ranks each, the first has the root. In quarters of a rank's larger buffer.
@pytest.mark.parametrize(
    ("operation", "sent", "received"),
    [
        ("all-reduce", 6, 6),
        ("reduce", 4, 4),
        ("broadcast", 4, 0),
        ("all-gather", 3, 3),
        ("reduce-scatter", 3, 3),
        ("gather", 0, 3),
        ("scatter", 3, 0),
        ("all-to-all", 6, 6),
    ],
)
def test_plan_counts_the_bytes_of_every_collective(sandbox, operation, sent, received):
    plan = Dcctl(sandbox).json("plan", operation, "--nodes=4", "--ranks-per-node=2", "--size=48M")
    counted = [plan["sent"]["bytes"], plan["received"]["bytes"]]
    assert counted == pytest.approx([sent * 12 * MIB, received * 12 * MIB], rel=0.01)
    assert plan["optimal_bytes"] == max(sent, received) * 12 * MIB


def test_plan_counts_the_short_last_message_of_a_send_without_a_copy(sandbox):
    size = 3 * MIB + 4
    sent = Dcctl(sandbox).json("plan", "broadcast", "--size", size)["sent"]
    full, last = sent["median_message_bytes"], sent["smallest_message_bytes"]
    assert last < full and sent["bytes"] == size == (sent["messages"] - 1) * full + last


def test_a_distant_link_gets_the_algorithm_with_fewest_hops(sandbox):
    question = "plan", "all-reduce", "--nodes=4", "--size=1M"
    near, far = (Dcctl(sandbox).json(*question, "--latency", time) for time in ("2us", "20ms"))
    assert [chosen(near)["name"], chosen(far)["name"]] == ["sliced", "gathered"]
    for plan in near, far:
        assert chosen(plan)["seconds"] == min(travel["seconds"] for travel in plan["travels"])


def test_plan_tells_bits_from_bytes(sandbox):
    dcctl = Dcctl(sandbox)
    for rate in "8Gb/s", "1GB/s", "1000 MB":
        assert dcctl.json("plan", "reduce", "--bandwidth", rate)["link"]["bytes_per_second"] == 1e9
    for rate in "400G", "0b/s", "/s", "fast":
        assert "400Gb/s" in dcctl.run("plan", "reduce", "--bandwidth", rate, status=2).stderr


def test_plan_says_why_it_has_no_measured_link(sandbox, node):
    Dcctl(sandbox).run("plan", "reduce", "--measured", status=3)
    assert "no link" in dcctl_on(node).run("plan", "reduce", "--measured", status=1).stderr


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
    measured = dcctl_on(cluster).json(*question, "--measured")
    assert (chosen(measured)["name"], measured["data_bytes"]) == ("sliced", 1.5 * size)

    job = cluster.launch(scenario("sum_on_demand", "heap"), nodes)
    totals = []
    for turn in (1, 2):  # the first also pays for the join
        for rank in job:
            rank.resume(f"{size} {times}")
        job.reach(f"turn {turn}")
        totals.append(network.sent_bytes(2, 0))
    sent = (totals[1] - totals[0]) / times
    assert measured["data_bytes"] <= sent < 2 * size
