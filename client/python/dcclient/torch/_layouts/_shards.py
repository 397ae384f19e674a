"""How the shards of two DTensor layouts cut one dimension, in terms that the library has.

The library's axes give each rank consecutive indices. A strided shard first splits the dimension
into `split_factor` chunks, and gives a rank its share of each. Such a dimension travels *sorted*:
as a table with a row for each piece of the source and a block of columns for each piece of the
target. The source then shards the rows and the target the columns, both in the plain way.

    indices   0 1 2 3 4 5 6             target 0   target 1
    source    0 0 1 1 0 0 1   source 0    0 1        4 5
    target    0 0 0 0 1 1 1   source 1    2 3        6 -      (padded to the fullest block)
"""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy
import numpy.typing
import torch
from torch.distributed.tensor import Shard
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor.placement_types import _StridedShard

from dcclient.errors import InvalidError

_Indices: TypeAlias = numpy.typing.NDArray[numpy.int64]
_INTEGERS = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}


class Cut(NamedTuple):
    axis: int
    parts: int
    split_factor: int


def cuts_of(spec: DTensorSpec, ndim: int) -> list[tuple[Cut, ...]]:
    """For each dimension, in the order in which they apply."""
    placements: Sequence[Any] = spec.placements
    factors = {a: getattr(p, "split_factor", 1) for a, p in enumerate(placements) if is_shard(p)}
    order = spec.shard_order
    if spec.use_strided_shard_as_shard_order:
        # As from FSDP with tensor parallelism, where the factors only say which axis cuts first.
        order = spec._maybe_convert_StridedShard_to_shard_order(spec.placements, spec.mesh)
        if order is not None:
            factors = dict.fromkeys(factors, 1)
    axes = list(factors) if order is None else [a for entry in order for a in entry.mesh_dims]
    cuts = [Cut(axis, spec.mesh.size(axis), factors[axis]) for axis in axes]
    return [tuple(cut for cut in cuts if placements[cut.axis].dim == d) for d in range(ndim)]


def is_shard(placement: object) -> bool:
    return type(placement) in (Shard, _StridedShard)


def piece_at(coordinate: Sequence[int], cuts: Sequence[Cut]) -> int:
    """The number of the piece that a rank holds."""
    return functools.reduce(lambda piece, cut: piece * cut.parts + coordinate[cut.axis], cuts, 0)


class Table:
    """A sorted dimension. If both layouts have the same pieces, it is `aligned`: a row has just one
    block, and the target shards the rows too.
    """

    def __init__(self, extent: int, source: Sequence[Cut], target: Sequence[Cut]) -> None:
        self._rows, self._blocks = _pieces(extent, source), _pieces(extent, target)
        rows, blocks = (math.prod(cut.parts for cut in cuts) for cuts in (source, target))
        self.aligned = rows == blocks and numpy.array_equal(self._rows, self._blocks)
        block_in_row = 0 if self.aligned else self._blocks
        self._places = _count_before(self._rows * blocks + block_in_row)
        self._width = int(self._places.max(initial=-1)) + 1
        self._columns: _Indices = block_in_row * self._width + self._places
        self.shape = (rows, self._width * (1 if self.aligned else blocks))

    def pack(self, local: torch.Tensor, dim: int, piece: int) -> torch.Tensor:
        """A piece of the source as its row. Padding repeats an element, and is never read back."""
        columns = self._columns[self._rows == piece]
        if local.size(dim) != len(columns):
            raise InvalidError(
                f"this rank's piece has {local.size(dim)} indices in a dimension "
                f"of which its strided layout gives it {len(columns)}"
            )
        if not len(columns):
            return local.new_zeros(*local.shape[:dim], 1, self.shape[1], *local.shape[dim + 1 :])
        indices = numpy.zeros(self.shape[1], numpy.int64)
        indices[columns] = numpy.arange(len(columns))
        return _select(local, dim, indices).unsqueeze(dim)

    def unpack(self, arrived: torch.Tensor, dim: int, piece: int) -> torch.Tensor:
        """A piece of the target, from its blocks."""
        own = self._blocks == piece
        starts = 0 if self.aligned else self._rows[own] * self._width
        return _select(arrived.flatten(dim, dim + 1), dim, starts + self._places[own])


@functools.lru_cache(maxsize=16)
def table_for(extent: int, source: tuple[Cut, ...], target: tuple[Cut, ...]) -> Table | None:
    """None if the dimension can travel as it is."""
    is_strided = any(cut.split_factor > 1 and cut.parts > 1 for cut in source + target)
    return Table(extent, source, target) if is_strided else None


def _pieces(extent: int, cuts: Sequence[Cut]) -> _Indices:
    """The piece that holds each index. Within a piece, indices are in ascending order."""
    pieces = numpy.zeros(extent, numpy.int64)
    for cut in cuts:
        place, length = _count_before(pieces), numpy.bincount(pieces)[pieces]
        full_chunk = -(-length // cut.split_factor)
        chunk_start = place - place % full_chunk
        chunk = numpy.minimum(full_chunk, length - chunk_start)
        pieces = pieces * cut.parts + (place - chunk_start) // -(-chunk // cut.parts)
    return pieces


def _count_before(keys: _Indices) -> _Indices:
    """For each key, how many earlier ones are equal to it."""
    order = numpy.argsort(keys, kind="stable")
    ordered = keys[order]
    counts = numpy.empty_like(keys)
    counts[order] = numpy.arange(len(keys)) - numpy.searchsorted(ordered, ordered)
    return counts


def _select(tensor: torch.Tensor, dim: int, indices: _Indices) -> torch.Tensor:
    if numpy.array_equal(indices, numpy.arange(tensor.size(dim))):
        return tensor
    # PyTorch has no index_select for some types.
    bits = tensor.view(_INTEGERS.get(tensor.element_size(), tensor.dtype))
    return bits.index_select(dim, torch.from_numpy(indices).to(tensor.device)).view(tensor.dtype)
