"""The Work of a call whose tensors were not plain."""

import threading
from collections.abc import Sequence
from datetime import timedelta
from typing import Any, TypeAlias

import torch
import torch.distributed as dist
from torch import Tensor
from torch.futures import Future

Copy: TypeAlias = tuple[Tensor, Tensor]
"""An output, and the plain tensor that stands in for it."""


def copy_back(copies: Sequence[Copy]) -> None:
    """Inference mode may write any tensor, whichever mode and thread made it."""
    with torch.inference_mode():
        for output, stand_in in copies:
            output.copy_(stand_in)


class CopyingWork(dist.Work):
    """Ends with its `works`. Whoever first learns of that makes the copies.

    On a GPU that is whoever first has a stream wait for them, and the copies go in that stream.
    Any other stream that waits then waits for the copies too.
    """

    def __init__(self, works: Sequence[Any], outputs: list[Tensor], copies: list[Copy]) -> None:
        super().__init__()
        self._works = works
        self._outputs = outputs
        self._copies = copies
        self._lock = threading.RLock()
        self._copied: tuple[torch.device, torch.cuda.Event] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        for work in self._works:
            work.wait(timeout)
        self._copy()
        if self._copied is not None:
            device, event = self._copied
            torch.cuda.current_stream(device).wait_event(event)
        return True

    def synchronize(self) -> None:
        self.wait()

    block_current_stream = synchronize

    def is_completed(self) -> bool:
        ended = all(work.is_completed() for work in self._works)
        if ended and self.is_success():
            self._copy()
        return ended

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        return next(filter(None, (work.exception() for work in self._works)), None)

    def result(self) -> list[Tensor]:
        return self._outputs

    def source_rank(self) -> int:
        rank: int = self._works[0].source_rank()
        return rank

    _source_rank = source_rank

    def get_future(self) -> Future[list[Tensor]]:
        # A group's operations end in order, so the last one's callback hardly waits.
        return self._works[-1].get_future().then(self._outcome)

    def get_future_result(self) -> Future[Any]:
        def copy_first(ended: Future[Any]) -> Any:
            if not any(output.is_cuda for output in self._outputs):  # this thread has no stream
                self.is_completed()
            return ended.value()

        return self._works[-1].get_future_result().then(copy_first)

    def _outcome(self, _ended: Future[Any]) -> list[Tensor]:
        self.wait()
        return self._outputs

    def _copy(self) -> None:
        with self._lock:
            copies = self._copies  # a signal handler's wait may come in and take them
            copy_back(copies)
            if copies and copies[0][0].is_cuda:
                stream = torch.cuda.current_stream(copies[0][0].device)
                for _, stand_in in copies:
                    stand_in.record_stream(stream)
                self._copied = stream.device, stream.record_event()
            self._copies = []
