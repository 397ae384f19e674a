"""Tensors that are spread over a mesh of ranks, and changing how."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dcclient._group import Group
from dcclient._library import NULL, Handle, c_text, check, create, ffi, lib, sized, text
from dcclient._operation import GATHER_V, SCATTER_V
from dcclient._reentry import release
from dcclient._refusals import announced, announcing
from dcclient._sites import calling
from dcclient._stream import Stream
from dcclient._views import Array, View, common_type, readable, writable
from dcclient._work import FINISHED, Work
from dcclient.errors import InvalidError


class Mesh:
    """Ranks of a group, arranged along axes. `ranks` lists them in row-major order.

    It is closed with its group at the latest. Without a group it needs no daemon, and serves to
    work out coordinates and pieces.
    """

    _handle: Handle = NULL

    def __init__(
        self,
        group: Group | None,
        shape: Sequence[int] | None = None,
        *,
        names: Sequence[str] | None = None,
        ranks: Sequence[int] | None = None,
    ) -> None:
        if shape is None:
            if ranks is not None:
                shape = [len(ranks)]
            elif group is not None:
                shape = [group.size]
            else:
                raise InvalidError("a mesh without a group needs a shape")
        shape = tuple(shape)
        if not shape:
            raise InvalidError("a mesh has at least one axis")
        if names is not None and len(names) != len(shape):
            raise InvalidError(f"a mesh of shape {shape} cannot have {len(names)} names")
        if ranks is not None and len(ranks) != math.prod(shape):
            raise InvalidError(f"a mesh of shape {shape} cannot hold {len(ranks)} ranks")
        texts = [c_text(name) for name in names or ()]
        arrays = {
            "shape": ffi.new("int[]", shape),
            "names": NULL if names is None else ffi.new("char *[]", texts),
            "ranks": NULL if ranks is None else ffi.new("int[]", list(ranks)),
        }
        options = sized("dc_mesh_options", axes=len(shape), **arrays)
        if group is not None and not group._handle:
            raise InvalidError(f"group {group.name!r} is closed")
        over = NULL if group is None else group._handle
        self._adopt(create("dc_mesh", lib.dc_mesh_create, over, options), group, names is not None)

    def __del__(self) -> None:
        if self._handle and self.group is None:
            self.close()

    def coordinate(self, rank: int | None = None) -> tuple[int, ...] | None:
        """Where a rank is, by default this one. None if it is outside the mesh."""
        coordinate = ffi.new("int[]", len(self.shape))
        check(lib.dc_mesh_coordinate(self._handle, self._rank(rank), coordinate))
        return None if coordinate[0] < 0 else tuple(coordinate)

    def axis_group(self, axis: int | str) -> Group:
        """The ranks that differ from this one only along `axis`. They all make the first call."""
        axis, context = self._axis(axis), self._joined().context
        if axis not in self._axis_groups:
            handle = create("dc_group", lib.dc_mesh_axis_group, self._handle, axis)
            self._axis_groups[axis] = Group(context, handle)
            self._owned.append(self._axis_groups[axis])
        return self._axis_groups[axis]

    def submesh(self, *axes: int | str) -> Mesh:
        """The mesh that runs through this rank along `axes`, in that order.

        All its ranks call this. Its `group` is a new one of just those, and is closed with it.
        """
        parent, numbers = self._joined(), [self._axis(axis) for axis in axes]
        handle = create("dc_mesh", lib.dc_mesh_submesh, self._handle, numbers, len(numbers))
        mesh, group = Mesh.__new__(Mesh), Group(parent.context, lib.dc_mesh_group(handle))
        mesh._adopt(handle, group, self.names is not None, parent)
        mesh._owned.append(group)
        return mesh

    def slice(self, axis: int | str, first: int, count: int = 1) -> Mesh:
        """`count` coordinates of one axis, as a mesh over the same group. Does not block."""
        handle = create("dc_mesh", lib.dc_mesh_slice, self._handle, self._axis(axis), first, count)
        mesh = Mesh.__new__(Mesh)
        mesh._adopt(handle, self.group, self.names is not None)
        return mesh

    def close(self) -> None:
        """Also closes the groups that it made."""
        if self._handle:
            for group in self._owned:
                group._release()
            if self._owner is not None:
                self._owner._meshes.pop(self, None)
            handle, self._handle = self._handle, NULL
            if handle:  # unless a signal handler has closed it meanwhile
                release(lambda: check(lib.dc_mesh_destroy(handle)))

    def _adopt(
        self, handle: Handle, group: Group | None, is_named: bool, owner: Group | None = None
    ) -> None:
        """It is closed with `owner`, by default its group."""
        axes = range(lib.dc_mesh_axes(handle))
        self.group = group
        self.shape: tuple[int, ...] = tuple(lib.dc_mesh_axis_size(handle, axis) for axis in axes)
        names = (text(lib.dc_mesh_axis_name(handle, axis)) for axis in axes)
        self.names = tuple(names) if is_named else None
        self._axis_groups: dict[int, Group] = {}
        self._owned: list[Group] = []
        self._owner = owner or group
        self._handle = handle
        if self._owner is not None:
            self._owner._meshes[self] = None

    def _axis(self, axis: int | str) -> int:
        if not isinstance(axis, str):
            return axis
        if self.names is None or axis not in self.names:
            raise InvalidError(f"the mesh has no axis {axis!r}; its names are {self.names}")
        return self.names.index(axis)

    def _rank(self, rank: int | None) -> int:
        if rank is not None:
            return rank
        if self.group is None:
            raise InvalidError("the mesh has no group, so give a rank")
        return self.group.rank

    def _joined(self) -> Group:
        if self.group is None:
            raise InvalidError("the mesh has no group, so it cannot communicate")
        return self.group


class Piece(NamedTuple):
    """A rank's part of a tensor. Outside the mesh the shape is (0,) and the offset ()."""

    shape: tuple[int, ...]
    offset: tuple[int, ...]


