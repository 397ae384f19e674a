"""PyTorch's own tests of a backend, held to Gloo's standard. ranks/upstream.py runs them."""

import collections
import json
import os
import sys

import pytest
from launching import QUIET, RANKS
from support.process import PATIENCE

# Every release has more tests than this that need no GPU. Fewer mean that the harness has broken.
FEWEST_PASSES = 100

release_check = pytest.mark.skipif(
    os.environ.get("DCD_TEST_WHOLE_COMPARISON") != "1", reason="scripts/release-check runs it"
)


@pytest.mark.parametrize(
    ("nodes", "arguments"),
    [
        pytest.param(1, ["--ranks=3"], id="one_node"),
        pytest.param(2, ["--ranks=4", "--always-gloo"], id="two_nodes", marks=release_check),
    ],
)
def test_dc_passes_all_that_gloo_passes(start_cluster, request, nodes, arguments):
    cluster = start_cluster(nodes)
    # The ranks are forked, which CUDA does not survive.
    env = {**QUIET, "CUDA_VISIBLE_DEVICES": "", "TMPDIR": cluster.folder}
    run = cluster.spawn([sys.executable, RANKS / "upstream.py", *arguments], env=env)
    tests = [json.loads(line) for line in run.finish(5 * PATIENCE).splitlines()]

    tally = collections.Counter(f"dc {each['dc']}, Gloo {each['gloo']}" for each in tests)
    request.node.user_properties += tally.items()  # for the JUnit report
    if worse := [each for each in tests if is_worse_than_gloo(each)]:
        reports = (f"{each['name']} {each['dc']}: {each['reason']}" for each in worse)
        pytest.fail("\n".join([*reports, str(dict(tally))]), pytrace=False)
    assert sum(each["dc"] == "passed" for each in tests) >= FEWEST_PASSES, tally


def is_worse_than_gloo(test):
    """A test that fails on Gloo too says nothing about a backend."""
    if test["dc"] == "skipped":
        return test["gloo"] == "passed"
    return test["dc"] == "failed" and test["gloo"] != "failed"
