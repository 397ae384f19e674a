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
    nodes: int = 1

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

# The serving kernel. Without some of its fences it misses a call, and the operation times out.
SERVED = Case("one_shot", "dc_alloc", 3, nodes=2)
SERVED_STAGED = Case("one_shot", "cuMemAllocAsync", 3, nodes=2)
SERVED_IN_GRAPH = Case("replayed", "cuMemAlloc", 3, nodes=2)
SERVING = [SERVED, SERVED_STAGED, SERVED_IN_GRAPH]
WRONG = "host[i] is"
STUCK = ["waiting for its GPU", "arrived, but no data moves"]  # at a gate, or in an errand
SERVING_SHOWN = {
    "publish_chore": SERVED,
    "publish_call": SERVED,
    "see_call": SERVED,
    "see_host": SERVED_STAGED,
    "order_flags": SERVED_IN_GRAPH,
}
SERVING_NOT_SHOWN = ["report_arrival", "see_followers", "leave_desk", "clear_desk"]


def slow(*values: object) -> object:
    return pytest.param(*values, marks=pytest.mark.slow)


Run = Callable[..., Job]


@pytest.fixture
def run(start_cluster: Callable[..., Cluster]) -> Run:
    def run_weakly(case: Case, rounds: int, **env: str) -> Job:
        return launch(
            starter(start_cluster)(case.nodes, **ISLAND),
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


@pytest.mark.parametrize(
    "case",
    [LENT, SEATED, HANDED_OVER, *map(slow, [SLICED, *EIGHT, *SERVING])],
    ids=str,
)
def test_sums_are_right_on_weak_memory(run: Run, sandbox: Sandbox, case: Case) -> None:
    passes(run(case, ROUNDS))
    expect_the_ranks_kernels(sandbox)


@pytest.mark.parametrize("fence", [f if f == "before_arrival" else slow(f) for f in SHOWN])
def test_a_sum_is_wrong_without_the_fence(run: Run, fence: str) -> None:
    job = run(SHOWN[fence], PATIENT_ROUNDS, CUDA_DOUBLE_SKIP_FENCE=fence)
    eventually(
        lambda: any(WRONG in rank.stderr for rank in job),
        lambda: f"a wrong sum\n{job.describe()}",
    )


@pytest.mark.slow
@pytest.mark.parametrize("fence", SERVING_SHOWN)
def test_the_serving_kernel_fails_without_the_fence(run: Run, fence: str) -> None:
    job = run(SERVING_SHOWN[fence], PATIENT_ROUNDS, CUDA_DOUBLE_SKIP_FENCE=fence, DC_TIMEOUT="5")
    eventually(
        lambda: any(sign in rank.stderr for rank in job for sign in [WRONG, *STUCK]),
        lambda: f"a wrong sum or a stuck kernel\n{job.describe()}",
    )


def fences_of(kernel: str) -> list[str]:
    """One without a name counts as the empty name."""
    ptx = (BUILD / f"client/lib/cuda/{kernel}.ptx").read_text()
    return sorted(set(re.findall(r"\b(?:fence|membar)\.[\w.]+;(?: // (\w+))?", ptx)))


def test_every_fence_is_accounted_for() -> None:
    unit_test = (ROOT / "tests/cuda/protocol_test.c").read_text()
    shown_there = re.findall(r'assert_needs\(\w+, "(\w+)"\)', unit_test)
    assert fences_of("dcc_collective") == sorted([*SHOWN, *shown_there, *NOT_SHOWN])
    assert fences_of("dcc_serve") == sorted([*SERVING_SHOWN, *SERVING_NOT_SHOWN])
