"""Measures every row of targets.py in each of its settings, beside the peers.

One of our own runs that fails is a failure. A missed target, or a peer that cannot run, is only
shown. On the driver's double the cases are small, and only the gates' rows have figures.
"""

import importlib.util
import json
import math
import os
import subprocess
import sys
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

from check import mps
from check.checks import BUILD, SECONDS_TO_COLLECT, Runner
from check.results import FAILED, NOT_RUN, PASSED, SKIPPED
from check.watch import Watched, has_passed

from .targets import (
    LIBRARIES,
    MIB,
    PLAIN,
    SETTINGS,
    SHARING,
    SPREAD,
    SYMMETRIC,
    UNDER_MPS,
    Row,
    Setting,
    rows,
)

DCCTL = BUILD / "client/dcctl/dcctl"
DOUBLE_GPUS = {"CUDA_DOUBLE_DEVICES": "4", "CUDA_DOUBLE_ISLAND": "4"}

# The most important first, since time may run out.
ORDER = [(library, setting) for setting in (SHARING, SPREAD) for library in ("dc", *SYMMETRIC)]
ORDER += [("nccl", SPREAD), ("dc", PLAIN), ("dc", UNDER_MPS)]
ORDER += [(kernel, UNDER_MPS) for kernel in SYMMETRIC]
ORDER += [(peer, setting) for peer in ("nccl", "gloo") for setting in (PLAIN, UNDER_MPS)]


