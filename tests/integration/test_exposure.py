"""What a daemon opens to the network, and the firewall rules that close it to all but daemons."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from support.build import DCD, ROOT
from support.cluster import Cluster, Daemon
from support.network import DATA_PORTS, Namespace, Network, can_make_networks
from support.sandbox import Sandbox
from support.scenario import scenario
from test_network import refusal_of

needs_networks = pytest.mark.skipif(
    not can_make_networks(), reason="cannot make network namespaces"
)

PROBE = """
import os, socket, sys
os.setuid(int(sys.argv[1]))
print(*(socket.socket().connect_ex((sys.argv[2], int(port))) == 0 for port in sys.argv[3:]))
"""


def listening(daemon: Daemon) -> set[tuple[str, int]]:
    """In a namespace of its own, every listener is the daemon's."""
    table = Path(f"/proc/{daemon.process.pid}/net/tcp")
    assert " 0A " not in table.with_name("tcp6").read_text()
    rows = re.findall(r": (\w{8}):(\w{4}) \S+ 0A ", table.read_text())
    return {(socket.inet_ntoa(bytes.fromhex(host)[::-1]), int(port, 16)) for host, port in rows}


def reaches(source: Namespace, uid: int, target: Daemon) -> set[bool]:
    """Whether that user can connect, for each port of the daemon."""
    addresses, ports = zip(*listening(target), strict=True)
    command = [*source.enter, sys.executable, "-ISc", PROBE, uid, addresses[0], *ports]
    answers = subprocess.check_output(list(map(str, command)), text=True, timeout=60)
    return {answer == "True" for answer in answers.split()}


def load_rules(namespace: Namespace) -> None:
    rules = (ROOT / "config/dcd.nft").read_text()
    values = {"dcd_nodes": f"{{ {Network.address(0)}, {Network.address(1)} }}", "dcd_user": "0"}
    for name, value in values.items():
        rules = re.sub(rf"(?m)^define {name} = .*", f"define {name} = {value}", rules)
    subprocess.run([*namespace.enter, "nft", "-f", "-"], input=rules, text=True, check=True)


@pytest.mark.parametrize("mode", [0o644, 0o604, 0o620, 0o640], ids=oct)
def test_key_that_clients_could_read_or_change_is_refused(sandbox: Sandbox, mode: int) -> None:
    cluster = Cluster(sandbox, 2)
    (cluster.folder / "key").chmod(mode)
    assert f"has mode {mode:04o}" in refusal_of(cluster.daemons[0])


def test_short_key_is_refused(sandbox: Sandbox) -> None:
    cluster = Cluster(sandbox, 2)
    (cluster.folder / "key").write_text("password")
    assert "dcctl keygen" in refusal_of(cluster.daemons[0])


@needs_networks
@pytest.mark.parametrize("exposed", ["address", "devices"])
def test_nothing_opens_beyond_loopback_without_a_key(sandbox: Sandbox, exposed: str) -> None:
    daemon = Network(sandbox, 2).cluster().daemons[0]
    del daemon.config["cluster"]["key_file"]
    if exposed == "devices":
        daemon.config["network"]["devices"] = ["lo", Network.INTERFACE]
        for n, node in enumerate(daemon.config["cluster"]["nodes"]):
            node.update(address="127.0.0.1", port=7438 + n)
    assert "beyond loopback needs cluster.key_file" in refusal_of(daemon)


@needs_networks
@pytest.mark.parametrize(("address", "starts"), [("0.0.0.0", False), ("127.0.0.1", True)])
def test_activated_port_beyond_loopback_needs_a_key(sandbox, address: str, starts: bool) -> None:
    host = Network(sandbox, 1).hosts[0]
    file = sandbox.path / "dcd.yaml"
    file.write_text(
        "cluster: {nodes: [{name: a, address: 127.0.0.1}, {name: b, address: 127.0.0.2}]}"
    )
    activate = [*host.enter, "systemd-socket-activate", "--listen", f"{address}:7440"]
    dcd = [DCD, "--config", file, "--node", "a", "--socket", sandbox.path / "dcd.sock"]
    daemon = sandbox.spawn([*activate, *dcd])
    daemon.expect("Listening on")
    sandbox.spawn([*host.enter, sys.executable, "-ISc", PROBE, 0, "127.0.0.1", 7440]).finish()
    daemon.expect("serves node a" if starts else "beyond loopback needs cluster.key_file")


@needs_networks
def test_daemon_listens_only_on_its_interface_and_ports(sandbox: Sandbox) -> None:
    network = Network(sandbox, 2)
    network.hosts[0].ip(
        "link add name other up type veth peer name end",
        "link set end up",
        "address add 198.19.0.1/24 dev other",
    )
    network.hosts[0].await_carrier("other")
    cluster = network.cluster().start()
    cluster.run(scenario("second_run"), 2)
    addresses, ports = map(set, zip(*listening(cluster.daemons[0]), strict=True))
    first, last = map(int, DATA_PORTS.split("-"))
    assert addresses == {Network.address(0)}
    assert {7440} < ports <= {7440, *range(first, last + 1)}


@needs_networks
@pytest.mark.skipif(not shutil.which("nft"), reason="nft is not installed")
@pytest.mark.skipif(os.geteuid() != 0, reason="only root can act as another user")
def test_firewall_admits_only_daemons(sandbox: Sandbox) -> None:
    network = Network(sandbox, 3)
    first, second, stranger = network.hosts
    cluster = network.cluster()
    target = cluster.daemons[0]
    for daemon in cluster.daemons[:2]:
        daemon.start()
    outsiders = [(stranger, 0), (second, 60001), (first, 60001)]
    assert [reaches(*outsider, target) for outsider in outsiders] == [{True}] * 3

    for host in (first, second, first):
        load_rules(host)
    assert [reaches(*outsider, target) for outsider in outsiders] == [{False}] * 3
    cluster.daemons[1].stop()
    cluster.daemons[1].start()
    cluster.run(scenario("both_send_64_mib_first"), [0, 1])

    # The router stands for a node, and the hosts behind it for its containers.
    assert reaches(second, 0, target) == {True}
    load_rules(network.router)
    assert reaches(second, 0, target) == {False}
