"""Where operations go: a stream, or a batch or a request on its way to one."""

from __future__ import annotations

import functools
import threading
import weakref
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING

from dcclient._library import (
    NULL,
    Handle,
    check,
    create,
    failure,
    ffi,
    lib,
    raise_interruption,
)
from dcclient._operation import Operation, post, prepare, submit
from dcclient._reentry import release
from dcclient._refusals import announcing
from dcclient._work import FINISHED, Work
from dcclient.errors import Error, InvalidError

if TYPE_CHECKING:
    from dcclient._context import Context
    from dcclient._group import Group
    from dcclient._memory import Connection


class Stream:
    """Runs its work in order. A host context's null stream is the calling thread, so it blocks."""

    def __init__(self, context: Context, handle: Handle) -> None:
        self.context = context
        self._handle = handle
        self._blocks = context.device is None and handle == NULL
        self._closed = False
        # An event carries the failures since the previous one, so a submit and its event are one.
        self._lock = threading.RLock()
        self._unrecorded: list[object] = []

    @property
    def native(self) -> int:
        """The cudaStream_t behind a stream of a CUDA context."""
        stream = create("void", lib.dc_stream_native, self.context._handle, self._open())
        return int(ffi.cast("uintptr_t", stream))

    def record(self) -> Work:
        """Work that ends when the stream gets this far."""
        return self._run(lambda _stream: 0, (), None)

    def wait(self, other: Stream | Work) -> None:
        """Later work on this stream waits for that work, or for what that stream holds now."""
        context = self.context._handle
        if isinstance(other, Stream):
            check(lib.dc_stream_wait_stream(context, self._open(), other._open()))
        elif not other.done():
            other._holds_a_stream = True
            check(lib.dc_stream_wait_event(context, self._open(), other._event))

    def synchronize(self) -> None:
        """Blocks until the stream is empty, and raises its first failure since the last time."""
        check(lib.dc_stream_sync(self.context._handle, self._open()))
        self.context._tracker.sweep(self._handle)

    def batch(self) -> Batch:
        return Batch(self)

    def close(self) -> None:
        """Waits for its work, then frees a stream that create_stream() or adopt_stream() gave."""
        if self in self.context._streams:
            self.record()._settle(None)
            try:
                self.context._streams.remove(self)
            except KeyError:
                return  # a signal handler has closed it meanwhile
            self._retire()
            # Its failures have gone to their Work objects.
            release(functools.partial(lib.dc_stream_destroy, self.context._handle, self._handle))

    def _retire(self) -> None:
        self._closed = True
        self.context._tracker.forget(self._handle)

    def _open(self) -> Handle:
        if self._closed or not self.context._handle:
            raise InvalidError("the stream is closed")
        return self._handle

    def _submit(self, operations: Sequence[Operation]) -> Work:
        if self._blocks:
            self._enqueue(operations)
            return _naming_sender(FINISHED, operations)
        groups = {operation.group for operation in operations}
        work = self._run(lambda stream: submit(operations, stream), groups, operations)
        return _naming_sender(work, operations)

    def _post(self, operations: Sequence[Operation]) -> Work:
        # Tuples and no Operation, since the garbage collector visits all that each post retains.
        stream, groups = self._open(), tuple({operation.group for operation in operations})
        keep = tuple([each for operation in operations for each in operation.memory()])

        def call(event: Handle) -> None:
            if status := post(operations, stream, event):
                raise refusal(status, groups)

        return _naming_sender(self.context._tracker.post(call, groups, keep), operations)

    def _enqueue(self, operations: Sequence[Operation]) -> None:
        """Submits without an event. Keeping the arrays alive is up to the caller."""
        if status := submit(operations, self._open()):
            raise refusal(status, [operation.group for operation in operations])

    def _run(self, call: Callable[[Handle], int], groups: Collection[Group], keep: object) -> Work:
        """Makes a library call that takes this stream, and holds `keep` until its work ends."""
        stream = self._open()
        if self._blocks:
            if status := call(stream):
                raise refusal(status, groups)
            return FINISHED
        with self._lock:
            # Held from before the call, since a signal's exception can come at any point after it.
            self._unrecorded.append(keep)
            if status := call(stream):
                del self._unrecorded[-1:]  # unless a signal handler's call has taken it
                raise refusal(status, groups)
            work = self.context._tracker.record(stream, groups, self._unrecorded)
            self._unrecorded = []
        return work


