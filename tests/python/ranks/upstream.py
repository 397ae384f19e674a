"""Runs PyTorch's own tests of a backend, from its wheel, on CPU tensors.

    upstream.py [--ranks N] [--always-gloo] [PATTERN...]

It prints a line of JSON for each test, with the outcome on "dc". Gloo sets the standard, so a test
that "dc" does not pass also runs on Gloo. The ranks take turns over the nodes beside $DC_SOCKET.
"""

import argparse
import ast
import fnmatch
import gc
import importlib.util
import json
import multiprocessing
import os
import sys
import tempfile
import types
import unittest
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from dcclient.torch import _backend
from torch.testing._internal import common_distributed

SUITE = "torch.testing._internal.distributed.distributed_test"
FORK = multiprocessing.get_context("fork")
SOCKETS = sorted(Path(os.environ["DC_SOCKET"]).parent.glob("node*.sock"))
PATIENCE = float(os.environ["DC_TIMEOUT"])
TESTS_AT_ONCE = 4  # many of them mostly wait for a time-out

# The tests that check Gloo's wording. They run all the same, and where they expect a pattern, the
# error must match ours instead.
TIMED_OUT = r"^barrier .* timed out after [\d.]+ s: "
OUR_WORDS = {
    # " Timed out ", " closed " or " timeout "
    "test_barrier_timeout_full_group": TIMED_OUT + "rank 0 arrived; missing: ranks 1-",
    "test_barrier_timeout_global": TIMED_OUT + "rank 0 arrived; missing: ranks 1-",
    "test_barrier_timeout_group": TIMED_OUT + "rank 0 arrived; missing: rank 1",
    # "Rank 1 failed to pass monitoredBarrier". With Gloo, only rank 0 learns who is missing.
    "test_monitored_barrier_failure_order": TIMED_OUT + "ranks 0-1 arrived; missing: ranks? 2",
    "test_monitored_barrier_gloo": TIMED_OUT + r"ranks 0, 2(-\d+)? arrived; missing: rank 1",
    "test_monitored_barrier_gloo_subgroup": TIMED_OUT + "rank 0 arrived; missing: rank 1",
    "test_monitored_barrier_wait_all_ranks": TIMED_OUT + "rank 0 arrived; missing: ranks 1-",
    # "Rank 0 timed out in monitoredBarrier"
    "test_monitored_barrier_gloo_rank_0_timeout": TIMED_OUT + "rank 0 arrived; missing: ranks 1-",
}
# PyTorch's own ProcessGroup calls every Backend from outside "custom", and DDP logs that name.
CALLED_CUSTOM = "test_ddp_logging_data_cpu"


class AdmitDc(ast.NodeTransformer):
    """Gives "dc" the tests that the suite keeps for Gloo or MPI, by editing its conditions."""

    def visit_Compare(self, node):
        match node:
            case ast.Compare(ast.Name("BACKEND"), _, [ast.Constant("gloo" | "mpi") as name]):
                # What MPI alone must do is all-to-all. What it is spared, "dc" is not.
                if name.value == "gloo" or isinstance(node.ops[0], ast.NotEq):
                    name.value = "dc"
        return self.generic_visit(node)

    def visit_Set(self, node):
        if any(isinstance(each, ast.Constant) and each.value == "gloo" for each in node.elts):
            node.elts.append(ast.copy_location(ast.Constant("dc"), node))
        return node


