"""The kinds of fault, and how often each is drawn."""

import time

from chaos.faults.fault import Fault
from chaos.faults.links import (
    CutData,
    CutLink,
    CutOneWay,
    CutRail,
    DelayPackets,
    LosePackets,
    ResetData,
    ResetIdleData,
    ResetLink,
    ResetRail,
)
from chaos.faults.neighbour import GreedyNeighbour
from chaos.faults.processes import (
    EndDaemon,
    FreezeDaemon,
    KillDaemon,
    KillRank,
    SignalStorm,
    StopRank,
    SuspendJob,
    SuspendWithDaemons,
)
from chaos.jobs import World


class Hiccup(Fault):
    """Another fault, healed so soon that nothing may fail."""

    name = "hiccup"

    def __init__(self, world: World) -> None:
        self.fault = world.chance.choice([StopRank, FreezeDaemon, CutLink])(world)
        super().__init__(world, self.fault.target)
        self.claims.add(Hiccup)  # several in a row would add up

    def __str__(self) -> str:
        return f"briefly {self.fault}"

    def inject(self) -> None:
        self.fault.inject()
        time.sleep(self.world.peer_timeout / 10)
        self.fault.heal()

    def heal(self) -> None:
        # TCP doubles its delay if the next cut takes the retransmission too.
        time.sleep(0.25 if isinstance(self.fault, CutLink) else 0)


# Those that last for a while, and until they have been noticed, and those that are over at once.
LASTING: dict[type[Fault], int] = {
    StopRank: 2,
    FreezeDaemon: 3,
    CutLink: 2,
    CutOneWay: 2,
    CutData: 1,
    CutRail: 3,
    SuspendJob: 2,
    SuspendWithDaemons: 2,
    SignalStorm: 4,
    LosePackets: 3,
    DelayPackets: 3,
    GreedyNeighbour: 3,
}
SUDDEN: dict[type[Fault], int] = {
    KillRank: 10,
    KillDaemon: 5,
    EndDaemon: 2,
    Hiccup: 3,
    ResetLink: 6,
    ResetData: 5,
    ResetIdleData: 3,
    ResetRail: 4,
}
