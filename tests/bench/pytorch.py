"""Times the "dc" backend beside others, in alternating rounds. scripts/bench-torch starts it."""

import argparse
import functools
import statistics
import sys
import time
from collections.abc import Callable
from typing import NamedTuple

import dcclient.torch
import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from torch.testing._internal.distributed import fake_pg  # noqa: F401  (registers "fake")

Step = Callable[[], object]


class Case(NamedTuple):
    name: str
    prepare: Callable[[dist.ProcessGroup, torch.device], Step]
    steps: int
    target: float | None = None


def all_reduce(
    nbytes: int, group: dist.ProcessGroup, device: torch.device, shared: bool = False
) -> Step:
    x = (dcclient.torch.empty if shared else torch.empty)(nbytes // 4, device=device)
    dist.all_reduce(x.fill_(dist.get_rank()), group=group)
    if not torch.all(x == sum(range(dist.get_world_size()))):
        sys.exit(f"{dist.get_backend(group)} gave a wrong sum")
    x.zero_()  # any other value would overflow
    return lambda: dist.all_reduce(x, group=group)


def ddp_step(group: dist.ProcessGroup, device: torch.device) -> Step:
    """16 MiB of gradients from a batch of 8, with DDP's default settings."""
    layers = [layer for _ in range(4) for layer in (nn.Linear(1024, 1024), nn.ReLU())]
    model = DistributedDataParallel(nn.Sequential(*layers).to(device), process_group=group)
    optimizer = torch.optim.SGD(model.parameters(), lr=1e-3)
    batch = torch.randn(8, 1024, device=device)

    def step() -> None:
        optimizer.zero_grad()
        model(batch).square().mean().backward()
        optimizer.step()

    return step


CASES = [
    Case("all-reduce 4 KiB", functools.partial(all_reduce, 4 << 10), 200, 15),
    Case("all-reduce 16 MiB", functools.partial(all_reduce, 16 << 20), 5, 2),
    Case("  in shared memory", functools.partial(all_reduce, 16 << 20, shared=True), 5),
    Case("DDP step", ddp_step, 5, 1.5),
]


def seconds_per_step(step: Step, steps: int, device: torch.device) -> float:
    """Of the slowest rank."""
    step()
    dist.barrier()
    start = time.perf_counter()
    for _ in range(steps):
        step()
    if device.type == "cuda":
        torch.cuda.synchronize()
    elapsed = torch.tensor(time.perf_counter() - start, dtype=torch.float64)
    dist.all_reduce(elapsed, dist.ReduceOp.MAX)
    return elapsed.item() / steps


def report(line: str) -> None:
    if dist.get_rank() == 0:
        print(line, flush=True)


def medians(steps: list[Step], count: int, rounds: int, device: torch.device) -> list[float]:
    times = [[seconds_per_step(step, count, device) for step in steps] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def compare_with_nothing(rounds: int, device: torch.device) -> None:
    """The "fake" backend does nothing, so its time is PyTorch's own."""
    x = torch.zeros(1024, device=device)
    groups = dist.group.WORLD, dist.new_group(backend="fake")
    steps: list[Step] = [functools.partial(dist.all_reduce, x, group=each) for each in groups]
    ours, fake = medians(steps, 2000, rounds, device)
    line = f"all-reduce 4 KiB takes {ours * 1e6:.1f} µs, {ours / fake:.2f} times the fake backend's"
    line += f" {fake * 1e6:.1f}"
    if device.type == "cpu" and dist.get_world_size() == 2:
        line += f"  {'meets' if ours <= 2 * fake else 'MISSES'} 2"
    report(line)


def main() -> None:
    parser = argparse.ArgumentParser(prog="scripts/bench-torch")
    parser.add_argument("--device", choices=("cpu", "cuda"), default="cpu")
    parser.add_argument("--rounds", type=int, default=15)
    arguments = parser.parse_args()
    device = torch.device(arguments.device)
    torch.set_num_threads(1)
    dist.init_process_group("dc")
    groups = dist.group.WORLD, dist.new_group(backend="gloo")

    report(f"PyTorch {torch.__version__}, {dist.get_world_size()} ranks, {device.type} tensors")
    report(f"{f'median of {arguments.rounds} rounds':22}{'dc, µs':>10}{'Gloo, µs':>10}{'ratio':>8}")
    for case in CASES:
        steps = [case.prepare(group, device) for group in groups]
        ours, gloo = medians(steps, case.steps, arguments.rounds, device)
        line = f"{case.name:22}{ours * 1e6:10.1f}{gloo * 1e6:10.1f}{gloo / ours:8.2f}"
        if case.target is not None and device.type == "cpu":
            line += f"  {'meets' if gloo / ours >= case.target else 'MISSES'} {case.target:g}"
        report(line)
    compare_with_nothing(arguments.rounds, device)
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
