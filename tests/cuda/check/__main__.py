"""Runs the GPU checks of this bundle, each part within 8 minutes."""

import argparse
import os
import re
import sys
import time
from pathlib import Path

from . import mps
from .checks import ROOT, Runner
from .parts import PARTS
from .results import Results
from .watch import end_on_signals

# With the time to take stacks and to end what runs, this stays under 8 minutes.
SECONDS_PER_PART = 440


def positive(text: str) -> int:
    if int(text) <= 0:
        raise ValueError(text)
    return int(text)


def parse() -> argparse.Namespace:
    bundled = [part for part in PARTS if part != "pytorch" or (ROOT / "tests/python").exists()]
    jobs = min(6, max(2, len(os.sched_getaffinity(0)) // 3))
    parser = argparse.ArgumentParser(prog="run", description=__doc__)
    add = parser.add_argument
    add("parts", nargs="*", metavar="PART", help=f"{', '.join(bundled)} (default: all)")
    add("--output", type=Path, default="gpu-results", help="the folder for results (%(default)s)")
    add("--only", default="", metavar="REGEX", help="run the checks whose names match")
    add("--resume", action="store_true", help="leave out what has passed in that folder")
    add("--faults", action="store_true", help="also run tests that fault the GPU on purpose")
    add("--managed", action="store_true", help="also use managed memory")
    add("--jobs", type=positive, default=jobs, help="tests at a time (%(default)s)")
    add("--patience", type=positive, default=60, help="silent seconds that are a hang (60)")
    add("--seconds", type=positive, default=SECONDS_PER_PART, help="for each part (%(default)s)")
    arguments = parser.parse_args()
    arguments.parts = arguments.parts or bundled
    for part in arguments.parts:
        if part not in bundled:
            parser.error(f"this bundle has no part '{part}', only: {', '.join(bundled)}")
    try:
        arguments.only = re.compile(arguments.only)
        arguments.results = Results(arguments.output.resolve())
    except re.error as error:
        parser.error(f"--only: {error}")
    except OSError as error:
        parser.error(f"--output: {error}")
    return arguments


def reservation_of(arguments: argparse.Namespace) -> str | None:
    """Why this run cannot prove the ranks' kernels, even if all its checks pass."""
    if not mps.IS_REAL:
        return "on the driver's double"
    if arguments.only.pattern:
        return "--only chose them"
    return None if "kernels" in arguments.parts else "the part 'kernels' did not run"


def main() -> None:
    arguments = parse()
    if arguments.faults:
        os.environ["DCD_TEST_GPU_FAULTS"] = "1"
    if arguments.managed:
        os.environ["DCD_TEST_MANAGED"] = "1"
    if os.environ.get("DCD_TEST_GPU_FAULTS") != "1":
        os.environ["DCD_TEST_NO_FAULTS"] = "1"  # device_test's name for it
    end_on_signals()
    results = arguments.results
    passed = results.passed_before() if arguments.resume else set()
    for part in arguments.parts:
        results.say(f"==== {part}")
        deadline = time.monotonic() + arguments.seconds
        PARTS[part](
            Runner(results, deadline, arguments.patience, arguments.jobs, arguments.only, passed)
        )
    results.judge_the_kernels(reservation_of(arguments))
    sys.exit(not results.conclude())


main()
