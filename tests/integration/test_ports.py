"""Which devices become a node's rails, on made-up adapters in a mount namespace."""

import json

import pytest
from support.build import program
from support.network import Namespace, can_make_networks
from support.process import eventually

pytestmark = pytest.mark.skipif(not can_make_networks(), reason="cannot make network namespaces")


class Host:
    """Its /sys/class and /dev are folders of the test. Its interfaces are real."""

    def __init__(self, sandbox):
        self._sandbox = sandbox
        self._root = sandbox.path / "host"
        self._adapters = 0
        self.network = Namespace(sandbox, "host")
        self.network.ip("link set lo up")
        for folder in "class", "dev/infiniband":
            (self._root / folder).mkdir(parents=True)

    def _write(self, path, line=""):
        (self._root / path).parent.mkdir(parents=True, exist_ok=True)
        (self._root / path).write_text(f"{line}\n")

    def add(self, name, states=("4: ACTIVE",), kind="1: CA", virtual=False, given=True):
        device = f"uverbs{self._adapters}"
        self._adapters += 1
        self._write(f"class/infiniband/{name}/node_type", kind)
        self._write(f"class/infiniband_verbs/{device}/ibdev", name)
        for number, state in enumerate(states, 1):
            self._write(f"class/infiniband/{name}/ports/{number}/state", state)
        if virtual:
            self._write(f"class/infiniband/{name}/device/physfn")
        if given:
            self._write(f"dev/infiniband/{device}")

    def rails(self, key=True, **network):
        cluster = {"nodes": ["here", "there"], **({"key_file": "/unused"} if key else {})}
        self._write("dcd.yaml", json.dumps({"cluster": cluster, "network": network}))
        script = 'mount --bind "$0/class" /sys/class && mount --bind "$0/dev" /dev && exec "$@"'
        command = [*self.network.enter, "unshare", "--mount", "sh", "-c", script, self._root]
        command += [program("ports"), self._root / "dcd.yaml", "lo"]
        return self._sandbox.spawn(command).finish().splitlines()


@pytest.fixture
def host(sandbox):
    return Host(sandbox)


def test_default_is_every_rdma_port_in_natural_order_or_else_the_interface(host):
    assert host.rails() == ["lo tcp up"]
    host.add("irdma0", kind="4: RNIC")
    host.add("mlx5_1", given=False)
    assert host.rails() == ["lo tcp up"]
    host.add("mlx5_10", states=["2: INIT"])
    assert host.rails() == ["mlx5_10:1 rdma down", "lo tcp up"]
    assert host.rails(require_rdma=True) == ["mlx5_10:1 rdma down"]
    host.add("mlx5_2", states=["1: DOWN", "4: ACTIVE"])
    ports = ["mlx5_2:1 rdma down", "mlx5_2:2 rdma up", "mlx5_10:1 rdma down"]
    assert host.rails() == host.rails(require_rdma=True) == ports
    for transports in "rc_x", "tcp,dc", "all", "^tcp", "^ud,sm", "\\srd":
        assert host.rails(transports=transports) == ports, transports
    for transports in "tcp", "tcp,cuda_copy,rocm,self", "^ib", "^sm,rc,ud,dc":
        assert host.rails(transports=transports) == ["lo tcp up"], transports
    assert host.rails(key=False) == ["lo tcp up"]


def test_virtual_functions_come_last_and_cannot_crowd_out_an_adapter(host):
    for n in range(70):
        host.add(f"mlx5_{n}", virtual=n < 68)
    assert host.rails() == [f"mlx5_{n}:1 rdma up" for n in [68, 69, *range(14)]]


def test_named_devices_keep_their_order(host):
    host.add("mlx5_0", states=["4: ACTIVE", "1: DOWN"])
    host.add("mlx5_1", given=False)
    devices = ["mlx5_1:1", "lo", "mlx5_0", "mlx5_0:1", "gone:1"]
    ports = ["mlx5_1:1 rdma down", "mlx5_0:1 rdma up", "mlx5_0:2 rdma down", "gone:1 rdma down"]
    assert host.rails(devices=devices) == [ports[0], "lo tcp up", *ports[1:]]
    assert host.rails(devices=devices, require_rdma=True) == ports
    assert host.rails(devices=devices, transports="tcp") == ["lo tcp up"]
    assert host.rails(devices="mlx5_0:1", transports="tcp") == ["mlx5_0:1 rdma up"]


def test_interface_is_up_once_it_has_a_carrier_and_an_address(host):
    host.network.ip("link add near type veth peer name far", "link set near up", "link set far up")
    host.network.await_carrier("near")
    assert host.rails(devices="near") == ["near tcp down"]
    host.network.ip("address add 198.18.0.2/24 dev near")
    assert host.rails(devices="near") == ["near tcp up"]
    host.network.ip("link set far down")
    eventually(lambda: host.rails(devices="near") == ["near tcp down"], "the carrier to go")
