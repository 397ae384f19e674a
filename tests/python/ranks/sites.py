"""The line, the shapes and the label of each kind of call, as a mismatch of two ranks has them."""

import asyncio
import contextlib
import re
import sys
import threading

import dcclient
import numpy as np
from checking import RANK, SIZE, raises, run_checks
from dcclient import _sites


def fresh(world):
    return world.subgroup(range(SIZE))


def next_line():
    return f"sites.py:{sys._getframe(1).f_lineno + 1}"


def placed(rank, line, shapes=None):
    ending = f" with {re.escape(shapes)}" if shapes else ""
    return rf"rank {rank}( called it)? at {line}{ending}(, and|$)"


def against_a_barrier(world, call, shapes):
    """Rank 0 makes the call, which is a lambda."""
    group = fresh(world)
    line = f"sites.py:{call.__code__.co_firstlineno}"
    with raises(dcclient.MismatchError, placed(0, line, shapes)):
        group.barrier() if RANK else call(group)


def check_both_lines_and_shapes(world):
    group, line = fresh(world), next_line()
    calls = [lambda: group.all_reduce(np.ones((2, 3))), lambda: group.all_reduce(np.ones(7))]
    with raises(dcclient.MismatchError, placed(0, line, "[2, 3]"), placed(1, line, "[7]")):
        calls[RANK]()


def check_each_kind_of_call(world):
    one, rows, out = np.ones(()), np.ones((2, 3)), np.ones((4, 3))
    counts, more = np.ones(2, "int64"), np.ones(2, "int64")
    blocks = [np.ones((2, 3)), np.ones((2, 3))]
    against_a_barrier(world, lambda g: g.all_reduce(one), "[]")
    against_a_barrier(world, lambda g: g.all_gather(rows, blocks), "[2, 3] -> 2 x [2, 3]")
    against_a_barrier(world, lambda g: g.all_gather_v(one, [one, rows]), "[] -> [], [2, 3]")
    against_a_barrier(world, lambda g: g.split(0), None)
    against_a_barrier(world, lambda g: g.exchange_counts(counts, more), "[2]")
    against_a_barrier(world, lambda g: g.dispatch(rows, out, counts, more), "[2, 3] -> [4, 3]")
    against_a_barrier(world, lambda g: g.combine(out, rows, counts, more), "[4, 3] -> [2, 3]")

    def over(group, placements):
        return dcclient.Layout(dcclient.Mesh(group, (2,)), (4, 3), placements)

    against_a_barrier(world, lambda g: over(g, "S0").gather(rows, out), "[2, 3]")


def check_a_redistribution(world):
    mesh = dcclient.Mesh(fresh(world), (2,))
    rows = 4 + 2 * RANK
    old, new = (dcclient.Layout(mesh, (rows, 3), placements) for placements in ("S0", "R"))
    with raises(dcclient.MismatchError, '"weights"') as caught, dcclient.label("weights"):
        line = next_line()
        dcclient.redistribute(np.ones((rows // 2, 3)), old, np.ones((rows, 3)), new)
    assert re.search(placed(0, line, "[2, 3] -> [4, 3]"), str(caught[0]))
    assert re.search(placed(1, line, "[3, 3] -> [6, 3]"), str(caught[0]))


def check_a_batch_keeps_the_lines_that_filled_it(world):
    group = fresh(world)
    batch = world.context.null_stream.batch()
    line = next_line()
    group.all_reduce(np.ones(1 + RANK), stream=batch)
    request = batch.prepare()
    with raises(dcclient.MismatchError, placed(0, line, "[1]"), placed(1, line, "[2]")):
        request.start()


def check_a_refusal(world):
    group = fresh(world)
    with raises(TypeError if RANK else dcclient.MismatchError) as caught:
        line = next_line()
        group.all_reduce("text" if RANK else np.ones(1))
    assert RANK or re.search(placed(1, line), str(caught[0]))
    world.barrier()


def check_the_standard_library_is_passed_over(world):
    group = fresh(world)
    with raises(dcclient.MismatchError) as caught:
        stack = contextlib.ExitStack()
        stack.callback(group.all_reduce, np.ones(1 + RANK))
        line = next_line()
        stack.close()
    assert re.search(placed(0, line, "[1]"), str(caught[0]))


def check_labels_nest_and_end(world):
    def failure():
        with raises(dcclient.MismatchError) as caught:
            fresh(world).all_reduce(np.ones(1 + RANK))
        return str(caught[0])

    with dcclient.label("step"):
        with dcclient.label("lo\nss \udc80"):
            assert failure().startswith('all_reduce "lo?ss ?" (operation 0)')
        assert failure().startswith('all_reduce "step" (operation 0)')
    assert failure().startswith("all_reduce (operation 0)")
    with raises(dcclient.InvalidError, "null character"), dcclient.label("a\0"):
        pass
    with raises(TypeError, "a label is a str"), dcclient.label(3):
        pass


def check_a_label_stays_with_its_thread_and_its_task(_world):
    async def labelled(text):
        with dcclient.label(text):
            await asyncio.sleep(0)
            return _sites.here().label

    async def both():
        return await asyncio.gather(labelled("a"), labelled("b"))

    assert asyncio.run(both()) == ["a", "b"]
    seen, entered = [], threading.Event()
    thread = threading.Thread(target=lambda: entered.wait() and seen.append(_sites.here().label))
    thread.start()
    with dcclient.label("main"):
        entered.set()
        thread.join()
    assert seen == [None]


def check_the_caches_are_bounded(_world):
    for step in range(2 * _sites._MOST_CACHED):
        with dcclient.label(f"step {step}"):
            assert _sites.here().label == f"step {step}"
    assert len(_sites._sites) <= _sites._MOST_CACHED


with dcclient.Context() as context:
    run_checks(globals(), context.join())
