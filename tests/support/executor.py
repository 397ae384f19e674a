"""Runs a GPU test with the daemon's kernels, and again with the ranks' own."""

import functools
import subprocess
from collections.abc import Callable
from typing import Any, Self

import pytest

from support import cuda_scenario
from support.cluster import Cluster, Job
from support.cuda import IS_REAL, UNDER_MPS, cuda_program
from support.sandbox import Sandbox

MOST_GPUS = 8
ISLAND = {"CUDA_DOUBLE_DEVICES": MOST_GPUS, "CUDA_DOUBLE_ISLAND": MOST_GPUS}


@functools.cache
def peer_gpus() -> int:
    """How many GPUs, counted from the first, have peer access to each other."""
    return int(subprocess.check_output([cuda_program("peers")])) if IS_REAL else MOST_GPUS


def gpus_for(ranks: int) -> str:
    """As TEST_DEVICES: where that many ranks can run their own kernels."""
    if UNDER_MPS:
        return "0" * ranks
    if peer_gpus() < ranks:
        pytest.skip(f"it takes MPS, or {ranks} GPUs with peer access")
    return "".join(map(str, range(ranks)))


# scripts/gpu-check starts no process for a test whose skip is known this early.
RANK_KERNELS = [
    pytest.mark.rank_kernels,
    pytest.mark.skipif(
        IS_REAL and not UNDER_MPS and peer_gpus() < 2,
        reason="it takes MPS, or GPUs with peer access",
    ),
]


def expect_the_ranks_kernels(sandbox: Sandbox) -> None:
    """Every GPU group so far has used them, so that no test passes by falling back."""
    logs = "".join(p.stderr for p in sandbox.processes if "-node" in p.name)
    assert "uses its ranks' kernels" in logs and "uses the daemon's kernels" not in logs, logs


class Executor:
    """Starts clusters and jobs for the kernels of the "daemon" or of each "rank".

    At the end of its `with` block, it checks that the ranks' kernels were really used.
    """

    def __init__(self, name: str, start_cluster: Callable[..., Cluster], sandbox: Sandbox) -> None:
        self.name = name
        self._start = cuda_scenario.starter(start_cluster)
        self._sandbox = sandbox
        self._has_jobs = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        if self.name == "rank" and self._has_jobs:
            expect_the_ranks_kernels(self._sandbox)

    def start(self, nodes: int = 1, **options: Any) -> Cluster:
        return self._start(nodes, **ISLAND, **options)

    def variables(self, ranks: int) -> dict[str, object]:
        """For a job's ranks. With the daemon's kernels they share GPU 0, as any host allows."""
        if self.name == "daemon":
            return {**ISLAND, "DC_DEVICE_KERNELS": "daemon"}
        places = gpus_for(ranks)
        self._has_jobs = True
        return {**ISLAND, "DC_DEVICE_KERNELS": "auto", "TEST_DEVICES": places}

    def launch(self, cluster: Cluster, *arguments: object, ranks: int = 2, **env: object) -> Job:
        """A scenario."""
        return cuda_scenario.launch(cluster, *arguments, ranks=ranks, **self.variables(ranks) | env)
