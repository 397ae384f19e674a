"""Between nodes, each GPU's pool carries a share of the data, which leaves by the nearest rail.

The daemons run on the UCX of tests/cuda/ucx, which counts the bytes of each device.
"""

import itertools
import os
import re
import shutil

import pytest
from support import rdma
from support.connections import busiest_data_port
from support.cuda import cuda_aware_ucx, cuda_program, driver_env, needs_cuda, needs_double
from support.cuda_scenario import devices, passes, starter
from support.network import DATA_PORTS, Network, can_make_networks
from support.process import eventually
from support.property import run_property
from support.scenario import scenario
from support.topology import GPU, describe_machine

pytestmark = [needs_cuda, needs_double]

MIB = 1 << 20
MACHINE = {"CUDA_DOUBLE_DEVICES": 8, "CUDA_DOUBLE_ISLAND": 8}


@pytest.fixture
def start(start_cluster):
    return lambda nodes, **more: starter(start_cluster)(
        nodes, **{**MACHINE, **cuda_aware_ucx(), **more}
    )


def launch(cluster, name, gpus, memory=None):
    """`gpus` has the device of each rank, with a space between nodes. `memory` is by node."""
    placement = [node for node, own in enumerate(gpus.split()) for _ in own]
    env = driver_env(TEST_DEVICES=gpus.replace(" ", ""), **MACHINE)

    def command(rank):
        return [cuda_program("scenario"), name, memory[placement[rank]] if memory else "cuMemAlloc"]

    return cluster.launch(command, placement, env=env)


def await_slabs(cluster, nodes):
    def have_grown():
        return all(gpu["pool_bytes"] > MIB for node in nodes for gpu in devices(cluster, node))

    eventually(have_grown, "every pool to have a slab")


def run_every_collective(cluster, gpus, nodes_with_pools, memory=None):
    job = launch(cluster, "every_collective", gpus, memory)
    job.reach("begun")
    await_slabs(cluster, nodes_with_pools)
    job.resume()
    job.reach("done")
    work = [devices(cluster, node) for node in nodes_with_pools]
    job.resume()
    passes(job)
    return work


def sum_on(job, who, turn):
    for rank in job:
        rank.resume(who)
    job.reach(f"turn {turn}")


def traffic(daemon):
    """Stops it. By device, the bytes that UCX sent from its pool, and received into it."""
    daemon.stop()
    rows = re.findall(r"shim: device (\d) sent (\d+), received (\d+)", daemon.process.stderr)
    return {device: (int(sent), int(received)) for device, sent, received in rows}


def assert_equal_shares(daemon, gpus):
    moved = traffic(daemon)
    assert set(moved) == set(gpus)
    for way in zip(*moved.values(), strict=True):
        assert min(way) > 0.99 * max(way), moved


@pytest.mark.parametrize(
    "gpus",
    [
        "01 01",
        pytest.param("1357 6420 0123", marks=pytest.mark.slow),
        pytest.param("01234567 01234567", marks=pytest.mark.slow),
        pytest.param("0011 0011", marks=pytest.mark.slow),
    ],
)
def test_each_pool_carries_an_equal_share(start, gpus):
    nodes = gpus.split()
    cluster = start(len(nodes))
    for work in run_every_collective(cluster, gpus, range(len(nodes))):
        launches = [gpu["kernel_launches"] for gpu in work]
        assert min(launches) > 0.5 * max(launches), launches
    for daemon, own in zip(cluster.daemons, nodes, strict=True):
        assert_equal_shares(daemon, own)


def test_nodes_may_differ_in_their_gpus_and_their_memory(start):
    cluster = start(3)
    run_every_collective(cluster, "0123 45 00", [0, 1], ["dc_alloc", "cuMemAlloc", "malloc"])
    assert [set(traffic(daemon)) for daemon in cluster.daemons] == [set("0123"), set("45"), set()]


@pytest.mark.slow
def test_a_result_does_not_land_on_a_partial_that_is_still_being_sent(start):
    """The node without a pool answers over the loop's worker, while the rail's thread lags."""
    cluster = start(3, config={"network": {"measure": False}}, UCX_SHIM_LATE_MS=50)
    run_every_collective(cluster, "01 23 00", [0, 1], ["dc_alloc", "cuMemAlloc", "malloc"])


def test_a_node_whose_pools_have_no_room_goes_through_the_host_alone(start):
    cluster = start(2)
    cluster.daemons[1].stop()
    cluster.daemons[1].config["cuda"] = {"pool_bytes": "32MiB"}  # of which the tables take some
    cluster.daemons[1].start()
    run_every_collective(cluster, "01 01", [0])
    assert [set(traffic(daemon)) for daemon in cluster.daemons] == [set("01"), set()]


def test_gpus_that_are_not_all_linked_go_through_the_host(start):
    cluster = start(2, CUDA_DOUBLE_ISLAND=2)
    run_every_collective(cluster, "01 12", [0])
    assert [set(traffic(daemon)) for daemon in cluster.daemons] == [set("01"), set()]


