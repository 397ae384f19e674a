"""PyTorch's flight recorder, on the releases that attach it to any Backend.

There PyTorch makes an entry for each call, and marks it as completed through the result future of
the call's Work. So every call has to give a Work, or it would look like a hang.
"""

import itertools
import os
import sys
from collections.abc import Sequence
from datetime import timedelta

import torch.distributed as dist
from torch._C import _distributed_c10d as c10d
from torch.distributed import distributed_c10d

import dcclient
from dcclient.torch._work import future_for_recorder

_DUMP_VARIABLES = ("TORCH_FR_DUMP_ON_TIMEOUT", "TORCH_NCCL_DUMP_ON_TIMEOUT")  # the first set counts
_YES = ("1", "y", "yes", "t", "true")

# PyTorch attaches its recorder to all such groups or, with TORCH_FR_BUFFER_SIZE=0, to none.
recorded_groups = getattr(distributed_c10d._world, "pg_flight_recorder_hooks", {})

_has_dumped = False


class Unawaited(dist.Work):
    """For a call whose caller has nothing to wait for."""

    def wait(self, timeout: timedelta | None = None) -> bool:
        return True

    def is_completed(self) -> bool:
        return True


class Issued(Unawaited):
    """A call without async_op. Its parts are what it has left in the current CUDA stream."""

    def __init__(self, parts: Sequence[dcclient.Work]) -> None:
        super().__init__()
        # A built-in, for the reason that Work.expect_recorder() gives.
        self.__dict__["get_future_result"] = itertools.repeat(future_for_recorder(parts)).__next__


ENDED = Issued(())
# An operation that joins a batch. With no result future, its entry says only that it was issued.
COLLECTED = Unawaited()


def dump_after_failure() -> None:
    """Writes the record to PyTorch's file for it, if the user has asked for that.

    A backend's abort hooks are meant for this. But Python would hold the GIL while it called one,
    and the hook waits for a thread that needs the GIL.
    """
    global _has_dumped
    asked = next(filter(None, map(os.environ.get, _DUMP_VARIABLES)), "")
    if _has_dumped or asked.lower() not in _YES or not recorded_groups:
        return
    _has_dumped = True  # later failures follow from the first
    try:
        dump = c10d._dump_fr_trace_file  # type: ignore[attr-defined, unused-ignore]
        dump(dist.get_rank(), backend="dc")
    except (AttributeError, RuntimeError, ValueError) as error:
        print(f"dcclient: cannot write the flight recorder's dump: {error}", file=sys.stderr)
