"""A process group's way to one device: its group there, and the streams that carry its work."""

import threading
from collections.abc import Callable, Hashable, Sequence

import torch

import dcclient
from dcclient import _operation
from dcclient._library import Handle, check
from dcclient._operation import Operation
from dcclient._views import View
from dcclient.torch._capture import sparing_captures
from dcclient.torch._repeats import Repeat
from dcclient.torch._watchdog import Watchdog
from dcclient.torch._work import CudaWork, Explain, HostWork, PostedCudaWork, Work

_POINT_TO_POINT = (_operation.SEND, _operation.RECV)


def is_message(operation: Operation) -> bool:
    return operation.kind in _POINT_TO_POINT


def are_plain(messages: Sequence[Operation]) -> bool:
    """Whether NCCL has such messages too. A kernel in a stream can carry those, but no post."""
    return all(each.tag == 0 and each.peer != dcclient.ANY_SOURCE for each in messages)


def _route(operation: Operation) -> Hashable:
    """A graph's messages may end in any order, so each peer, direction and tag has a stream."""
    return (operation.kind, operation.peer, operation.tag) if is_message(operation) else None


def _named_source(operations: Sequence[Operation]) -> int | None:
    return operations[0].peer if operations[0].kind is _operation.RECV else None


def _is_stream_ordered(view: View) -> bool:
    """Whether PyTorch's CUDA allocator owns the memory, and so reuses it in stream order.

    Memory that PyTorch only wraps, as from empty() or DLPack, is what it cannot resize. There
    record_stream() does nothing, or fails an assertion under backend:cudaMallocAsync.
    """
    return bool(view.owner.is_cuda and view.owner.untyped_storage().resizable())


class HostCommunicator:
    def __init__(self, group: dcclient.Group, explain: Explain) -> None:
        self.group = group
        self._explain = explain
        self._own_stream: dcclient.Stream | None = None
        self._stream_lock = threading.RLock()
        self._last_collective: dcclient.Work | None = None
        self.repeats: dict[Hashable, Repeat] = {}

    def run(self, operations: Sequence[Operation]) -> Sequence[dcclient.Work]:
        """Gives the work that is still going on, which on the host is none."""
        self._finish(self._stream_for_blocking()._submit(operations))
        return ()

    def start(self, operations: Sequence[Operation], outputs: list[torch.Tensor]) -> Work:
        parts: tuple[dcclient.Work, ...] = ()
        if messages := [each for each in operations if is_message(each)]:
            parts += (self.group.context.null_stream._post(messages),)
        if len(messages) < len(operations):
            collectives = [each for each in operations if not is_message(each)]
            self._last_collective = self._stream()._submit(collectives)
            parts += (self._last_collective,)
        return HostWork(parts, outputs, self._explain, _named_source(operations))

    start_batch = start

    def call(self, function: Callable[[Handle], int], keep: object) -> None:
        self._finish(self._stream_for_blocking()._run(function, [self.group], keep))

    def close(self) -> None:
        self.group.close()
        if self._own_stream is not None:
            self._own_stream.close()

    def runs_on_caller(self) -> bool:
        """The calling thread is fastest, but it stops for the GIL whenever it looks for signals.

        Some CUDA calls keep the GIL while they wait for the GPU, which may wait for a rank that is
        in this very operation. A dedicated stream goes on regardless.
        """
        earlier = self._last_collective
        return (earlier is None or earlier.done()) and not torch.cuda.is_initialized()

    def _stream_for_blocking(self) -> dcclient.Stream:
        return self.group.context.null_stream if self.runs_on_caller() else self._stream()

    def _finish(self, work: dcclient.Work) -> None:
        """As on the calling thread, a signal's exception aborts the group."""
        try:
            work.wait()
        except BaseException:
            if not work.done():
                self.group.abort("its call was interrupted")
                work._settle(None)
            raise

    def _stream(self) -> dcclient.Stream:
        with self._stream_lock:
            if self._own_stream is None:
                self._own_stream = self.group.context.create_stream()
            return self._own_stream


