"""Gloo's all-reduce, with the arguments, method and JSON of `dcctl bench --launched`."""

import argparse
import json
import math
import time

import torch
import torch.distributed as dist


def wrong_elements(values: torch.Tensor) -> int:
    ranks = dist.get_world_size()
    pattern = (torch.arange(len(values), dtype=torch.int32) % 1021).float()
    torch.mul(pattern, dist.get_rank() + 1, out=values)
    dist.all_reduce(values)
    return int((values != pattern * (ranks * (ranks + 1) // 2)).sum())


def time_operations(values: torch.Tensor, count: int) -> list[float]:
    """The slowest rank's times, in order. Even the smallest operation dwarfs the clock."""
    times = torch.zeros(count, dtype=torch.float64)
    dist.barrier()
    for i in range(count):
        start = time.perf_counter()
        dist.all_reduce(values)
        times[i] = time.perf_counter() - start
    dist.all_reduce(times, dist.ReduceOp.MAX)
    return sorted(times.tolist())


def measure(size: int) -> dict[str, float]:
    values = torch.empty(max(size // 4, 1))
    wrong = wrong_elements(values)
    times = time_operations(values, max(5, int(0.1 / time_operations(values, 2)[0])))
    total = torch.tensor(wrong + wrong_elements(values))
    dist.all_reduce(total)
    return {
        "bytes": 4 * len(values),
        "operations": len(times),
        "median_seconds": times[(len(times) - 1) // 2],
        "p99_seconds": times[math.ceil(0.99 * len(times)) - 1],
        "wrong_elements": int(total),
    }


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--sizes", required=True)
    sizes = parser.parse_known_args()[0].sizes.split(",")
    dist.init_process_group("gloo")
    report = {
        "library": f"Gloo in PyTorch {torch.__version__}",
        "ranks": dist.get_world_size(),
        "results": [measure(int(size)) for size in sizes],
    }
    if dist.get_rank() == 0:
        print(json.dumps(report))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
