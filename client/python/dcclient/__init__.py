"""Collective communication through the node's dcd daemon.

    with dcclient.Context() as context:
        world = context.join()
        x = numpy.full(4, world.rank, "float32")
        world.all_reduce(x)

`import dcclient.torch` adds the torch.distributed backend "dc".
"""

from dcclient import _library
from dcclient._context import Context
from dcclient._factors import Factor
from dcclient._group import Group
from dcclient._memory import Memory
from dcclient._mesh import Layout, Mesh, Piece, redistribute, redistribute_many
from dcclient._operation import ANY_SOURCE, Reduction
from dcclient._sites import label
from dcclient._stream import Batch, Request, Stream
from dcclient._views import Array, Blocks
from dcclient._work import Work
from dcclient.errors import (
    AbortedError,
    CancelledError,
    DaemonError,
    Error,
    InvalidError,
    MismatchError,
    PeerError,
    TimedOutError,
)

__version__ = _library.text(_library.lib.dc_version())

__all__ = [
    "ANY_SOURCE",
    "AbortedError",
    "Array",
    "Batch",
    "Blocks",
    "CancelledError",
    "Context",
    "DaemonError",
    "Error",
    "Factor",
    "Group",
    "InvalidError",
    "Layout",
    "Memory",
    "Mesh",
    "MismatchError",
    "PeerError",
    "Piece",
    "Reduction",
    "Request",
    "Stream",
    "TimedOutError",
    "Work",
    "label",
    "redistribute",
    "redistribute_many",
]
