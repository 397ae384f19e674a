"""Usage: torch_rank.py gloo|one-shot|two-shot cpu|cuda CASE:BYTES...

The figures of PyTorch's peers, with the cases and the output of rank.c. One-shot and two-shot are
its all-reduce kernels on symmetric memory, whose ranks can share a GPU under MPS.
TEST_DEVICES gives each rank's GPU, as for rank.c.
"""

import functools
import os
import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist
import torch.distributed._symmetric_memory as symmetric_memory

SECONDS_PER_CASE = 0.3
COMPUTE_SECONDS = 0.01
BLOCKS_PER_RANK = 24  # the most that either kernel launches
AHEAD_STEPS = 200  # of two launches at most, which CUDA's queue holds
AHEAD_CYCLES = 10**8  # some 50 ms, in which Python enqueues them

Step = Callable[[], object]


def measure(step: Step, repeats: int) -> float:
    """Seconds for one, on the slowest rank."""
    dist.barrier()
    start = time.perf_counter()
    for _ in range(repeats):
        step()
    if torch.cuda.is_initialized():
        torch.cuda.synchronize()
    seconds = torch.tensor((time.perf_counter() - start) / repeats, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def time_of(step: Step) -> float:
    seconds = measure(step, 1)
    repeats = int(SECONDS_PER_CASE / seconds)
    return measure(step, repeats) if repeats > 1 else seconds


def time_ahead_of_the_gpu(step: Step) -> float:
    """A call from Python takes longer than a small kernel, so all are enqueued before any runs."""
    began, ended = (torch.cuda.Event(enable_timing=True) for _ in range(2))
    measure(step, 1)
    torch.cuda._sleep(AHEAD_CYCLES)
    step()  # the ranks meet in it
    began.record()
    for _ in range(AHEAD_STEPS):
        step()
    ended.record()
    ended.synchronize()
    seconds = torch.tensor(began.elapsed_time(ended) / 1000 / AHEAD_STEPS, dtype=torch.float64)
    dist.all_reduce(seconds, dist.ReduceOp.MAX)
    return float(seconds)


def prepare(
    library: str, shape: str, count: int, device: str
) -> tuple[Step, torch.Tensor, torch.Tensor]:
    """The operation, its input and its output."""
    if library == "gloo":
        values = torch.empty(count, device=device)
        if shape != "all-to-all":
            return lambda: dist.all_reduce(values), values, values
        out = torch.empty_like(values)
        return lambda: dist.all_to_all_single(out, values), values, out
    # Every block spins until the same block of each other rank runs, with no time-out.
    room = torch.cuda.get_device_properties(device).multi_processor_count
    if "TEST_DEVICES" not in os.environ and dist.get_world_size() * BLOCKS_PER_RANK > room:
        sys.exit(f"the ranks' kernels may not fit {room} multiprocessors together")
    # The ranks exchange handles through the group's store, so Gloo's group serves.
    group = dist.group.WORLD.group_name
    values = symmetric_memory.empty(count, dtype=torch.float32, device=device)
    symmetric_memory.rendezvous(values, group)
    if library == "two-shot":
        two_shot = torch.ops.symm_mem.two_shot_all_reduce_.default
        return lambda: two_shot(values, "sum", group), values, values
    one_shot, out = torch.ops.symm_mem.one_shot_all_reduce_out.default, torch.empty_like(values)
    return lambda: one_shot(values, "sum", group, out), values, out


def long_kernel(device: str) -> Step:
    """As in rank.c, only rank 0 has one."""
    if device == "cpu":
        return lambda: None
    sleep = torch.cuda._sleep if dist.get_rank() == 0 else lambda cycles: None
    trial = 10**7
    sleep(trial)
    cycles = int(trial * COMPUTE_SECONDS / measure(functools.partial(sleep, trial), 5))
    return functools.partial(sleep, cycles)


def run_case(library: str, shape: str, size: int, device: str) -> float:
    ranks = dist.get_world_size()
    operation, values, out = prepare(library, shape, size // 4, device)
    values.fill_(dist.get_rank())
    operation()
    if shape == "all-to-all":
        right = torch.all(out.view(ranks, -1) == torch.arange(ranks, device=device)[:, None])
    else:
        right = torch.all(out == sum(range(ranks)))
    if not right:
        sys.exit(f"the {shape} of {library} is wrong")
    values.zero_()  # any other value would overflow
    timer = time_of if library == "gloo" else time_ahead_of_the_gpu
    if shape == "after-kernel":
        other = torch.zeros(1, device=device).zero_()
        return timer(lambda: (other.zero_(), operation()))
    if shape == "after-compute":
        kernel = long_kernel(device)
        return time_of(lambda: (kernel(), operation())) - measure(kernel, 30)
    return timer(operation)


def main() -> None:
    library, device, *cases = sys.argv[1:]
    os.environ["TORCH_SYMM_MEM_ALLOW_OVERLAPPING_DEVICES"] = "1"
    dist.init_process_group("gloo")
    if device == "cuda":
        places = os.environ.get("TEST_DEVICES")
        device = f"cuda:{places[dist.get_rank()] if places else 0}"
        torch.cuda.set_device(device)
    for case in cases:
        shape, size = case.split(":")
        seconds = run_case(library, shape, int(size), device)
        if dist.get_rank() == 0:
            print("result", case, "nan" if device == "cpu" else seconds, flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
