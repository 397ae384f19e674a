"""Asking `dcctl why`."""

from collections.abc import Callable
from typing import Any

import pytest

from support.build import DCD
from support.dcctl import Dcctl
from support.process import eventually

Json = dict[str, Any]
NO_TIMEOUT = 0  # so that only the search for cycles can end a deadlock


def await_why(dcctl: Dcctl, holds: Callable[[Json], object], *options: str) -> Json:
    answer: Json = {}

    def is_so() -> object:
        answer.update(dcctl.json("why", *options))
        return holds(answer)

    eventually(is_so, lambda: f"another answer than {answer}")
    return answer


def need_lone_threads() -> None:
    if b"__tsan_init" in DCD.read_bytes():
        pytest.skip("ThreadSanitizer gives each rank a second thread, so no such cycle is certain")


def activities(answer: Json) -> list[tuple[int, str]]:
    return [(s["rank"], s["activity"]) for wait in answer["waits"] for s in wait["suspects"]]
