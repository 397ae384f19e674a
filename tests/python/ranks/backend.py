"""The checks of several programs on the same ranks, which take many seconds to import PyTorch."""

import layouts
import meanings
import messages
import observing
import operations
import sparse
import tensors
import torch.distributed as dist
import training
from checking import checks_in, run_checks

run_checks(checks_in(layouts, meanings, messages, observing, operations, sparse, tensors, training))
dist.destroy_process_group()
