"""Lightning on dcd.

dcctl run -n 2 -- python with_lightning.py OUTPUT-FOLDER [BACKEND]
"""

import os
import sys

import dcclient.torch  # noqa: F401
import lightning
import torch
import torch.distributed as dist
from lightning.pytorch.plugins.environments import TorchElasticEnvironment
from lightning.pytorch.strategies import DDPStrategy
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Regression(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(8, 256), nn.Tanh(), nn.Linear(256, 1))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        loss = nn.functional.mse_loss(self.layers(batch[0]), batch[1])
        self.log("loss", loss, sync_dist=True)
        return loss

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return torch.optim.Adam(self.parameters(), lr=1e-2)


folder, backend, *_ = *sys.argv[1:], "dc"
# This environment takes each rank from the variables that dcctl run and torchrun both set.
strategy = DDPStrategy(process_group_backend=backend, cluster_environment=TorchElasticEnvironment())
devices = int(os.environ["LOCAL_WORLD_SIZE"])
nodes = int(os.environ["WORLD_SIZE"]) // devices
trainer = lightning.Trainer(
    strategy=strategy, devices=devices, num_nodes=nodes, max_epochs=1, default_root_dir=folder
)

torch.manual_seed(0)
inputs = torch.randn(400, 8)
trainer.fit(Regression(), DataLoader(TensorDataset(inputs, inputs.sum(1, keepdim=True)), 8))
trainer.save_checkpoint(f"{folder}/model.pt")
trainer.print(f"final loss {trainer.callback_metrics['loss']:.6f}")
dist.destroy_process_group()
