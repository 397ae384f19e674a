"""torch.distributed's Work, for the host and for CUDA."""

import functools
import itertools
import threading
import weakref
from collections.abc import Callable, Sequence
from datetime import timedelta
from typing import Any, Protocol, TypeAlias, TypeVar

import torch
import torch.distributed as dist
from torch._C._distributed_c10d import WorkResult  # type: ignore[attr-defined, unused-ignore]
from torch.futures import Future

import dcclient
from dcclient.torch._patches import _ddp_outputs
from dcclient.torch._reporting import _last_word

Explain: TypeAlias = Callable[[dcclient.Error], Exception]
"""Gives the exception that PyTorch's callers expect."""

_Value = TypeVar("_Value")

_NO_TIMEOUT = timedelta(0)
_this_thread = threading.local()


class Work(dist.Work):
    _result: Future[int] | None = None

    def __init__(
        self,
        parts: Sequence[dcclient.Work],
        outputs: list[torch.Tensor],
        explain: Explain,
        source: int | None = None,
    ) -> None:
        super().__init__()
        self._source = source
        self.parts = parts
        self._outputs = outputs
        self._explain = explain

    def is_completed(self) -> bool:
        return all(part.done() for part in self.parts)

    def is_success(self) -> bool:
        return self.exception() is None

    def exception(self) -> Exception | None:
        errors = (part.exception() for part in self.parts)
        return next((self._explain(error) for error in errors if error is not None), None)

    def result(self) -> list[torch.Tensor]:
        return self._outputs

    def source_rank(self) -> int:
        """Blocks until a receive from any source has ended."""
        if self._source == dcclient.ANY_SOURCE:
            self._block(None)
            self._source = self.parts[0].source
        if self._source is None:
            raise RuntimeError("only the work of a receive has a source rank")
        return self._source

    _source_rank = source_rank

    def get_future_result(self) -> Future[int]:
        """Its value is that of a WorkResult, once the work has ended, also on a GPU."""
        if self._result is None:
            self._result = self._future_of(functools.partial(_result_of, self.parts))
        return self._result

    def expect_recorder(self) -> None:
        """PyTorch's flight recorder asks for a result future before the caller gets the work.

        It drops any exception, even a signal handler's. So its answer must run no Python.
        """
        work: Any = weakref.proxy(self)  # a cycle would keep the outputs alive
        later = iter(lambda: Work.get_future_result(work), None)
        answers = itertools.chain([future_for_recorder(self.parts)], later)
        self.__dict__["get_future_result"] = answers.__next__

    def _future_of(self, outcome: Callable[[], _Value]) -> Future[_Value]:
        """It gets what `outcome` returns or raises, once the work has ended."""
        ended: Future[object] = Future()
        # Only a callback's exception fails a future in C++ too, where DDP reads it.
        future: Future[_Value] = ended.then(_last_word.READ_FUTURE)
        # A future's callback may wait for another future, as PowerSGD's does, on the very thread
        # that would resolve it.
        if getattr(_this_thread, "depth", 0):
            for part in self.parts:
                part._settle(None)
        for part in self.parts:
            if part._posted and not part.done():
                self._start_timeout(part)
        after(self.parts, functools.partial(_resolve, ended, outcome))
        return future

    def _start_timeout(self, post: dcclient.Work) -> None:
        """A post's time-out runs only while something waits for it."""
        if post._tracker is not None:
            post._tracker.start_timeout(post)

    def _block(self, timeout: timedelta | None) -> None:
        seconds = timeout.total_seconds() if timeout and timeout > _NO_TIMEOUT else None
        try:
            ended = all(part.wait(seconds) for part in self.parts)
        except dcclient.Error as error:
            raise self._explain(error) from error
        if not ended:
            raise dist.DistBackendError(
                f"the wait timed out after {seconds:g} s. The operation goes on; "
                "`dcctl why` shows whom it waits for"
            )


class HostWork(Work):
    """Waiting blocks the calling thread."""

    _future: Future[list[torch.Tensor]] | None = None

    def wait(self, timeout: timedelta | None = None) -> bool:
        self._block(timeout)
        return True

    def get_future(self) -> Future[list[torch.Tensor]]:
        if self._future is None:
            outputs = _ddp_outputs.for_future(self._outputs)
            self._future = self._future_of(functools.partial(self._outcome, outputs))
        return self._future

    def _outcome(self, outputs: list[torch.Tensor]) -> list[torch.Tensor]:
        self._block(None)
        return outputs


