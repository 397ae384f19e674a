"""Signal handlers that call the backend and the package, on two ranks."""

import contextlib
import itertools
import os
import signal
import sys
import threading
import time
import weakref
from pathlib import Path

import dcclient
import dcclient.torch
import numpy
import torch
import torch.distributed as dist
from checking import RANK, SIZE, run_checks
from dcclient import _reentry
from torching import start

PACKAGE = str(Path(dcclient.__file__).parent)
start()
GLOO = dist.new_group(backend="gloo")


@contextlib.contextmanager
def signalled_while_waiting(handler):
    """Rank 0 gets the signal in the block's first wait, which rank 1 joins only after that."""
    if RANK == 1:
        dist.barrier(GLOO)
        yield
        return

    def handle(_number, frame):
        if frame.f_code.co_name != "interrupted":  # not yet asleep in the library
            signal.setitimer(signal.ITIMER_REAL, 0.01)
            return
        dist.barrier(GLOO)
        handler()

    signal.signal(signal.SIGALRM, handle)
    signal.setitimer(signal.ITIMER_REAL, 0.01)
    yield


WAITS = {
    "blocking": lambda x, group: dist.all_reduce(x, group=group),
    "work": lambda x, group: dist.all_reduce(x, group=group, async_op=True).wait(),
}


def check_a_handler_communicates_during_a_wait():
    def checkpoint():
        dist.all_reduce(saved := torch.full((count,), 100.0))
        dist.barrier()
        sums.append(saved.unique().tolist())

    for wait, count in itertools.product(WAITS.values(), (1, 1 << 18)):
        sums, x = [], torch.ones(count)
        with signalled_while_waiting(checkpoint):
            wait(x, None)
        if RANK == 1:
            checkpoint()
        assert x.unique().tolist() == [SIZE] and sums == [[100 * SIZE]]


def check_a_handler_destroys_the_group_of_a_wait():
    """The interrupted operation goes on, and the group is left once that has ended."""
    for wait in WAITS.values():
        group, x = dist.new_group(), torch.ones(4)
        with signalled_while_waiting(lambda group=group: dist.destroy_process_group(group)):
            wait(x, group)
        assert x.tolist() == [SIZE] * 4
        if RANK == 1:
            try:
                dist.barrier(group)
            except dist.DistBackendError as error:
                assert "left" in str(error), error
            else:
                raise AssertionError("rank 0 is still in the group")
            dist.destroy_process_group(group)
        dist.barrier()


def check_a_handler_closes_the_context_of_a_join():
    """The group that forms all the same is destroyed later, and needs the connection for that."""

    def close():
        context.close()
        _reentry.release(lambda: connected.append(connection() is not None))

    context, connected = dcclient.Context(), []
    connection = weakref.ref(context._connection)
    with signalled_while_waiting(close):
        try:
            context.join(name="closed meanwhile")
        except dcclient.InvalidError as error:
            assert RANK == 0 and "closed" in str(error)
        else:
            assert RANK == 1
    context.close()
    _reentry.finish()
    assert connected == ([True] if RANK == 0 else []) and connection() is None


def at_line(number, handler, action):
    """Runs the handler as a signal would, before that one of the package's lines.

    False if the action has fewer.
    """
    lines = itertools.count()
    ran = []

    def trace(frame, event, _argument):
        if not frame.f_code.co_filename.startswith(PACKAGE):
            return None
        if event == "line" and next(lines) == number:
            ran.append(handler())
        return trace

    sys.settrace(trace)
    try:
        action()
    finally:
        sys.settrace(None)
    return bool(ran)


def exercise(group):
    """Every way of waiting, on a group of one rank, so that the order of calls does not matter."""
    x, y, ended = numpy.arange(3.0), numpy.zeros(3), threading.Event()
    group.all_gather(x, y)
    group.all_reduce(y, stream=group.stream).add_done_callback(lambda _: ended.set())
    ended.wait()
    group.barrier(stream=group.stream).wait()
    assert y.tolist() == x.tolist()


def check_a_handler_communicates_between_any_two_lines():
    with dcclient.Context() as context:
        group, other = (context.join(f"alone{os.getpid()}", 0, 1, name=each) for each in "ab")
        for number in itertools.count(RANK, SIZE):
            if not at_line(
                number, lambda: (exercise(other), exercise(group)), lambda: exercise(group)
            ):
                break
        assert number > 200


def check_a_handler_closes_everything_between_any_two_lines():
    """What was interrupted either succeeds or is refused."""

    def life():
        with contextlib.suppress(dcclient.InvalidError):
            exercise(group)
            stream = context.create_stream()
            batch = stream.batch()
            group.barrier(stream=batch)
            batch.prepare().start().wait()
            stream.close()
        context.close()

    for number in itertools.count(RANK, SIZE):
        context = dcclient.Context()
        group = context.join(f"alone{os.getpid()}", 0, 1)
        if not at_line(number, context.close, life):
            break
        _reentry.finish()
    assert number > 200
    while any(each.name == "dcclient-reaper" for each in threading.enumerate()):
        time.sleep(0.01)


if __name__ == "__main__":
    run_checks(globals())
    dist.destroy_process_group()
