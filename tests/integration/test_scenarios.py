"""Runs every SCENARIO of tests/programs/scenario. Their checks are in the C source."""

import re

import pytest
from support.build import ROOT
from support.scenario import scenario


def declared_scenarios():
    for source in sorted((ROOT / "tests/programs/scenario").glob("*.c")):
        for name, ranks in re.findall(r"^SCENARIO\((\w+), (\d+)\)", source.read_text(), re.M):
            for nodes, where in enumerate(["one_node", "two_nodes"][: int(ranks)], 1):
                yield pytest.param(name, int(ranks), nodes, id=f"{source.stem}-{name}-{where}")


@pytest.mark.parametrize(("name", "ranks", "nodes"), list(declared_scenarios()))
def test_scenario(start_cluster, name, ranks, nodes):
    start_cluster(nodes).run(scenario(name), ranks)


@pytest.mark.parametrize(
    ("name", "ranks"),
    [
        ("counts_disagree", 4),
        ("small_sends_do_not_wait_for_their_receives", 2),
        ("tags_are_received_in_any_order_and_each_in_its_own", 2),
        ("large_batch_completes", 3),
        ("experts_with_counts_exchanged_by_dispatch", 3),
        ("threads_use_their_own_groups", 3),
    ],
)
def test_scenario_through_the_socket(cluster, name, ranks):
    cluster.run(scenario(name), ranks, env={"DC_SUBMIT": "socket"})


@pytest.mark.parametrize(
    ("name", "placement"),
    [
        ("float32_reduces_in_rank_order", [0, 1, 0, 2]),
        ("bfloat16_rounds_once", [2, 1, 0, 1, 2]),
        ("counts_disagree", [0, 1, 2, 1]),
        ("all_to_all_counts_disagree", [0, 1, 2]),
        ("uneven_collectives_disagree", [0, 1, 2]),
        ("experts_with_counts_exchanged_by_dispatch", [0, 1, 2]),
        ("leaving_spares_the_work_of_others", [0, 1, 2]),
        ("split_orders_by_key_then_rank", [0, 1, 2, 0, 1, 2]),
    ],
)
def test_scenario_on_three_nodes(start_cluster, name, placement):
    start_cluster(3).run(scenario(name), placement)


def test_work_proceeds_while_its_caller_sleeps(cluster):
    job = cluster.launch(scenario("work_proceeds_while_its_caller_sleeps"), 3)
    job.without(0).finish()
    job[0].resume()
    job.finish()


def test_peers_go_on_while_the_interruption_callback_blocks(cluster):
    job = cluster.launch(scenario("peers_go_on_while_the_callback_blocks"), 2)
    job.reach("asked")
    job[1].resume()
    job.without(0).finish()
    job[0].resume()
    job.finish()


@pytest.mark.long
@pytest.mark.slow
def test_more_than_2_to_the_31_elements(cluster):
    with open("/proc/meminfo") as meminfo:
        available = int(re.search(r"MemAvailable: +(\d+)", meminfo.read())[1]) << 10
    if available < 6 << 30:
        pytest.skip("needs 6 GiB of free memory")
    cluster.launch(scenario("more_than_2_to_the_31_elements"), 2, timeout=300).finish(300)
