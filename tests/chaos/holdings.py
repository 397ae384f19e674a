"""What a process holds, and whether it has given it back."""

import contextlib
import os
import re
from pathlib import Path
from typing import NamedTuple

from support.build import is_sanitized
from support.network import DATA_PORTS
from support.process import Process

from chaos.jobs import NODES, RAILS

ESTABLISHED = "01"

# What malloc and UCX's pools keep for reuse after a peak.
MEMORY_SLACK_KIB = 8 << 10


def count_data_connections(proc: Path) -> int:
    held = set()
    for descriptor in (proc / "fd").iterdir():
        with contextlib.suppress(FileNotFoundError):
            held.add(os.readlink(descriptor))
    first, last = map(int, DATA_PORTS.split("-"))
    rows = [line.split() for line in (proc / "net/tcp").read_text().splitlines()[1:]]
    return sum(
        any(first <= int(end.partition(":")[2], 16) <= last for end in row[1:3])
        for row in rows
        if row[3] == ESTABLISHED and f"socket:[{row[9]}]" in held
    )


class Holdings(NamedTuple):
    descriptors: int  # but for the data connections
    data_connections: int
    mappings: int  # of boards and arenas
    memory_kib: int

    @classmethod
    def of(cls, process: Process) -> "Holdings":
        proc = Path(f"/proc/{process.pid}")
        resident = re.findall(r"^Rss(?:Anon|Shmem):\s+(\d+)", (proc / "status").read_text(), re.M)
        mappings = (proc / "maps").read_text().count(" /memfd:")
        data = count_data_connections(proc)
        return cls(process.descriptors() - data, data, mappings, sum(map(int, resident)))

    def is_back_at(self, baseline: "Holdings") -> bool:
        # AddressSanitizer keeps what is freed, and itself reports leaks at the exit.
        slim = self.memory_kib <= baseline.memory_kib + MEMORY_SLACK_KIB or is_sanitized()
        # Each worker serves both directions between two nodes with one connection, or one each.
        tidy = self.data_connections <= 2 * (1 + RAILS) * (NODES - 1) and not self.mappings
        return slim and tidy and self.descriptors <= baseline.descriptors
