"""Lets a script that dies of a failure end its output with the sentence that explains it.

An exception that passes through a future, as in DDP's backward(), comes back as a RuntimeError with
its text. If it was raised in a Python frame, pybind11 adds the whole stack to the end of that text.
"""

import re
import sys
from collections.abc import Callable
from types import TracebackType
from typing import Any

import torch
import torch.distributed as dist
from torch.futures import Future

import dcclient

READ_FUTURE: Callable[..., Any] = torch._C.Future.value
"""As a callback, it passes on what complete() gave the future, and has no Python frame."""

_UP_TO_THE_STACKS = re.compile(r'(.*DistBackendError: .*group ".*)\n\nAt:\n')


def complete(future: Future[object], outcome: Callable[[], object]) -> None:
    """Gives the future what `outcome` returns or raises. That may be called twice."""
    try:
        value = outcome()
    except Exception as error:
        # As set_exception(), but a closed generator raises what it is thrown without a frame.
        closed = (each for each in range(0))
        closed.close()
        future._set_unwrap_func(closed.throw)
        value = error.with_traceback(None)
    except BaseException:  # such as Ctrl-C, which is meant for this thread and not for the future
        complete(future, outcome)
        raise
    future.set_result(value)


def install() -> None:
    print_exception = sys.excepthook

    def hook(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
        _shorten(error)
        print_exception(kind, error, trace)

    sys.excepthook = hook


def _shorten(error: BaseException) -> None:
    # Callbacks that are not ours, such as DDP's communication hooks, do have frames.
    if type(error) is RuntimeError and (found := _UP_TO_THE_STACKS.match(str(error))):
        error.args = (found[1],)
    elif isinstance(error, dist.DistBackendError) and isinstance(error.__cause__, dcclient.Error):
        # Its traceback would only say the same again.
        error.__cause__ = None
