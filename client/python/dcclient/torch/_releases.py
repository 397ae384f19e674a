"""Whether a group has to do as release 0.1.0 does."""

import weakref

import torch

import dcclient
from dcclient._library import lib
from dcclient._operation import ALL_REDUCE, REDUCTIONS, Operation, prepare
from dcclient.torch._arguments._tensors import view

_known: weakref.WeakKeyDictionary[dcclient.Group, bool] = weakref.WeakKeyDictionary()


def is_current(group: dcclient.Group) -> bool:
    """False if it has a rank or a node of that release. All its ranks get the same answer.

    Preparing a sum with a factor finds that out without a word to the others.
    """
    if group not in _known:
        nothing = view(torch.empty(0, dtype=torch.float32, device="cpu"))
        probe = Operation(group, ALL_REDUCE, nothing, nothing, REDUCTIONS["sum"], factor=1)
        try:
            lib.dc_request_free(prepare([probe]))
        except dcclient.Error as error:
            if error.status != "DC_ERR_VERSION":
                return True  # the operation itself will report it
            _known[group] = False
        else:
            _known[group] = True
    return _known[group]
