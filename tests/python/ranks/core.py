"""The package without PyTorch, on four ranks, against NumPy."""

import gc
import math
import os
import signal
import sys
import threading
import time
import weakref

import dcclient
import numpy as np
from checking import RANK, SIZE, raises, run_checks
from dcclient import _library
from numpy.testing import assert_array_equal

NEXT, PREVIOUS = (RANK + 1) % SIZE, (RANK - 1) % SIZE


def data(rank, *shape, dtype="float32"):
    return np.random.default_rng([rank, *shape]).integers(1, 4, shape).astype(dtype)


def everyone(*shape, dtype="float32"):
    return np.stack([data(rank, *shape, dtype=dtype) for rank in range(SIZE)])


def fresh(world, name, **options):
    return world.subgroup(range(SIZE), name=name, **options)


def check_one_thread_joins_as_several_ranks(world):
    context, job = world.context, f"alone{RANK}"
    first = context.join(job, 0, 2, block=False)
    assert not first.wait(0.01) and first.failure() is None and "not formed" in repr(first)
    with raises(dcclient.InvalidError, "still forming"):
        first.barrier()
    with raises(dcclient.InvalidError, "still forming"):
        print(first.rank)
    groups = [first, context.join(job, 1, 2, block=False)]
    assert all(group.wait() for group in groups)
    reversed_groups = [group.split(0, -group.rank, block=False) for group in groups]
    assert [group.wait() and group.rank for group in reversed_groups] == [1, 0]
    arrays = [data(rank, 5) for rank in range(2)]
    for work in [g.all_reduce(a, stream=g.stream) for g, a in zip(groups, arrays, strict=True)]:
        work.wait()
    assert_array_equal(arrays[0], data(0, 5) + data(1, 5))

    unwanted = first.grow(1, block=False)
    unwanted.abort("no room")
    with raises(dcclient.AbortedError, "no room"):
        unwanted.wait()
    for group in [unwanted, *reversed_groups, *groups]:
        group.close()
    assert (first.rank, first.size) == (0, 2)


class Tensor:
    """Speaks DLPack and nothing else."""

    def __init__(self, array):
        self.__dlpack__ = array.__dlpack__
        self.__dlpack_device__ = array.__dlpack_device__


class OldTensor(Tensor):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda: array.__dlpack__()


class CopiedTensor(Tensor):
    def __init__(self, array):
        super().__init__(array)
        self.__dlpack__ = lambda **options: array.__dlpack__(**options, copy=True)


def check_it_does_not_import_pytorch(world):
    assert "torch" not in sys.modules
    assert (world.rank, world.size, world.name) == (RANK, SIZE, "world")


def check_reductions(world):
    folds = {"sum": np.add, "prod": np.multiply, "min": np.minimum, "max": np.maximum}
    bitwise = {"band": np.bitwise_and, "bor": np.bitwise_or, "bxor": np.bitwise_xor}
    for dtype in ("float16", "float32", "float64", "int8", "uint8", "int16", "int32", "uint64"):
        for op, fold in (folds if "float" in dtype else folds | bitwise).items():
            x = data(RANK, 3, 5, dtype=dtype)
            world.all_reduce(x, op=op)
            assert_array_equal(x, fold.reduce(everyone(3, 5, dtype=dtype)))
    out = np.zeros(300_000, "float32")
    world.all_reduce(data(RANK, 300_000), out, op="avg")
    assert_array_equal(out, everyone(300_000).mean(0))
    x = data(RANK, 7)
    world.reduce(x, root=2)
    assert_array_equal(x, everyone(7).sum(0) if RANK == 2 else data(RANK, 7))
    world.reduce_scatter(data(RANK, SIZE, 7), x, op="max")
    assert_array_equal(x, everyone(SIZE, 7).max(0)[RANK])


