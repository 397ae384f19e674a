"""The pending reductions of two DTensor layouts, in terms that the library has.

The library reduces sums, averages, minima and maxima on the way. The terms of any other reduction
travel side by side, as shards of an extra first dimension, and are combined where they arrive. An
axis that stays partial shards that dimension in both layouts, so that nothing moves along it.
"""

import functools
import math
from collections.abc import Sequence
from typing import Any

import torch
from torch.distributed.tensor import Partial, Placement
from torch.distributed.tensor._dtensor_spec import DTensorSpec
from torch.distributed.tensor._ops._math_ops import _NormPartial
from torch.distributed.tensor.placement_types import _MaskPartial

from dcclient.errors import InvalidError

_ON_THE_WAY = ("sum", "avg", "min", "max")
_ON_ARRIVAL = {
    "product": torch.mul,
    "band": torch.bitwise_and,
    "bor": torch.bitwise_or,
    "bxor": torch.bitwise_xor,
}
# What all terms but the first become, if repeating the value would change it.
_IDENTITIES = {"product": 1, "bxor": 0}


def is_partial(placement: object) -> bool:
    return type(placement) in (Partial, _MaskPartial, _NormPartial)


def unmasked(placement: Placement) -> Placement:
    """A mask fits only the piece that it was made for, so it is applied before anything moves."""
    return Partial(placement.reduce_op) if type(placement) is _MaskPartial else placement


class Reductions:
    """`kept` and `stacked` are the axes that shard the extra dimension: the former on both sides,
    and the latter in the source. `spelled` has the library's partial axes, for each side.
    """

    def __init__(self, source: DTensorSpec, target: DTensorSpec, dtype: torch.dtype) -> None:
        self._source = source
        old, new = _partials(source.placements, dtype), _partials(target.placements, dtype)
        is_one_mesh = torch.equal(source.mesh.mesh, target.mesh.mesh)
        self.kept = [a for a in old if is_one_mesh and a in new and _same(old[a], new[a])]
        self._ended = {axis: each for axis, each in old.items() if axis not in self.kept}
        self._begun = {axis: each for axis, each in new.items() if axis not in self.kept}
        if _NormPartial in map(type, self._begun.values()):
            raise InvalidError("a tensor cannot become a partial norm, which would lose its signs")
        self.stacked = [a for a, each in self._ended.items() if each.reduce_op in _ON_ARRIVAL]
        self.spelled = [
            {a: f"P{each.reduce_op}" for a, each in side.items() if each.reduce_op in _ON_THE_WAY}
            for side in (self._ended, self._begun)
        ]
        self._dtype = dtype
        self._first: Any = next(iter(self._ended.values()), None)  # the others are of its kind
        self.terms = math.prod(map(source.mesh.size, self.kept + self.stacked))

    @property
    def has_dimension(self) -> bool:
        return bool(self.kept or self.stacked)

    def carrier(self) -> torch.dtype:
        """The type that travels. Powers would overflow 16 bits."""
        is_norm = type(self._first) is _NormPartial
        return torch.promote_types(self._dtype, torch.float32) if is_norm else self._dtype

    def before(self, local: torch.Tensor) -> torch.Tensor:
        for each in self._source.placements:
            if type(each) is _MaskPartial:
                each.mask_buffer.apply_mask(local := local.clone())
                # As in DTensor's own reduction. The next lookup uses the same buffer.
                each.mask_buffer.release_mask()
        if type(self._first) is _NormPartial:
            local = local.to(self.carrier()) ** self._first.norm_type
        return local.unsqueeze(0) if self.has_dimension else local

    def after(self, arrived: torch.Tensor, coordinate: Sequence[int]) -> torch.Tensor:
        if self.stacked:
            arrived = functools.reduce(_ON_ARRIVAL[self._first.reduce_op], arrived.unbind())
        elif self.kept:
            arrived = arrived.squeeze(0)
        if type(self._first) is _NormPartial:
            arrived = (arrived ** (1 / self._first.norm_type)).to(self._dtype)
        for axis, each in self._begun.items():
            if coordinate[axis] and each.reduce_op in _IDENTITIES:
                arrived.fill_(_IDENTITIES[each.reduce_op])
        return arrived


def _partials(placements: Sequence[Any], dtype: torch.dtype) -> dict[int, Any]:
    """By axis."""
    found = {axis: unmasked(each) for axis, each in enumerate(placements) if is_partial(each)}
    kinds = {_meaning(each).replace("avg", "sum") for each in found.values()}
    if len(kinds) > 1:
        raise InvalidError(f"the reductions of {placements} do not commute; only sum and avg mix")
    if not kinds.isdisjoint(("band", "bor", "bxor")) and (
        dtype.is_floating_point or dtype.is_complex
    ):
        raise InvalidError(f"a bitwise reduction takes integers, not {dtype}")
    return found


def _meaning(partial: Any) -> str:
    if type(partial) is _NormPartial:
        return f"{float(partial.norm_type)}-norm"
    if partial.reduce_op not in (*_ON_THE_WAY, *_ON_ARRIVAL):
        raise InvalidError(f"there is no reduction {partial.reduce_op!r}")
    return str(partial.reduce_op)


def _same(first: Any, second: Any) -> bool:
    """To PyTorch's ==, a plain sum equals a norm."""
    return _meaning(first) == _meaning(second)
