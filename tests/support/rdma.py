"""Tests over verbs. Without DCD_TEST_RDMA, every cluster talks over TCP.

DCD_TEST_RDMA   ports such as rxe0:1,rxe1:1, which become the rails of every Cluster
DCD_TEST_VM     set in the virtual machine of scripts/rdma-check, whose kernel a test may change
"""

import json
import os
import re
import subprocess
from pathlib import Path

PORTS = [port for port in os.environ.get("DCD_TEST_RDMA", "").split(",") if port]
IN_VM = "DCD_TEST_VM" in os.environ


def registrations() -> int:
    """How often any process has registered memory, by the probe that tests/rdma/guest sets."""
    _name, hits, _misses = Path("/sys/kernel/tracing/kprobe_profile").read_text().split()
    return int(hits)


def regions() -> dict[tuple[str, int], dict]:
    """What is registered now, by adapter and the kernel's number, which it does not soon reuse."""
    listed = json.loads(subprocess.check_output(["rdma", "-j", "resource", "show", "mr"]))
    return {(region["ifname"], region["mrn"]): region for region in listed}


def shared_regions(pid: int) -> set[tuple[str, int]]:
    """Those of that process that lie in memory which it shares with others."""
    maps = Path(f"/proc/{pid}/maps").read_text()
    spans = re.findall(r"^(\w+)-(\w+) .* /memfd:", maps, re.MULTILINE)
    return {
        key
        for key, region in regions().items()
        if region.get("pid") == pid
        and any(int(low, 16) <= int(region["iova"], 16) < int(high, 16) for low, high in spans)
    }