def check_sums_with_factors(world):
    weights = np.arange(1, SIZE + 1)
    for dtype in ("float16", "float32", "float64", "int8", "uint64"):
        x, out = data(RANK, 9, dtype=dtype), np.zeros(9, dtype)
        for factor in (RANK + 1, RANK + 1.0, np.int8(RANK + 1), np.array(RANK + 1, dtype)):
            out[:] = 0
            world.all_reduce(x, out, factor=factor)
            assert_array_equal(out, weights @ everyone(9))
        assert_array_equal(x, data(RANK, 9))
    x = data(RANK, 7)
    world.reduce(x, root=2, factor=RANK + 1)
    assert_array_equal(x, weights @ everyone(7) if RANK == 2 else data(RANK, 7))
    world.reduce_scatter(data(RANK, SIZE, 7), x, factor=-(RANK + 1))
    assert_array_equal(x, -weights @ everyone(SIZE, 7)[:, RANK])
    blocks = [data(RANK, peer + 1) for peer in range(SIZE)]
    world.reduce_scatter_v(blocks, x[: RANK + 1], factor=RANK + 1)
    assert_array_equal(x[: RANK + 1], weights @ everyone(RANK + 1))

    batch, factor = world.stream.batch(), np.zeros(1, "float32")
    world.all_reduce(data(RANK, 7), x, factor=factor, stream=batch)
    request = batch.prepare()
    for step in range(3):
        factor[0] = RANK + step
        request.start().wait()
        assert_array_equal(x, (weights - 1 + step) @ everyone(7))


def check_bad_factors(world):
    for dtype, factor, op, reason in (
        ("float32", 2, "max", "only the reduction 'sum' takes a factor, and 'max'"),
        ("float32", np.ones(2, "float32"), "sum", "has 2 elements"),
        ("float32", np.ones(1), "sum", "float32 and float64"),
        ("float32", math.nan, "sum", "nan is not a finite number in the range of float32"),
        ("float16", 65520, "sum", "65520 is not .* float16"),
        ("int32", 0.5, "sum", "0.5 is not .* int32"),
        ("uint8", -1, "sum", "-1 is not .* uint8"),
        ("int8", 128, "sum", "128 is not .* int8"),
        ("bool", 1, "sum", "bool takes no factor"),
    ):
        with raises(dcclient.InvalidError, reason):
            world.all_reduce(np.ones(3, dtype), op=op, factor=factor)
    world.barrier()
    with raises(dcclient.MismatchError, "has sum", "has premul_sum"):
        fresh(world, "mixed").all_reduce(data(RANK, 3), factor=1 if RANK else None)


def check_even_moves(world):
    x, blocks = data(RANK, 6), np.zeros((SIZE, 6), "float32")
    world.all_gather(x, blocks)
    assert_array_equal(blocks, everyone(6))
    blocks[:] = 0
    world.gather(x, list(blocks), root=1)
    assert_array_equal(blocks, everyone(6) * (RANK == 1))
    world.broadcast(x, root=3)
    assert_array_equal(x, data(3, 6))
    world.scatter(data(2, SIZE, 6) if RANK == 2 else None, x, root=2)
    assert_array_equal(x, data(2, SIZE, 6)[RANK])
    world.all_to_all(data(RANK, SIZE, 6), blocks)
    assert_array_equal(blocks, everyone(SIZE, 6)[:, RANK])
    world.barrier()


def check_uneven_moves(world):
    counts = list(range(SIZE))
    mine, whole = data(RANK, RANK), np.concatenate([data(rank, rank) for rank in counts])
    out = np.zeros_like(whole)
    world.all_gather_v(mine, out, counts)
    assert_array_equal(out, whole)
    out[:] = 0
    world.gather_v(mine, out, counts, root=0)
    assert_array_equal(out, whole * (RANK == 0))
    out = np.zeros_like(mine)
    world.scatter_v(whole, out, counts, root=1)
    assert_array_equal(out, mine)
    world.reduce_scatter_v(whole, out, counts)
    assert_array_equal(out, SIZE * mine)
    out = np.zeros((SIZE, RANK), "float32")
    world.all_to_all_v([data(RANK, peer) for peer in counts], out, None, [RANK] * SIZE)
    assert_array_equal(out, everyone(RANK))


def check_strides(world):
    x = data(RANK, 4, 6)
    expected = x.copy()
    expected[::2, 1::2] = everyone(4, 6).sum(0)[::2, 1::2]
    world.all_reduce(x[::2, 1::2])
    assert_array_equal(x, expected)
    out = np.zeros((SIZE, 6, 4), "float32")
    world.all_gather(data(RANK, 4, 6).T[::-1], out)
    assert_array_equal(out, everyone(4, 6).transpose(0, 2, 1)[:, ::-1])
    deep = data(RANK, *[2] * 10, 4)[..., ::2]
    world.all_reduce(deep)
    assert_array_equal(deep, everyone(*[2] * 10, 4).sum(0)[..., ::2])


