"""Tensors that are spread over a mesh of ranks, and changing how."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from dcclient._group import Group
from dcclient._library import NULL, Handle, c_text, check, create, ffi, lib, sized
from dcclient._stream import Stream
from dcclient._views import Array, View, common_type, readable, writable
from dcclient._work import Work
from dcclient.errors import InvalidError


class Mesh:
    """Ranks of a group, arranged along axes. `ranks` lists them in row-major order.

    It is closed with its group at the latest.
    """

    def __init__(
        self,
        group: Group,
        shape: Sequence[int] | None = None,
        *,
        names: Sequence[str] | None = None,
        ranks: Sequence[int] | None = None,
    ) -> None:
        if shape is None:
            shape = [group.size if ranks is None else len(ranks)]
        self.group = group
        self.shape = tuple(shape)
        self.names = None if names is None else tuple(names)
        if not shape:
            raise InvalidError("a mesh has at least one axis")
        if names is not None and len(names) != len(shape):
            raise InvalidError(f"a mesh of shape {self.shape} cannot have {len(names)} names")
        if ranks is not None and len(ranks) != math.prod(shape):
            raise InvalidError(f"a mesh of shape {self.shape} cannot hold {len(ranks)} ranks")
        texts = [c_text(name) for name in names or ()]
        arrays = {
            "shape": ffi.new("int[]", self.shape),
            "names": NULL if names is None else ffi.new("char *[]", texts),
            "ranks": NULL if ranks is None else ffi.new("int[]", list(ranks)),
        }
        options = sized("dc_mesh_options", axes=len(shape), **arrays)
        if not group._handle:
            raise InvalidError(f"group {group.name!r} is closed")
        self._handle = create("dc_mesh", lib.dc_mesh_create, group._handle, options)
        self._axis_groups: dict[int, Group] = {}
        group._meshes.append(self)

    def coordinate(self, rank: int | None = None) -> tuple[int, ...] | None:
        """Where a rank is, by default this one. None if it is outside the mesh."""
        coordinate = ffi.new("int[]", len(self.shape))
        rank = self.group.rank if rank is None else rank
        check(lib.dc_mesh_coordinate(self._handle, rank, coordinate))
        return None if coordinate[0] < 0 else tuple(coordinate)

    def axis_group(self, axis: int | str) -> Group:
        """The ranks that differ from this one only along `axis`. They all make the first call."""
        if isinstance(axis, str):
            if self.names is None or axis not in self.names:
                raise InvalidError(f"the mesh has no axis {axis!r}; its names are {self.names}")
            axis = self.names.index(axis)
        if axis not in self._axis_groups:
            handle = create("dc_group", lib.dc_mesh_axis_group, self._handle, axis)
            self._axis_groups[axis] = Group(self.group.context, handle)
        return self._axis_groups[axis]

    def close(self) -> None:
        """Also closes its axis groups."""
        if self in self.group._meshes:
            for group in self._axis_groups.values():
                group._release()
            self.group._meshes.remove(self)
            handle, self._handle = self._handle, NULL
            check(lib.dc_mesh_destroy(handle))


class Piece(NamedTuple):
    """A rank's part of a tensor. Outside the mesh the shape is (0,) and the offset ()."""

    shape: tuple[int, ...]
    offset: tuple[int, ...]


class Layout:
    """How a tensor of `shape` is spread over a mesh.

    `placements` has an entry for each axis, as in "S0,R,Pavg": R replicates, S<dimension> shards,
    and P or Psum, Pavg, Pmin and Pmax leave a reduction pending. The default replicates.
    """

    def __init__(self, mesh: Mesh, shape: Sequence[int], placements: str | None = None) -> None:
        self.mesh = mesh
        self.shape = tuple(shape)
        self.placements = placements or ",".join("R" * len(mesh.shape))
        if len(shape) > lib.DC_MAX_DIMS:
            raise InvalidError(f"{self.shape} has more than {lib.DC_MAX_DIMS} dimensions")
        fields = {"mesh": mesh._handle, "shape": (len(shape), self.shape)}
        self._layout = ffi.new("dc_layout *", fields)
        check(lib.dc_layout_parse(self._layout, c_text(self.placements)))

    def __repr__(self) -> str:
        return f"<dcclient.Layout {self.shape} as {self.placements} over {self.mesh.shape}>"

    def piece(self, rank: int | None = None) -> Piece:
        """What a rank holds, by default this one."""
        shape, offset = ffi.new("dc_shape *"), ffi.new("dc_shape *")
        rank = self.mesh.group.rank if rank is None else rank
        check(lib.dc_layout_piece(self._open(), rank, shape, offset))
        return Piece(*(tuple(each.extents[0 : each.ndim]) for each in (shape, offset)))

    def distribute(
        self, whole: Array | None, out: Array, *, root: int, stream: Stream | None = None
    ) -> Work:
        """Gives every rank its piece of the root's `whole`."""
        piece = writable(out)
        keep: list[object] = [piece]
        source = NULL
        if whole is not None and self.mesh.group.rank == root:
            source = self._whole(readable(whole), piece, keep)
        with self._wrap(piece) as tensor:
            return self._stream(stream)._run(
                lambda handle: lib.dc_dtensor_distribute(source, tensor, root, handle),
                [self.mesh.group],
                keep,
            )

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
        if out is not None and root in (None, self.mesh.group.rank):
            target = self._whole(writable(out), piece, keep)
        root = lib.DC_ALL_RANKS if root is None else root
        with self._wrap(piece) as tensor:
            return self._stream(stream)._run(
                lambda handle: lib.dc_dtensor_gather(tensor, target, root, handle),
                [self.mesh.group],
                keep,
            )

    def _open(self) -> Handle:
        if not self.mesh._handle:
            raise InvalidError("the layout's mesh is closed")
        return self._layout

    def _stream(self, stream: Stream | None) -> Stream:
        return stream or self.mesh.group.context.null_stream

    def _tensor(self, view: View, keep: list[object]) -> Handle:
        view.require_device(self.mesh.group._device)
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
    pieces = readable(array), writable(out)
    with redistribution(pieces[0], source, pieces[1], target) as call:
        return source._stream(stream)._run(call, [source.mesh.group], pieces)


@contextlib.contextmanager
def redistribution(
    piece: View, source: Layout, out: View, target: Layout
) -> Iterator[Callable[[Handle], int]]:
    """The library call, waiting for its stream."""
    with source._wrap(piece) as old, target._wrap(out) as new:
        yield lambda stream: lib.dc_redistribute([old], [new], 1, stream)
