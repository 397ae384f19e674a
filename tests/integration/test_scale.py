"""Many nodes, slow links, and what dcctl plan says of them."""

import time

import pytest
from support.build import program
from support.dcctl import Dcctl
from support.network import Network, can_make_lines, can_make_networks
from support.process import PATIENCE
from support.property import run_property
from support.scenario import failure, scenario


def test_operations_match_the_reference_when_nodes_agree_in_stages(start_cluster):
    run_property(start_cluster(9), program("property-host"), [4, 0, 8, 1, 7, 2, 6, 3, 5], 120)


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


@pytest.mark.parametrize(("size", "chosen"), [("8", "gathered"), ("256M", "sliced")])
def test_plan_chooses_by_size(sandbox, size, chosen):
    plan = Dcctl(sandbox).json(
        "plan", "all-reduce", "--nodes", 512, "--ranks-per-node", 8, "-s", size
    )
    assert (plan["agreement_stages"], plan["agreement_messages"]) == (3, 21)
    assert [travel["name"] for travel in plan["travels"] if travel["chosen"]] == [chosen]
    if chosen == "gathered":
        assert plan["data_rides_on_agreement"] and plan["data_messages"] == 0
    else:
        assert plan["data_bytes"] == pytest.approx(2 * (256 << 20) * 511 / 512, rel=0.05)


def test_plan_prints_steps_and_refuses_what_is_past_the_limits(sandbox):
    dcctl = Dcctl(sandbox)
    assert "without a copy" in dcctl.run("plan", "all-reduce", "--steps").stdout
    assert "limits" in dcctl.run("plan", "broadcast", "--size", "4096T", status=2).stderr


def test_a_failure_waits_only_briefly_for_earlier_operations(start_cluster):
    start_cluster(2).run(scenario("failure_is_heard_behind_a_send_that_is_never_received"), 4)


def test_the_daemon_does_not_commit_an_input_to_send_it(start_cluster):
    job = start_cluster(2).launch(scenario("delegate_pages_that_were_given_back"), 2)
    for rank in job:
        assert failure(rank, "DC_ERR_MISMATCH", "not committed").rank == 1
    job.finish()
