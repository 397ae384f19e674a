"""Work in flight: who waits for it, and who lets go of its buffers."""

from __future__ import annotations

import contextlib
import functools
import operator
import os
import queue
import select
import threading
import traceback
from collections import OrderedDict
from collections.abc import Callable, Collection
from typing import TYPE_CHECKING

from dcclient._library import (
    FOREVER,
    NULL,
    Handle,
    check,
    create,
    failure,
    ffi,
    lib,
    raise_interruption,
    sized,
)
from dcclient._reentry import holds_no_handle
from dcclient.errors import Error, InvalidError

if TYPE_CHECKING:
    from dcclient._group import Group

_SWEEP_SECONDS = 0.2
# Posts end in any order, so each has to be asked. This many are at a sweep, and one at a new post,
# with a second if that one has ended.
_POSTS_PER_SWEEP = 256


class Work:
    """Operations that were submitted. Their arrays are kept alive until they end."""

    def __init__(
        self,
        tracker: Tracker | None = None,
        event: Handle = None,
        groups: Collection[Group] = (),
        keep: object = None,
    ) -> None:
        self._tracker = tracker
        self._event = event
        self._groups = groups
        self._keep = keep
        self._ended = tracker is None
        self._error: Error | None = None
        self._sender: Handle = None
        self._stream: Handle = None
        self._posted = False
        self._holds_a_stream = False
        self._callbacks: list[Callable[[Work], object]] = []
        if tracker is not None:
            self._recycle = functools.partial(tracker.spare_events.append, event)

    # Only then is it certain that no thread waits on the event. These are all built-ins, since a
    # signal handler may run in any Python code, and its exception would be lost in a finaliser.
    __del__ = property(operator.attrgetter("_recycle"))
    _recycle: Callable[[], object] = tuple  # which does nothing

    def done(self) -> bool:
        """Whether it has ended, well or badly. Does not block."""
        return self._settle(0)

    def wait(self, timeout: float | None = None) -> bool:
        """Blocks until it ends, and raises its failure. False if `timeout` seconds pass first."""
        ended = self._settle(timeout)
        if self._error is not None:
            raise self._error
        return ended

    def exception(self) -> Error | None:
        """Its failure, if it has failed. Does not block."""
        self.done()
        return self._error

    @property
    def source(self) -> int | None:
        """The rank that sent, once a receive from ANY_SOURCE has succeeded. Otherwise None."""
        if self._sender is None or self.exception() is not None or not self._ended:
            return None
        return int(self._sender[0])

    def cancel(self) -> None:
        """For posted work: withdraws its receives that no message has matched. Does not block.

        If there were any, wait() then raises CancelledError.
        """
        if not self._posted:
            raise InvalidError("only posted work can be cancelled, such as that of irecv()")
        if not self._ended:
            check(lib.dc_cancel(self._event))

    def add_done_callback(self, callback: Callable[[Work], object]) -> None:
        """Calls `callback(work)` once it has ended, on whichever thread notices that first."""
        self._call_when_done(callback, promptly=True)

    def _call_when_done(self, callback: Callable[[Work], object], *, promptly: bool) -> None:
        """Unless `promptly`, no thread wakes for its end, so a wait or a sweep has to notice."""
        if promptly and self._tracker is not None and not self._tracker.has_thread():
            self._settle(None)
        if self._tracker is None or self._ended:
            callback(self)
        else:
            self._tracker.watch(self, callback, promptly)
            self.done()

    def _settle(self, timeout: float | None) -> bool:
        if self._ended or self._tracker is None:
            return True
        if timeout is None or timeout > 0:
            status = lib.dc_event_wait(self._event, timeout or FOREVER, NULL)
            raise_interruption()
        else:
            status = lib.dc_event_query(self._event, NULL)
        if status == lib.DC_PENDING:
            return False
        self._tracker.end(self, self._failure(status) if status else None)
        return True

    def _failure(self, status: int) -> Error:
        outcome = sized("dc_outcome")
        lib.dc_event_query(self._event, outcome)
        return failure(status, outcome)


FINISHED = Work()


