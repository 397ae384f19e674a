"""Many nodes and slow links."""

import time

import pytest
from support.build import BUILD, program
from support.network import Network, can_make_lines, can_make_networks
from support.process import PATIENCE
from support.property import run_property
from support.scenario import failure, scenario


def test_operations_match_the_reference_when_nodes_agree_in_stages(start_cluster):
    run_property(start_cluster(9), program("property-host"), [4, 0, 8, 1, 7, 2, 6, 3, 5], 120)


@pytest.mark.long
# Each launch has groups with and without DC_GROUP_TREE. The last team has two nodes, or one.
@pytest.mark.parametrize(
    ("placement", "cases"),
    [
        pytest.param([*range(10), 9, 3], 60, id="10_nodes"),
        pytest.param([*range(17), 8], 300, id="17_nodes", marks=pytest.mark.slow),
    ],
)
def test_operations_match_the_reference_when_nodes_forward(start_cluster, placement, cases):
    run_property(start_cluster(max(placement) + 1), program("property-host"), placement, cases)


def test_offspring_of_a_tree_are_trees_unless_exact(start_cluster):
    start_cluster(10).run(scenario("offspring_of_a_tree_are_trees_unless_exact"), 10)


@pytest.mark.long
@pytest.mark.slow
def test_every_collective_gives_the_reference_bits_on_512_simulated_nodes(sandbox):
    sandbox.spawn([BUILD / "tests/simulation/simulation_test", "slow_*"]).finish(30 * PATIENCE)


def test_a_mismatch_is_found_when_nodes_agree_in_stages(start_cluster):
    start_cluster(11).run(scenario("one_of_many_disagrees"), [0, *range(11)])


def test_long_counts_are_checked_when_nodes_agree_in_stages(start_cluster):
    start_cluster(9).run(scenario("exchange_many_parts_with_a_late_rank"), 9)


def test_large_sums_of_malloc_memory_on_many_nodes_take_a_larger_workspace(start_cluster):
    job = start_cluster(9).launch(scenario("sum_on_demand", "heap"), [0, 0, 0, *range(9)])
    for turn, size in enumerate([1 << 16, 8 << 20, 1 << 16], 1):
        for rank in job:
            rank.resume(f"{size} 1")
        job.reach(f"turn {turn}")
    for rank in job:
        rank.resume()
    job.finish()


def test_128_ranks_on_32_nodes(start_cluster):
    job = start_cluster(32).launch(scenario("collectives_of_every_route", 20_000), 128)
    job.finish(4 * PATIENCE)


@pytest.mark.skipif(not can_make_lines(), reason="needs network namespaces and a TUN device")
@pytest.mark.parametrize("placement", [[0, 1], [0, 1, 1, 2]], ids=["two_nodes", "three_nodes"])
def test_many_more_rounds_than_the_pipeline_holds_cross_slow_links(sandbox, placement):
    network = Network(sandbox, max(placement) + 1)
    network.delay(0.003)
    command = scenario("collectives_of_every_route", 2_500_001)
    network.cluster().start().run(command, placement)


@pytest.mark.skipif(not can_make_networks(), reason="needs network namespaces")
def test_data_that_outruns_the_news_of_its_senders_abort_is_not_a_success(sandbox):
    network = Network(sandbox, 2)
    cluster = network.cluster().start()
    job = cluster.launch(scenario("sender_gives_up_and_reuses_its_buffer"), 2)
    job[1].reach("receiving")
    job[0].reach("ready")
    cluster.daemons[1].process.suspend()
    network.cut([(0, 1)], "7440")
    job[0].resume()
    job[0].reach("overwritten")
    cluster.daemons[1].process.proceed()
    time.sleep(0.3)  # for the data to arrive
    network.heal([(0, 1)], "7440")
    job[1].finish()
    job[0].resume()
    job.finish()


def test_a_failure_waits_only_briefly_for_earlier_operations(start_cluster):
    start_cluster(2).run(scenario("failure_is_heard_behind_a_send_that_is_never_received"), 4)


def test_the_daemon_does_not_commit_an_input_to_send_it(start_cluster):
    job = start_cluster(2).launch(scenario("delegate_pages_that_were_given_back"), 2)
    for rank in job:
        assert failure(rank, "DC_ERR_MISMATCH", "not committed").rank == 1
    job.finish()
