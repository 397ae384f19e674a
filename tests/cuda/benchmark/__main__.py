"""Measures every row of targets.py on GPU 0, beside a device copy, NCCL and Gloo.

It fails if one of our own runs does. A missed target, or a peer that cannot run, is only shown.
On the driver's double it runs small cases, checks their results and has no figures.
"""

import argparse
import importlib.util
import math
import os
import signal
import subprocess
import sys
import time
from pathlib import Path

from .targets import LIBRARIES, MIB, Row, rows

BUILD = Path(os.environ["DCD_BUILD"])
IS_REAL = os.environ.get("DCD_TEST_DRIVER") == "real"
SECONDS_PER_RUN = 40

Place = tuple[int, int]
"""Ranks and nodes."""


def nccl_variables() -> dict[str, str]:
    """A copy of NCCL where the loader does not look: PyTorch's, or the toolkit's."""
    folders = [*(f"{path}/nvidia/nccl/lib" for path in sys.path), "/usr/local/cuda/lib64"]
    found = [path for folder in folders if (path := Path(folder, "libnccl.so.2")).exists()]
    return {"BENCH_NCCL": os.environ.get("BENCH_NCCL", str(found[0]))} if found else {}


def case_of(row: Row, library: str) -> str:
    size = row.size if IS_REAL else min(row.size, MIB // 4)
    return f"{'copy' if library == 'copy' else row.shape}:{size}"


def place_of(row: Row, library: str) -> Place:
    """NCCL and Gloo use sockets whatever the daemons."""
    return row.ranks, row.nodes if library in ("dc", "copy") else 1


class Runs:
    def __init__(self, seconds: float) -> None:
        self.deadline = time.monotonic() + seconds
        self.results: dict[tuple[str, Place, str], float] = {}
        self.device = "no device"

    def run(self, library: str, place: Place, cases: list[str]) -> bool:
        """Keeps the results that it gets, also from a run that fails later."""
        seconds = min(SECONDS_PER_RUN, self.deadline - time.monotonic())
        what = f"{library}, {place[0]} ranks on {place[1]} node(s)"
        if seconds <= 0:
            print(f"{what}: no time was left")
            return False
        program = [str(BUILD / "tests/cuda/benchmark/rank"), library]
        if library == "gloo":
            script = Path(__file__).with_name("gloo_rank.py")
            program = [sys.executable, str(script), "cuda" if IS_REAL else "cpu"]
        # With --nodes the daemons are private ones, whatever else runs on the host.
        command = [str(BUILD / "client/dcctl/dcctl"), "run", "--grace", "1s"]
        command += ["-n", str(place[0]), "--nodes", str(place[1]), "--", *program, *cases]
        env = {**os.environ, **nccl_variables(), "GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
        with subprocess.Popen(
            command,
            env=env,
            text=True,
            stdin=subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
        ) as process:
            try:
                output, errors = process.communicate(timeout=seconds)
            except subprocess.TimeoutExpired:
                process.send_signal(signal.SIGTERM)
                output, errors = process.communicate()
                errors = f"it took more than {seconds:.0f} s\n{errors}"
        for word, _, rest in (line.partition(" ") for line in output.splitlines()):
            if word == "result":
                case, value = rest.split()
                self.results[library, place, case] = float(value)
            elif word == "device":
                self.device = rest
        answered = all((library, place, case) in self.results for case in cases)
        complete = answered and process.returncode == 0
        if not complete:
            print(f"{what} failed:", *errors.splitlines()[:6], sep="\n    ")
        return complete

    def run_all(self, table: list[Row], library: str) -> bool:
        cases: dict[Place, dict[str, None]] = {}
        for row in table:
            for measured in ("copy", "dc") if library == "dc" else (library,):
                if measured == "dc" or measured in row.peers:
                    cases.setdefault(place_of(row, library), {})[case_of(row, measured)] = None
        outcomes = [self.run(library, place, list(listed)) for place, listed in cases.items()]
        return all(outcomes)

    def result(self, row: Row, library: str) -> float | None:
        runner = "dc" if library == "copy" else library
        if library != "dc" and library not in row.peers:
            return None
        return self.results.get((runner, place_of(row, library), case_of(row, library)))


def show(runs: Runs, table: list[Row], mps: bool) -> None:
    heading = f"{runs.device}, {'with' if mps else 'without'} MPS"
    print(f"\n{heading:36}", *(f"{library:>13}" for library in LIBRARIES), " target")
    for row in table:
        results = {library: runs.result(row, library) for library in LIBRARIES}
        figures = {name: math.nan if value is None else value for name, value in results.items()}
        cells = [
            "correct" if results[name] is not None and not IS_REAL else row.cell(figures[name])
            for name in LIBRARIES
        ]
        verdict = row.target.verdict(figures) if row.target else ""
        print(f"{row.title:36}", *(f"{cell:>13}" for cell in cells), "", verdict)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--mps", action="store_true", help="an MPS server is running")
    parser.add_argument("--seconds", type=float, default=120, help="after which no run starts")
    parser.add_argument("--peers", default="nccl,gloo", help="comma-separated")
    arguments = parser.parse_args()
    table, runs = rows(arguments.mps), Runs(arguments.seconds)
    succeeded = runs.run_all(table, "dc")
    for peer in filter(None, arguments.peers.split(",")):
        if peer == "gloo" and not importlib.util.find_spec("torch"):
            print("gloo: PyTorch is not installed")
        else:
            runs.run_all(table, peer)
    show(runs, table, arguments.mps)
    sys.exit(not succeeded)


main()
