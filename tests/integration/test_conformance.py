"""The reference cases in tests/data/sharding, through what scripts/conformance runs."""

import json
import sys

import pytest
from support.build import BUILD, ROOT

DATA = ROOT / "tests/data/sharding"


def judge(sandbox, file, *options):
    command = [sys.executable, ROOT / "tests/conformance/judge.py", "--build", BUILD, file]
    return sandbox.spawn([*command, *options])


@pytest.mark.parametrize(
    ("name", "cases", "nodes"),
    [
        ("local_shape", 360, 1),
        ("spmd_default_dp", 69, 1),
        ("redistribute", 144, 1),
        ("redistribute", 144, 2),
        ("redistribute", 144, 3),
    ],
)
def test_every_reference_case_passes(sandbox, name, cases, nodes):
    output = judge(sandbox, DATA / f"{name}.jsonl", "--nodes", nodes).finish(240)
    assert output == f"{cases} passed, 0 failed\n"


def test_wrong_and_malformed_cases_fail(sandbox):
    def first(name, wanted):
        cases = map(json.loads, (DATA / f"{name}.jsonl").read_text().splitlines())
        return next(case for case in cases if wanted(case))

    piece = first("local_shape", lambda case: case["shape"])
    moved = first("redistribute", lambda case: case["outputs"][-1]["data"])
    conflict = first("spmd_default_dp", lambda case: case.get("error") == "conflict")
    lines = [json.dumps(case) for case in (piece, moved, conflict)]
    piece["offset"][0] += 1
    moved["outputs"][-1]["data"][-1] += 1
    conflict["error"] = "zero_dim"
    lines[:0] = [json.dumps(case) for case in (piece, moved, conflict, {**moved, "src": ["S9"]})]
    file = sandbox.path / "cases.jsonl"
    file.write_text("\n".join([*lines, "", "{", '{"id": "other"}']))
    process = judge(sandbox, file)
    assert process.wait() == 1
    assert process.stdout.endswith("3 passed, 6 failed\n"), process.describe()
    assert f"{moved['id']!r}: rank {len(moved['outputs']) - 1} got" in process.stdout