class CudaCommunicator:
    """As NCCL: a call without async_op goes on the current stream, and one with it beside that."""

    def __init__(self, group: dcclient.Group, explain: Explain, watchdog: Watchdog) -> None:
        self.group = group
        self._explain = explain
        self._watchdog = watchdog
        self._device = torch.device("cuda", group.context.device)
        self._side_streams: dict[Hashable, torch.cuda.Stream] = {}
        self._adopted: dict[int, dcclient.Stream] = {}
        self._future_streams: dict[dcclient.Stream, dcclient.Work] = {}  # to what each waits for
        self._last_collective: dcclient.Work | None = None

    def run(self, operations: Sequence[Operation]) -> Sequence[dcclient.Work]:
        if is_message(operations[0]):  # it has no place among the collectives
            return self._enqueue(operations, torch.cuda.current_stream(self._device))
        return self._enqueue(operations, self._current_stream_in_turn())

    def start(self, operations: Sequence[Operation], outputs: list[torch.Tensor]) -> Work:
        capturing = torch.cuda.is_current_stream_capturing()
        if not capturing and all(map(is_message, operations)):
            post = self._adopt(torch.cuda.current_stream(self._device))._post(operations)
            return PostedCudaWork(post, outputs, self._explain, _named_source(operations), self)
        return self._start_beside(operations, outputs)

    def start_batch(self, operations: Sequence[Operation], outputs: list[torch.Tensor]) -> Work:
        start = self._start_beside if are_plain(operations) else self.start
        return start(operations, outputs)

    def _start_beside(self, operations: Sequence[Operation], outputs: list[torch.Tensor]) -> Work:
        # A batch stays whole: many streams that wait at once stall the device's others.
        route = _route(operations[0]) if len(operations) == 1 else None
        if route not in self._side_streams:
            self._side_streams[route] = torch.cuda.Stream(self._device)
        stream = self._side_streams[route]
        stream.wait_stream(torch.cuda.current_stream(self._device))
        parts = self._enqueue(operations, stream)
        if parts and route is None:
            (self._last_collective,) = parts
        for operation in operations:
            for view in operation.views:
                if _is_stream_ordered(view):
                    view.owner.record_stream(stream)
        return CudaWork(parts, outputs, self._explain, stream)

    def call(self, function: Callable[[Handle], int], keep: object) -> None:
        stream = self._adopt(self._current_stream_in_turn())
        if torch.cuda.is_current_stream_capturing():
            self._watchdog.patrol(self.group)
            check(function(stream._open()))
        else:
            self._watchdog.watch(stream._run(function, [self.group], keep))

    def synchronize(self) -> None:
        """Blocks until the current stream and this communicator's work have ended."""
        with sparing_captures():
            torch.cuda.current_stream(self._device).synchronize()
        for work in self.group.context._tracker.pending(self.group):
            work.wait()

    def close(self) -> None:
        self._watchdog.stop()
        self.group.close()
        for stream in (*self._adopted.values(), *self._future_streams):
            stream.close()

    def hold_current_stream(self, post: dcclient.Work) -> None:
        self._hold(self._adopt(torch.cuda.current_stream(self._device)), post)

    def hold_spare_stream(self, post: dcclient.Work) -> torch.cuda.Stream:
        """Not one of PyTorch's, which come from a small pool and so are shared with other work."""
        idle = (stream for stream, held in self._future_streams.items() if held.done())
        stream = next(idle, None) or self.group.context.create_stream()
        self._future_streams[stream] = post
        self._hold(stream, post)
        return torch.cuda.ExternalStream(stream.native, self._device)

    def _hold(self, stream: dcclient.Stream, post: dcclient.Work) -> None:
        """Kernels may read its tensors from here on, so its failure is no longer its own affair."""
        if (error := post.exception()) is not None:
            raise self._explain(error)
        stream.wait(post)
        self._watchdog.watch(post)

    def _current_stream_in_turn(self) -> torch.cuda.Stream:
        """Behind the group's earlier collectives. A graph cannot wait for work from outside it."""
        stream, earlier = torch.cuda.current_stream(self._device), self._last_collective
        if earlier and not earlier.done() and not torch.cuda.is_current_stream_capturing():
            stream.wait_stream(self._side_streams[None])
        return stream

    def _enqueue(
        self, operations: Sequence[Operation], stream: torch.cuda.Stream
    ) -> list[dcclient.Work]:
        adopted = self._adopt(stream)
        if torch.cuda.is_current_stream_capturing():
            adopted._enqueue(operations)
            self._watchdog.patrol(self.group)
            return []
        # Holding stream-ordered memory until the host sees the end would only raise the peak.
        keep = [view for each in operations for view in each.views if not _is_stream_ordered(view)]
        work = adopted._run(
            lambda handle: _operation.submit(operations, handle), [self.group], keep
        )
        self._watchdog.watch(work)
        return [work]

    def _adopt(self, stream: torch.cuda.Stream) -> dcclient.Stream:
        context, native = self.group.context, stream.cuda_stream
        if native not in self._adopted:
            self._adopted[native] = context.adopt_stream(native) if native else context.null_stream
        return self._adopted[native]
