"""Measures dcd beside its peers in one run, checks every result, and prints tables of ratios."""

import argparse
import json
import os
import platform
import re
import signal
import sys
import time
from pathlib import Path

from harness import plot
from harness.contest import Contest, progress
from harness.libraries import PEERS
from harness.results import Comparison, Section
from harness.sections import SECTIONS, SHORT
from harness.tools import BUILD, CPUS, Failure, isolate_network


def parse_arguments() -> argparse.Namespace:
    listing = (f"  {name:13}{it.__doc__}{' *' * (it in SHORT)}" for name, it in SECTIONS.items())
    parser = argparse.ArgumentParser(
        prog="scripts/bench",
        description=__doc__,
        epilog="\n".join(["sections:", *listing]),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    add = parser.add_argument
    add("sections", nargs="*", metavar="SECTION", help="what to measure (default: all but release)")
    add("--short", action="store_true", help="the sections marked *, in under a minute")
    add("--peers", metavar="LIST", help=f"some of {','.join(PEERS)} (default: all that are used)")
    add(
        "--only",
        default="",
        metavar="TEXT",
        help="just the rows beside peers or links that hold it",
    )
    add("--rounds", type=int, default=3, metavar="N", help="turns for each library (default: 3)")
    add("--time", default="50ms", help="spent on each size in a turn (default: %(default)s)")
    add("--output", type=Path, default=BUILD / "bench", metavar="FOLDER", help="for the reports")
    arguments = parser.parse_args()
    short = [name for name, section in SECTIONS.items() if section in SHORT]
    usual = [name for name in SECTIONS if name != "release"]
    arguments.sections = arguments.sections + short * arguments.short or usual
    if arguments.peers is None:
        others = set(arguments.sections) - {
            *short,
            "joining",
            "links",
            "delay",
            "scaling",
            "release",
        }
        arguments.peers = ",".join(PEERS) if others else "openmpi"
    arguments.peers = arguments.peers.replace(",", " ").split()
    for given, known in ((arguments.sections, SECTIONS), (arguments.peers, PEERS)):
        for name in set(given) - set(known):
            parser.error(f"'{name}' is not one of {', '.join(known)}")
    if arguments.rounds < 1:
        parser.error("--rounds takes 1 or more")
    try:
        arguments.output.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        parser.error(f"--output: {error}")
    return arguments


def describe_machine() -> str:
    model = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return f"{CPUS} CPUs of {model[1] if model else platform.machine()}, Linux {platform.release()}"


def busy_cpus() -> float:
    """How many CPUs other programs are using just now."""

    def busy_ticks() -> int:
        user, nice, system = Path("/proc/stat").read_text().split()[1:4]
        return int(user) + int(nice) + int(system)

    before = busy_ticks()
    time.sleep(0.5)
    return (busy_ticks() - before) / os.sysconf("SC_CLK_TCK") / 0.5


def measure(name: str, contest: Contest, failures: list[str]) -> Section:
    section = Section(name, SECTIONS[name].__doc__ or name)
    try:
        for row in SECTIONS[name](contest):
            if isinstance(row, Comparison):
                section.comparisons.append(row)
            else:
                section.figures.append(row)
    except Failure as failure:
        failures.append(f"{name} FAILED: {failure}")
    progress("")
    return section


def main() -> int:
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    arguments = parse_arguments()
    contest = Contest(arguments.peers, arguments.rounds, arguments.time, arguments.only)
    try:
        isolate_network()
    except Failure as failure:
        contest.notes.append(f"No private network namespace: {failure}")
    if (busy := busy_cpus()) > CPUS / 10:
        contest.notes.append(f"Other programs kept {busy:.1f} CPUs busy, so the times mean little.")
    began = time.monotonic()
    machine = describe_machine()
    print(f"{machine}. A ratio is the best other time over dcd's.\n", flush=True)
    sections: list[Section] = []
    failures: list[str] = []
    for name in dict.fromkeys(arguments.sections):
        sections.append(measure(name, contest, failures))
        print(sections[-1].as_markdown(), flush=True)

    versions = {it.name: it.version for it in (contest.dcd, *contest.peers.values()) if it.version}
    report = {
        "machine": machine,
        "versions": versions,
        "rounds": contest.rounds,
        "sections": [section.as_json() for section in sections],
        "notes": contest.notes,
        "failures": failures,
    }
    (arguments.output / "results.json").write_text(json.dumps(report, indent=1) + "\n")
    (arguments.output / "results.md").write_text("\n".join(map(Section.as_markdown, sections)))
    (arguments.output / "ratios.svg").write_text(plot.render(sections, machine))

    verdicts = [met for section in sections for met in section.verdicts()]
    for line in [
        *(f"{name}: {text}" for name, text in versions.items()),
        *contest.notes,
        *failures,
    ]:
        print(line)
    print(
        f"{sum(verdicts)} of {len(verdicts)} targets met in {time.monotonic() - began:.0f} s. "
        f"results.md, results.json and ratios.svg are in {arguments.output}."
    )
    return 1 if failures else 0


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(128 + signal.SIGINT)