def load(backend):
    """The suite reads its backend as it is imported, so each backend gets a copy of the module."""
    os.environ["BACKEND"] = backend
    path = importlib.util.find_spec(SUITE).origin
    tree = ast.parse(Path(path).read_text())
    # Some of its tests pickle its classes.
    module = sys.modules[f"suite_{backend}"] = types.ModuleType(f"suite_{backend}")
    exec(compile(AdmitDc().visit(tree) if backend == "dc" else tree, path, "exec"), vars(module))
    for name, backends in vars(module).items():
        if name.endswith("PROFILING_SUPPORTED_BACKENDS"):
            backends.append("dc")

    class Case(module.TestDistBackend, module.DistributedTest._DistTestBase):
        def setUp(self):
            os.environ["BACKEND"] = backend
            super().setUp()
            module.INIT_METHOD = os.environ["INIT_METHOD"]
            self._start_processes(FORK.Process)

        @classmethod
        def _run(cls, rank, *arguments, **keywords):
            os.environ["DC_SOCKET"] = str(SOCKETS[rank % len(SOCKETS)])
            super()._run(rank, *arguments, **keywords)

        def _barrier(self, wait_for=None, timeout=None):
            """The suite's own, through files. Its 10 s are too few for a loaded machine."""
            super()._barrier(wait_for, PATIENCE)

        def _check_return_codes(self, test, elapsed):
            """The suite overlooks a crash of any rank but the first."""
            super()._check_return_codes(test, elapsed)
            self.assertEqual({rank.exitcode for rank in self.processes}, {0})

        def assertRaisesRegex(self, kind, pattern, *arguments, **keywords):
            if backend == "dc":
                pattern = OUR_WORDS.get(self._testMethodName, pattern)
            return super().assertRaisesRegex(kind, pattern, *arguments, **keywords)

        def assertEqual(self, first, second, *arguments, **keywords):
            if self._testMethodName == CALLED_CUSTOM and isinstance(first, str) and second == "dc":
                second = "custom" if _backend._python_can_be_a_backend() else second
            super().assertEqual(first, second, *arguments, **keywords)

    return Case


def run(backend, name):
    """The outcome, and the reason for any but "passed"."""
    result = unittest.TestResult()
    with tempfile.TemporaryFile("w+", errors="replace") as output:
        for stream in sys.stdout, sys.stderr:
            os.dup2(output.fileno(), stream.fileno())
        CASES[backend](name).run(result)
        output.seek(0)
        if problems := result.errors + result.failures:
            return "failed", f"{problems[0][1][-3000:]}\n{output.read()[-1500:]}"
    return ("skipped", result.skipped[0][1]) if result.skipped else ("passed", "")


def compare(name):
    outcome, reason = run("dc", name)
    gloo = run("gloo", name)[0] if outcome != "passed" or options.always_gloo else None
    return {"name": name, "dc": outcome, "reason": reason, "gloo": gloo}


parser = argparse.ArgumentParser()
parser.add_argument("--ranks", default="3", help="at least 3")
parser.add_argument("--always-gloo", action="store_true")
parser.add_argument("patterns", nargs="*", default=["*"])
options = parser.parse_args()

os.environ.update(WORLD_SIZE=options.ranks, INIT_METHOD="file://", MASTER_ADDR="127.0.0.1")
for feature, backends in common_distributed.DistTestCases.backend_feature.items():
    if "gloo" in backends or feature == "plugin":
        backends.add("dc")
# The tests of a subgroup need 3 ranks. The suite skips them below 8.
common_distributed.skip_if_small_worldsize = lambda test: test
# Older releases would start the ranks only to learn that there is no GPU.
common_distributed.skip_if_no_gpu = unittest.skip("it takes a GPU")
common_distributed.skip_if_lt_x_gpu = lambda *_, **__: unittest.skip("it takes a GPU")
CASES = {backend: load(backend) for backend in ("dc", "gloo")}

names = unittest.defaultTestLoader.getTestCaseNames(CASES["dc"])
assert OUR_WORDS.keys() <= {*names}, f"PyTorch no longer has {OUR_WORDS.keys() - names}"
names = [name for name in names if any(fnmatch.fnmatch(name, each) for each in options.patterns)]
gc.freeze()  # or a rank's first collection would copy all of PyTorch's pages
with ProcessPoolExecutor(TESTS_AT_ONCE, FORK) as pool:
    for comparison in pool.map(compare, names):
        print(json.dumps(comparison), flush=True)
