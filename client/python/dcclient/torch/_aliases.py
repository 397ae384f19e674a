"""Inputs that overlap outputs. The library takes only the usual in-place forms, and Gloo any."""

import bisect
import itertools

from dcclient._views import View
from dcclient.torch._tensors import extent, view


def apart(
    source: View | list[View], target: View | list[View], own: int | None = None
) -> View | list[View]:
    """The source, with copies of the parts that the target overlaps.

    Where one side has a block for each rank, the other may be the block of rank `own`.
    """
    written = sorted(extent(each.owner) for each in _listed(target) if each.count)
    reach = list(itertools.accumulate((end for _, end in written), max))

    def spared(part: View) -> View:
        start, end = extent(part.owner)
        before_end = bisect.bisect_left(written, (end,))
        if not (part.count and before_end and reach[before_end - 1] > start):
            return part
        if own is not None and _is_in_place(part, source, target, own):
            return part
        copy = view(part.owner.clone())
        copy.format = part.format
        return copy

    return list(map(spared, source)) if isinstance(source, list) else spared(source)


def are_same(first: View, second: View) -> bool:
    """Whether both are the same run of memory."""
    are_runs = first.strides is None and second.strides is None
    return are_runs and extent(first.owner) == extent(second.owner)


def _is_in_place(
    part: View, source: View | list[View], target: View | list[View], own: int
) -> bool:
    if isinstance(target, list):
        others = target[:own] + target[own + 1 :]
        return own < len(target) and are_same(part, target[own]) and apart(part, others) is part
    if isinstance(source, list):
        return own < len(source) and part is source[own] and are_same(part, target)
    block, whole = (part, target) if part.count < target.count else (target, part)
    place = whole.owner.data_ptr() + own * block.owner.nbytes
    return block.strides is None and whole.strides is None and block.owner.data_ptr() == place


def _listed(side: View | list[View]) -> list[View]:
    return side if isinstance(side, list) else [side]
