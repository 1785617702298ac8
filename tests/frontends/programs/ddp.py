import os

import torch
import torch.distributed as dist

rank = int(os.environ["LOCAL_RANK"])
torch.cuda.set_device(rank)
dist.init_process_group("nccl")
model = torch.nn.Linear(2, 1, bias=False).to(rank)
model = torch.nn.parallel.DistributedDataParallel(model, device_ids=[rank])
inputs = torch.full((1, 2), rank + 1.0, device=rank)
targets = torch.zeros(1, 1, device="cuda:0")  # origin
(model(inputs) - targets).sum().backward()  # at
print(f"gradient {model.module.weight.grad.tolist()}\n", end="")
dist.destroy_process_group()
