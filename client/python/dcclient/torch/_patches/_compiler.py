"""Keeps torch.compile out of this package.

Dynamo compiles every Python frame that starts under a compiled function. That includes ours when
C++ calls them, as DDP does to broadcast its buffers.
"""

import inspect
import sys
from collections.abc import Iterator
from types import CodeType

from torch._C._dynamo import eval_frame


def exempt_package() -> None:
    """Marks the code itself, which unlike torch.compiler.disable() costs a call nothing."""
    skip = eval_frame._FrameAction.SKIP
    with_its_callees = eval_frame._FrameExecStrategy(skip, skip)
    for name, module in list(sys.modules.items()):
        if name.partition(".")[0] == "dcclient":
            for code in _codes(module, module.__file__):
                eval_frame.set_code_exec_strategy(code, with_its_callees)


def _codes(thing: object, file: str | None) -> Iterator[CodeType]:
    """Those in a module, a class or a function that are written in that file."""
    if isinstance(thing, CodeType):
        if thing.co_filename == file:
            yield thing
            parts = list(thing.co_consts)
        else:
            parts = []
    elif inspect.isfunction(thing):
        parts = [thing.__code__, getattr(thing, "__wrapped__", None)]
    elif isinstance(thing, property):
        parts = [thing.fget]
    elif isinstance(thing, staticmethod | classmethod):
        parts = [thing.__func__]
    else:
        owner = inspect.getmodule(thing) if inspect.isclass(thing) else thing
        is_ours = inspect.ismodule(owner) and getattr(owner, "__file__", None) == file
        parts = list(vars(thing).values()) if is_ours else []
    for part in parts:
        yield from _codes(part, file)
