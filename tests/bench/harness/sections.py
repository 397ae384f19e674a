"""What is measured, and the target for each figure. A section's docstring is its title."""

import statistics
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from harness.contest import Contest, Entry, Targets, progress
from harness.greed import greed
from harness.libraries import Case
from harness.links import delay, links
from harness.release import release
from harness.results import Comparison, Figure
from harness.scaling import scaling
from harness.tools import (
    BUILD,
    DCCTL,
    KIB,
    MIB,
    launcher,
    run,
    run_json,
    size_text,
    ucx_perftest,
)

Rows = Iterator[Comparison | Figure]
LARGE = (MIB, 16 * MIB, 64 * MIB)
MPI = ("openmpi", "mpich", "openmpi5", "ucc")


def ratios(small: float | None, medium: float | None, large: float | None) -> Targets:
    return {8: small, 64 * KIB: medium, **dict.fromkeys(LARGE, large)}


def probe(*arguments: str | Path | int, ranks: int = 2, nodes: int = 1) -> Any:
    progress(f"probe {arguments[0]}")
    return run_json([*launcher(ranks, nodes), BUILD / "tests/bench/probe", *arguments])


def openmpi(contest: Contest) -> Rows:
    """All-reduce beside Debian's Open MPI"""
    targets = {8: 1, 64 * KIB: None, MIB: 2, 16 * MIB: 2}
    yield from contest.against_peers(Case("all-reduce", 2), {"dc_alloc": targets}, ["openmpi"])


def daemon(_: Contest) -> Rows:
    """The daemon's own cost"""
    idle = run_json([*launcher(1), DCCTL, "status", "--json"])
    yield Figure("resident memory when idle", idle["resident_bytes"], "bytes", at_most=30 * MIB)
    times = []
    for _round in range(9):
        began = time.perf_counter()
        run([*launcher(1), "true"])
        times.append(time.perf_counter() - began)
    yield Figure("start, run `true`, stop", statistics.median(times), "seconds", at_most=0.1)
    busy = probe("status", DCCTL)["seconds"]
    yield Figure("`dcctl status` with 256 clients, 2 reducing", busy, "seconds", at_most=0.05)
    inner = run_json([BUILD / "tests/bench/inner"])
    yield Figure("history and metrics of an operation", inner["record"], "seconds", at_most=50e-9)


def groups(_: Contest) -> Rows:
    """Creating a group on a warm node, with its first operation"""
    for ranks in (2, 4):
        found = probe("groups", ranks=ranks)
        yield Figure(f"time, {ranks} ranks", found["seconds"], "seconds", at_most=1e-3)
        yield Figure(f"memory of {ranks} ranks and daemon", found["bytes"], "bytes", at_most=MIB)


def joining(contest: Contest) -> Rows:
    """One group of many processes joins, on 16 daemons"""
    used = []
    for ranks, target in ((1024, None), (4096, 2)):
        progress(f"joining: {ranks} ranks")
        command = [*launcher(16, 16), BUILD / "tests/bench/joining", ranks]
        runs = [run_json(command) for _ in range(contest.rounds)]
        found = {key: statistics.median(each[key] for each in runs) for key in runs[0]}
        used.append(found["daemon_seconds"])
        name = f"{ranks} ranks, until the last has joined"
        yield Figure(name, found["seconds"], "seconds", at_most=target)
        yield Figure("  CPU time of all ranks and daemons", found["cpu_seconds"], "seconds")
        yield Figure("  CPU time of the busiest daemon", used[-1], "seconds")
    yield Figure("growth of that daemon's time", used[1] / used[0], "ratio", at_most=5)


def uneven(contest: Contest) -> Rows:
    """Uneven exchanges beside the even all-to-all"""
    for ranks in (2, 4):
        even = Case("all-to-all", ranks, memory="dc_alloc")
        cases = [replace(even, operation=name) for name in ("all-to-all-v", "dispatch")]
        yield from contest.against_itself("even", even, cases, dict.fromkeys(LARGE[:2], 0.85))


def overlap(_: Contest) -> Rows:
    """A 64 MiB all-reduce on a dedicated stream, while its caller sleeps"""
    found = probe("overlap", 64 * MIB)
    blocking, overlapped = found["blocking_seconds"], found["overlapped_seconds"]
    yield Figure("as a blocking call", blocking, "seconds")
    yield Figure("in submit and sync, around the sleep", overlapped, "seconds")
    yield Figure("share that the caller still waits", overlapped / blocking, "ratio", at_most=0.1)


def staging(_: Contest) -> Rows:
    """An all-reduce of malloc memory as it grows from 64 MiB to 640 MiB, 2 ranks"""
    for nodes, where in ((1, "one node"), (2, "two nodes")):
        small, large = (probe("staging", size * MIB, nodes=nodes) for size in (64, 640))
        yield Figure(f"{where}: extra memory at 64 MiB", small["bytes"], "bytes")
        yield Figure(f"{where}: extra memory at 640 MiB", large["bytes"], "bytes")
        growth = large["bytes"] / max(small["bytes"], 1)
        yield Figure(f"{where}: growth of memory", growth, "ratio", at_most=1.25)
        slowdown = large["seconds"] / small["seconds"]
        yield Figure(f"{where}: growth of time", slowdown, "ratio", at_most=12.5)


def all_reduce(contest: Contest) -> Rows:
    """All-reduce on one node"""
    targets = {"dc_alloc": ratios(1.5, 2, 1.8), "malloc": {**ratios(1.5, 1.1, 1), MIB: 0.9}}
    yield from contest.against_peers(Case("all-reduce", 2), targets)
    for ranks, small in ((4, 2), (8, 3)):
        targets = {"dc_alloc": ratios(small, 3, 2.7), "malloc": ratios(2, 2, 1.3)}
        yield from contest.against_peers(Case("all-reduce", ranks), targets)


