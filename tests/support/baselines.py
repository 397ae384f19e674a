"""The files of tests/baselines. With DCD_RECORD=1, holding to one rewrites it."""

import os

from support.build import ROOT

BASELINES = ROOT / "tests/baselines"
RECORDING = os.environ.get("DCD_RECORD") == "1"
ADVICE = "this breaks docs/compatibility.md; if that is meant, run scripts/record-baselines"


def recorded(name):
    return set((BASELINES / name).read_text().splitlines())


def hold(name, lines):
    """Expects every line of the baseline among `lines`."""
    if RECORDING:
        (BASELINES / name).write_text("".join(f"{line}\n" for line in sorted(lines)))
    assert recorded(name)
    missing = sorted(recorded(name) - lines)
    assert not missing, f"{ADVICE}: {missing}"