class Batch:
    """Operations that start together. Give it as their `stream`, then submit or prepare it."""

    def __init__(self, stream: Stream) -> None:
        self._stream = stream
        self._operations: list[Operation] = []

    def submit(self) -> Work:
        """Submits all that it has collected, or none if one is refused, and is empty again."""
        return self._start(self._stream._submit)

    def post(self) -> Work:
        """As submit(), but posted: see Group.irecv()."""
        return self._start(self._stream._post)

    def _start(self, start: Callable[[Sequence[Operation]], Work]) -> Work:
        operations, self._operations = self._operations, []
        if not operations:
            return FINISHED
        first = operations[0]
        with announcing(first.group, None, first.kind, first.peer):
            return start(operations)

    def prepare(self) -> Request:
        """Checks all that it has collected for any number of starts, and is empty again."""
        operations, self._operations = self._operations, []
        return Request(self._stream, operations)

    def _submit(self, operations: Sequence[Operation]) -> Work:
        self._operations += operations
        return _BATCHED

    def _post(self, _operations: Sequence[Operation]) -> Work:
        raise InvalidError("a batch takes send and recv, and Batch.post() then posts them all")

    def _run(self, *_arguments: object) -> Work:
        raise InvalidError("a batch takes only collectives, send and recv; give this call a stream")


class Request:
    """Operations that were checked once, on arrays that it keeps alive. Batch.prepare() makes one.

    The other ranks need not use one.
    """

    def __init__(self, stream: Stream, operations: list[Operation]) -> None:
        self._stream = stream
        self._operations = operations
        self._groups = {operation.group for operation in operations}
        self._receives_from_any = [each for each in operations if each.sender is not None]
        # A record that names a group from before its close() must not reach the library.
        if any(not group._handle for group in self._groups):
            raise InvalidError("the group is closed")
        self._handle = prepare(operations)
        context = operations[0].group.context if operations else stream.context
        self._free = weakref.finalize(self, _free_request, context._connection, self._handle)
        self._free.atexit = False

    def start(self, stream: Stream | None = None) -> Work:
        """Runs them on what the arrays then hold, by default on the stream of their batch.

        While one start is running, another may only follow it on the same stream.
        """
        if not self._free.alive:
            raise InvalidError("the request is closed")
        work = (stream or self._stream)._run(self._start, self._groups, self._operations)
        return _naming_sender(work, self._receives_from_any)

    def close(self) -> None:
        """Frees it now, rather than with its last reference. Work that has started goes on."""
        self._free()
        self._operations = self._receives_from_any = []

    def _start(self, stream: Handle) -> int:
        status: int = lib.dc_start(self._handle, stream)
        return status


def _naming_sender(work: Work, operations: Sequence[Operation]) -> Work:
    for operation in operations:
        if operation.sender is not None:
            work = Work() if work is FINISHED else work
            work._sender = operation.sender
            break
    return work


def _free_request(connection: Connection | None, handle: Handle) -> None:
    """Holds the connection so that it outlives the request."""
    release(lambda: (lib.dc_request_free(handle), connection))


class _Batched(Work):
    def _settle(self, timeout: float | None) -> bool:
        raise InvalidError("an operation in a batch has no work of its own; use Batch.submit()'s")

    def add_done_callback(self, callback: Callable[[Work], object]) -> None:
        self._settle(0)


_BATCHED = _Batched()


def refusal(status: int, groups: Collection[Group]) -> Error:
    """The exception for a call on these groups that has just failed."""
    raise_interruption()
    error = failure(status)
    error._announced = True
    for group in groups:
        cause = group.failure() if group._handle else None
        if cause is not None and cause.status == error.status:
            error.rank, error.sequence = cause.rank, cause.sequence
            break
    return error
