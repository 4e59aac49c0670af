"""Put a model's weights on every host, tune its last layer, and send only what that changed.

closcast run --lab leafspine:spines=2,leaves=2,hosts=2 -- python examples/push_weights.py models
"""

import os
import socket
import sys
from pathlib import Path

import torch
from torch import nn

import closcast

folder, rank = Path(sys.argv[1]), int(os.environ["RANK"])
model = nn.Sequential(nn.Linear(1024, 1024), nn.ReLU(), nn.Linear(1024, 16))


def share(step: str) -> None:
    """Rank 0 saves its weights, and every rank loads them from its own host's copy."""
    if rank == 0:
        folder.mkdir(parents=True, exist_ok=True)
        torch.save(model.state_dict(), folder / "model.pt")
    # A lab's hosts share your disk, so each needs a folder of its own.
    report = closcast.push(folder / "model.pt", folder / "{host}" / "model.pt")
    model.load_state_dict(torch.load(folder / socket.gethostname() / "model.pt"))
    if rank == 0:
        print(f"{step}: sent {report.sent / report.bytes:.0%} to {len(report.copies)} hosts")


share("the first weights")
if rank == 0:
    model(torch.randn(8, 1024)).square().mean().backward()
    torch.optim.SGD(model[2].parameters(), lr=0.1).step()
share("a tuned last layer")
