"""The ranks' kernels are right on the double's weak memory, and wrong if a fence is left out."""

import re
from collections.abc import Callable
from typing import NamedTuple

import pytest
from support.build import BUILD, ROOT
from support.cluster import Cluster, Job
from support.cuda import needs_cuda, needs_double
from support.cuda_scenario import launch, passes, starter
from support.executor import ISLAND, expect_the_ranks_kernels, gpus_for
from support.process import eventually
from support.sandbox import Sandbox

pytestmark = [needs_cuda, needs_double]

ROUNDS = 12
PATIENT_ROUNDS = 100_000  # a run without a fence ends at its first wrong sum


class Case(NamedTuple):
    sums: str  # see cuda/scenarios/fences.c
    memory: str
    ranks: int

    def __str__(self) -> str:
        return "-".join(map(str, self))


LENT = Case("one_shot", "dc_alloc", 2)
SEATED = Case("one_shot", "cuMemAlloc", 2)
SLICED = Case("two_shot", "dc_alloc", 4)
HANDED_OVER = Case("handed_over", "cuMemAllocAsync", 3)
EIGHT = [Case("inline", "cuMemAlloc", 8), Case("two_shot", "cuMemAlloc", 8)]

SHOWN = {
    "before_borrowing": LENT,
    "before_outcome": LENT,
    "after_outcome": LENT,
    "before_arrival": SEATED,
    "after_arrivals": SLICED,
    "before_gate": HANDED_OVER,
    "after_gate": HANDED_OVER,
}

# docs/gpu.md says why the double cannot show that these are needed.
NOT_SHOWN = ["before_lending", "after_departures", "after_revoking"]


def slow(*values: object) -> object:
    return pytest.param(*values, marks=pytest.mark.slow)


Run = Callable[..., Job]


@pytest.fixture
def run(start_cluster: Callable[..., Cluster]) -> Run:
    def run_weakly(case: Case, rounds: int, **env: str) -> Job:
        return launch(
            starter(start_cluster)(**ISLAND),
            f"{case.sums}_sums",
            case.memory,
            "dedicated",
            ranks=case.ranks,
            DC_DEVICE_KERNELS="auto",
            TEST_DEVICES=gpus_for(case.ranks),
            TEST_ROUNDS=rounds,
            CUDA_DOUBLE_WEAK=1,
            **ISLAND,
            **env,
        )

    return run_weakly


@pytest.mark.parametrize("case", [LENT, SEATED, HANDED_OVER, *map(slow, [SLICED, *EIGHT])], ids=str)
def test_sums_are_right_on_weak_memory(run: Run, sandbox: Sandbox, case: Case) -> None:
    passes(run(case, ROUNDS))
    expect_the_ranks_kernels(sandbox)


@pytest.mark.parametrize("fence", [f if f == "before_arrival" else slow(f) for f in SHOWN])
def test_a_sum_is_wrong_without_the_fence(run: Run, fence: str) -> None:
    job = run(SHOWN[fence], PATIENT_ROUNDS, CUDA_DOUBLE_SKIP_FENCE=fence)
    eventually(
        lambda: any("host[i] is" in rank.stderr for rank in job),
        lambda: f"a wrong sum\n{job.describe()}",
    )


def test_every_fence_is_accounted_for() -> None:
    ptx = (BUILD / "client/lib/cuda/dcc_collective.ptx").read_text()
    fences = re.findall(r"\b(?:fence|membar)\.[\w.]+;(?: // (\w+))?", ptx)
    unit_test = (ROOT / "tests/cuda/protocol_test.c").read_text()
    shown_there = re.findall(r'assert_needs\(\w+, "(\w+)"\)', unit_test)
    assert sorted(set(fences)) == sorted([*SHOWN, *shown_there, *NOT_SHOWN])
