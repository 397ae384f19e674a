"""Hosts in network namespaces of their own, joined by a router that can lose their packets.

Each namespace lasts as long as the process that holds it, and nothing leads out of them. In
the virtual machine of scripts/rdma-check, the rails are soft RoCE ports.
"""

import functools
import ipaddress
import itertools
import json
import os
import shutil
import subprocess
from pathlib import Path

from support import rdma
from support.build import program
from support.cluster import Cluster
from support.process import Process, eventually
from support.sandbox import Sandbox

DATA_PORTS = "7441-7460"  # UCX's, in a Network's cluster
MTU = 9000  # a Line pays for each packet
CONTROL = 255  # in place of a rail: the interface that carries only the control link
ROCE_SUBNETS = 128  # added to a rail's number

# What a shaped link may send at once after a rest. The kernel hands over up to 64 KiB and their
# headers in one piece, and has to cut those up for a smaller bucket.
BURST_BYTES = 72 << 10
QUEUE_BYTES = 4 << 20


@functools.cache
def can_make_networks() -> bool:
    probe = ["unshare", "--net", "ip", "link", "add", "name", "near", "type", "veth"]
    return (
        bool(shutil.which(probe[0])) and not subprocess.run(probe, capture_output=True).returncode
    )


@functools.cache
def has_netem() -> bool:
    probe = ["unshare", "--net", "tc", "qdisc", "add", "dev", "lo", "root", "netem"]
    return subprocess.run(probe, capture_output=True).returncode == 0


def can_make_lines() -> bool:
    return can_make_networks() and os.access("/dev/net/tun", os.W_OK)


class Stack:
    """A network stack: by default, that of the test itself."""

    def __init__(self) -> None:
        self.pid = os.getpid()
        self.enter: list[str] = []

    def ip(self, *commands: str) -> str:
        batch = [*self.enter, "ip", "-batch", "-"]
        return subprocess.check_output(batch, input="\n".join(commands), text=True)

    def queue(self, interface: str, discipline: str) -> None:
        command = ["tc", "qdisc", "replace", "dev", interface, *discipline.split()]
        subprocess.run([*self.enter, *command], check=True)

    def await_carrier(self, interface: str) -> None:
        eventually(lambda: "state UP" in self.ip(f"link show {interface}"), f"{interface} to be up")


class Namespace(Stack):
    def __init__(self, sandbox: Sandbox, name: str) -> None:
        # UCX finds its devices in /sys, which shows the network of whoever mounted it.
        hold = "mount -t sysfs sysfs /sys && echo at home && exec sleep infinity"
        holder = sandbox.spawn(["unshare", "--net", "--mount", "sh", "-c", hold], name=name)
        # Its interfaces go with it, and UCX aborts if a soft RoCE port loses its own.
        sandbox.foundations.append(holder)
        holder.reach("home")
        self.pid = holder.pid
        self.enter = ["nsenter", f"--target={self.pid}", "--net", "--mount", "--wd=."]


class Line:
    """What Network.add_line gives. Packets take it only on the paths that it is told to carry."""

    def __init__(self, router: Namespace, table: int, process: Process) -> None:
        self._router = router
        self._table = table
        self._process = process

    def carry(self, paths: list[tuple[int, int]]) -> None:
        self._change_rules("add", paths)

    def release(self, paths: list[tuple[int, int]]) -> None:
        """Later packets overtake those that are still on the line."""
        self._change_rules("delete", paths)

    def lost_packets(self) -> int:
        return self._process.stdout.count("lost")

    def _change_rules(self, verb: str, paths: list[tuple[int, int]]) -> None:
        self._router.ip(
            *(
                f"rule {verb} iif port{source} to {Network.address(target)} "
                f"priority 10 table {self._table}"
                for source, target in paths
            )
        )


