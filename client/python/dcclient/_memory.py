"""Memory that operations use without a copy."""

import weakref
from typing import Any

from dcclient._library import Handle, create, ffi, lib
from dcclient.errors import InvalidError


class Connection:
    """A dc_context. Closing one frees its memory, so it lasts until the last array has gone."""

    def __init__(self, handle: Handle) -> None:
        self.handle = handle
        weakref.finalize(self, lib.dc_close, handle).atexit = False


class Memory:
    """Bytes on a context's device, freed when the last array that wraps them has gone.

    `numpy.asarray` wraps host memory. Whatever reads `__cuda_array_interface__` wraps the rest.
    """

    def __init__(self, connection: Connection, device: int | None, nbytes: int) -> None:
        if not 0 <= nbytes < 2**63:
            raise InvalidError(f"cannot allocate {nbytes} bytes")
        pointer = create("void", lib.dc_alloc, connection.handle, max(nbytes, 1))
        weakref.finalize(self, _free, connection, pointer).atexit = False
        self.device = device
        self.nbytes = nbytes
        self.address = int(ffi.cast("uintptr_t", pointer))

    @property
    def __array_interface__(self) -> dict[str, Any]:
        if self.device is not None:
            raise AttributeError("CUDA memory has no __array_interface__")
        return self._interface()

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        if self.device is None:
            raise AttributeError("host memory has no __cuda_array_interface__")
        return self._interface()

    def _interface(self) -> dict[str, Any]:
        data = (self.address, False)
        return {"version": 3, "shape": (self.nbytes,), "typestr": "|u1", "data": data}


def _free(connection: Connection, pointer: Handle) -> None:
    lib.dc_free(connection.handle, pointer)