class Cell(NamedTuple):
    row: Row
    library: str
    setting: Setting

    @property
    def name(self) -> str:
        return f"{self.row.title}, {self.library}{self.setting.suffix}"

    @property
    def case(self) -> str:
        size = self.row.size if mps.IS_REAL else min(self.row.size, MIB // 4)
        return f"{'copy' if self.library == 'copy' else self.row.shape}:{size}"

    @property
    def is_of_the_ranks_kernels(self) -> bool:
        return self.library == "dc" and self.setting.kernels == "rank"


class Launch(NamedTuple):
    """A job, which measures its cases one after another."""

    library: str
    setting: Setting
    ranks: int
    nodes: int
    variables: tuple[tuple[str, str], ...]

    def command(self, cases: list[str]) -> list[str]:
        program = [str(BUILD / "tests/cuda/benchmark/rank"), self.library]
        if self.library not in ("dc", "nccl"):
            script = Path(__file__).with_name("torch_rank.py")
            program = [sys.executable, str(script), self.library, "cuda" if mps.IS_REAL else "cpu"]
        # With --nodes the daemons are private ones, whatever else runs on the host.
        launcher = [str(DCCTL), "run", "--grace", "1s", "-n", str(self.ranks)]
        return [*launcher, "--nodes", str(self.nodes), "--", *program, *cases]

    def environment(self) -> dict[str, str]:
        variables = {**peer_variables(), "DC_DEVICE_KERNELS": "daemon", **dict(self.variables)}
        if self.library == "dc" and self.setting.kernels == "rank":
            variables |= {"DC_DEVICE_KERNELS": "auto", "BENCH_DCCTL": str(DCCTL)}
        if not self.setting.shares_gpu:
            variables |= {"TEST_DEVICES": "01234567", **DOUBLE_GPUS}
        return variables


def peer_variables() -> dict[str, str]:
    variables = {"GLOO_SOCKET_IFNAME": "lo", "OMP_NUM_THREADS": "1"}
    # A copy of NCCL where the loader does not look: PyTorch's, or the toolkit's.
    folders = [*(f"{path}/nvidia/nccl/lib" for path in sys.path), "/usr/local/cuda/lib64"]
    if found := [path for folder in folders if (path := Path(folder, "libnccl.so.2")).exists()]:
        variables["BENCH_NCCL"] = os.environ.get("BENCH_NCCL", str(found[0]))
    return variables


def count_gpus() -> int:
    """Those with peer access to each other. If that fails, the launches will show why."""
    command, env = [BUILD / "tests/cuda/peers"], {**os.environ, **DOUBLE_GPUS}
    try:
        return int(subprocess.check_output(command, env=env, timeout=SECONDS_TO_COLLECT))
    except subprocess.SubprocessError:
        return 1


def fallback_in(groups: str) -> str | None:
    """Why the ranks' kernels did not serve the job, by the output of `dcctl groups --json`."""
    found = json.loads(groups)["groups"]
    if any(group.get("kernels") == "rank" for group in found):
        return None
    reasons = [reason for group in found if (reason := group.get("kernels_reason"))]
    return f"the daemon's kernels ran instead: {'; '.join(reasons) or 'it gives no reason'}"


def obstacle(library: str, setting: Setting, gpus: int) -> str | None:
    if setting.mps and not mps.is_available():
        return f"there is no {mps.CONTROL}"
    if not setting.shares_gpu and gpus < 2:
        return "it takes two GPUs with peer access"
    if library not in ("dc", "gloo") and not mps.IS_REAL:
        return "it takes a GPU"
    if library not in ("dc", "nccl") and not importlib.util.find_spec("torch"):
        return "it takes PyTorch"
    return None


class Benchmark:
    def __init__(self, runner: Runner) -> None:
        self._runner, self._results = runner, runner.results
        self._figures: dict[tuple[Setting, str], dict[str, float]] = defaultdict(dict)
        self._device = "no device"
        self._gpus = count_gpus()

    def run(self) -> None:
        for library, setting in ORDER:
            launches = self._plan(library, setting)
            if launches and (reason := obstacle(library, setting, self._gpus)):
                self._results.record(library + setting.suffix, SKIPPED, reason)
                continue
            for launch, cases in launches.items():
                self._measure(launch, cases)
        for setting in SETTINGS:
            self._show(setting)

    def _plan(self, library: str, setting: Setting) -> dict[Launch, dict[str, list[Cell]]]:
        """The cases of each launch, and the cells that they fill. Our ranks also time the copy."""
        launches: dict[Launch, dict[str, list[Cell]]] = defaultdict(lambda: defaultdict(list))
        for row in rows(setting, self._gpus):
            launch = Launch(library, setting, row.ranks, row.nodes, row.variables)
            if library != "dc":  # the peers use no daemon
                launch = launch._replace(nodes=1, variables=())
            for column in ("copy", "dc") if library == "dc" else (library,):
                cell = Cell(row, column, setting)
                if column in ("dc", *row.peers) and self._runner.wants(
                    cell.name, cell.is_of_the_ranks_kernels
                ):
                    launches[launch][cell.case].append(cell)
        return launches

    def _measure(self, launch: Launch, left: dict[str, list[Cell]]) -> None:
        """A case of ours that fails costs only itself. A peer gets no second launch."""
        ours = launch.library == "dc"
        verdict, detail = NOT_RUN, "no time was left"
        while left and not has_passed(self._runner.deadline):
            failure = self._launch(launch, left)
            if failure and not ours:
                detail = f"the peer did not finish: {failure[1]}"
                break
            if failure:
                # If every case was answered, the job failed on its way out.
                names = (
                    [cell.name for cell in left.pop(next(iter(left)))] if left else [str(launch)]
                )
                for name in names:
                    self._results.record(name, *failure)
        for cells in left.values():
            for cell in cells:
                self._results.record(cell.name, verdict if ours else SKIPPED, detail)

    def _launch(self, launch: Launch, left: dict[str, list[Cell]]) -> tuple[str, str] | None:
        """Takes the cases that it measures out of `left`. Returns what went wrong, if anything."""
        runner = self._runner
        log = self._results.new_log(f"benchmark {launch.library}{launch.setting.suffix}")
        fallback: str | None = "the daemon was not asked whose kernels ran"
        try:
            with mps.environment(launch.setting.mps, log) as env:
                command, variables = launch.command(list(left)), env | launch.environment()
                run = Watched(command, variables, log, runner.patience / 2, runner.deadline)
                for word, _, rest in (line.partition(" ") for line in run.lines()):
                    if word == "device":
                        self._device = rest
                    elif word == "groups":
                        fallback = fallback_in(rest)
                    elif word == "result":
                        case, value = rest.split()
                        for cell in left.pop(case):
                            if cell.is_of_the_ranks_kernels and fallback:
                                self._results.record(cell.name, FAILED, fallback)
                            else:
                                self._record(cell, float(value))
        except mps.MpsError as error:
            return FAILED, str(error)
        return None if run.succeeded and not left else runner.failure_of(run)

    def _record(self, cell: Cell, value: float) -> None:
        """The row's verdict comes with the figure that settles it."""
        figures, target = self._figures[cell.setting, cell.row.title], cell.row.target
        was_open = target is not None and not target.is_settled(figures)
        figures[cell.library] = value
        detail = cell.row.cell(value)
        if target and was_open and target.is_settled(figures):
            detail += f"; {target.verdict(figures)}"
        self._results.record(
            cell.name, PASSED, detail, **({} if math.isnan(value) else {"value": value})
        )

    def _show(self, setting: Setting) -> None:
        table = [(row, self._figures[setting, row.title]) for row in rows(setting, self._gpus)]
        columns = [name for name in LIBRARIES if any(name in figures for _, figures in table)]
        if not columns:
            return
        lines = [f"\n{self._device}, {setting.title}"]
        lines.append(" " * 36 + "".join(f"{name:>13}" for name in columns) + "  target")
        for row, figures in table:
            cells = [row.cell(figures[name]) if name in figures else "-" for name in columns]
            verdict = row.target.verdict(figures) if row.target else ""
            if figures:
                lines.append(f"{row.title:36}{''.join(f'{cell:>13}' for cell in cells)}  {verdict}")
        self._results.say("\n".join(line.rstrip() for line in lines))