def check_dlpack(world):
    for wrap in (Tensor, OldTensor):
        for dtype in ("float64", "int16", "bool"):
            x, out = data(RANK, 4, 6, dtype=dtype), np.zeros((SIZE, 3, 3), dtype)
            world.all_gather(wrap(x[1:, ::2]), wrap(out))
            assert_array_equal(out, everyone(4, 6, dtype=dtype)[:, 1:, ::2])


def check_bad_arguments_have_no_effect(world):
    x, frozen = data(RANK, 8), data(RANK, 8)
    frozen.flags.writeable = False
    for pattern, call in {
        "read-only": lambda: world.all_reduce(frozen),
        "is read-only": lambda: world.all_reduce(Tensor(frozen)),
        "a copy of itself": lambda: world.all_reduce(CopiedTensor(x)),
        "mask would be lost": lambda: world.all_reduce(np.ma.masked_equal(x, 1)),
        "8 elements and another 7": lambda: world.all_reduce(x, np.zeros(7, "float32")),
        "8 elements and another 2": lambda: world.all_gather(x, np.zeros(8, "float32")),
        "float32 and int32": lambda: world.all_reduce(x, np.zeros(8, "int32")),
        "no element type complex64": lambda: world.all_reduce(x.astype("complex64")),
        "byte order": lambda: world.all_reduce(x.astype(">f4")),
        "no reduction 'mean'": lambda: world.all_reduce(x, op="mean"),
        "2 blocks were given for 4": lambda: world.all_gather(x, [x, x]),
        "do not divide 8 elements": lambda: world.all_gather_v(x[:3], x.copy(), [3, 3, 3, 3]),
        "root must give": lambda: world.gather(x, None, root=RANK),
        "9": lambda: world.broadcast(x, root=9),
        "positive number": lambda: world.set_timeout(0),
        "null character": lambda: world.subgroup([RANK], name="a\0b"),
    }.items():
        with raises(dcclient.InvalidError, pattern):
            call()
    with raises(TypeError, "not list"):
        world.all_reduce([1.0])
    world.all_reduce(x)
    assert_array_equal(x, everyone(8).sum(0))


def check_streams_and_batches(world):
    first, second = world.stream, world.context.create_stream()
    x, y = data(RANK, 500_000), np.zeros(500_000, "float32")
    second.wait(world.all_reduce(x, stream=first))
    batch = second.batch()
    world.send(x, NEXT, stream=batch)
    with raises(dcclient.InvalidError, "no work of its own"):
        world.recv(y, PREVIOUS, stream=batch).wait()
    with raises(dcclient.InvalidError, "a batch takes only"):
        world.send_shaped(x, NEXT, stream=batch)
    called = threading.Event()
    batch.submit().add_done_callback(lambda work: called.set())
    first.wait(second)
    world.all_reduce(y, stream=first)
    first.synchronize()
    assert_array_equal(y, SIZE * everyone(500_000).sum(0))
    assert called.wait(60)
    second.close()
    with raises(dcclient.InvalidError, "closed"):
        world.barrier(stream=second)


def check_prepared_requests(world):
    x, total, received = (np.zeros(6, "float32") for _ in range(3))
    batch = world.context.null_stream.batch()
    world.all_reduce(x, total, stream=batch)
    world.send(x[::-1], NEXT, stream=batch)
    world.recv(received, PREVIOUS, stream=batch)
    request = batch.prepare()
    assert not total.any() and batch.submit().done()
    for step in range(4):
        x[:] = data(RANK, 6) + step
        if step == RANK:
            world.all_reduce(x, total)
            world.send(x[::-1], NEXT)
            world.recv(received, PREVIOUS)
        else:
            request.start(world.stream if step % 2 else None).wait()
        assert_array_equal(total, everyone(6).sum(0) + SIZE * step)
        assert_array_equal(received, data(PREVIOUS, 6)[::-1] + step)
    request.close()
    with raises(dcclient.InvalidError, "request is closed"):
        request.start()


