"""Faults of the network between two nodes."""

import itertools
import time
from typing import ClassVar

from support.connections import data_traffic, reset_data, reset_links
from support.network import DATA_PORTS, Line, Network
from support.process import eventually

from chaos.faults.fault import Fault, jobs_on
from chaos.jobs import NODES, PLACEMENTS, RAILS, TICK, Failure, Rank, World


def name_link(*ends: int) -> str:
    return f"node{min(ends)} and node{max(ends)}"


LINKS = {name_link(*ends) for ends in itertools.combinations(range(NODES), 2)}


class LinkFault(Fault):
    def __init__(self, world: World) -> None:
        one, other = self.ends = world.chance.sample(range(NODES), 2)
        super().__init__(world, name_link(one, other))
        self.paths = [(one, other), (other, one)]

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        return failure.rank >= 0 and PLACEMENTS[by.job][failure.rank] in self.ends


class CutLink(LinkFault):
    name = "cut a link"
    ports: ClassVar[str | None] = None

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.harmed = jobs_on(*self.ends)
        self.least_seconds = 1.2 * world.peer_timeout

    def inject(self) -> None:
        self.world.network.cut(self.paths, self.ports)

    def heal(self) -> None:
        self.world.network.heal(self.paths, self.ports)


class CutOneWay(CutLink):
    name = "cut a link one way"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        del self.paths[1]


class CutData(CutLink):
    """Heartbeats still pass. The daemons find the silent rail, unless a time-out comes first."""

    name = "cut only the data"
    statuses: ClassVar = {"DC_ERR_PEER", "DC_ERR_TIMEOUT"}
    ports = DATA_PORTS

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        if failure.status == "DC_ERR_PEER":
            return (
                super().is_blamed(failure, by) and f"rail {Network.INTERFACE}:" in failure.message
            )
        return f'job "{by.job}"' in failure.message


class CutRail(Fault):
    """Its pieces are pulled again over the other, so no job may fail."""

    name = "cut a rail"

    def __init__(self, world: World) -> None:
        self.node = world.chance.randrange(NODES)
        super().__init__(world, f"node{self.node}")
        self.claims = {link for link in LINKS if f"node{self.node}" in link}
        self.least_seconds = world.peer_timeout

    def inject(self) -> None:
        self.world.network.cut_rail(self.node, 1)

    def heal(self) -> None:
        self.world.network.heal_rail(self.node, 1)


class DelayPackets(LinkFault):
    name = "delay packets"
    least_seconds = 10 * TICK

    @property
    def line(self) -> Line:
        return self.world.slow_line

    def inject(self) -> None:
        self.line.carry(self.paths)

    def heal(self) -> None:
        self.line.release(self.paths)


class LosePackets(DelayPackets):
    name = "lose packets"

    @property
    def line(self) -> Line:
        return self.world.lossy_line


class Reset(LinkFault):
    """It may strike a link that has another fault."""

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.claims = set()
        self.daemon = world.daemons[self.ends[0]]
        self.peer = Network.address(self.ends[1])


class ResetLink(Reset):
    """A few times in a row, so that some resets meet the handshake or the repeated frames."""

    name = "reset a link"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.pauses = [world.chance.random() * TICK for _ in range(world.chance.randrange(3))]

    def inject(self) -> None:
        self.world.resets += reset_links(self.daemon, self.peer)
        for pause in self.pauses:
            time.sleep(pause)
            self.world.resets += reset_links(self.daemon, self.peer)


class ResetRail(Reset):
    """The connection of a rail that is not the main one. No job may fail."""

    name = "reset a rail"

    def inject(self) -> None:
        self.world.resets += reset_data(self.daemon, Network.address(self.ends[1], 1))


class ResetData(Reset):
    """The jobs are at work, so any across the link may lose a transfer, but none has to."""

    name = "reset busy data"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.harmed = jobs_on(*self.ends)

    def inject(self) -> None:
        self.world.resets += reset_data(self.daemon, self.peer)

    def is_noticed_by(self, rank: Rank) -> bool:
        return False

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        return super().is_blamed(failure, by) and "data was lost" in failure.message


class ResetIdleData(Reset):
    """The jobs across the link are stopped in the middle of their operations, until nothing of
    theirs is in flight. None may fail."""

    name = "reset idle data"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.ranks = world.ranks_of(jobs_on(*self.ends))
        self.claims = {*self.ranks, *LINKS, *(daemon.name for daemon in world.daemons)}

    def inject(self) -> None:
        for rank in self.ranks:
            rank.process.suspend()
        self._await_quiet()
        replaced = self._count_replacements()
        resets = reset_data(self.daemon, self.peer)
        self.world.resets += resets
        # What is sent before the daemons know of the reset is in flight too.
        if resets:
            eventually(lambda: self._count_replacements() > replaced, "a new data connection")

    def heal(self) -> None:
        for rank in self.ranks:
            rank.process.proceed()

    def _count_replacements(self) -> int:
        peer = self.world.daemons[self.ends[1]].name
        return self.daemon.process.stderr.count(f"replacing the data connection with {peer}")

    def _await_quiet(self) -> None:
        """Until the connections are empty, and two ticks have passed without a byte."""
        ends = [
            (self.world.daemons[a], Network.address(b, rail))
            for a, b in self.paths
            for rail in range(RAILS)
        ]

        def is_quiet() -> bool:
            before = [data_traffic(*end) for end in ends]
            time.sleep(2 * TICK)
            after = [data_traffic(*end) for end in ends]
            return before == after and not any(end.queued for end in after)

        eventually(is_quiet, f"the data between {self.target} to stop")
