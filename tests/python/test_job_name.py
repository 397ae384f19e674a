"""The name of a PyTorch job, however Python was started. ranks/naming.py checks whole jobs."""

import re
import sys

import pytest

PROGRAM = """import multiprocessing, sys
from dcclient._job_name import new_job_name
sys.argv[0] = "rewritten"
if __name__ == "__main__" and "spawn" in sys.argv:
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        print(pool.apply(new_job_name))
elif __name__ == "__main__":
    print(new_job_name())
"""


@pytest.mark.parametrize(
    ("file", "command", "given", "expected"),
    [
        ("train.py", "train.py", None, "train"),
        ("train.py", "train.py spawn", "", "train"),
        ("gpt/train.py", "-m gpt.train", None, "gpt.train"),
        ("gpt/train.py", "-m gpt.train spawn", None, "gpt.train"),
        ("gpt/__main__.py", "-m gpt", None, "gpt"),
        ("gpt/__main__.py", "gpt", None, "gpt"),
        ("train.py", '-c "$(cat train.py)"', None, "python"),
        ("train.py", "- < train.py", None, "python"),
        ("-é $x\n\udcff.py", "./-*.py", None, "é__x__"),
        ("é" * 126 + ".py", "é*.py", None, "é" * 119),
        ("train.py", "train.py", "my run/7", "my run/7"),
        ("train.py", "train.py", "a\x1b\udcff" + "é" * 300, "a??" + "é" * 117),
    ],
    ids=lambda value: ascii(value)[1:-1][:20],
)
def test_the_name_in_front_of_the_id(sandbox, file, command, given, expected):
    path = sandbox.path / "project" / file
    path.parent.mkdir(parents=True)
    path.write_text(PROGRAM)
    script = f'cd "$0" && exec "$1" -B -X utf8 {command}'
    run = sandbox.spawn(
        ["sh", "-c", script, sandbox.path / "project", sys.executable], {"DC_JOB": given}
    )
    assert re.fullmatch(re.escape(expected) + "-[0-9a-f]{16}\n", run.finish())
