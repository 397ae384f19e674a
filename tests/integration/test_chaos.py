"""A short chaos run, and proof that it can fail. scripts/chaos makes longer ones."""

import json

import pytest
from chaos.faults import LASTING, SUDDEN
from support.build import BUILD, ROOT
from support.network import can_make_networks

pytestmark = pytest.mark.skipif(not can_make_networks(), reason="cannot make network namespaces")


def start_chaos(sandbox, *arguments, **env):
    env = {"PYTHONPATH": ROOT / "tests", "DCD_BUILD": BUILD, **env}
    return sandbox.spawn(["/usr/bin/python3", "-m", "chaos", *arguments], env, "chaos")


def test_every_kind_of_fault_is_survived(sandbox):
    file = sandbox.path / "figures.json"
    start_chaos(sandbox, "--faults=12", "--json", file).finish(timeout=300)
    assert set(json.loads(file.read_text())["faults"]) == {kind.name for kind in LASTING | SUDDEN}


@pytest.mark.parametrize(
    ("fault", "verdict"),
    [
        ("maximum", "wrong result: all_reduce"),
        ("abort", "no fault touched it"),
        ("leak", "has closed its context, and still has"),
    ],
)
def test_broken_promise_fails_the_run(sandbox, fault, verdict):
    run = start_chaos(sandbox, "--faults=1", "--program=faulty-rank", FAULT=fault)
    assert run.wait() == 1
    assert verdict in run.stdout