def sweep(contest: Contest) -> Rows:
    """2 ranks at the powers of two and between them, as plain calls and as prepared requests"""
    powers = [8 << shift for shift in range(24)]
    sizes = sorted({*powers, *(size * 3 // 2 for size in powers[:-1]), 4100})
    small = [size for size in sizes if size <= 64 * KIB]
    summing, passing = Case("all-reduce", 2), Case("send-recv", 2)
    targets: dict[Case, Targets] = {
        summing: dict.fromkeys(sizes, 1.2),
        replace(summing, prepared=True): {**dict.fromkeys(small, 1.5), 8: 1.8},
    }
    yield from contest.variants_against_peers(summing, targets, MPI)
    targets = {passing: {8: None}, replace(passing, prepared=True): {8: 1}}
    yield from contest.variants_against_peers(passing, targets)


def rewrite(contest: Contest) -> Rows:
    """All-reduce with inputs rewritten before every operation"""
    sizes = dict.fromkeys((64 * KIB, MIB, 16 * MIB))
    case = Case("all-reduce", 2, rewrite=True)
    yield from contest.against_peers(case, {"dc_alloc": sizes, "malloc": sizes})


def collectives(contest: Contest) -> Rows:
    """Other collectives on one node"""
    for operation in ("all-to-all", "all-gather", "reduce-scatter"):
        for ranks in (2, 4):
            targets = {"dc_alloc": ratios(1, 1.2, 1.2)}
            yield from contest.against_peers(Case(operation, ranks), targets)


def pairs(contest: Contest) -> Rows:
    """Broadcast, send and receive on one node"""
    for operation in ("broadcast", "send-recv"):
        yield from contest.against_peers(Case(operation, 2), {"dc_alloc": ratios(0.8, 1.2, 1.6)})


def network(contest: Contest) -> Rows:
    """All-reduce between nodes, over loopback TCP"""
    heap = dict.fromkeys(LARGE, 0.75)
    targets = {"dc_alloc": ratios(0.6, 0.8, 1), "malloc": heap}
    yield from contest.against_peers(Case("all-reduce", 2, 2), targets)
    yield from contest.against_peers(Case("all-reduce", 4, 2), {"dc_alloc": ratios(1, 1.2, 1.5)})
    for nodes in (4, 8):
        yield from contest.against_peers(Case("all-reduce", nodes, nodes), {"malloc": heap})


def types(contest: Contest) -> Rows:
    """16-bit types beside float32, at equal bytes"""
    baseline = Case("all-reduce", 2, memory="dc_alloc")
    cases = [replace(baseline, type=name) for name in ("float16", "bfloat16")]
    yield from contest.against_itself("float32", baseline, cases, dict.fromkeys(LARGE[:2], 0.8))
    inner = run_json([BUILD / "tests/bench/inner"])
    share = inner["copy"] / inner["pack"]
    yield Figure("packing rows of 256 B, beside memcpy", share, "ratio", at_least=0.7)


def fairness(_: Contest) -> Rows:
    """A job's 4-byte all-reduces beside another job's of 256 MiB, 2 ranks each"""
    loads = {
        "nothing": "alone",
        "copy": "beside plain copying",
        "bulk": "beside the bulk job",
        "many": "beside it in 64 parts at once",
        "delegated": "beside it with DC_SUBMIT=socket",
    }
    for nodes, where in ((1, "one node"), (2, "two nodes")):
        for load, name in loads.items():
            progress(f"fairness: {where}, {name}")
            found = run_json([*launcher(2, nodes), BUILD / "tests/bench/fairness", load])
            yield Figure(f"{where}, {name}: median", found["median_seconds"], "seconds")
            yield Figure("  p99", found["p99_seconds"], "seconds")
            if load not in ("nothing", "copy"):
                share = found["p99_seconds"] / found["bulk_seconds"]
                yield Figure("  p99 over one bulk operation", share, "ratio", at_most=0.1)


def ucx_one_way(size: int, iterations: int) -> float:
    """Seconds, by ucx_perftest over loopback TCP."""
    return ucx_perftest(["-t", "tag_lat", "-s", size, "-n", iterations, "-w", 3])[1] / 1e6


def floors(contest: Contest) -> Rows:
    """The floors under a 2-rank all-reduce: both ranks copying, and UCX over TCP one way"""
    local = Entry(contest.dcd, Case("all-reduce", 2, memory="dc_alloc"))
    for size in LARGE:
        copies: list[float] = []
        for _ in range(contest.rounds):
            local.run([size], contest.time)
            copies += probe("copy", size).values()
        share = min(copies) / local.timings[size].median_seconds
        yield Figure(f"copy of {size_text(size)}", min(copies), "seconds")
        yield Figure("  over dcd's time", share, "ratio", at_least=0.9)
    remote = Entry(contest.dcd, replace(local.case, nodes=2))
    for size, iterations in ((8, 2000), (MIB, 100), (16 * MIB, 10)):
        floor = ucx_one_way(size, iterations)
        remote.run([size], contest.time)
        yield Figure(f"ucx_perftest of {size_text(size)}", floor, "seconds")
        yield Figure("  over dcd's time", floor / remote.timings[size].median_seconds, "ratio")


SHORT = (openmpi, daemon, groups, uneven, overlap, staging)
REST = (joining, all_reduce, sweep, rewrite, collectives, pairs, network, types, fairness, floors)
SECTIONS: dict[str, Callable[[Contest], Rows]] = {
    section.__name__.replace("_", "-"): section
    for section in (*SHORT, *REST, links, delay, greed, scaling, release)
}
