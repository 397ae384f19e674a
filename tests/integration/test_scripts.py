"""The totals that CI reports, and the benchmark's harness. No speed is judged."""

import json
from xml.etree import ElementTree

import pytest
from support.build import BUILD, ROOT

CASES = {
    "pass": '<testcase name="a"/>',
    "fail": '<testcase name="b"><failure/></testcase>',
    "teardown": '<testcase name="b"><error/></testcase>',
    "skip": '<testcase name="c"><skipped/></testcase>',
}


@pytest.mark.parametrize(
    ("cases", "command", "totals"),
    [
        (["pass", "skip"], "true", "1 passed, 0 failed, 1 skipped"),
        (["pass", "fail", "teardown"], "false", "1 passed, 1 failed"),
        (["pass", "fail"], "true", "1 passed, 1 failed"),
        (["pass"], "false", "1 passed, 1 failed"),
        ([], "true", "0 passed, 1 failed"),
        (["<cut off"], "true", "0 passed, 1 failed"),
    ],
)
def test_totals(sandbox, cases, command, totals):
    report = sandbox.path / "report.xml"
    report.write_text(f"<testsuite>{''.join(CASES.get(case, case) for case in cases)}</testsuite>")
    script = f"""
        set -euo pipefail
        source "$0/scripts/lib/common.sh"
        source scripts/lib/stages.sh
        count() {{ /usr/bin/python3 scripts/lib/count_results.py {report}; }}
        counted_stage suite count {command} || true
        conclude"""
    process = sandbox.spawn(["bash", "-c", script, ROOT])
    assert process.wait() == int(" 0 failed" not in totals)
    assert process.stdout.splitlines()[-1] == totals


def test_the_benchmark_writes_its_reports(sandbox):
    options = ["--peers=", "--rounds=1", "--time=1ms", "--output", sandbox.path]
    command = ["/usr/bin/python3", "-m", "harness", "groups", "types", *options]
    path = f"{ROOT}/tests/bench:{ROOT}/tests"
    sandbox.spawn(command, {"PYTHONPATH": path, "DCD_BUILD": BUILD}).finish()
    groups, types = json.loads((sandbox.path / "results.json").read_text())["sections"]
    assert len(groups["figures"]) == len(types["comparisons"]) == 4
    labels = [shape.text for shape in ElementTree.parse(sandbox.path / "ratios.svg").iter()]
    for row in types["comparisons"]:
        ratio = row["others"]["float32"]["median_seconds"] / row["ours"]["median_seconds"]
        assert (row["ratio"], row["met"]) == (ratio, ratio >= row["target"])
        assert f"{ratio:.2f}" in labels
