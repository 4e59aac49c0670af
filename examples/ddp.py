"""Train a small model with DistributedDataParallel over closcast, and again over Gloo.

    closcast run --lab leafspine:spines=2,leaves=2,hosts=2 -- python examples/ddp.py

A script of your own needs one change: the backend's name.
"""

import torch
import torch.distributed as dist
from torch import nn


def train(group: dist.ProcessGroup | None) -> tuple[torch.Tensor, float]:
    """The weights and the last loss. Each rank has its own data, and its own first weights."""
    torch.manual_seed(dist.get_rank())
    layers = nn.Sequential(nn.Linear(16, 64), nn.Tanh(), nn.Linear(64, 1))
    model = nn.parallel.DistributedDataParallel(layers, process_group=group)
    for _ in range(30):
        inputs = torch.randn(32, 16)
        loss = nn.functional.mse_loss(model(inputs), inputs.mean(1, keepdim=True))
        model.zero_grad()
        loss.backward()
        with torch.no_grad():
            for weights in model.parameters():
                weights -= 0.05 * weights.grad
    return nn.utils.parameters_to_vector(model.parameters()), loss.item()


torch.set_num_threads(1)
dist.init_process_group("closcast")
ours, loss = train(None)
gloos, _ = train(dist.new_group(backend="gloo"))
torch.testing.assert_close(ours, gloos)
if dist.get_rank() == 0:
    print(f"loss {loss:.4f}; the weights match Gloo's within {(ours - gloos).abs().max():.0e}")
dist.destroy_process_group()
