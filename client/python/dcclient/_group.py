"""Groups of ranks, and their operations."""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from dcclient import _experts, _operation
from dcclient._factors import Factor, inspect_factor
from dcclient._library import (
    FOREVER,
    NULL,
    Handle,
    c_text,
    check,
    create,
    failure,
    ffi,
    lib,
    raise_interruption,
    sized,
    text,
)
from dcclient._operation import Kind, Operation, Reduction, Side, reduction_named
from dcclient._reentry import release
from dcclient._refusals import announced
from dcclient._sites import calling
from dcclient._stream import Batch, Stream
from dcclient._views import (
    HOST,
    Array,
    Blocks,
    readable,
    readable_blocks,
    writable,
    writable_blocks,
)
from dcclient._work import Work
from dcclient.errors import Error, InvalidError

if TYPE_CHECKING:
    from dcclient._context import Context
    from dcclient._mesh import Mesh

Queue: TypeAlias = Stream | Batch | None
Counts: TypeAlias = Sequence[int] | None


def _seconds(timeout: float) -> float:
    if not timeout > 0:
        raise InvalidError(f"a time-out is a positive number of seconds or math.inf, not {timeout}")
    return FOREVER if timeout == math.inf else timeout


class GroupOptions:
    """A dc_group_options, with the strings that it points to."""

    def __init__(
        self,
        name: str | None,
        timeout: float | None,
        exact: bool,
        job: str | None = None,
        rank: int = 0,
        size: int = 0,
        *,
        tree: bool = False,
        block: bool = True,
        newcomer: bool = False,
        exclude: Sequence[int] = (),
    ) -> None:
        self._job, self._name = c_text(job), c_text(name)
        self._exclude = ffi.new("int[]", list(exclude))
        self.struct = sized(
            "dc_group_options",
            job=self._job,
            rank=rank,
            ranks=size,
            name=self._name,
            timeout=0 if timeout is None else _seconds(timeout),
            flags=(lib.DC_GROUP_EXACT if exact else 0)
            | (lib.DC_GROUP_TREE if tree else 0)
            | (0 if block else lib.DC_GROUP_NONBLOCKING)
            | (lib.DC_GROUP_NEWCOMER if newcomer else 0),
            exclude=self._exclude,
            exclude_count=len(self._exclude),
        )


