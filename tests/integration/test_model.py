"""spin checks every interleaving of the models in tests/engine."""

import os
import re

import pytest
from support.build import ROOT
from support.process import PATIENCE

pytestmark = pytest.mark.slow

TWO_ROUNDS = ["OPERATIONS=2", "ROUNDS=2"]
HALT = ["OPERATIONS=2", "ROUNDS=1", "WITH_HALT"]
DAEMON = ["OPERATIONS=2", "ROUNDS=1", "WITH_DAEMON"]

SHRINK = ["OLD=3", "BALLOTS=2"]
GROW = ["OLD=2", "NEWCOMERS=1", "BALLOTS=2"]
CONTESTED_SHRINK = ["OLD=3", "BALLOTS=3"]
WIDE_SHRINK = ["OLD=4", "BALLOTS=2"]
WIDE_GROW = ["OLD=3", "NEWCOMERS=2", "BALLOTS=2"]

KINDS = ["WITH_INLINE", "WITH_LENT", "WITH_ONE_WAY", "WITH_SEATS", "WITH_GATE", "WITH_MISMATCH"]
EVERY_KIND = ["OPERATIONS=3", *KINDS]
WRAP = ["OPERATIONS=10", "CELLS=1", "WITH_INLINE", "WITH_BARE", "WITH_GATE"]
ABORT = ["OPERATIONS=2", "WITH_LENT", "WITH_ONE_WAY", "WITH_SEATS", "WITH_ABORT", "WITH_ABANDON"]
TWO_STREAMS = ["OPERATIONS=2", "STREAMS=2", "WITH_LENT", "WITH_ONE_WAY", "WITH_GATE"]
ABORTED_STREAMS = ["OPERATIONS=2", "STREAMS=2", "WITH_ONE_WAY", "WITH_ABORT"]

LARGE = os.environ.get("DCD_TEST_LARGE_MODELS") == "1"
large = pytest.mark.skipif(not LARGE, reason="takes minutes: scripts/release-check models")


def check(sandbox, macros, model="engine", sampled=False):
    """Returns the first fault that spin finds, or None if it has searched everything.

    A model that is too large for that can be sampled in a fixed random order, to find a fault."""
    flags = "-O2 -DBITSTATE -DT_RAND -DP_RAND" if sampled else "-O2 -DCOLLAPSE" if LARGE else ""
    script = f'cd "$1" && shift && spin "$@" && cc -w -DSAFETY {flags} pan.c -o pan && ./pan -n'
    script += " -w28" if sampled else ""
    options = [*(f"-D{macro}" for macro in macros), "-a", ROOT / f"tests/engine/{model}.pml"]
    search = sandbox.spawn(["sh", "-c", script, "sh", sandbox.path, *options])
    report = search.finish((30 if LARGE else 4) * PATIENCE)
    if fault := re.search(r"^pan:1: (.*) \(at depth", report, re.M):
        return fault[1]
    assert "errors: 0" in report, report
    assert not re.search("too small|not completed|out of memory", report), report
    return None


@pytest.mark.long
@pytest.mark.parametrize("setting", [TWO_ROUNDS, HALT, DAEMON], ids=["rounds", "halt", "daemon"])
def test_the_engine_has_no_fault(sandbox, setting):
    assert check(sandbox, setting) is None


@pytest.mark.long
@pytest.mark.parametrize(
    ("precaution", "setting", "fault"),
    [
        ("OWNERS", TWO_ROUNDS, "assertion violated"),
        ("SECOND_LOOK", TWO_ROUNDS, "invalid end state"),
        ("RETIRING", TWO_ROUNDS, "invalid end state"),
        ("HALT_CHECK", HALT, "assertion violated .*returned"),
        ("TAGS", DAEMON, "assertion violated .*returned"),
    ],
)
def test_each_precaution_is_needed(sandbox, precaution, setting, fault):
    assert re.match(fault, check(sandbox, [*setting, f"WITHOUT_{precaution}"]) or "no fault")


@pytest.mark.parametrize(
    "setting",
    [
        SHRINK,
        GROW,
        pytest.param(CONTESTED_SHRINK, marks=large),
        pytest.param(WIDE_SHRINK, marks=large),
        pytest.param(WIDE_GROW, marks=large),
    ],
    ids="-".join,
)
def test_a_group_never_has_two_successors(sandbox, setting):
    assert check(sandbox, setting, "membership") is None


@pytest.mark.parametrize(
    ("precaution", "setting"),
    [
        ("LIFELINE", SHRINK),
        ("MAJORITY", SHRINK),
        ("OLD_QUORUM", GROW),
        ("WAY_BACK", GROW),
        pytest.param("ADOPTION", SHRINK, marks=large),
        pytest.param("WAY_FORWARD", GROW, marks=large),
        pytest.param("CHECK_ON_PLACING", GROW, marks=large),
    ],
)
def test_each_precaution_against_two_successors_is_needed(sandbox, precaution, setting):
    fault = check(sandbox, [*setting, f"WITHOUT_{precaution}"], "membership")
    assert re.match("assertion violated .*successor", fault or "no fault")


@large
def test_two_successors_need_no_more_than_a_node_that_votes_for_both(sandbox):
    fault = check(sandbox, ["OLD=4", "BALLOTS=3", "WITHOUT_ONE_VOTE"], "membership", sampled=True)
    assert re.match("assertion violated .*successor", fault or "no fault")


@pytest.mark.parametrize(
    "setting",
    [EVERY_KIND, WRAP, ABORT, TWO_STREAMS, pytest.param(ABORTED_STREAMS, marks=large)],
    ids=["kinds", "wrap", "abort", "streams", "aborted_streams"],
)
def test_the_protocol_of_the_ranks_kernels_has_no_fault(sandbox, setting):
    assert check(sandbox, setting, "kernels") is None


WRONG_DATA = "assertion violated .*is_spoilt"
LATE_READ = "assertion violated .*abandoned"


@pytest.mark.parametrize(
    ("precaution", "setting", "fault"),
    [
        ("GENERATIONS", WRAP, "assertion violated .*source"),
        ("REFRESH", WRAP, WRONG_DATA),
        ("GIVING_BACK", WRAP, WRONG_DATA),
        ("ACKNOWLEDGEMENTS", WRAP, "invalid end state"),
        ("WITHDRAWAL", WRAP, "invalid end state"),
        ("HALVES", EVERY_KIND, WRONG_DATA),
        ("CLOSING", EVERY_KIND, LATE_READ),
        ("FIRST_LOOK", ABORT, LATE_READ),
        ("LAST_LOOK", ABORT, WRONG_DATA),
        ("RETREAT", ABORT, LATE_READ),
        ("BUSY", ABORTED_STREAMS, LATE_READ),
    ],
)
def test_each_precaution_of_the_ranks_kernels_is_needed(sandbox, precaution, setting, fault):
    found = check(sandbox, [*setting, f"WITHOUT_{precaution}"], "kernels")
    assert re.match(fault, found or "no fault")
