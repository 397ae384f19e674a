"""Starts the programs in ranks/, and turns their checks into tests."""

import ast
import contextlib
import os
import re
import signal
import socket
import sys
from pathlib import Path

import pytest
from support.build import ROOT
from support.cluster import Cluster
from support.executor import expect_the_ranks_kernels
from support.process import PATIENCE, eventually
from support.sandbox import Sandbox

RANKS = Path(__file__).parent / "ranks"
BIN = Path(sys.executable).parent
EXAMPLE = ROOT / "client/python/examples/train.py"
QUIET = {"OMP_NUM_THREADS": 1, "GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}
# The clients of an MPS server share too few hardware queues for four ranks to have 32 each.
if os.environ.get("DCD_TEST_MPS") == "1":
    QUIET["CUDA_DEVICE_MAX_CONNECTIONS"] = 16
SECONDS_FOR_STACKS = 20

needs_gpu = pytest.mark.skipif(not Path("/dev/nvidiactl").exists(), reason="there is no GPU")

PLACEMENTS = [pytest.param(1, id="one_node"), pytest.param(2, id="two_nodes")]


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
    """Runs a program's checks one at a time, on ranks that they share since ranks start slowly.

    A check that fails or hangs ends those ranks, and the next check gets new ones.
    """

    def __init__(self, program, nodes, ranks, *arguments, env=None):
        self._nodes = nodes
        self._command = (program, ranks, *arguments)
        self._env = {"PYTHONFAULTHANDLER": 1, **(env or {})}
        self._sandbox = self._job = None

    def expect(self, name, patience=PATIENCE):
        """The name "exit" stands for a clean end of every rank."""
        has_run = self._sandbox is not None
        try:
            if not has_run:
                self._sandbox = Sandbox()
                cluster = Cluster(self._sandbox, self._nodes).start()
                self._job = launch(cluster, *self._command, env=self._env)
            for rank in self._job:
                with contextlib.suppress(BrokenPipeError):  # its end is reported below
                    rank.resume(name)
            if name == "exit":
                self._await("an exit", lambda rank: rank.status == 0, patience)
                if has_run and self._env.get("DC_DEVICE_KERNELS") == "auto":
                    expect_the_ranks_kernels(self._sandbox)
                self.close()
                return
            self._await("its start", lambda rank: f"started {name}\n" in rank.stdout, PATIENCE)
            verdict = re.compile(rf"^(?:passed {name}|skipped {name}: (.*))\n", re.MULTILINE)
            self._await("its end", lambda rank: verdict.search(rank.stdout), patience)
        except BaseException:
            self.close()
            raise
        if reasons := [reason for rank in self._job if (reason := verdict.search(rank.stdout)[1])]:
            pytest.skip(reasons[0])

    def close(self):
        sandbox, self._sandbox = self._sandbox, None
        if sandbox is not None:
            sandbox.close()

    def _await(self, what, is_there, patience):
        def has_ended_early(rank):
            return rank.status is not None and not is_there(rank)

        with contextlib.suppress(AssertionError):
            eventually(
                lambda: all(map(is_there, self._job)) or any(map(has_ended_early, self._job)),
                what,
                patience,
            )
        if not all(map(is_there, self._job)):
            ended = [rank.name for rank in self._job if has_ended_early(rank)]
            cause = f"{', '.join(ended)} ended" if ended else f"waited {patience:g} s for {what}"
            self._abort_ranks()
            pytest.fail(f"{cause}\n{self._sandbox.describe()}", pytrace=False)

    def _abort_ranks(self):
        """Makes Python print their stacks. All stop first, or one would see the end of another."""
        running = [rank for rank in self._job if rank.status is None]
        for number in signal.SIGSTOP, signal.SIGABRT, signal.SIGCONT:
            for rank in running:
                rank.signal(number)
        for rank in running:
            with contextlib.suppress(AssertionError):  # a GPU's driver may hold it
                rank.wait(SECONDS_FOR_STACKS)
