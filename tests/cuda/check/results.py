"""The folder of results. Each is on disk before the next, so a run that is cut off loses none."""

import collections
import contextlib
import json
import os
import re
import tempfile
import threading
from pathlib import Path

PASSED, SKIPPED, FAILED, HUNG, NOT_RUN = "passed", "skipped", "FAILED", "HUNG", "NOT RUN"
LISTING = "listing the tests"


def name_of(check: str, mps: bool) -> str:
    return f"{check} under MPS" if mps else check


class Results:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._verdicts: dict[str, str] = {}
        self._any_selected = False
        self._of_the_kernels: set[str] = set()
        self._lock = threading.Lock()
        (folder / "logs").mkdir(parents=True, exist_ok=True)

    def passed_before(self) -> set[str]:
        """The checks whose latest result in the folder is a pass."""
        file = self.folder / "results.jsonl"
        lines = file.read_text().splitlines() if file.exists() else []
        records = [json.loads(line) for line in lines if line.endswith("}")]
        latest = {record["check"]: record["verdict"] for record in records}
        return {check for check, verdict in latest.items() if verdict == PASSED}

    def select(self, check: str, passed_before: bool, of_the_kernels: bool) -> None:
        """The check belongs to this run, so an earlier pass counts in its totals."""
        with self._lock:
            self._any_selected = True
            if of_the_kernels:
                self._of_the_kernels.add(check)
            if passed_before:
                self._verdicts[check] = PASSED

    def new_log(self, check: str) -> Path:
        stem = re.sub(r"\W+", "-", check.rpartition("::")[2], flags=re.ASCII)[:100].strip("-")
        descriptor, path = tempfile.mkstemp(".log", f"{stem}-", self.folder / "logs")
        os.fchmod(descriptor, 0o644)
        os.close(descriptor)
        return Path(path)

    def say(self, text: str) -> None:
        with self._lock:
            self._append("report.txt", text)
            with contextlib.suppress(OSError):  # the run outlives a reader that has gone
                print(text, flush=True)

    def record(self, check: str, verdict: str, detail: str = "", **figures: float) -> None:
        record = {"check": check, "verdict": verdict, "detail": detail, **figures}
        with self._lock:
            self._verdicts[check] = verdict
            self._append("results.jsonl", json.dumps(record))
        self.say(f"{verdict:8}{check}{': ' if detail else ''}{detail}")

    def judge_the_kernels(self, reservation: str | None) -> None:
        """Says whether the ranks' kernels passed. `reservation` is why a pass proves little."""
        if not self._of_the_kernels:
            return
        totals = collections.Counter(self._verdicts.get(each) for each in self._of_the_kernels)
        if wrong := totals[FAILED] + totals[HUNG]:
            verdict = f"FAILED: {wrong} of their checks failed or hung, and {totals[PASSED]} passed"
        elif any(LISTING in check for check in self._verdicts):  # only a failed one has a verdict
            verdict = "are NOT PROVEN: some tests could not be listed"
        elif totals[NOT_RUN]:
            verdict = f"are NOT PROVEN: {totals[NOT_RUN]} checks got no time; go on with --resume"
        elif not totals[PASSED]:
            verdict = "are NOT PROVEN: they need MPS, or GPUs with peer access"
        elif reservation:
            verdict = f"are NOT PROVEN: {totals[PASSED]} checks passed, but {reservation}"
        else:
            verdict = f"PASSED on this hardware, in {totals[PASSED]} checks"
        self.say(f"The ranks' kernels {verdict}")

    def conclude(self) -> bool:
        """Prints the totals. True if something passed, and all else was skipped."""
        if not self._any_selected:
            self.say("no check was found, or none matches --only")
        totals = collections.Counter(self._verdicts.values())
        order = PASSED, FAILED, HUNG, NOT_RUN, SKIPPED
        counts = ", ".join(f"{totals[verdict]} {verdict.lower()}" for verdict in order)
        self.say(f"{counts}; see {self.folder}")
        return totals[PASSED] > 0 and set(totals) <= {PASSED, SKIPPED}

    def _append(self, name: str, line: str) -> None:
        with (self.folder / name).open("a") as file:
            print(line, file=file, flush=True)
            os.fsync(file.fileno())
