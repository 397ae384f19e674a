"""Which UCX the daemon loads, and the networks that UCX would not use if left alone.

Only UCX 1.16 and later pass over bridges, and only 1.20 and later remember routes, so
`scripts/release-check ucx` is what puts those tests to work.
"""

import re
import shutil
from pathlib import Path

import pytest
from support.build import program
from support.cluster import Cluster
from support.dcctl import dcctl_on
from support.network import Network, can_make_networks
from support.process import eventually
from support.scenario import scenario

needs_networks = pytest.mark.skipif(not can_make_networks(), reason="cannot make namespaces")


def ucx_files(daemon):
    maps = Path(f"/proc/{daemon.process.pid}/maps").read_text()
    return {Path(file) for file in re.findall(r"/\S*/libuc[mpst][._]\S*", maps)}


@pytest.fixture
def copy(sandbox, start_cluster):
    """A prefix with the UCX that daemons load by default, and only one of its modules."""
    files = ucx_files(start_cluster(2).daemons[0])
    (sandbox.path / "ucx/lib/ucx").mkdir(parents=True)
    for file in files:
        name = re.sub(r"\.so.*", ".so.0", file.name)
        if "_" not in name or "_cma" in name:
            shutil.copy(file, sandbox.path / "ucx/lib" / ("ucx" if "_" in name else "") / name)
    return sandbox.path / "ucx"


@pytest.mark.parametrize("inside", ["", "lib/", "lib/libucp.so.0"])
def test_named_ucx_is_the_only_one_loaded(start_cluster, copy, inside):
    cluster = start_cluster(2, config={"network": {"ucx": f"{copy}/{inside}"}})
    cluster.run(scenario("second_run"), 2)
    assert ucx_files(cluster.daemons[0]) == set(copy.rglob("*.so.0"))


def test_wrong_ucx_is_refused_with_the_reason(sandbox, copy):
    daemon = Cluster(sandbox, 2).daemons[0]

    def refusal(path):
        daemon.config["network"] = {"ucx": str(path)}
        daemon.spawn()
        assert daemon.process.wait() == 1
        return daemon.process.stderr

    library = copy / "lib/libucp.so.0"
    assert f"network.ucx: cannot read {copy}/typo: No such file" in refusal(copy / "typo")
    assert f"there is no libucp.so.0 in {sandbox.path}" in refusal(sandbox.path)
    assert "libucs.so.0 is not UCX's libucp" in refusal(copy / "lib/libucs.so.0")
    shutil.copy(program("ucs/libancient.so"), library)
    assert "is UCX 1.12.1, and dcd needs 1.13 or later" in refusal(copy)
    (copy / "lib/libucm.so.0").unlink()
    assert "the linker took another UCX's libucm.so.0" in refusal(copy)
    library.write_text("no library")
    assert f"network.ucx names no working UCX: {library}" in refusal(copy)
    (copy / "lib/libuct.so.0").unlink()
    assert f"no working UCX: {copy}/lib/libuct.so.0" in refusal(copy)


def test_daemon_may_lock_as_much_as_its_hard_limit_allows(sandbox):
    daemon = Cluster(sandbox, 2).daemons[0]
    daemon.prefix = ["prlimit", "--memlock=4096:65536"]
    daemon.start()
    limits = Path(f"/proc/{daemon.process.pid}/limits").read_text()
    assert re.search(r"Max locked memory +65536 +65536", limits)


@needs_networks
def test_node_whose_address_is_on_a_bridge(sandbox):
    network = Network(sandbox, 2)
    for n, host in enumerate(network.hosts):
        gateway = host.ip("route show default").split()[2]
        host.ip(
            "link add name bridge0 type bridge",
            f"address flush dev {Network.INTERFACE}",
            f"link set {Network.INTERFACE} master bridge0",
            f"address add {Network.address(n)}/24 dev bridge0",
            "link set bridge0 up",
            f"route replace default via {gateway}",
        )
        host.await_carrier("bridge0")
    cluster = network.cluster()
    cluster.start()
    cluster.run(scenario("second_run"), 2)


@needs_networks
@pytest.mark.slow
def test_rail_whose_route_comes_after_ucx_has_read_the_routes(sandbox):
    network = Network(sandbox, 2, rails=2)
    network.take_down(0, 1)
    cluster = network.cluster().start()
    cluster.run(scenario("second_run"), 2)
    network.bring_up(0, 1)
    dcctl = dcctl_on(cluster)
    eventually(lambda: dcctl.json("peers")["peers"][0]["rails"] == 2, "the rail to be taken up")
    before = network.sent_bytes(0, 1)
    dcctl.run("doctor")
    assert network.sent_bytes(0, 1) - before > 1 << 18