class Tracker:
    """A context's unfinished work, and a thread that notices its end when nobody waits for it.

    The thread wakes for each completion only while a callback is due. Otherwise it looks a few
    times a second, so that it does not compete for the GIL.

    It has no lock, since a signal handler may interrupt any line here and then wait for that
    thread. Each change is one operation of a built-in container, and end() may be repeated.
    """

    def __init__(self, context: Handle) -> None:
        self.spare_events: list[Handle] = []
        self._context = context
        self._pending: dict[Handle, OrderedDict[Work, None]] = {}  # by stream, in its order
        self._posts: OrderedDict[Work, None] = OrderedDict()  # the next to be asked first
        self._watched: set[Work] = set()
        self._needed: queue.SimpleQueue[None] = queue.SimpleQueue()
        self._stopping = False
        self._waiting_stream: Handle = None
        self._threads: list[threading.Thread] = []  # one, unless two first calls have raced

    def record(self, stream: Handle, groups: Collection[Group], keep: object) -> Work:
        """Work that ends when the stream gets this far."""
        work = self._create(groups, keep)
        check(lib.dc_event_record(work._event, stream))
        work._stream = stream
        self._pending.setdefault(stream, OrderedDict())[work] = None
        return work

    def post(self, call: Callable[[Handle], None], groups: Collection[Group], keep: object) -> Work:
        """Work that `call` posts with the event that it is given."""
        if self._posts and self._ask_post():
            self._ask_post()
        work = self._create(groups, keep)
        work._posted = True
        try:
            call(work._event)
        except Error:
            work._ended = True
            raise
        finally:
            # A signal's exception may come just after the call.
            if not work._ended:
                self._posts[work] = None
        return work

    def _create(self, groups: Collection[Group], keep: object) -> Work:
        try:
            event = self.spare_events.pop()
        except IndexError:
            event = create("dc_event", lib.dc_event_create, self._context)
        if not self._threads:
            # Python 3.12 starts none for an exit handler. Work that is waited for needs none.
            with contextlib.suppress(RuntimeError):
                self._start()
        return Work(self, event, groups, keep)

    def has_thread(self) -> bool:
        return bool(self._threads)

    def watch(self, work: Work, callback: Callable[[Work], object], promptly: bool) -> None:
        work._callbacks.append(callback)
        if promptly:
            self._watched.add(work)
            self._needed.put(None)
        if work._ended:  # meanwhile, perhaps without seeing the callback
            self.end(work, work._error)

    def end(self, work: Work, error: Error | None) -> None:
        work._error = work._error or error
        work._ended = True
        self._pending.get(work._stream, self._posts).pop(work, None)
        self._watched.discard(work)
        work._keep = None
        while work._callbacks:
            try:
                callback = work._callbacks.pop(0)
            except IndexError:
                return
            try:
                callback(work)
            except Exception:
                traceback.print_exc()

    def forget(self, stream: Handle) -> None:
        """For a stream that is closed, and whose work has ended."""
        self.sweep(stream)
        if not self._pending.get(stream):
            self._pending.pop(stream, None)

    def pending(self, group: Group | None = None) -> list[Work]:
        works = [work for each in list(self._pending.values()) for work in list(each)]
        return [work for work in works if group is None or group in work._groups]

    def posts(self, group: Group | None = None) -> list[Work]:
        """These are not among the pending, since nobody need ever wait for them."""
        return [work for work in list(self._posts) if group is None or group in work._groups]

    def wind_up(self, group: Group | None = None) -> list[Work]:
        """Cancels the posted receives, and gives all the work that has yet to end."""
        posts = self.posts(group)
        for work in posts:
            if not work._holds_a_stream:
                # Beside a rank of release 0.1.0 that is refused, and the receive is waited for.
                lib.dc_cancel(work._event)
        return self.pending(group) + posts

    def start_timeout(self, post: Work) -> None:
        """For a post on the host that only a callback waits for: a stream waits for it too."""
        if self._waiting_stream is None:
            self._waiting_stream = create("dc_stream", lib.dc_stream_create, self._context, NULL)
        check(lib.dc_stream_wait_event(self._context, self._waiting_stream, post._event))

    def _ask_post(self) -> bool:
        """Whether the post that was asked longest ago has ended."""
        if (work := _first(self._posts)) is None:
            return False
        with contextlib.suppress(KeyError):  # it has ended meanwhile
            self._posts.move_to_end(work)
        return work.done()

    def sweep(self, stream: Handle = None, *, any_ended: bool = True) -> None:
        """Notices what has ended among the posts, and on that stream or else on all."""
        for _ in range(min(len(self._posts), _POSTS_PER_SWEEP)):
            self._ask_post()
        for work in list(self._watched) if any_ended else ():
            if work._posted:
                work.done()
        for each in list(self._pending) if stream is None else [stream]:
            works = self._pending.get(each)
            while works and (oldest := _first(works)) is not None and oldest.done():
                works.pop(oldest, None)  # whoever has ended it may have been interrupted

    def stop(self) -> None:
        """Its thread ends soon. join() waits for that."""
        self._stopping = True
        self._needed.put(None)

    def join(self) -> None:
        for thread in self._threads:
            if thread is not threading.current_thread():
                thread.join()

    def _start(self) -> None:
        descriptor = ffi.new("int *")
        check(lib.dc_completion_fd(self._context, descriptor))
        thread = threading.Thread(
            target=self._run, args=(descriptor[0],), name="dcclient", daemon=True
        )
        thread.start()
        self._threads.append(thread)

    @holds_no_handle
    def _run(self, descriptor: int) -> None:
        completions = select.poll()
        completions.register(descriptor, select.POLLIN)
        while not self._stopping:
            any_ended = False
            is_idle = not self._watched
            with contextlib.suppress(queue.Empty):
                self._needed.get(is_idle, _SWEEP_SECONDS)
                while not self._needed.empty():
                    self._needed.get_nowait()
            if (
                not is_idle
                and self._watched
                and (any_ended := bool(completions.poll(_SWEEP_SECONDS * 1000)))
            ):
                with contextlib.suppress(BlockingIOError):
                    os.read(descriptor, 8)
            self.sweep(any_ended=any_ended)


def _first(works: OrderedDict[Work, None]) -> Work | None:
    while True:
        with contextlib.suppress(RuntimeError):  # it has changed between the two calls
            return next(iter(works), None)