class Group:
    """Ranks that communicate. Context.join() makes the first.

    Operations take their input, then their output. Elements count in row-major order whatever the
    strides, so only the numbers of elements must fit. Without a `stream` they use the null stream.

    A call that makes a group with `block=False` returns it at once. Until wait() has returned True
    it can only be waited for, aborted and closed.
    """

    def __init__(self, context: Context, handle: Handle) -> None:
        self.context = context
        self.name = text(lib.dc_group_name(handle))
        self._handle = handle
        self._device = HOST if context.device is None else context.device
        self._stream: Stream | None = None
        self._meshes: dict[Mesh, None] = {}  # in the order in which they were made
        self._note_place()

    def __repr__(self) -> str:
        place = f"rank {self.rank} of {self.size}" if self._note_place() else "not formed"
        return f"<dcclient.Group {self.name!r}, {place}>"

    @functools.cached_property
    def rank(self) -> int:
        """This rank's number."""
        return self._once_formed(lib.dc_group_rank(self._handle))

    @functools.cached_property
    def size(self) -> int:
        """The number of ranks."""
        return self._once_formed(lib.dc_group_size(self._handle))

    @property
    def newcomers(self) -> int:
        """How many processes wait for grow(), as far as this node has heard. It costs nothing."""
        return self._once_formed(lib.dc_group_newcomers(self._handle))

    def _once_formed(self, number: int) -> int:
        if number < 0:
            raise self.failure() or InvalidError(f"group {self.name!r} is still forming; wait()")
        return number

    def _note_place(self) -> bool:
        """Keeps the rank and the size, which outlast the handle. False if they are not known."""
        if (size := lib.dc_group_size(self._handle)) > 0:
            self.rank, self.size = lib.dc_group_rank(self._handle), size
        return {"rank", "size"} <= vars(self).keys()

    def wait(self, timeout: float | None = None) -> bool:
        """Whether the group has formed within `timeout` seconds, or at all. Raises its failure."""
        outcome = sized("dc_outcome", rank=-1)
        seconds = FOREVER if timeout is None else max(timeout, 0)
        status = lib.dc_group_wait(self._handle, seconds, outcome)
        if status not in (lib.DC_OK, lib.DC_PENDING):
            raise_interruption()
            raise failure(status, outcome)
        return bool(status == lib.DC_OK)

    @property
    def stream(self) -> Stream:
        """The group's own dedicated stream."""
        if self._stream is None:
            handle = create("dc_stream", lib.dc_group_stream, self._handle)
            self._stream = Stream(self.context, handle)
        return self._stream

    def node(self, rank: int) -> int:
        """The node of a rank. Nodes are numbered in the order of their lowest ranks."""
        node: int = lib.dc_group_node(self._handle, rank)
        if node < 0:
            raise InvalidError(f"group {self.name!r} has no rank {rank}")
        return node

    def parent_rank(self, rank: int) -> int:
        """A rank's number in the group that this one was made from. A newcomer has none."""
        number: int = lib.dc_group_parent_rank(self._handle, rank)
        if number < 0:
            raise InvalidError(f"group {self.name!r} has no parent, or no rank {rank} from it")
        return number

    @announced(_operation.ALL_GATHER, "split")
    def split(
        self,
        color: int | None,
        key: int = 0,
        *,
        name: str | None = None,
        timeout: float | None = None,
        exact: bool = False,
        tree: bool = False,
        block: bool = True,
    ) -> Group | None:
        """Every rank calls this. Those of one colour form a group, ordered by key, then by rank."""
        options = GroupOptions(name, timeout, exact, tree=tree, block=block)
        color = lib.DC_NO_COLOR if color is None else color
        with calling():
            arguments = (self._handle, color, key, options.struct)
            handle = create("dc_group", lib.dc_group_split, *arguments)
        return self.context._own(handle) if handle else None

    def subgroup(
        self,
        ranks: Sequence[int],
        *,
        name: str | None = None,
        timeout: float | None = None,
        exact: bool = False,
        tree: bool = False,
        block: bool = True,
    ) -> Group:
        """Only the listed ranks call this. `ranks[i]` becomes rank i."""
        options = GroupOptions(name, timeout, exact, tree=tree, block=block)
        arguments = (self._handle, list(ranks), len(ranks), options.struct)
        return self.context._own(create("dc_group", lib.dc_group_create, *arguments))

    def shrink(
        self,
        *,
        exclude: Sequence[int] = (),
        name: str | None = None,
        timeout: float | None = None,
        block: bool = True,
    ) -> Group:
        """Every rank that wants to go on calls this, usually after a PeerError.

        It fails this group, and gives all callers the same new one, in which they keep their order.
        If a member died meanwhile, the new group has failed too: shrink it in its turn.
        Ranks that any caller lists in `exclude` are left out although they live, and need not call.
        """
        options = GroupOptions(name, timeout, exact=False, block=block, exclude=exclude)
        handle = create("dc_group", lib.dc_group_shrink, self._handle, options.struct)
        return self.context._own(handle)

    def grow(
        self,
        count: int | None = None,
        *,
        name: str | None = None,
        timeout: float | None = None,
        block: bool = True,
    ) -> Group:
        """Every rank calls this, and keeps its number in the larger group. This one stays usable.

        After the old ranks come processes that call Context.join(newcomer=True): `count` of them,
        which it waits for, or by default all that are waiting already, which may be none.
        """
        if count is not None and count < 0:
            raise InvalidError(f"a group cannot grow by {count} ranks")
        options = GroupOptions(name, timeout, exact=False, block=block)
        arguments = (self._handle, lib.DC_ALL_NEWCOMERS if count is None else count, options.struct)
        return self.context._own(create("dc_group", lib.dc_group_grow, *arguments))

    def set_timeout(self, seconds: float) -> None:
        check(lib.dc_group_set_timeout(self._handle, _seconds(seconds)))

    def abort(self, reason: str | None = None) -> None:
        """Fails the group's pending and later work on every rank. Returns at once."""
        check(lib.dc_group_abort(self._handle, c_text(reason)))

    def failure(self) -> Error | None:
        """The group's failure, which is sticky. Does not block."""
        outcome = sized("dc_outcome", rank=-1)
        status = lib.dc_group_status(self._handle, outcome)
        return None if status in (lib.DC_OK, lib.DC_PENDING) else failure(status, outcome)

    def close(self) -> None:
        """Cancels its posted receives, waits for this rank's other work on it, then leaves it."""
        if (handle := self._handle) and self in self.context._groups:
            self._release()
            # Unless a signal handler has closed it meanwhile.
            if self.context._groups.pop(self, False) is None:
                # Its failures have gone to their Work objects.
                release(functools.partial(lib.dc_group_destroy, handle))
                raise_interruption()

    def _release(self) -> None:
        """Ends all use of the handle, for its owner to destroy it."""
        for work in self.context._tracker.wind_up(self):
            work._settle(None)
        while self._meshes:
            next(reversed(self._meshes)).close()
        if self._stream is not None:
            self._stream._retire()
        self._note_place()
        self._handle = NULL

    # Collectives

    @announced(_operation.BARRIER)
    def barrier(self, *, stream: Queue = None) -> Work:
        return self._submit(stream, _operation.BARRIER, None, None)

    @announced(_operation.ALL_REDUCE)
    def all_reduce(
        self,
        array: Array,
        out: Array | None = None,
        *,
        op: Reduction = "sum",
        factor: Factor | None = None,
        stream: Queue = None,
    ) -> Work:
        """In place, unless `out` is given. A sum may multiply each rank's input by its `factor`."""
        target = writable(array if out is None else out)
        source = target if out is None else readable(array)
        return self._submit(stream, _operation.ALL_REDUCE, source, target, op, factor=factor)

    @announced(_operation.REDUCE)
    def reduce(
        self,
        array: Array,
        out: Array | None = None,
        *,
        root: int,
        op: Reduction = "sum",
        factor: Factor | None = None,
        stream: Queue = None,
    ) -> Work:
        """Writes only on the root: in place, unless `out` is given."""
        target = writable(array if out is None else out) if self.rank == root else None
        return self._submit(
            stream, _operation.REDUCE, readable(array), target, op, root, factor=factor
        )

    @announced(_operation.BROADCAST)
    def broadcast(
        self, array: Array, out: Array | None = None, *, root: int, stream: Queue = None
    ) -> Work:
        """In place, unless `out` is given."""
        target = writable(array if out is None else out)
        source = readable(array) if self.rank == root else None
        return self._submit(stream, _operation.BROADCAST, source, target, None, root)

    @announced(_operation.ALL_GATHER)
    def all_gather(self, array: Array, out: Blocks, *, stream: Queue = None) -> Work:
        return self._submit(stream, _operation.ALL_GATHER, readable(array), writable_blocks(out))

    @announced(_operation.REDUCE_SCATTER)
    def reduce_scatter(
        self,
        blocks: Blocks,
        out: Array,
        *,
        op: Reduction = "sum",
        factor: Factor | None = None,
        stream: Queue = None,
    ) -> Work:
        source = readable_blocks(blocks)
        return self._submit(
            stream, _operation.REDUCE_SCATTER, source, writable(out), op, factor=factor
        )

    @announced(_operation.GATHER)
    def gather(self, array: Array, out: Blocks | None, *, root: int, stream: Queue = None) -> Work:
        """`out` counts only on the root."""
        target = writable_blocks(_on_root(out)) if self.rank == root else None
        return self._submit(stream, _operation.GATHER, readable(array), target, None, root)

    @announced(_operation.SCATTER)
    def scatter(
        self, blocks: Blocks | None, out: Array, *, root: int, stream: Queue = None
    ) -> Work:
        """`blocks` counts only on the root."""
        source = readable_blocks(_on_root(blocks)) if self.rank == root else None
        return self._submit(stream, _operation.SCATTER, source, writable(out), None, root)

    @announced(_operation.ALL_TO_ALL)
    def all_to_all(self, blocks: Blocks, out: Blocks, *, stream: Queue = None) -> Work:
        source, target = readable_blocks(blocks), writable_blocks(out)
        return self._submit(stream, _operation.ALL_TO_ALL, source, target)

    # Uneven collectives. Blocks are a list, or one array and the counts of their elements.

    @announced(_operation.ALL_GATHER_V)
    def all_gather_v(
        self, array: Array, out: Blocks, counts: Counts = None, *, stream: Queue = None
    ) -> Work:
        source, target = readable(array), writable_blocks(out)
        return self._submit(stream, _operation.ALL_GATHER_V, source, target, target_counts=counts)

    @announced(_operation.REDUCE_SCATTER_V)
    def reduce_scatter_v(
        self,
        blocks: Blocks,
        out: Array,
        counts: Counts = None,
        *,
        op: Reduction = "sum",
        factor: Factor | None = None,
        stream: Queue = None,
    ) -> Work:
        source, target = readable_blocks(blocks), writable(out)
        return self._submit(
            stream, _operation.REDUCE_SCATTER_V, source, target, op, 0, counts, factor=factor
        )

    @announced(_operation.GATHER_V)
    def gather_v(
        self,
        array: Array,
        out: Blocks | None,
        counts: Counts = None,
        *,
        root: int,
        stream: Queue = None,
    ) -> Work:
        source = readable(array)
        target = writable_blocks(_on_root(out)) if self.rank == root else None
        return self._submit(stream, _operation.GATHER_V, source, target, None, root, None, counts)

    @announced(_operation.SCATTER_V)
    def scatter_v(
        self,
        blocks: Blocks | None,
        out: Array,
        counts: Counts = None,
        *,
        root: int,
        stream: Queue = None,
    ) -> Work:
        source = readable_blocks(_on_root(blocks)) if self.rank == root else None
        return self._submit(stream, _operation.SCATTER_V, source, writable(out), None, root, counts)

    @announced(_operation.ALL_TO_ALL_V)
    def all_to_all_v(
        self,
        blocks: Blocks,
        out: Blocks,
        in_counts: Counts = None,
        out_counts: Counts = None,
        *,
        stream: Queue = None,
    ) -> Work:
        sides = readable_blocks(blocks), writable_blocks(out)
        return self._submit(stream, _operation.ALL_TO_ALL_V, *sides, None, 0, in_counts, out_counts)

    # Send and receive

    @announced(_operation.SEND)
    def send(self, array: Array, peer: int, *, tag: int = 0, stream: Queue = None) -> Work:
        return (stream or self.context.null_stream)._submit([self._sending(array, peer, tag)])

    @announced(_operation.RECV)
    def recv(self, out: Array, peer: int, *, tag: int = 0, stream: Queue = None) -> Work:
        """With ANY_SOURCE as the peer, the work's `source` says who sent."""
        return (stream or self.context.null_stream)._submit([self._receiving(out, peer, tag)])

    @announced(_operation.SEND)
    def isend(self, array: Array, peer: int, *, tag: int = 0, stream: Stream | None = None) -> Work:
        """A posted send: see irecv()."""
        return (stream or self.context.null_stream)._post([self._sending(array, peer, tag)])

    @announced(_operation.RECV)
    def irecv(self, out: Array, peer: int, *, tag: int = 0, stream: Stream | None = None) -> Work:
        """A posted receive. It starts when the stream gets there, and holds nothing up.

        It times out only in a wait() without a limit. Work.cancel() and close() cancel it.
        """
        return (stream or self.context.null_stream)._post([self._receiving(out, peer, tag)])

    def _sending(self, array: Array, peer: int, tag: int) -> Operation:
        return Operation(self, _operation.SEND, readable(array), None, peer=peer, tag=tag)

    def _receiving(self, out: Array, peer: int, tag: int) -> Operation:
        return Operation(self, _operation.RECV, None, writable(out), peer=peer, tag=tag)

    @announced(_operation.SEND)
    def send_shaped(self, array: Array, peer: int, *, stream: Stream | None = None) -> Work:
        """Sends the shape, for recv_shape(), and then the elements, for recv()."""
        view = readable(array)
        view.require_device(self._device)
        keep: list[object] = [view]
        tensor = ffi.new("dc_tensor *", view.describe(keep))
        with calling(view):
            return self._call(stream, keep, lib.dc_send_shaped, tensor, view.type, peer)

    def recv_shape(self, peer: int) -> tuple[int, ...]:
        """Blocks until the shape of the peer's send_shaped() arrives. Receive the elements next."""
        shape = ffi.new("dc_shape *")
        with calling():
            check(lib.dc_recv_shape(shape, peer, self._handle))
        return tuple(shape.extents[0 : shape.ndim])

    # Experts. Count arrays are int64, indexed rank * experts + expert, and read in stream order.

    @announced(_operation.ALL_TO_ALL, "exchange_counts")
    def exchange_counts(
        self, local_counts: Array, global_counts: Array, *, stream: Stream | None = None
    ) -> Work:
        counts = readable(local_counts), writable(global_counts)
        experts = _experts.experts_per_rank(self, *counts)
        pointers = (ffi.cast("int64_t *", view.data) for view in counts)
        with calling(*counts):
            return self._call(stream, counts, lib.dc_exchange_counts, *pointers, experts)

    @announced(_operation.ALL_TO_ALL_V, "dispatch")
    def dispatch(
        self,
        rows: Array,
        out: Array,
        local_counts: Array,
        global_counts: Array,
        *,
        exchange: bool = False,
        stream: Stream | None = None,
    ) -> Work:
        """Sends rows to their experts. With `exchange`, it also writes `global_counts`."""
        source, target = readable(rows), writable(out)
        counts = readable(local_counts), (writable if exchange else readable)(global_counts)
        routing = _experts.routing(self, source, target, *counts, exchange)
        arguments = source.data, target.data, routing, source.type
        with calling(source, target):
            return self._call(stream, (source, target, counts), lib.dc_dispatch, *arguments)

    @announced(_operation.ALL_TO_ALL_V, "combine")
    def combine(
        self,
        rows: Array,
        out: Array,
        local_counts: Array,
        global_counts: Array,
        *,
        stream: Stream | None = None,
    ) -> Work:
        """Reverses dispatch(), given the same counts."""
        source, target = readable(rows), writable(out)
        counts = readable(local_counts), readable(global_counts)
        routing = _experts.routing(self, target, source, *counts, False)
        arguments = source.data, target.data, routing, source.type
        with calling(source, target):
            return self._call(stream, (source, target, counts), lib.dc_combine, *arguments)

    def _group_for(self, _arguments: object) -> Group:
        return self

    def _submit(
        self,
        stream: Queue,
        kind: Kind,
        source: Side,
        target: Side,
        op: Reduction | None = None,
        peer: int = 0,
        source_counts: Counts = None,
        target_counts: Counts = None,
        *,
        factor: Factor | None = None,
    ) -> Work:
        reduction = 0 if op is None else reduction_named(op)
        scale = None if factor is None else inspect_factor(factor)
        operation = Operation(
            self, kind, source, target, reduction, peer, source_counts, target_counts, factor=scale
        )
        return (stream or self.context.null_stream)._submit([operation])

    def _call(self, stream: Stream | None, keep: object, function: Any, *arguments: object) -> Work:
        """Runs a library function whose last parameters are a group and a stream."""
        return (stream or self.context.null_stream)._run(
            lambda handle: function(*arguments, self._handle, handle), [self], keep
        )


def _on_root(blocks: Blocks | None) -> Blocks:
    if blocks is None:
        raise InvalidError("the root must give a block for each rank, not None")
    return blocks
