"""Errors name the script's line, and a script that dies of one ends its output with it."""

import json
import re

import pytest
from launching import PLACEMENTS, RANKS, Checks, checks_of, launch


@pytest.fixture(scope="module", params=PLACEMENTS)
def sites(request):
    checks = Checks("sites.py", request.param, 2)
    yield checks
    checks.close()


@pytest.mark.parametrize("check", [*checks_of("sites.py"), "exit"])
def test_sites(sites, check):
    sites.expect(check)


def at(mark):
    lines = (RANKS / "dying.py").read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if line.endswith(f"# here: {mark}"))
    return f"at dying.py:{number} with "


def test_the_last_line_of_a_dying_script_names_both_ranks_lines(node):
    astray = [at("backward"), at("stray") + "[5]"]
    expected = {
        "plain": [at("plain") + "[2, 3]", at("plain") + "[2, 4]", '"loss"'],
        "waited": [at("waited") + "[2, 3]", at("waited") + "[2, 4]"],
        "ddp": [*astray, '"gradients"'],
        "ddp_with_a_hook": astray,
        "ddp_with_a_clean_up": astray,
        "ddp_whose_launcher_prints": astray,
        "fsdp": astray,
        "on_a_thread_of_its_own": ["at torch/"],
        "on_a_thread_of_autograd": [at("elsewhere") + "[3]", at("elsewhere") + "[4]"],
    }
    for rank, output in enumerate(launch(node, "dying.py", 2).finish()):
        deaths = {name: rest for name, *rest in map(json.loads, output.splitlines())}
        assert deaths.keys() == expected.keys()
        for name, (code, screen) in deaths.items():
            last = screen.splitlines()[-1]
            assert code == 1 and re.search(r"DistBackendError: .* the ranks disagree", last), screen
            # Rank 1 strays outside the label.
            parts = [part for part in expected[name] if rank == 0 or part != '"gradients"']
            assert all(part in last for part in parts), screen
            assert screen.count("Traceback") == 1 or "launcher" in name, screen
