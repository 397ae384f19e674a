"""Destroys the library's handles, but never under a call that is still using them.

Python runs a signal handler between any two of its instructions, and while a call of the library
sleeps. If the handler closes something, the interrupted call may hold its handle, and cannot end
before the handler has. So the object is closed at once, and its handle is destroyed afterwards.
"""

import collections
import contextlib
import os
import sys
import threading
import time
from collections.abc import Callable
from types import CodeType, FrameType
from typing import Any, NamedTuple, TypeVar

from dcclient._sites import is_plumbing, package
from dcclient._threads import outwards, stacks

_Function = TypeVar("_Function", bound=Callable[..., Any])

_POLL_SECONDS = 0.01


class _Deferred(NamedTuple):
    destroy: Callable[[], object]
    thread: int
    interrupted: FrameType | None


_holding_nothing: set[CodeType] = set()
_deferred: collections.deque[_Deferred] = collections.deque()
_reaping = threading.Lock()


def holds_no_handle(function: _Function) -> _Function:
    """Marks a function of ours that runs the program's code for long, and is not waited for."""
    _holding_nothing.add(function.__code__)
    return function


def release(destroy: Callable[[], object]) -> None:
    """Calls it now if that is safe, and otherwise on another thread. The order is kept."""
    interrupted = _interrupted_call()
    if interrupted is None and not _deferred:
        destroy()
        return
    _deferred.append(_Deferred(destroy, threading.get_ident(), interrupted))
    if not _reaping.locked():
        with contextlib.suppress(RuntimeError):  # no thread starts, so it is left to the exit
            threading.Thread(target=finish, name="dcclient-reaper", daemon=True).start()


def finish() -> None:
    """Returns once all that was put off has been destroyed."""
    while _deferred:
        with _reaping:
            # Among them may be a context's connection, which has to outlast a group that the
            # interrupted call went on to make.
            destroyed = []
            while _deferred:
                first = _deferred[0]
                while first.interrupted in stacks().get(first.thread, []):
                    time.sleep(_POLL_SECONDS)
                try:
                    first.destroy()
                finally:
                    destroyed.append(_deferred.popleft())


def _interrupted_call() -> FrameType | None:
    """The outermost frame of ours that has the program's code running within it."""
    outermost, is_outside = None, False
    for frame in outwards(sys._getframe()):
        if not is_plumbing(frame):
            is_outside = True
        elif is_outside and package(frame) == "dcclient" and frame.f_code not in _holding_nothing:
            outermost = frame
    return outermost


def _forget() -> None:
    global _reaping
    _deferred.clear()
    _reaping = threading.Lock()


os.register_at_fork(after_in_child=_forget)
