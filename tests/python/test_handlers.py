"""Signal and exit handlers may call anything."""

import sys

import pytest
from launching import Checks, checks_of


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
    program = """if True:
        import atexit

        @atexit.register
        def report():
            count = numpy.ones(1)
            world.all_reduce(count, stream=world.stream).wait()
            print(count)

        import numpy, dcclient
        world = dcclient.Context().join()
    """
    assert node.launch([sys.executable, "-c", program], 2).finish() == ["[2.]\n"] * 2
