"""Starts the programs in ranks/, and turns their checks into tests."""

import ast
import socket
import sys
from pathlib import Path

import pytest
from support.build import ROOT
from support.cluster import Cluster
from support.process import eventually
from support.sandbox import Sandbox

RANKS = Path(__file__).parent / "ranks"
BIN = Path(sys.executable).parent
EXAMPLE = ROOT / "client/python/examples/train.py"
QUIET = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}

needs_gpu = pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="there is no GPU")

PLACEMENTS = [pytest.param(1, id="one_node"), pytest.param(2, id="two_nodes")]
DEVICES = ["cpu", pytest.param("cuda", marks=needs_gpu)]


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def launch(cluster, program, ranks, *arguments, env=None, **options):
    """The ranks' store is a file, so that no port has to be guessed."""
    store = cluster.folder / f"store{len(cluster.sandbox.processes)}"
    command = [sys.executable, RANKS / program, *arguments]
    return cluster.launch(command, ranks, env={**QUIET, "STORE": store, **(env or {})}, **options)


def checks_of(program):
    tree = ast.parse((RANKS / program).read_text())
    names = [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]
    return [name.removeprefix("check_") for name in names if name.startswith("check_")]


class Checks:
    """One launch that runs all of a program's checks, since starting a rank is slow."""

    def __init__(self, program, nodes, ranks, *arguments):
        sandbox = Sandbox()
        try:
            job = launch(Cluster(sandbox, nodes).start(), program, ranks, *arguments)
            eventually(
                lambda: any(rank.status for rank in job) or all(rank.status == 0 for rank in job),
                job.describe,
            )
            self._passed = [rank.stdout.splitlines() for rank in job]
            self._ended_well = all(rank.status == 0 for rank in job)
            self._report = job.describe()
        finally:
            sandbox.close()

    def expect(self, name):
        """The name "exit" stands for a clean end of every rank."""
        passed = all(f"passed {name}" in lines for lines in self._passed)
        if not (self._ended_well if name == "exit" else passed):
            pytest.fail(self._report, pytrace=False)
