"""DeepSpeed on dcd. ZERO_STAGE is 0 to 3, by default 3.

dcctl run -n 2 -- python with_deepspeed.py OUTPUT-FOLDER [BACKEND]
"""

import os
import sys

import dcclient.torch  # noqa: F401
import deepspeed
import torch
import torch.distributed as dist
from torch import nn
from torch.utils.data import TensorDataset

folder, backend, *_ = *sys.argv[1:], "dc"
# Before deepspeed.initialize(), which would otherwise make a default group of its own choice.
dist.init_process_group(backend)

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 1))
inputs = torch.randn(400, 8)
zero = {"stage": int(os.environ.get("ZERO_STAGE", "3")), "reduce_bucket_size": 100_000}
engine, _, loader, _ = deepspeed.initialize(
    model=model,
    optimizer=torch.optim.Adam(model.parameters(), lr=1e-2),
    training_data=TensorDataset(inputs, inputs.sum(1, keepdim=True)),
    config={"train_micro_batch_size_per_gpu": 8, "zero_optimization": zero},
)
for x, y in loader:
    loss = nn.functional.mse_loss(engine(x.to(engine.device)), y.to(engine.device))
    engine.backward(loss)
    engine.step()
engine.save_checkpoint(folder)
dist.all_reduce(loss := loss.detach(), dist.ReduceOp.SUM)
if dist.get_rank() == 0:
    print(f"final loss {loss / dist.get_world_size():.6f}")
dist.destroy_process_group()
