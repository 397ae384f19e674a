"""Hugging Face's Trainer on dcd.

dcctl run -n 2 -- python with_trainer.py OUTPUT-FOLDER [BACKEND]
"""

import sys

import dcclient.torch  # noqa: F401
import torch
import torch.distributed as dist
from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

folder, backend, *_ = *sys.argv[1:], "dc"
# Before TrainingArguments, which would otherwise make a default group of its own choice.
dist.init_process_group(backend)
arguments = TrainingArguments(
    folder, use_cpu=not torch.cuda.is_available(), learning_rate=1e-2, logging_steps=8
)

torch.manual_seed(0)
model = GPT2LMHeadModel(GPT2Config(vocab_size=32, n_positions=8, n_embd=32, n_layer=1, n_head=2))
counting = (torch.randint(32, (128, 1)) + torch.arange(8)) % 32
rows = [{"input_ids": row, "labels": row} for row in counting]

trainer = Trainer(model, arguments, train_dataset=rows, eval_dataset=rows[:37])
trainer.train()
trainer.save_model()
loss = trainer.evaluate()["eval_loss"]
if dist.get_rank() == 0:
    print(f"final loss {loss:.6f}")
dist.destroy_process_group()
