"""DDP's built-in hook for 16-bit gradients, for a backend that is written in Python.

That hook is C++, and needs a future that holds a C++ list of tensors, which Python cannot make.
PyTorch has the same hook in Python, so such a group gets that one.
"""

import functools
from typing import Any

import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

from dcclient.torch._arguments._dispatcher import backend_of
from dcclient.torch._collectives import Collectives

_pytorchs_own = DistributedDataParallel._register_builtin_comm_hook


@functools.wraps(_pytorchs_own)
def _register_builtin_comm_hook(self: DistributedDataParallel, comm_hook_type: Any) -> None:
    group = self.process_group
    is_ours = isinstance(backend_of(group, self.device), Collectives)
    if is_ours and comm_hook_type == dist.BuiltinCommHookType.FP16_COMPRESS:
        # Its package takes long to import.
        from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

        self.register_comm_hook(group, default_hooks.fp16_compress_hook)
    else:
        _pytorchs_own(self, comm_hook_type)


def install() -> None:
    DistributedDataParallel._register_builtin_comm_hook = _register_builtin_comm_hook
