"""The threads of a test's own child: what they cost, and stopping some of them."""

import contextlib
import ctypes
import os
import re
from collections.abc import Iterator
from pathlib import Path

import pytest

from support.process import Process, eventually

PTRACE_DETACH, PTRACE_SEIZE, PTRACE_INTERRUPT = 17, 0x4206, 0x4207
WAIT_FOR_THREADS = 0x40000000  # __WALL

_libc = ctypes.CDLL(None, use_errno=True)


def threads(process: Process) -> dict[Path, str]:
    """Their folders in /proc and their names, but for the double's, which stand for the GPU."""
    names = {}
    for thread in Path(f"/proc/{process.pid}/task").iterdir():
        with contextlib.suppress(FileNotFoundError, ProcessLookupError):
            names[thread] = (thread / "comm").read_text().strip()
    return {thread: name for thread, name in names.items() if not name.startswith("double")}


def cpu_seconds(process: Process) -> float:
    return sum(int((each / "schedstat").read_text().split()[0]) for each in threads(process)) / 1e9


def wake_ups(process: Process) -> int:
    text = "".join((thread / "status").read_text() for thread in threads(process))
    return sum(map(int, re.findall(r"^voluntary_ctxt_switches:\s+(\d+)", text, re.M)))


def _trace(request: int, thread: Path) -> int:
    return _libc.ptrace(request, int(thread.name), None, None)


def _stop_if_asleep(thread: Path) -> bool:
    """Elsewhere it may hold a lock that other threads need."""
    if (thread / "stat").read_text().rpartition(")")[2].split()[0] != "S":
        return False
    if _trace(PTRACE_SEIZE, thread) != 0:
        pytest.skip(f"cannot trace a child: {os.strerror(ctypes.get_errno())}")
    assert _trace(PTRACE_INTERRUPT, thread) == 0
    os.waitpid(int(thread.name), WAIT_FOR_THREADS)
    if (thread / "syscall").read_text().startswith("-1"):
        _trace(PTRACE_DETACH, thread)
        return False
    return True


@contextlib.contextmanager
def frozen(process: Process, prefix: str) -> Iterator[set[str]]:
    """Stops the threads whose names start so, and gives those names."""
    chosen = {thread: name for thread, name in threads(process).items() if name.startswith(prefix)}
    try:
        for thread, name in chosen.items():
            eventually(lambda thread=thread: _stop_if_asleep(thread), f"{name} to sleep")
        yield set(chosen.values())
    finally:
        for thread in chosen:
            if _trace(PTRACE_DETACH, thread) != 0:  # it has died, and only its tracer can reap it
                with contextlib.suppress(ChildProcessError):
                    os.waitpid(int(thread.name), WAIT_FOR_THREADS)
