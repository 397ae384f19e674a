"""Signal and exit handlers may call anything."""

import sys

import pytest
from launching import QUIET, RANKS, Checks, checks_of


@pytest.fixture(scope="module")
def handlers():
    # Freed memory is overwritten, so that using a destroyed handle crashes.
    checks = Checks("handlers.py", 1, 2, env={"MALLOC_PERTURB_": 165})
    yield checks
    checks.close()


@pytest.mark.parametrize("check", [*checks_of("handlers.py"), "exit"])
def test_signal_handlers(handlers, check):
    handlers.expect(check)


def test_an_exit_handler_from_before_the_import_still_communicates(node):
    """Also where no thread starts any more, as on Python 3.12."""
    program = """if True:
        import atexit, threading
        from unittest import mock

        @atexit.register
        def report():
            threading.Thread.start = mock.Mock(side_effect=RuntimeError)
            count, ended = numpy.ones(1), threading.Event()
            world.all_reduce(count, stream=world.stream).add_done_callback(lambda _: ended.set())
            ended.wait()
            late = dcclient.Context().join(name="late")
            late.all_reduce(count, stream=late.stream).wait()
            print(count)

        import numpy, dcclient
        world = dcclient.Context().join()
    """
    assert node.launch([sys.executable, "-c", program], 2).finish() == ["[4.]\n"] * 2


def test_an_exit_handler_from_before_pytorchs_import_takes_any_tensor(node):
    program = """if True:
        import atexit

        @atexit.register
        def report():
            torch.distributed.all_reduce(x := torch.ones(1)._neg_view())
            print(x.tolist())

        import torch, dcclient.torch, torching
        torching.start()
    """
    env = {**QUIET, "PYTHONPATH": RANKS, "STORE": node.folder / "store"}
    assert node.launch([sys.executable, "-c", program], 2, env=env).finish() == ["[-2.0]\n"] * 2