def check_a_request_keeps_its_arrays_until_its_work_ends(world):
    group = world.split(0)
    x, out = data(RANK, 6), np.zeros(6, "float32")
    alive = weakref.ref(x)
    batch = group.stream.batch()
    group.all_reduce(x, out, stream=batch)
    request = batch.prepare()
    del x
    if RANK != 0:
        world.barrier()
    work = request.start()
    if RANK == 0:
        with raises(dcclient.InvalidError, "still running"):
            request.start(world.stream)
        request.close()
        assert alive() is not None
        world.barrier()
    work.wait()
    assert_array_equal(out, everyone(6).sum(0))
    request.close()
    gc.collect()  # the refusal's traceback refers to the arrays too
    assert alive() is None
    group.close()


def check_a_request_outlives_its_group_and_its_context(world):
    context = dcclient.Context()
    group = context.join(name="prepared")
    batch = context.null_stream.batch()
    group.barrier(stream=batch)
    request = batch.prepare()
    request.start()
    group.barrier(stream=batch)
    group.close()
    with raises(dcclient.InvalidError, "destroyed"):
        request.start()
    with raises(dcclient.InvalidError, "group is closed"):
        batch.prepare()
    context.close()
    with raises(dcclient.InvalidError, "closed"):
        request.start()
    request.close()


def check_shaped_send(world):
    work = world.send_shaped(data(RANK, 2, RANK + 1).T, NEXT, stream=world.stream)
    out = np.zeros(world.recv_shape(PREVIOUS), "float32")
    world.recv(out, PREVIOUS)
    work.wait()
    assert_array_equal(out, data(PREVIOUS, 2, PREVIOUS + 1).T)


def check_experts(world):
    counts = everyone(SIZE, 2, dtype="int64")  # by source, destination and expert
    rows = [data(rank, counts[rank].sum(), 3) for rank in range(SIZE)]
    pieces = [np.split(rows[rank], counts[rank].cumsum()) for rank in range(SIZE)]
    expected = np.concatenate([pieces[s][RANK * 2 + e] for e in range(2) for s in range(SIZE)])
    arriving, out = np.zeros((SIZE, 2), "int64"), np.zeros_like(expected)
    world.exchange_counts(counts[RANK], arriving)
    assert_array_equal(arriving, counts[:, RANK])
    arriving[:] = 0
    world.dispatch(rows[RANK], out, counts[RANK], arriving, exchange=True)
    assert_array_equal(out, expected)
    back = np.zeros_like(rows[RANK])
    world.combine(out, back, counts[RANK], arriving)
    assert_array_equal(back, rows[RANK])


def check_subgroups(world):
    half = world.split(RANK % 2, key=-RANK, name="half")
    out = np.zeros(2, "int64")
    half.all_gather(np.array(RANK), out)
    assert out.tolist() == [RANK % 2 + 2, RANK % 2]
    half.close()
    with raises(dcclient.InvalidError):
        half.barrier()
    assert world.split(None) is None
    exact = fresh(world, "exact", exact=True, timeout=math.inf)
    x = np.array([1e8, 1, -1e8, 1][RANK], "float32")
    exact.all_reduce(x)
    assert x == 1 and exact.node(0) == 0
    with raises(dcclient.MismatchError, "is a tree"):
        world.split(0, name="trees", tree=RANK == 1)


def check_meshes(world):
    whole = data(0, 5, 10)
    line, grid = dcclient.Mesh(world), dcclient.Mesh(world, (2, 2), names=("y", "x"))
    rows, tiles = dcclient.Layout(line, (5, 10), "S0"), dcclient.Layout(grid, (5, 10), "S1,S0")
    assert [rows.piece(rank).shape[0] for rank in range(SIZE)] == [2, 2, 1, 0]
    mine, tile = (np.zeros(layout.piece().shape, "float32") for layout in (rows, tiles))
    rows.distribute(whole if RANK == 1 else None, mine, root=1)
    assert_array_equal(mine, whole[2 * RANK : 2 * RANK + 2])
    dcclient.redistribute(mine, rows, tile, tiles, stream=world.stream).wait()
    y, x = grid.coordinate()
    assert_array_equal(tile, whole[3 * x : 3 * x + 3, 5 * y : 5 * y + 5])
    out = np.zeros_like(whole)
    tiles.gather(tile, out)
    assert_array_equal(out, whole)
    pending = dcclient.Layout(line, (5, 10), ["P"])
    assert (pending.placements, tiles.placements) == (("Psum",), ("S1", "S0"))
    dcclient.redistribute(data(RANK, 5, 10), pending, mine, rows)
    assert_array_equal(mine, everyone(5, 10).sum(0)[2 * RANK : 2 * RANK + 2])
    total = np.array(RANK)
    grid.axis_group("x").all_reduce(total)
    assert total == 4 * y + 1
    with raises(dcclient.InvalidError):
        dcclient.redistribute(whole, rows, tile, tiles)
    grid.close()
    with raises(dcclient.InvalidError, "closed"):
        tiles.piece()


