"""What a process holds, and whether it has given it back."""

import re
from pathlib import Path
from typing import NamedTuple

from support.build import is_sanitized
from support.process import Process

# What malloc and UCX's pools keep for reuse after a peak.
MEMORY_SLACK_KIB = 8 << 10


class Holdings(NamedTuple):
    descriptors: int
    mappings: int  # of boards and arenas
    memory_kib: int

    @classmethod
    def of(cls, process: Process) -> "Holdings":
        proc = Path(f"/proc/{process.pid}")
        resident = re.findall(r"^Rss(?:Anon|Shmem):\s+(\d+)", (proc / "status").read_text(), re.M)
        mappings = (proc / "maps").read_text().count(" /memfd:")
        return cls(process.descriptors(), mappings, sum(map(int, resident)))

    def is_back_at(self, baseline: "Holdings") -> bool:
        # AddressSanitizer keeps what is freed, and itself reports leaks at the exit.
        slim = self.memory_kib <= baseline.memory_kib + MEMORY_SLACK_KIB or is_sanitized()
        return slim and self.descriptors <= baseline.descriptors and not self.mappings
