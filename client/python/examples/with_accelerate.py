"""Hugging Face's Accelerate on dcd.

dcctl run -n 2 -- python with_accelerate.py OUTPUT-FOLDER [BACKEND]
"""

import sys

import dcclient.torch  # noqa: F401
import torch
import torch.distributed as dist
from accelerate import Accelerator
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

folder, backend, *_ = *sys.argv[1:], "dc"
# Before the Accelerator, which would otherwise make a default group of its own choice.
dist.init_process_group(backend)
accelerator = Accelerator(cpu=not torch.cuda.is_available())

torch.manual_seed(0)
model = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 1))
inputs = torch.randn(400, 8)
loader = DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), 8, shuffle=True)
optimizer = torch.optim.Adam(model.parameters(), lr=1e-2)

model, optimizer, loader = accelerator.prepare(model, optimizer, loader)
for x, y in loader:
    optimizer.zero_grad()
    loss = nn.functional.mse_loss(model(x), y)
    accelerator.backward(loss)
    optimizer.step()
accelerator.save_model(model, folder)
accelerator.print(f"final loss {accelerator.gather(loss.detach()).mean():.6f}")
accelerator.end_training()
