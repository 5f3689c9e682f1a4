"""Trains one model on several processes. Run it with `torchrun --standalone --nproc-per-node 2 training.py`."""

import torch
import torch.distributed as dist

import pshm.torch  # noqa: F401

dist.init_process_group("pshm")
torch.manual_seed(dist.get_rank())
truth = torch.arange(8.0)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(8, 1, bias=False))
optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    inputs = torch.randn(32, 8)
    optimizer.zero_grad()
    (model(inputs).squeeze() - inputs @ truth).square().mean().backward()
    optimizer.step()
torch.testing.assert_close(model.module.weight.squeeze(), truth, atol=1e-3, rtol=0)
if dist.get_rank() == 0:
    print("the model has learnt its weights")
dist.destroy_process_group()