class Cable:
    """Joins one interface of a host to a port of the router. Each rail is a subnet of its own."""

    def __init__(self, router: Namespace, home: Stack, host: int, rail: int, name: str) -> None:
        self._router, self._home, self._metric = router, home, host
        self._is_shaped = False
        self.device = self.interface = name
        self.address = Network.address(host, rail)
        self.port = f"port{host}.{rail}" if rail else f"port{host}"
        self._gateway = ipaddress.ip_address(self.address) - 1
        self._subnet, length = (f"198.19.{rail}.0/24", 30) if rail else ("default", 24)
        router.ip(
            f"link add name {self.port} type veth peer name {name} netns {home.pid}",
            f"address add {self._gateway}/{length} dev {self.port}",
            f"link set {self.port} mtu {MTU} up",
        )
        home.ip(f"address add {self.address}/{length} dev {name}")
        if rail:  # while the interface is down, its traffic must not take the default route
            home.ip(f"route replace unreachable {self._subnet} metric 1000")
        self.bring_up()

    def bring_up(self) -> None:
        way = f"via {self._gateway} dev {self.interface} metric {self._metric}"
        self._home.ip(
            f"link set {self.interface} mtu {MTU} up", f"route replace {self._subnet} {way}"
        )

    def await_carrier(self) -> None:
        self._router.await_carrier(self.port)
        self._home.await_carrier(self.interface)

    def take_down(self) -> None:
        self._home.ip(f"link set {self.interface} down")

    def change_rules(self, verb: str) -> None:
        matches = f"iif {self.port}", f"to {self.address}"
        self._router.ip(*(f"rule {verb} {match} priority 3 blackhole" for match in matches))

    def shape(self, bits_per_second: float, burst: int, both_ways: bool) -> None:
        bucket = f"root handle 1: tbf rate {bits_per_second:.0f}bit burst {burst}"
        sides = [(self._home, self.interface), (self._router, self.port)]
        for side, interface in sides[: 1 + both_ways]:
            side.queue(interface, f"{bucket} limit {QUEUE_BYTES}")
        self._is_shaped = True

    def delay(self, seconds: float) -> None:
        """Of what the host is sent. It needs netem."""
        place = "parent 1:1" if self._is_shaped else "root"
        self._router.queue(self.port, f"{place} netem delay {seconds * 1e6:.0f}us limit 10000")

    def sent(self) -> dict[str, int]:
        """The kernel's counters, such as bytes and packets."""
        show = ["ip", "-json", "-statistics", "link", "show", self.interface]
        (link,) = json.loads(subprocess.check_output([*self._home.enter, *show]))
        return dict(link["stats64"]["tx"])


class RoceCable(Cable):
    """A cable with a soft RoCE port, which any namespace can open, at the host's end.

    Soft RoCE sends and receives only in the machine's first namespace, so that is where these
    cables end. A port's packets leave by its own interface even so, and cross the router.
    """

    def __init__(self, router: Namespace, host: int, rail: int) -> None:
        name = f"{router.pid}h{host}r{rail}"
        super().__init__(router, Stack(), host, ROCE_SUBNETS + rail, f"v{name}")
        add = ["rdma", "link", "add", f"rxe{name}", "type", "rxe", "netdev", self.interface]
        subprocess.run(add, check=True)
        self.device = f"rxe{name}:1"

    @staticmethod
    def are_left_over() -> bool:
        """The kernel removes a test's ports after its router has gone, and may refuse to make a
        namespace meanwhile."""
        ports = Path("/sys/class/infiniband").glob("rxe*h*r*")
        routers = (port.name.removeprefix("rxe").partition("h")[0] for port in ports)
        return not all(Path("/proc", router).exists() for router in routers)

    def take_down(self) -> None:
        """As by pulling the cable. Without its interface's routes, soft RoCE breaks a queue pair
        that UCX cannot do without, and UCX aborts the process."""
        self._router.ip(f"link set {self.port} down")

    def bring_up(self) -> None:
        self._router.ip(f"link set {self.port} up")
        super().bring_up()


