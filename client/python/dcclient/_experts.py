"""The routing of rows to experts, worked out from the arrays that hold them."""

from __future__ import annotations

import math
from typing import TYPE_CHECKING

from dcclient._library import Handle, ffi, lib, sized
from dcclient._views import View, common_type
from dcclient.errors import InvalidError

if TYPE_CHECKING:
    from dcclient._group import Group


def experts_per_rank(group: Group, local_counts: View, global_counts: View) -> int:
    _require_contiguous(group, local_counts, global_counts)
    if common_type([local_counts, global_counts]) != lib.DC_INT64:
        raise InvalidError("the counts of rows for experts must be int64")
    if local_counts.count != global_counts.count or local_counts.count % group.size:
        raise InvalidError(
            f"both count arrays need an entry for each expert of {group.size} ranks, "
            f"but they have {local_counts.count} and {global_counts.count}"
        )
    return local_counts.count // group.size


def routing(
    group: Group,
    local_rows: View,
    global_rows: View,
    local_counts: View,
    global_counts: View,
    exchange: bool,
) -> Handle:
    _require_contiguous(group, local_rows, global_rows)
    common_type([local_rows, global_rows])
    shapes = tuple(local_rows.shape), tuple(global_rows.shape)
    if not all(shapes) or shapes[0][1:] != shapes[1][1:]:
        raise InvalidError(f"arrays of shapes {shapes[0]} and {shapes[1]} do not hold like rows")
    return sized(
        "dc_routing",
        experts=experts_per_rank(group, local_counts, global_counts),
        width=math.prod(shapes[0][1:]),
        local_counts=ffi.cast("int64_t *", local_counts.data),
        global_counts=ffi.cast("int64_t *", global_counts.data),
        local_rows=shapes[0][0],
        global_rows=shapes[1][0],
        flags=lib.DC_ROUTING_EXCHANGE if exchange else 0,
    )


def _require_contiguous(group: Group, *views: View) -> None:
    for view in views:
        view.require_device(group._device)
        if view.strides is not None:
            raise InvalidError("the rows and counts for experts must be contiguous")
