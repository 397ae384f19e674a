"""Scripts that die of a mismatch. Each runs in a child, so that they share the import of PyTorch.

For each, this prints its name, its exit code and its standard error as a line of JSON.
"""

import contextlib
import gc
import importlib
import json
import os
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor

import dcclient
import torch
import torch.distributed as dist
from checking import RANK
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import fp16_compress_hook
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.nn.parallel import DistributedDataParallel
from torching import start


def plain():
    with dcclient.label("loss"):
        dist.all_reduce(torch.ones(2, 3 + RANK))  # here: plain


def waited():
    work = dist.all_reduce(torch.ones(2, 3 + RANK), async_op=True)  # here: waited
    work.wait()


def stray_from(model):
    """Rank 1 is in a collective of its own while rank 0 exchanges gradients."""
    loss = model(torch.ones(2, 4)).sum()
    if RANK == 1:
        dist.broadcast(torch.ones(5), 0)  # here: stray
    with dcclient.label("gradients"):
        loss.backward()  # here: backward


def ddp():
    stray_from(DistributedDataParallel(torch.nn.Linear(4, 4)))


def ddp_with_a_hook():
    model = DistributedDataParallel(torch.nn.Linear(4, 4))
    model.register_comm_hook(None, fp16_compress_hook)
    stray_from(model)


def ddp_with_a_clean_up():
    try:
        ddp()
    finally:
        dist.destroy_process_group()


def ddp_whose_launcher_prints():
    """As torch.multiprocessing.spawn does."""
    try:
        ddp()
    except RuntimeError:
        sys.exit(traceback.format_exc().strip())


def fsdp():
    stray_from(fully_shard(torch.nn.Linear(4, 4), mesh=init_device_mesh("cpu", (2,))))


def on_a_thread_of_its_own():
    ThreadPoolExecutor().submit(dist.all_reduce, torch.ones(3 + RANK)).result()


def nest(depth):
    leaf = torch.ones(3 + RANK, requires_grad=True)
    if depth:
        leaf.register_hook(torch.enable_grad()(lambda _: nest(depth - 1)))
    else:
        leaf.register_hook(dist.all_reduce)
    (2 * leaf).sum().backward()  # here: elsewhere


def on_a_thread_of_autograd():
    """Autograd gives a backward() that is nested this deep to another thread, as it does a GPU's.

    PyTorch loses the exception on its way back from there, so the next call has to raise it.
    """
    with contextlib.suppress(SystemError, RuntimeError):
        nest(61)
    dist.barrier()


# Or each child would spend seconds on importing what DDP needs, and on collecting it at the exit.
# Triton would report its objects as leaked once they are frozen, so it is kept out.
sys.modules["triton"] = None
importlib.import_module("torch._dynamo")
gc.freeze()

DDP = ddp, ddp_with_a_hook, ddp_with_a_clean_up, ddp_whose_launcher_prints
for script in plain, waited, *DDP, fsdp, on_a_thread_of_its_own, on_a_thread_of_autograd:
    screen = tempfile.TemporaryFile("w+", dir=os.path.dirname(os.environ["STORE"]))  # noqa: SIM115
    if not (child := os.fork()):
        os.dup2(screen.fileno(), sys.stderr.fileno())
        os.environ["STORE"] += script.__name__
        start()
        script()
        sys.exit()
    code = os.waitstatus_to_exitcode(os.waitpid(child, 0)[1])
    screen.seek(0)
    print(json.dumps([script.__name__, code, screen.read()]), flush=True)