class Network:
    """Hosts with an interface for each rail. `separate_control` adds one for the control link."""

    INTERFACE = "uplink"

    def __init__(
        self, sandbox: Sandbox, hosts: int, rails: int = 1, separate_control: bool = False
    ) -> None:
        self._sandbox = sandbox
        self._tables = itertools.count(100)
        self._control = CONTROL if separate_control else 0
        self.rails = rails
        if rdma.IN_VM:
            eventually(lambda: not RoceCable.are_left_over(), "the last test's ports to go")
        self.router = Namespace(sandbox, "router")
        self.hosts = [Namespace(sandbox, f"host{n}") for n in range(hosts)]
        forward = "echo 1 >/proc/sys/net/ipv4/ip_forward"
        subprocess.run([*self.router.enter, "sh", "-c", forward], check=True)
        for host in self.hosts:
            host.ip("link set lo up")
        self._cables = {
            (host, rail): self._lay(host, rail)
            for host in range(hosts)
            for rail in {*range(rails), self._control}
        }
        for cable in itertools.chain(*self._cables.values()):
            cable.await_carrier()

    def _lay(self, host: int, rail: int) -> list[Cable]:
        """The first cable carries the data. Beside RoCE, the control link needs a second one."""
        cables: list[Cable] = []
        if rdma.IN_VM and rail != CONTROL:
            cables.append(RoceCable(self.router, host, rail))
        if not cables or rail == self._control:
            cables.append(Cable(self.router, self.hosts[host], host, rail, self.interface(rail)))
        return cables

    @staticmethod
    def interface(rail: int) -> str:
        return {0: Network.INTERFACE, CONTROL: "control"}.get(rail, f"rail{rail}")

    @staticmethod
    def address(host: int, rail: int = 0) -> str:
        return f"198.19.{rail}.{4 * host + 2}" if rail else f"198.18.{host}.2"

    def device(self, host: int, rail: int) -> str:
        """What that host's daemon calls the rail."""
        return self._cables[host, rail][0].device

    def cluster(self, peer_timeout: str = "30s") -> Cluster:
        """A daemon on each host, yet to be started. A lone interface is left for it to find."""
        cluster = Cluster(self._sandbox, len(self.hosts), peer_timeout=peer_timeout)
        for own, daemon in enumerate(cluster.daemons):
            nodes = [
                {"name": other.name, "address": self.address(n, self._control)}
                for n, other in enumerate(cluster.daemons)
            ]
            settings = {**daemon.config["cluster"], "nodes": nodes}
            fabric = {"transports": ["ib" if rdma.IN_VM else "tcp"], "ports": DATA_PORTS}
            if rdma.IN_VM or self.rails > 1 or self._control:
                fabric["devices"] = [self.device(own, rail) for rail in range(self.rails)]
            daemon.move_to(self.hosts[own], {"cluster": settings, "network": fabric})
        return cluster

    def cut_rail(self, host: int, rail: int) -> None:
        """Drops in silence all that the host sends and is sent on that rail. Its link stays up."""
        for cable in self._cables[host, rail]:
            cable.change_rules("add")

    def heal_rail(self, host: int, rail: int) -> None:
        for cable in self._cables[host, rail]:
            cable.change_rules("delete")

    def take_down(self, host: int, rail: int) -> None:
        """The host sees its link go down. To the other hosts it is as silent as a cut."""
        for cable in self._cables[host, rail]:
            cable.take_down()

    def bring_up(self, host: int, rail: int) -> None:
        for cable in self._cables[host, rail]:
            cable.bring_up()
            cable.await_carrier()

    def shape(
        self,
        host: int,
        rail: int,
        bits_per_second: float,
        burst: int = BURST_BYTES,
        both_ways: bool = True,
    ) -> None:
        """Limits what the host sends, and what it is sent, to that rate, headers included."""
        for cable in self._cables[host, rail]:
            cable.shape(bits_per_second, burst, both_ways)

    def sent_bytes(self, host: int, rail: int) -> int:
        return self._cables[host, rail][0].sent()["bytes"]

    def sent_packets(self, host: int, rail: int) -> int:
        return self._cables[host, rail][0].sent()["packets"]

    def add_line(self, delay: float = 0, loss: float = 0) -> Line:
        """A way through the router that holds up each packet, and loses that share of them."""
        table = next(self._tables)
        command = [*self.router.enter, program("delay-line")]
        process = self._sandbox.spawn([*command, f"line{table}", delay, loss], name="line")
        process.reach("attached")
        trust = "for f in /proc/sys/net/ipv4/conf/*/rp_filter; do echo 0 >$f; done"
        subprocess.run([*self.router.enter, "sh", "-c", trust], check=True)
        self.router.ip(
            f"link set line{table} mtu {MTU} txqueuelen 10000 up",
            f"route add default dev line{table} table {table}",
        )
        return Line(self.router, table, process)

    def delay(self, seconds: float) -> None:
        """Holds up every packet of rail 0 in the router. Shape the links first."""
        hosts = range(len(self.hosts))
        if has_netem():
            for cable in itertools.chain(*(self._cables[host, 0] for host in hosts)):
                cable.delay(seconds)
        else:
            self.add_line(seconds).carry(list(itertools.permutations(hosts, 2)))

    def cut(self, paths: list[tuple[int, int]], ports: str | None = None) -> None:
        """Drops in silence what goes from one host to another; with `ports`, only their share."""
        self._change_rules("add", paths, ports)

    def heal(self, paths: list[tuple[int, int]], ports: str | None = None) -> None:
        self._change_rules("delete", paths, ports)

    def refuse(self, ports: str) -> None:
        """For good, the router answers every call to those ports with a reset. It needs nft."""
        self._filter(f"tcp dport {ports} reject with tcp reset")

    def drop_calls(self, ports: str) -> None:
        """Likewise, but in silence, and the connections that are open go on."""
        self._filter(f"tcp dport {ports} tcp flags syn drop")

    def _filter(self, rule: str) -> None:
        chain = f"chain calls {{ type filter hook forward priority 0; {rule}; }}"
        subprocess.run([*self.router.enter, "nft", f"table ip calls {{ {chain}; }}"], check=True)

    def _change_rules(self, verb: str, paths: list[tuple[int, int]], ports: str | None) -> None:
        def matches(cable: Cable) -> list[str]:
            if isinstance(cable, RoceCable):  # it carries data, and nothing else
                return [""] if ports in (None, DATA_PORTS) else []
            return [f"sport {ports}", f"dport {ports}"] if ports else [""]

        self.router.ip(
            *(
                f"rule {verb} from {near.address} to {far.address} {match} "
                f"priority {2 if ports else 1} blackhole"
                for source, target in paths
                for rail in {*range(self.rails), self._control}
                for near, far in zip(
                    self._cables[source, rail], self._cables[target, rail], strict=True
                )
                for match in matches(near)
            )
        )