def check_many_tensors_move_between_slices(world):
    grid = dcclient.Mesh(world, (2, 2), names=("role", "x"))
    trainers, servers = grid.slice("role", 0), grid.slice(0, 1)
    assert (servers.shape, servers.names, servers.group) == ((1, 2), grid.names, world)
    wholes, moves = (data(0, 4, 6), data(1, 2, 8, dtype="int64")), []
    for whole in wholes:
        source = dcclient.Layout(trainers, whole.shape, "R,S0")
        target = dcclient.Layout(servers, whole.shape, "R,S1")
        mine = np.split(whole, 2)[RANK] if RANK < 2 else np.zeros(0, whole.dtype)
        moves.append((mine, source, np.zeros(target.piece().shape, whole.dtype), target))
    dcclient.redistribute_many(moves, stream=world.stream).wait()
    for whole, (_, _, out, _) in zip(wholes, moves, strict=True):
        assert_array_equal(out, np.split(whole, 2, 1)[RANK - 2] if RANK >= 2 else [])
    assert dcclient.redistribute_many([]).done()


def check_submeshes(world):
    group = fresh(world, "divided")
    column = dcclient.Mesh(group, (2, 2), names=("y", "x")).submesh("y")
    assert (column.shape, column.names, column.coordinate()) == ((2,), ("y",), (RANK // 2,))
    out = np.zeros(2, "int64")
    dcclient.Layout(column, (2,), "S0").gather(np.array([RANK]), out)
    assert out.tolist() == [RANK % 2, RANK % 2 + 2]
    top = dcclient.Layout(column.slice("y", 0), (2,))
    group.close()
    for call in (column.group.barrier, column.coordinate, top.piece):
        with raises(dcclient.InvalidError):
            call()


def check_a_mesh_without_a_group(_world):
    mesh = dcclient.Mesh(None, (2, 8))
    layout = dcclient.Layout(mesh, (4, 16), "S0,S1")
    assert mesh.coordinate(11) == (1, 3) and layout.piece(11) == ((2, 2), (2, 6))
    assert mesh.slice(1, 2, 3).coordinate(11) == (1, 1)
    with raises(dcclient.InvalidError, "give a rank"):
        layout.piece()
    with raises(dcclient.InvalidError, "no group"):
        layout.gather(np.zeros((2, 2)), None)


def check_shared_memory_outlives_its_context(world):
    with dcclient.Context() as context:
        group = context.join(name="second")
        x = context.empty((3, 100_000))
        x[:] = data(RANK, 3, 100_000)
        group.all_reduce(x)
        assert context.empty((0, 2), "int8").shape == (0, 2)
    del context, group
    gc.collect()
    assert_array_equal(x, everyone(3, 100_000).sum(0))


def check_buffers_live_until_their_work_ends(world):
    group = fresh(world, "lifetime")
    if RANK == 0:
        x = data(0, 1_000_000)
        alive = weakref.ref(x)
        group.send(x, 1, stream=group.stream)
        del x
        gc.collect()
        assert alive() is not None
    world.barrier()
    if RANK == 1:
        out = np.zeros(1_000_000, "float32")
        group.recv(out, 0)
        assert_array_equal(out, data(0, 1_000_000))
    while RANK == 0 and alive() is not None:
        time.sleep(0.01)


def check_waiting_releases_the_gil(world):
    group, x = fresh(world, "gil"), np.zeros(1)
    if RANK == 0:
        # Rank 1 answers only after this thread has run beside the blocked one.
        threading.Timer(0.2, world.send, (np.ones(1), 1)).start()
        group.recv(x, 1)
        assert x == 1
    elif RANK == 1:
        world.recv(x, 0)
        group.send(x, 0)
    world.barrier()


def check_ctrl_c(world):
    def interrupt_soon():
        threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()

    signal.signal(signal.SIGINT, signal.default_int_handler)
    group, x = fresh(world, "interrupted"), np.ones(1)
    if RANK == 0:
        work = group.all_reduce(x, stream=group.stream)
        assert not work.wait(0.01)
        with raises(KeyboardInterrupt):
            interrupt_soon()
            work.wait()
    world.barrier()
    (work if RANK == 0 else group.all_reduce(x)).wait()
    assert x == SIZE
    if RANK == 0:
        with raises(KeyboardInterrupt):
            interrupt_soon()
            group.barrier()
    world.barrier()
    with raises(dcclient.AbortedError):
        group.barrier()


def check_a_dropped_work_gives_back_its_event_without_running_python(world):
    """A signal handler would run there, and its exception would be lost."""
    tracker = world.context._tracker
    work, calls = dcclient.Work(tracker, event := object()), []
    sys.setprofile(lambda frame, kind, _: kind == "call" and calls.append(frame.f_code))
    del work
    sys.setprofile(None)
    tracker.spare_events.remove(event)
    assert not calls


def check_failures_carry_the_culprit(world):
    for name in ("blocking", "queued"):
        group = fresh(world, name)
        group.barrier()
        world.barrier()  # a failure would also reach ranks that are still in the first barrier
        stream = group.stream if name == "queued" else None
        with raises(dcclient.MismatchError, "rank 2", "409598", "409600", name) as caught:
            group.all_reduce(np.zeros(409598 if RANK == 2 else 409600), stream=stream).wait()
        assert (caught[0].status, caught[0].sequence) == ("DC_ERR_MISMATCH", 1)
        assert f"rank {caught[0].rank} has" in str(caught[0])
        assert isinstance(group.failure(), dcclient.MismatchError)
    group = fresh(world, "late")
    world.barrier()
    if RANK == 0:
        group.set_timeout(0.2)
        with raises(dcclient.TimedOutError, "rank 3") as caught:
            group.recv(np.zeros(1), 3)
        assert caught[0].rank == 3
    world.barrier()
    assert world.failure() is None


def check_a_refusal_reaches_the_others(world):
    """Rank 1 errs in each group. The others wait in all at once, since each takes a second."""
    x, errs = data(RANK, SIZE), RANK == 1

    def gather(group):
        blocks = np.zeros((2 if errs else SIZE, SIZE), "float32")
        return group.all_gather(x, list(blocks), stream=group.stream)

    def send(group):
        if errs:
            return group.send(x.tolist(), peer=2)
        return group.recv(x.copy(), 1, stream=group.stream) if RANK == 2 else None

    def move(group):
        layout = dcclient.Layout(dcclient.Mesh(group), x.shape)
        source = x.astype("complex64") if errs else x
        return dcclient.redistribute(source, layout, x.copy(), layout, stream=group.stream)

    pending = {}
    for reason, call in {"2 blocks": gather, "not list": send, "complex64": move}.items():
        group = fresh(world, call.__name__)
        if errs:
            with raises((dcclient.InvalidError, TypeError), reason):
                call(group)
        elif work := call(group):
            pending[reason] = work
    for reason, work in pending.items():
        with raises(dcclient.MismatchError, "rank 1", reason) as caught:
            work.wait()
        assert caught[0].rank == 1
    world.barrier()


def check_names_of_statuses(_world):
    for code, kind in _library._EXCEPTIONS.items():
        assert getattr(_library.lib, kind("made by hand").status) == code


def check_an_exception_does_not_wait_for_pending_work(world):
    with raises(ZeroDivisionError), dcclient.Context() as context:
        group = context.join(name="abandoned", timeout=math.inf)
        world.barrier()
        work = group.recv(np.zeros(1), NEXT, stream=group.stream)
        world.barrier()
        raise ZeroDivisionError
    assert isinstance(work.exception(), dcclient.AbortedError | dcclient.PeerError)


def check_a_forked_child_is_refused(world):
    if (child := os.fork()) == 0:
        with raises(dcclient.InvalidError, "fork"):
            world.barrier()
        sys.exit(0)
    assert os.waitpid(child, 0)[1] == 0
    world.barrier()


run_checks(globals(), dcclient.Context().join())
