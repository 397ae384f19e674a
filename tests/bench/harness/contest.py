"""Runs libraries in turns, so that a change in the machine's speed hits all of them alike."""

import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from harness.libraries import PEERS, Case, Dcd, Library, Timing
from harness.results import Comparison
from harness.tools import MIB, Failure, size_text

# After the first round, a peer this much slower than the best stops running the costly sizes.
OUT_OF_REACH = 1.5
COSTLY = 16 * MIB

# The ratio to reach, by size. None measures without a target.
Targets = Mapping[int, float | None]


def progress(text: str) -> None:
    if sys.stderr.isatty():
        print(f"\r\033[K{text}", end="", file=sys.stderr, flush=True)


@dataclass
class Entry:
    """A library on a case, and its best median so far at each size."""

    library: Library
    case: Case
    timings: dict[int, Timing] = field(default_factory=dict)

    def run(self, sizes: Sequence[int], time: str) -> None:
        progress(f"{self.case}: {self.library.name}")
        for size, timing in self.library.measure(self.case, sizes, time).items():
            earlier = self.timings.get(size, timing)
            self.timings[size] = min(earlier, timing, key=lambda each: each.median_seconds)

    def compare(self, others: Mapping[str, "Entry"], targets: Targets) -> Iterator[Comparison]:
        for size, target in targets.items():
            theirs = {name: it.timings[size] for name, it in others.items() if size in it.timings}
            yield Comparison(str(self.case), size, self.timings[size], theirs, target)


class Contest:
    def __init__(self, peer_names: Sequence[str], rounds: int, time: str, only: str = "") -> None:
        self.dcd = Dcd("dcd")
        self.rounds = rounds
        self.time = time
        self.only = only
        self.peers: dict[str, Library] = {}
        self.notes: list[str] = []
        for name in peer_names:
            try:
                progress(f"preparing {name}")
                self.peers[name] = PEERS[name](name)
            except Failure as failure:
                self.notes.append(f"{name} is left out: {failure}")
        progress("")

    def wants(self, row: str) -> bool:
        return self.only in row

    def narrow(self, case: Case, targets: Targets) -> Targets:
        return {
            size: it for size, it in targets.items() if self.wants(f"{case}, {size_text(size)}")
        }

    def run_peer(self, name: str, rivals: dict[str, Entry], sizes: Sequence[int]) -> None:
        entry = rivals[name]

        def in_reach(size: int) -> bool:
            if size < COSTLY or size not in entry.timings:
                return True
            best = min(it.timings[size].median_seconds for it in rivals.values())
            return entry.timings[size].median_seconds <= OUT_OF_REACH * best

        try:
            if wanted := list(filter(in_reach, sizes)):
                entry.run(wanted, self.time)
        except Failure as failure:
            del rivals[name]
            self.notes.append(f"{name} is left out of {entry.case}: {failure}")

    def against_peers(
        self, case: Case, targets: Mapping[str, Targets], only: Sequence[str] = tuple(PEERS)
    ) -> list[Comparison]:
        """`targets` is by dcd's kind of memory. Peers have only the one."""
        variants = {replace(case, memory=memory): each for memory, each in targets.items()}
        return self.variants_against_peers(case, variants, only)

    def variants_against_peers(
        self, case: Case, targets: Mapping[Case, Targets], only: Sequence[str] = tuple(PEERS)
    ) -> list[Comparison]:
        """The peers run `case`, and dcd each variant of it that has targets."""
        targets = {it: left for it, each in targets.items() if (left := self.narrow(it, each))}
        ours = [Entry(self.dcd, variant) for variant in targets]
        peers = (peer for name, peer in self.peers.items() if name in only)
        rivals = {peer.name: Entry(peer, case) for peer in peers if peer.takes(case)}
        sizes = sorted({size for each in targets.values() for size in each})
        for _ in range(self.rounds):
            for entry in ours:
                entry.run(list(targets[entry.case]), self.time)
            for name in list(rivals):
                self.run_peer(name, rivals, sizes)
        return [row for it in ours for row in it.compare(rivals, targets[it.case])]

    def against_itself(
        self, name: str, baseline: Case, cases: Sequence[Case], targets: Targets
    ) -> list[Comparison]:
        """dcd's `cases` beside its own `baseline`, whose column is called `name`."""
        entries = [Entry(self.dcd, case) for case in (baseline, *cases)]
        for _ in range(self.rounds):
            for entry in entries:
                entry.run(list(targets), self.time)
        return [row for it in entries[1:] for row in it.compare({name: entries[0]}, targets)]