def _result_of(parts: Sequence[dcclient.Work]) -> int:
    error = next(filter(None, (part.exception() for part in parts)), None)
    if error is None:
        return WorkResult.SUCCESS.value
    timed_out = isinstance(error, dcclient.TimedOutError)
    return (WorkResult.TIMEOUT if timed_out else WorkResult.COMM_ERROR).value


def future_for_recorder(parts: Sequence[dcclient.Work]) -> Future[int]:
    """The recorder only looks on, so this starts no time-out and wakes no thread.

    A failure fails the future, since the recorder takes any value from Python for a success.
    """

    def outcome() -> int:
        for part in parts:
            part.wait()
        return WorkResult.SUCCESS.value

    ended: Future[object] = Future()
    future: Future[int] = ended.then(_last_word.READ_FUTURE)
    after(parts, functools.partial(_last_word.complete, ended, outcome), promptly=False)
    return future


def after(
    works: Sequence[dcclient.Work], action: Callable[[], None], *, promptly: bool = True
) -> None:
    """Calls `action` once all the works have ended."""
    if unfinished := [work for work in works if not work.done()]:
        unfinished[-1]._call_when_done(
            lambda _: after(unfinished, action, promptly=promptly), promptly=promptly
        )
    else:
        action()


def _resolve(future: Future[object], outcome: Callable[[], object]) -> None:
    _this_thread.depth = getattr(_this_thread, "depth", 0) + 1
    try:
        _last_word.complete(future, outcome)
    finally:
        _this_thread.depth -= 1


class _DeviceWork(Work):
    """Waiting holds back the current stream and not the host, unless it has a time-out."""

    def block_current_stream(self) -> None:
        self.synchronize()

    def wait(self, timeout: timedelta | None = None) -> bool:
        if timeout and timeout > _NO_TIMEOUT:
            self._block(timeout)
        self.synchronize()
        if (error := self.exception()) is not None:
            raise error
        return True

    def _future_on(self, stream: torch.cuda.Stream) -> Future[list[torch.Tensor]]:
        """It captures what the stream holds now."""
        future: Future[list[torch.Tensor]] = Future(devices=[stream.device])
        # Leaving the stream alone would select the current device, and so give it a context.
        with torch.cuda.device(stream.device), torch.cuda.stream(stream):
            future.set_result(self._outputs)
        return future


class CudaWork(_DeviceWork):
    def __init__(
        self,
        parts: Sequence[dcclient.Work],
        outputs: list[torch.Tensor],
        explain: Explain,
        stream: torch.cuda.Stream,
    ) -> None:
        super().__init__(parts, outputs, explain)
        self._device = stream.device
        self._event = stream.record_event()
        self._future = self._future_on(stream)

    def synchronize(self) -> None:
        torch.cuda.current_stream(self._device).wait_event(self._event)

    def get_future(self) -> Future[list[torch.Tensor]]:
        return self._future


class Holder(Protocol):
    """Makes a stream wait for posted work."""

    def hold_current_stream(self, post: dcclient.Work) -> None: ...

    def hold_spare_stream(self, post: dcclient.Work) -> torch.cuda.Stream: ...


class PostedCudaWork(_DeviceWork):
    """No stream waits for it, and so it does not time out, until one is asked to."""

    def __init__(
        self,
        post: dcclient.Work,
        outputs: list[torch.Tensor],
        explain: Explain,
        source: int | None,
        holder: Holder,
    ) -> None:
        super().__init__([post], outputs, explain, source)
        self._holder = holder

    def synchronize(self) -> None:
        self._holder.hold_current_stream(self.parts[0])

    def _start_timeout(self, post: dcclient.Work) -> None:
        self._holder.hold_spare_stream(post)

    def get_future(self) -> Future[list[torch.Tensor]]:
        return self._future_on(self._holder.hold_spare_stream(self.parts[0]))


def ended_work(outputs: list[torch.Tensor], explain: Explain) -> Work:
    """For outputs that are ready, or on a GPU will be when the current stream gets this far."""
    if outputs[0].is_cuda:
        return CudaWork([], outputs, explain, torch.cuda.current_stream(outputs[0].device))
    return HostWork([], outputs, explain)
