"""Ends the process when CUDA work fails, since later kernels would read undefined outputs."""

import atexit
import contextlib
import os
import sys
import threading
from collections.abc import Iterator

import dcclient
from dcclient.torch._work import Explain

_VARIABLE = "TORCH_NCCL_ASYNC_ERROR_HANDLING"
_PATROL_SECONDS = 0.1

_crashed = threading.Event()
_suspended = threading.Event()


class Watchdog:
    def __init__(self, explain: Explain) -> None:
        self._explain = explain
        # PyTorch's two modes that leave the process running.
        self.armed = os.environ.get(_VARIABLE) not in ("0", "2")
        self._patrol: threading.Thread | None = None
        self._stopped = threading.Event()

    def watch(self, work: dcclient.Work) -> None:
        if self.armed:
            work.add_done_callback(lambda ended: self._inspect(ended.exception()))

    def patrol(self, group: dcclient.Group) -> None:
        """The replay of a graph has no Work, so its failure shows only as the group's."""
        if self.armed and self._patrol is None:
            self._patrol = threading.Thread(
                target=self._poll, args=(group,), name="dcclient-watchdog", daemon=True
            )
            atexit.register(self.stop)
            self._patrol.start()

    def stop(self) -> None:
        """Ends the patrol, before its group is closed."""
        self._stopped.set()
        if self._patrol is not None:
            self._patrol.join()
            atexit.unregister(self.stop)

    def _poll(self, group: dcclient.Group) -> None:
        while not self._stopped.wait(_PATROL_SECONDS):
            self._inspect(group.failure())

    def _inspect(self, error: dcclient.Error | None) -> None:
        if error is None or not self.armed or _crashed.is_set() or _suspended.is_set():
            return
        try:
            with contextlib.suppress(OSError, ValueError):
                sys.stdout.flush()
            print(
                "dcclient: ending the process, since its GPU may compute on undefined data. "
                f"{_VARIABLE}=0 keeps it running.\n"
                f"dcclient: {self._explain(error)}",
                file=sys.stderr,
                flush=True,
            )
        finally:
            os.abort()


@contextlib.contextmanager
def suspended() -> Iterator[None]:
    """For a caller that looks for failures itself, before it relies on what the GPU computed."""
    _suspended.set()
    try:
        yield
    finally:
        _suspended.clear()


@atexit.register
def _note_a_crash() -> None:
    """The contexts are about to abort their work, which must not hide the uncaught exception."""
    if hasattr(sys, "last_value"):
        _crashed.set()
