"""Runs a program's check_* functions in order, on every rank. The first failure ends the rank."""

import contextlib
import os
import re

RANK = int(os.environ["RANK"])
SIZE = int(os.environ["WORLD_SIZE"])


def run_checks(namespace, *arguments):
    for name, check in list(namespace.items()):
        if name.startswith("check_"):
            check(*arguments)
            print("passed", name.removeprefix("check_"), flush=True)


@contextlib.contextmanager
def raises(kind, *patterns):
    """Yields a list that holds the exception afterwards."""
    caught = []
    try:
        yield caught
    except kind as error:
        for pattern in patterns:
            assert re.search(pattern, str(error)), f"no {pattern!r} in {error}"
        caught.append(error)
    else:
        raise AssertionError(f"{kind} was not raised")