class Layout:
    """How a tensor of `shape` is spread over a mesh.

    `placements` has an entry for each axis, as in "S0,R,Pavg": R replicates, S<dimension> shards,
    and P or Psum, Pavg, Pmin and Pmax leave a reduction pending. The default replicates. It may
    also be a sequence of entries, which is what the attribute of that name holds.
    """

    def __init__(
        self, mesh: Mesh, shape: Sequence[int], placements: str | Sequence[str] | None = None
    ) -> None:
        self.mesh = mesh
        self.shape = tuple(shape)
        placements = placements or ["R"] * len(mesh.shape)
        entries = placements.split(",") if isinstance(placements, str) else placements
        self.placements = tuple("Psum" if each == "P" else each for each in map(str.strip, entries))
        if len(shape) > lib.DC_MAX_DIMS:
            raise InvalidError(f"{self.shape} has more than {lib.DC_MAX_DIMS} dimensions")
        fields = {"mesh": mesh._handle, "shape": (len(shape), self.shape)}
        self._layout = ffi.new("dc_layout *", fields)
        check(lib.dc_layout_parse(self._layout, c_text(",".join(self.placements))))

    def __repr__(self) -> str:
        placements = ",".join(self.placements)
        return f"<dcclient.Layout {self.shape} as {placements} over {self.mesh.shape}>"

    def piece(self, rank: int | None = None) -> Piece:
        """What a rank holds, by default this one."""
        shape, offset = ffi.new("dc_shape *"), ffi.new("dc_shape *")
        check(lib.dc_layout_piece(self._open(), self.mesh._rank(rank), shape, offset))
        return Piece(*(tuple(each.extents[0 : each.ndim]) for each in (shape, offset)))

    @announced(SCATTER_V, "distribute")
    def distribute(
        self, whole: Array | None, out: Array, *, root: int, stream: Stream | None = None
    ) -> Work:
        """Gives every rank its piece of the root's `whole`."""
        piece = writable(out)
        keep: list[object] = [piece]
        source = NULL
        if whole is not None and self.mesh._joined().rank == root:
            source = self._whole(readable(whole), piece, keep)
        with self._wrap(piece) as tensor, calling(piece):
            return self._stream(stream)._run(
                lambda handle: lib.dc_dtensor_distribute(source, tensor, root, handle),
                [self.mesh._joined()],
                keep,
            )

    @announced(GATHER_V, "gather")
    def gather(
        self,
        array: Array,
        out: Array | None,
        *,
        root: int | None = None,
        stream: Stream | None = None,
    ) -> Work:
        """Writes the whole tensor to `out` on the root, or by default on every rank."""
        piece = readable(array)
        keep: list[object] = [piece]
        target = NULL
        if out is not None and root in (None, self.mesh._joined().rank):
            target = self._whole(writable(out), piece, keep)
        root = lib.DC_ALL_RANKS if root is None else root
        with self._wrap(piece) as tensor, calling(piece):
            return self._stream(stream)._run(
                lambda handle: lib.dc_dtensor_gather(tensor, target, root, handle),
                [self.mesh._joined()],
                keep,
            )

    def _group_for(self, _arguments: object) -> Group | None:
        return self.mesh.group

    def _open(self) -> Handle:
        if not self.mesh._handle:
            raise InvalidError("the layout's mesh is closed")
        return self._layout

    def _stream(self, stream: Stream | None) -> Stream:
        return stream or self.mesh._joined().context.null_stream

    def _tensor(self, view: View, keep: list[object]) -> Handle:
        view.require_device(self.mesh._joined()._device)
        keep.append(view)
        return ffi.new("dc_tensor *", view.describe(keep))

    def _whole(self, whole: View, piece: View, keep: list[object]) -> Handle:
        common_type([whole, piece])
        return self._tensor(whole, keep)

    @contextlib.contextmanager
    def _wrap(self, piece: View) -> Iterator[Handle]:
        """A dc_dtensor for one call. The work that the call submits needs only the piece."""
        keep: list[object] = []
        local = self._tensor(piece, keep)
        tensor = create("dc_dtensor", lib.dc_dtensor_wrap, self._open(), piece.type, local)
        try:
            yield tensor
        finally:
            lib.dc_dtensor_destroy(tensor)


