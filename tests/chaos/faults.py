"""The faults. Each says whom it may harm, who must notice it, and what they must be told."""

import time
from typing import ClassVar

from support.network import DATA_PORTS

from chaos.jobs import NODES, PLACEMENTS, Failure, Rank, World

# Never restarted, so that whatever it leaks adds up. It both dials and accepts links.
VETERAN = 1


def jobs_on(*nodes: int) -> set[str]:
    return {job for job, placement in PLACEMENTS.items() if set(nodes) <= set(placement)}


class Fault:
    name: ClassVar[str]
    statuses: ClassVar[set[str]] = {"DC_ERR_PEER"}
    target: object  # faults that overlap have different ones
    harmed: set[str]  # jobs that may fail
    least_seconds = 0.0  # before it is healed

    def __init__(self, world: World) -> None:
        self.world = world

    def __str__(self) -> str:
        return f"{self.name}: {self.target}"

    def inject(self) -> None:
        raise NotImplementedError

    def heal(self) -> None:
        raise NotImplementedError

    def is_noticed_by(self, rank: Rank) -> bool:
        return rank.job in self.harmed

    def disables(self, rank: Rank) -> bool:
        """Whether that rank cannot be expected to notice anything."""
        return False

    def dooms(self, rank: Rank) -> bool:
        """Whether the others may take that rank for dead."""
        return False

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        raise NotImplementedError


class RankFault(Fault):
    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.target = self.rank = world.chance.choice(world.ranks)
        self.harmed = {self.rank.job}

    def disables(self, rank: Rank) -> bool:
        return rank is self.rank


class KillRank(RankFault):
    name = "kill a rank"

    def inject(self) -> None:
        self.rank.kill()

    def heal(self) -> None:
        self.rank.start()

    def dooms(self, rank: Rank) -> bool:
        return rank is self.rank

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        return failure.rank == self.rank.number


class StopRank(RankFault):
    name = "stop a rank"
    statuses: ClassVar = {"DC_ERR_TIMEOUT"}

    def inject(self) -> None:
        self.rank.process.suspend()

    def heal(self) -> None:
        self.rank.process.proceed()

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        # A rank that waits for the stopped one may be the first to be missed by a third.
        return f"pid {self.rank.process.pid} " in failure.message or "waiting" in failure.message


class DaemonFault(Fault):
    nodes: ClassVar = [node for node in range(NODES) if node != VETERAN]

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.node = world.chance.choice(self.nodes)
        self.daemon = world.daemons[self.node]
        self.target = self.daemon.name
        self.harmed = jobs_on(self.node)

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        return self.daemon.name in failure.message


class KillDaemon(DaemonFault):
    name = "kill a daemon"
    statuses: ClassVar = {"DC_ERR_PEER", "DC_ERR_DAEMON"}

    def inject(self) -> None:
        self.daemon.kill()

    def heal(self) -> None:
        self.daemon.start()

    def dooms(self, rank: Rank) -> bool:
        return rank.node == self.node


class EndDaemon(KillDaemon):
    name = "end a daemon"

    def inject(self) -> None:
        self.daemon.stop()


class FreezeDaemon(DaemonFault):
    name = "freeze a daemon"
    nodes: ClassVar = range(NODES)

    def inject(self) -> None:
        self.least_seconds = 1.2 * self.world.peer_timeout
        self.daemon.process.suspend()

    def heal(self) -> None:
        self.daemon.process.proceed()

    def disables(self, rank: Rank) -> bool:
        return rank.node == self.node


class CutLink(Fault):
    name = "cut a link"
    ports: ClassVar[str | None] = None

    def __init__(self, world: World) -> None:
        super().__init__(world)
        one, other = self.ends = world.chance.sample(range(NODES), 2)
        self.paths = [(one, other), (other, one)]
        self.target = f"node{min(self.ends)} and node{max(self.ends)}"
        self.harmed = jobs_on(*self.ends)
        self.least_seconds = 1.2 * world.peer_timeout

    def inject(self) -> None:
        self.world.network.cut(self.paths, self.ports)

    def heal(self) -> None:
        self.world.network.heal(self.paths, self.ports)

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        return failure.rank >= 0 and PLACEMENTS[by.job][failure.rank] in self.ends


class CutOneWay(CutLink):
    name = "cut a link one way"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        del self.paths[1]


class CutData(CutLink):
    """Heartbeats still pass, so only the time-out can tell, and no rank is at fault."""

    name = "cut only the data"
    statuses: ClassVar = {"DC_ERR_TIMEOUT"}
    ports = DATA_PORTS

    def is_blamed(self, failure: Failure, by: Rank) -> bool:
        return f'job "{by.job}"' in failure.message


class Hiccup(Fault):
    """Another fault, healed so soon that nothing may fail."""

    name = "hiccup"

    def __init__(self, world: World) -> None:
        super().__init__(world)
        self.fault = world.chance.choice([StopRank, FreezeDaemon, CutLink])(world)
        self.target = self.fault.target
        self.harmed = set()

    def __str__(self) -> str:
        return f"briefly {self.fault}"

    def inject(self) -> None:
        self.fault.inject()
        time.sleep(self.world.peer_timeout / 10)
        self.fault.heal()

    def heal(self) -> None:
        # TCP doubles its delay if the next cut takes the retransmission too.
        time.sleep(0.25 if isinstance(self.fault, CutLink) else 0)


# Those that last until they have been noticed, and those that are over at once, by their weights.
LASTING = {StopRank: 2, FreezeDaemon: 3, CutLink: 2, CutOneWay: 2, CutData: 1}
SUDDEN = {KillRank: 12, KillDaemon: 5, EndDaemon: 2, Hiccup: 3}
