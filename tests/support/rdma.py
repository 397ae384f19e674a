"""Tests over verbs. Without DCD_TEST_RDMA, every cluster talks over TCP.

DCD_TEST_RDMA   ports such as rxe0:1,rxe1:1, which become the rails of every Cluster
DCD_TEST_VM     set in the virtual machine of scripts/rdma-check, whose kernel a test may change
"""

import os
import re
from pathlib import Path

PORTS = [port for port in os.environ.get("DCD_TEST_RDMA", "").split(",") if port]
IN_VM = "DCD_TEST_VM" in os.environ
SLOWNESS = 8 if IN_VM else 1  # by which a test stretches a time-out that is meant to expire
TRACING = Path("/sys/kernel/tracing")  # where tests/rdma/guest has set its probes


def registrations() -> int:
    """How often any process has registered memory."""
    return int(re.search(r"pinning +(\d+)", (TRACING / "kprobe_profile").read_text())[1])


def regions() -> set[tuple[int, int, str]]:
    """What is registered now: the thread that did it, the address, and when."""
    events = r"-(\d+) +\[\d+\] \S+ +(\S+): (pinning|pinned|released): .*=(\d+)$"
    begun, live = {}, {}
    for thread, time, event, value in re.findall(events, (TRACING / "trace").read_text(), re.M):
        if event == "pinning":
            begun[thread] = int(thread), int(value), time
        elif event == "released":
            live.pop(value, None)
        elif thread in begun:  # the trace may have lost its oldest events
            live[value] = begun.pop(thread)
    return set(live.values())


def shared_regions(pid: int) -> set[tuple[int, int, str]]:
    """Those of that process that lie in memory which it shares with others."""
    spans = re.findall(r"^(\w+)-(\w+) .* /memfd:", Path(f"/proc/{pid}/maps").read_text(), re.M)
    return {
        (thread, address, time)
        for thread, address, time in regions()
        if Path(f"/proc/{pid}/task/{thread}").exists()
        and any(int(low, 16) <= address < int(high, 16) for low, high in spans)
    }