@pytest.mark.slow
@pytest.mark.parametrize(("limit", "slab"), [(256, 64), (64, 32)])
def test_rounds_on_many_nodes_are_as_large_as_the_pool_allows(start, limit, slab):
    """The first sum goes through a host region of 64 MiB, more than the quota lets it pin."""
    config = {"cuda": {"pool_bytes": f"{limit}MiB"}, "per_user": {"working_bytes": "48MiB"}}
    cluster = start(17, config=config, CUDA_DOUBLE_MPS=1)
    job = launch(cluster, "sums_by_device", "0 " * 17)
    sum_on(job, "all", 0)
    await_slabs(cluster, range(17))
    sum_on(job, "all", 1)
    assert devices(cluster)[0]["pool_bytes"] == (1 + slab) * MIB
    job.resume()
    passes(job)
    [(sent, _)] = traffic(cluster.daemons[0]).values()
    assert sent > 15 * MIB


@pytest.mark.long
@pytest.mark.slow
@pytest.mark.parametrize("gpus", ["012 01", "0123 3210 01h", "01234567 01234567"])
def test_operations_through_several_pools_match_the_reference(start, monkeypatch, gpus):
    monkeypatch.delenv("DCD_PROPERTY_SHARE", raising=False)  # few cases are large enough
    monkeypatch.setenv("DCD_PROPERTY_SEED", os.environ.get("DCD_PROPERTY_SEED", str(len(gpus))))
    nodes = gpus.split()
    cluster = start(len(nodes))
    env = driver_env(
        TEST_DEVICES=gpus.replace(" ", ""), TEST_MEMORY="dc_alloc,cuMemAlloc", **MACHINE
    )
    placement = [node for node, own in enumerate(nodes) for _ in own]
    run_property(cluster, cuda_program("property"), placement, 60, env)
    assert set(traffic(cluster.daemons[0])) == set(nodes[0])


@pytest.mark.skipif(not can_make_networks(), reason="cannot make network namespaces")
@pytest.mark.skipif(bool(rdma.PORTS), reason="the described machine has TCP's interfaces")
def test_the_bytes_of_each_gpu_leave_by_its_nearest_rail(sandbox):
    """Each GPU shares a PCIe switch with one of the four adapters."""
    network, nearest = Network(sandbox, 2, rails=4), [3, 1]
    names = [Network.interface(rail) for rail in range(4)]
    sockets = [[[[[GPU, names[3]], names[0]]]], [[[[GPU, names[1]], names[2]]]]]
    machine = describe_machine(sandbox.path / "machine.xml", sockets)
    described = (sandbox.path / "machine.xml").read_text()
    addresses = re.findall(r'pci_busid="([^"]+)" pci_type="0302', described)
    cluster = network.cluster()
    for daemon in cluster.daemons:
        daemon.config["network"]["measure"] = False
        daemon.env |= driver_env(**MACHINE, **machine, **cuda_aware_ucx())
        daemon.env |= {"CUDA_DOUBLE_BUS_IDS": ",".join(addresses), "CUDA_DOUBLE_MPS": "1"}
    job, turns = launch(cluster.start(), "sums_by_device", "01 01"), itertools.count()

    def megabytes_by_rail(who):
        before = [network.sent_bytes(0, rail) for rail in range(4)]
        sum_on(job, who, next(turns))
        return [round((network.sent_bytes(0, rail) - before[rail]) / MIB) for rail in range(4)]

    megabytes_by_rail("all")
    await_slabs(cluster, range(2))
    for gpu, own in enumerate(nearest):
        assert megabytes_by_rail(gpu) == [8 * (rail == own) for rail in range(4)]
    assert megabytes_by_rail("all") == [4 * (rail in nearest) for rail in range(4)]
    job.resume()
    passes(job)


@pytest.mark.skipif(not can_make_networks(), reason="cannot make network namespaces")
@pytest.mark.skipif(bool(rdma.PORTS), reason="it resets TCP connections")
@pytest.mark.skipif(not shutil.which("nft"), reason="nft is not installed")
def test_device_memory_outlives_a_reset_and_fails_alone_when_no_rail_is_left(sandbox):
    network = Network(sandbox, 2)
    cluster = network.cluster(peer_timeout="1s")
    for daemon in cluster.daemons:
        daemon.env |= driver_env(**MACHINE, **cuda_aware_ucx(), CUDA_DOUBLE_MPS=1)
    job = launch(cluster.start(), "sums_by_device", "0 0")
    on_host = cluster.launch(scenario("sum_on_demand"), 2)
    sum_on(job, "all", 0)
    await_slabs(cluster, range(2))

    def cut_the_rails_connection():
        network.cut([(0, 1), (1, 0)], str(busiest_data_port(cluster.daemons[0])))

    cut_the_rails_connection()
    sum_on(job, "all", 1)
    network.drop_calls(DATA_PORTS)
    cut_the_rails_connection()
    for rank in job:
        rank.resume("all")
    sum_on(on_host, f"{8 * MIB} 2", 1)
    for rank in job:
        assert rank.wait() == 1
        assert re.search(r"no rail carries device memory .*\(rail uplink: ", rank.stderr)
    sum_on(on_host, f"{8 * MIB} 1", 2)