def redistribute(
    array: Array, source: Layout, out: Array, target: Layout, *, stream: Stream | None = None
) -> Work:
    """Moves a tensor from one layout to another in one step. `array` and `out` are this rank's
    pieces. Every rank of the meshes' group calls it, with empty pieces where it is outside.
    """
    return redistribute_many([(array, source, out, target)], stream=stream)


def redistribute_many(
    moves: Sequence[tuple[Array, Layout, Array, Layout]], *, stream: Stream | None = None
) -> Work:
    """As redistribute() for each (array, source, out, target), in one call, over one group."""
    if not moves:
        return FINISHED
    first = moves[0][1]
    group = first.mesh._joined()
    with announcing(group, "redistribute"):
        views = [(readable(array), old, writable(out), new) for array, old, out, new in moves]
        with redistribution(views) as call:
            return first._stream(stream)._run(call, [group], views)


@contextlib.contextmanager
def redistribution(
    moves: Sequence[tuple[View, Layout, View, Layout]],
) -> Iterator[Callable[[Handle], int]]:
    """The library call, waiting for its stream."""
    with contextlib.ExitStack() as tensors:
        old = [tensors.enter_context(source._wrap(piece)) for piece, source, _, _ in moves]
        new = [tensors.enter_context(target._wrap(out)) for _, _, out, target in moves]
        # The tensors of one call share its site, so only a lone one can show its shapes there.
        with calling(moves[0][0], moves[0][2]) if len(moves) == 1 else calling():
            yield lambda stream: lib.dc_redistribute(old, new, len(moves), stream)
