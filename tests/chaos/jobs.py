"""The daemons and jobs that faults are injected into, and what their ranks report."""

import random
import signal
import time
from dataclasses import dataclass

from support.build import BUILD
from support.cuda import driver_env
from support.network import Network
from support.process import Process, eventually
from support.sandbox import Sandbox

NODES = 3
RAILS = 2
TICK = 0.05  # ranks start their operations at multiples of this
LOSS = 0.03  # of the packets on a lossy link
DELAY = 0.01  # seconds each way on a slow one

# Each job's node for each rank. Whatever node or link fails, some job has no part in it.
PLACEMENTS = {
    "wide": [0, 1, 2, 0],
    "left": [0, 1, 1],
    "right": [2, 1],
    "local": [2, 2],
    "delegated": [0, 0],
    "device": [0, 2, 2],
}
DEVICE_RANK = BUILD / "tests/chaos/device-rank"
if not DEVICE_RANK.exists():  # a build without CUDA
    del PLACEMENTS["device"]
ENVIRONMENTS = {
    "wide": {"CHAOS_SHRINK": 1, "CHAOS_GROW": 2},
    "left": {"CHAOS_SHRINK": 1},
    "right": {"CHAOS_GROW": 1},
    "delegated": {"DC_SUBMIT": "socket"},
    "device": driver_env(CHAOS_SHRINK=1, TEST_DEVICES="001"),
}


class Violation(AssertionError):
    """A promise was broken."""


@dataclass
class Work:
    round: int
    start: float
    end: float


@dataclass
class Failure(Work):
    status: str
    rank: int
    message: str


@dataclass
class Successor:
    """What a rank knows of the group that it shrank to."""

    members: list[int]
    formed: float
    alive: float  # when its last successful operation began

    def overlaps(self, other: "Successor") -> bool:
        return self.alive > other.formed and other.alive > self.formed


class Rank:
    def __init__(self, world: "World", job: str, number: int) -> None:
        self.world = world
        self.job = job
        self.number = number
        self.node = PLACEMENTS[job][number]
        self.failures: list[Failure] = []
        self.shrinks = "CHAOS_SHRINK" in ENVIRONMENTS.get(job, {})
        self.worked_on_with: list[int] | None = None  # after the latest shrink
        self.start()

    def __str__(self) -> str:
        return f"rank {self.number} of {self.job}"

    def start(self) -> None:
        world = self.world
        program = DEVICE_RANK if self.job == "device" else world.program
        (self.process,) = world.cluster.launch(
            [program, world.chance.getrandbits(63), round(TICK * 1000)],
            PLACEMENTS[self.job],
            job=self.job,
            only=[self.number],
            timeout=world.timeout,
            env=ENVIRONMENTS.get(self.job),
        )
        self.latest = Work(0, 0, 0)
        self.orphaned = Work(0, 0, 0)  # the round in which it last lost its daemon, and when
        self.is_killed = False
        self._read = 0

    def kill(self) -> None:
        self.is_killed = True
        self.process.kill()

    def lose_daemon(self) -> None:
        """Its daemon has ended, so nothing that it begins in this round may succeed."""
        now = time.monotonic()
        self.catch_up()
        self.orphaned = Work(self.latest.round, now, now)

    def catch_up(self) -> None:
        if self.process.status is not None and not self.is_killed:
            raise Violation(f"{self} ended\n{self.process.describe()}")
        news = self.process.stdout_from(self._read).rpartition(b"\n")
        self._read += len(news[0] + news[1])
        for line in news[0].decode().splitlines():
            match line.split(" ", 6):
                case ["worked", number, start, end]:
                    self.latest = Work(int(number), float(start), float(end))
                    self.world.checked_steps += 1
                    if int(number) == self.orphaned.round and float(start) > self.orphaned.end:
                        raise Violation(f"{self} worked on after its daemon had ended")
                case ["failed", number, start, end, status, rank, message]:
                    times = float(start), float(end)
                    self.failures.append(Failure(int(number), *times, status, int(rank), message))
                    if self.job in self.world.spared:
                        raise Violation(f"{self} failed, though no fault touched it: {message}")
                case ["shrank", number, formed, alive, status, *_]:
                    members = [int(member) for member in line.split()[5:]]
                    self.worked_on_with = members if status == "DC_OK" else None
                    if number != "0":
                        successor = Successor(members, float(formed), float(alive))
                        self.world.note_successor(self.job, int(number), successor)


