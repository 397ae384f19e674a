"""Looks at the stacks of other threads while they run."""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from types import FrameType

# Until Python 3.12, making a frame's object can start a collection. If a finalizer then lets
# another thread in, the frame may end under the interpreter's hands, and the process crashes.
_COLLECTS_ANYWHERE = sys.version_info < (3, 12)

_looking = threading.RLock()
os.register_at_fork(
    before=_looking.acquire, after_in_parent=_looking.release, after_in_child=_looking.release
)


def stacks() -> dict[int, list[FrameType]]:
    """Each thread's frames, from the innermost."""
    with _looking:
        pauses = _COLLECTS_ANYWHERE and gc.isenabled()
        try:
            if pauses:
                gc.disable()
            return {thread: list(outwards(top)) for thread, top in sys._current_frames().items()}
        finally:
            if pauses:
                gc.enable()


def outwards(frame: FrameType | None) -> Iterator[FrameType]:
    """A frame of the calling thread, and its callers."""
    while frame is not None:
        yield frame
        frame = frame.f_back
