"""Tells the ranks that wait for an operation why this package refused it."""

from __future__ import annotations

import contextlib
import functools
import inspect
from collections.abc import Callable, Iterator
from typing import TYPE_CHECKING, Any, TypeVar, cast

from dcclient._library import c_text, lib, sized
from dcclient._operation import ALL_TO_ALL_V, Kind
from dcclient._sites import calling
from dcclient.errors import Error

if TYPE_CHECKING:
    from dcclient._group import Group

_Method = TypeVar("_Method", bound=Callable[..., Any])

# What a bad argument raises, here or in the array's own library.
_REFUSALS = (ValueError, TypeError, LookupError, OverflowError, BufferError, NotImplementedError)


def announced(kind: Kind, label: str | None = None) -> Callable[[_Method], _Method]:
    """For a method that submits an operation. Its object has `_group_for(arguments)`."""

    def decorate(method: _Method) -> _Method:
        parameters = list(inspect.signature(method).parameters)[1:]

        @functools.wraps(method)
        def call(self: Any, *arguments: object, **keywords: object) -> object:
            try:
                return method(self, *arguments, **keywords)
            except _REFUSALS as error:
                given = dict(zip(parameters, arguments, strict=False)) | keywords
                group = self._group_for(given.values())
                _announce(error, group, kind, given.get("peer"), label, given.get("tag", 0))
                raise

        return cast(_Method, call)

    return decorate


@contextlib.contextmanager
def announcing(
    group: Group | None, label: str | None, kind: Kind = ALL_TO_ALL_V, peer: int | None = None
) -> Iterator[None]:
    """For a block that submits an operation."""
    try:
        yield
    except _REFUSALS as error:
        _announce(error, group, kind, peer, label)
        raise


def _announce(
    error: Exception, group: Group | None, kind: Kind, peer: Any, label: str | None, tag: Any = 0
) -> None:
    if group is None or (isinstance(error, Error) and error._announced):
        return
    # The library names the operation and the group itself.
    reason = str(error).removeprefix(kind.heading(group)).replace("\0", " ")
    name = c_text(label)
    op = sized(
        "dc_op",
        kind=kind.code,
        group=group._handle,
        peer=int(peer) if peer in range(lib.dc_group_size(group._handle)) else -1,
        label=name,
        tag=tag if isinstance(tag, int) and 0 <= tag <= lib.DC_MAX_TAG else -1,
    )
    with calling():
        lib.dc_refuse(op, reason.encode(errors="replace"))
