"""Usage: dtensor.py SIDE REPEATS [MESH FROM TO]...

DTensor.redistribute on Gloo, with the method and the JSON of reshard.c.
"""

import json
import math
import statistics
import sys
import time

import torch
import torch.distributed as dist
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.tensor import DTensor, Partial, Placement, Replicate, Shard


def placements(text: str) -> list[Placement]:
    named = {"R": Replicate(), "P": Partial()}
    return [named[word] if word in named else Shard(int(word[1:])) for word in text.split(",")]


def median_seconds(side: int, repeats: int, mesh_text: str, source: str, target: str) -> float:
    sizes = tuple(int(size) for size in mesh_text.split(","))
    mesh = init_device_mesh("cpu", sizes)
    whole = (torch.arange(side * side, dtype=torch.int32) % 100003).float().reshape(side, side)

    def piece(layout: list[Placement]) -> torch.Tensor:
        local = whole
        for axis, placement in enumerate(layout):
            if isinstance(placement, Shard):
                local = local.chunk(sizes[axis], placement.dim)[mesh.get_local_rank(axis)]
        return local.contiguous()

    before, after = placements(source), placements(target)
    tensor = DTensor.from_local(piece(before), mesh, before, shape=whole.shape, stride=(side, 1))
    times = torch.zeros(repeats + 1, dtype=torch.float64)
    for i in range(repeats + 1):
        result = None
        dist.barrier()
        start = time.perf_counter()
        result = tensor.redistribute(mesh, after, async_op=False).to_local()
        times[i] = time.perf_counter() - start
    dist.all_reduce(times, dist.ReduceOp.MAX)
    addends = math.prod(size for size, at in zip(sizes, before, strict=True) if at.is_partial())
    if result is None or not torch.equal(result, piece(after) * addends):
        sys.exit(f"DTensor got {source} to {target} wrong")
    return float(statistics.median_low(times[1:].tolist()))


def main() -> None:
    side, repeats, words = int(sys.argv[1]), int(sys.argv[2]), sys.argv[3:]
    dist.init_process_group("gloo")
    seconds = [median_seconds(side, repeats, *words[i : i + 3]) for i in range(0, len(words), 3)]
    if dist.get_rank() == 0:
        print(json.dumps({"seconds": seconds, "version": torch.__version__}))
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