class World:
    def __init__(
        self, sandbox: Sandbox, seed: int, peer_timeout: float, greed: float, program: str
    ) -> None:
        self.chance = random.Random(seed)
        self.peer_timeout = peer_timeout
        self.timeout = 2 * peer_timeout
        self.program = BUILD / "tests/chaos" / program
        self.greed = greed  # the share of the quotas that a greedy neighbour takes
        self.checked_steps = 0
        self.resets = 0  # of connections that existed
        self.successors: dict[tuple[str, int], list[Successor]] = {}  # by job and round
        self.doomed: list[Rank] = []  # they or their daemons are killed in this episode
        self.ranks: list[Rank] = []
        self.spared = set(PLACEMENTS)
        self.network = Network(sandbox, NODES, RAILS)
        self.lossy_line = self.network.add_line(loss=LOSS)
        self.slow_line = self.network.add_line(delay=DELAY)
        self.cluster = self.network.cluster(f"{round(peer_timeout * 1000)}ms")
        self.daemons = self.cluster.daemons
        for daemon in self.daemons:
            daemon.config["log_level"] = "debug"  # which says what a long turn did
            # A larger archive's filling up would look like a leak.
            daemon.config["history"] = {"archive_bytes": "64KiB"}
            # So would the megabyte that the double's kernels leave in each of malloc's arenas.
            daemon.env = driver_env(MALLOC_ARENA_MAX=2)
        self.cluster.start()

    def start_jobs(self) -> None:
        self.ranks = [
            Rank(self, job, number) for job in PLACEMENTS for number in range(len(PLACEMENTS[job]))
        ]
        self.await_work(set(PLACEMENTS))

    def end_jobs(self) -> list[Process]:
        """Returns their processes, which have closed their contexts and wait to be resumed."""
        processes = [rank.process for rank in self.ranks]
        for process in processes:
            process.signal(signal.SIGTERM)
        for process in processes:
            process.reach("closed")
        self.ranks = []
        return processes

    def spare(self, jobs: set[str]) -> None:
        """From now on, these jobs must not fail, and the others may."""
        for rank in self.ranks:
            rank.catch_up()
            rank.failures.clear()
            rank.worked_on_with = None
        self.spared = jobs

    def note_successor(self, job: str, round: int, new: Successor) -> None:
        """A second one is right only if the first has died, and did no work beside it."""
        dead = {rank.number for rank in self.doomed if rank.job == job}
        known = self.successors.setdefault((job, round), [])
        for old in known:
            one, other = set(old.members), set(new.members)
            one_died = one <= dead or other <= dead
            if one != other and (one & other or not one_died or old.overlaps(new)):
                raise Violation(f"{job} shrank to both {old} and {new}")
        known.append(new)

    def ranks_of(self, jobs: set[str]) -> list[Rank]:
        return [rank for rank in self.ranks if rank.job in jobs]

    def await_ranks(self, ranks: list[Rank], condition, what: str) -> None:
        def laggards() -> list[str]:
            return [str(rank) for rank in ranks if not condition(rank)]

        def is_met() -> bool:
            for rank in self.ranks:
                rank.catch_up()
            return not laggards()

        eventually(is_met, lambda: f"{', '.join(laggards())} {what}: a hang")

    def await_work(self, jobs: set[str]) -> None:
        """Until all ranks of each job have begun and finished a step of the same round."""
        now = time.monotonic()
        leaders = {rank.job: rank for rank in self.ranks_of(jobs)}

        def works(rank: Rank) -> bool:
            return rank.latest.start > now and rank.latest.round == leaders[rank.job].latest.round

        self.await_ranks(self.ranks_of(jobs), works, "to do more work")
