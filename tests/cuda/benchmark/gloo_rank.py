"""Gloo's figures, with the arguments and the output of rank.c. The first names the device."""

import sys
import time
from collections.abc import Callable

import torch
import torch.distributed as dist

SECONDS_PER_CASE = 0.3


def measure(step: Callable[[], object], repeats: int) -> float:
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


def run_case(shape: str, size: int, device: str) -> float:
    rank, ranks = dist.get_rank(), dist.get_world_size()
    values = torch.full((size // 4,), float(rank), device=device)
    out, other = torch.empty_like(values), torch.zeros(1, device=device)

    def step() -> None:
        if shape == "after-kernel":
            other.zero_()
        if shape == "all-to-all":
            dist.all_to_all_single(out, values)
        else:
            dist.all_reduce(values)

    step()
    if shape == "all-to-all":
        right = torch.all(out.view(ranks, -1) == torch.arange(ranks, device=device)[:, None])
    else:
        right = torch.all(values == sum(range(ranks)))
    if not right:
        sys.exit(f"Gloo's {shape} is wrong")
    values.zero_()  # any other value would overflow
    seconds = measure(step, 1)
    repeats = int(SECONDS_PER_CASE / seconds)
    return measure(step, repeats) if repeats > 1 else seconds


def main() -> None:
    device, *cases = sys.argv[1:]
    dist.init_process_group("gloo")
    for case in cases:
        shape, size = case.split(":")
        seconds = run_case(shape, int(size), device)
        if dist.get_rank() == 0:
            print("result", case, seconds if device == "cuda" else "nan", flush=True)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
