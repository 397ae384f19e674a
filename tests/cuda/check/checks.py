"""Runs programs and pytest's tests side by side, each in processes of its own."""

import dataclasses
import json
import os
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

from . import mps
from .results import FAILED, HUNG, LISTING, NOT_RUN, PASSED, SKIPPED, Results, name_of
from .watch import Watched, has_passed

ROOT = Path(__file__).resolve().parents[3]
BUILD = Path(os.environ["DCD_BUILD"])
PREFIX = "gpu-check: "
SECONDS_TO_COLLECT = 60
PYTEST = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", "-p", "check.plugin"]
PYTEST += ["-c", "/dev/null", f"--rootdir={ROOT}", f"--confcutdir={ROOT}"]


@dataclasses.dataclass
class Check:
    """A program that is one result, or, without a command, tests that share a pytest process."""

    names: list[str]
    command: Sequence[str | Path] = ()
    mps: bool = False
    essential: bool = False


def _reports(run: Watched) -> Iterator[dict[str, Any]]:
    for line in run.lines():
        if line.startswith(PREFIX):
            yield json.loads(line.removeprefix(PREFIX))


@dataclasses.dataclass
class Runner:
    results: Results
    deadline: float
    patience: float
    jobs: int
    only: re.Pattern[str]
    passed_before: set[str]

    def wants(self, name: str, of_the_kernels: bool = False) -> bool:
        if not self.only.search(name):
            return False
        self.results.select(name, name in self.passed_before, of_the_kernels)
        return name not in self.passed_before

    def skip(self, name: str, reason: str, of_the_kernels: bool = False) -> None:
        if self.wants(name, of_the_kernels):
            self.results.record(name, SKIPPED, reason)

    def collect(self, arguments: Sequence[str | Path], batch: Callable[[str], str]) -> list[Check]:
        """The tests, without MPS and under it. Those with the same `batch` share a process."""
        if not mps.is_available():
            self.results.record("tests under MPS", SKIPPED, f"there is no {mps.CONTROL}")
        checks: dict[tuple[str, bool], Check] = {}
        for under_mps in (False, True) if mps.is_available() else (False,):
            for test in self._list(arguments, under_mps):
                name = name_of(test["test"], under_mps)
                if test["skip"]:
                    self.skip(name, test["skip"], test["rank_kernels"])
                elif self.wants(name, test["rank_kernels"]):
                    key = batch(test["test"]), under_mps
                    check = checks.setdefault(key, Check([], mps=under_mps))
                    check.names.append(test["test"])
                    check.essential |= test["essential"]
        return list(checks.values())

    def failure_of(self, run: Watched) -> tuple[str, str]:
        """The verdict on a run that went wrong, and where to look."""
        if run.out_of_time:
            return NOT_RUN, "time ran out while it ran"
        return (HUNG, self._relative(run.stacks)) if run.hung else (FAILED, self._relative(run.log))

    def run_all(self, checks: Iterable[Check]) -> None:
        """The essential ones first. Within each class, MPS comes second."""
        ordered = sorted(checks, key=lambda check: (not check.essential, check.mps))
        with ThreadPoolExecutor(self.jobs) as pool:
            list(pool.map(self._run, ordered))

    def _list(self, arguments: Sequence[str | Path], under_mps: bool) -> list[dict[str, Any]]:
        name = name_of(LISTING, under_mps)
        log = self.results.new_log(name)
        with mps.environment(False, log) as env:
            env["DCD_TEST_MPS"] = str(int(under_mps))
            command = [*PYTEST, "--collect-only", *arguments]
            run = Watched(command, env, log, SECONDS_TO_COLLECT, self.deadline)
            tests = list(_reports(run))
        if run.succeeded:
            log.unlink()
        else:
            self.results.record(name, *self.failure_of(run))
        return tests

    def _run(self, check: Check) -> None:
        left = [name for name in check.names if self.wants(name_of(name, check.mps))]
        while left and not has_passed(self.deadline):
            log = self.results.new_log(name_of(left[0], check.mps))
            try:
                with mps.environment(check.mps, log) as env:
                    if check.command:
                        self._run_program(left.pop(), check, env, log)
                    else:
                        self._run_tests(left, check.mps, env, log)
            except mps.MpsError as error:
                self.results.record(name_of(left.pop(0), check.mps), FAILED, str(error))
        for name in left:
            self.results.record(name_of(name, check.mps), NOT_RUN, "no time was left")

    def _run_program(self, name: str, check: Check, env: dict[str, str], log: Path) -> None:
        run = Watched(check.command, env, log, self.patience, self.deadline)
        list(run.lines())
        if run.succeeded:
            self.results.record(name_of(name, check.mps), PASSED, self._relative(log))
        else:
            self.results.record(name_of(name, check.mps), *self.failure_of(run))

    def _run_tests(self, left: list[str], under_mps: bool, env: dict[str, str], log: Path) -> None:
        """Takes at least one test out of `left`: those that ended, or the one that did not."""
        # The tests' own time-outs come later than ours, which so finds a hang as it is.
        env |= {"DCD_CHECK_TESTS": json.dumps(left), "DCD_TEST_PATIENCE": str(2 * self.patience)}
        command = [*PYTEST, ROOT / left[0].partition("::")[0]]
        run = Watched(command, env, log, self.patience, self.deadline)
        blamed = False
        for report in _reports(run):
            left.remove(report["test"])
            name = name_of(report["test"], under_mps)
            if report["verdict"] == FAILED:
                self.results.record(name, *self.failure_of(run))
                blamed = True
            else:
                self.results.record(
                    name, report["verdict"], report["detail"], seconds=report["seconds"]
                )
        if left and not blamed:
            self.results.record(name_of(left.pop(0), under_mps), *self.failure_of(run))

    def _relative(self, path: Path) -> str:
        return str(path.relative_to(self.results.folder))
