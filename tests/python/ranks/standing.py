"""Ranks that stay away from a barrier in various ways, for test_stacks.py.

A line that a test looks for ends with a comment that names it.
"""

import ctypes
import os
import queue
import sys
import threading
import time

import dcclient
import numpy


def load_batch():
    queue.Queue().get()  # load_batch


def compute():
    while True: pass  # compute  # noqa: E701  # fmt: skip


def hold_the_gil():
    ctypes.PyDLL(None).pause()


def recurse(depth=500):
    if depth:
        recurse(depth - 1)  # recurse
    time.sleep(3600)  # bottom


def under_a_hostile_name():
    exec(compile("time.sleep(3600)", 'a\n\x1b[31m"\udc80.py', "exec"))


def wait_in_another_thread():
    """The main thread only looks on, and a callback has started the package's own thread."""
    world.irecv(numpy.zeros(1), 1).add_done_callback(lambda _: None)
    thread = threading.Thread(target=receive, name="receiver")
    thread.start()
    thread.join()


def receive():
    world.recv(numpy.zeros(1), 1, tag=7)  # receive


def fork_and_load():
    """The child leaves through the exit handlers, after a context of its own."""
    if (child := os.fork()) == 0:
        dcclient.Context()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    dcclient.Context().close()
    load_batch()


def time_out():
    sys.stdin.readline()  # time_out
    world.set_timeout(0.2)
    try:
        world.barrier()
    except dcclient.TimedOutError as error:
        print(error, flush=True)


world = dcclient.Context().join()
print("at ready", flush=True)
globals()[sys.argv[1 + world.rank]]()  # module
