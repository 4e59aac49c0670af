"""DDP's built-in hooks, for a process group in Python.

Those in C++ assert that a future holds a list of tensors, and a future that Python completes holds
a Python object. torch has the same hooks in Python, so a model on such a group gets those.
"""

from __future__ import annotations

from functools import cache, wraps
from typing import Any

from torch.nn.parallel import DistributedDataParallel

_IN_PYTHON = {"ALLREDUCE": "allreduce_hook", "FP16_COMPRESS": "fp16_compress_hook"}


@cache
def serve_builtin_hooks(group_type: type) -> None:
    original: Any = DistributedDataParallel._register_builtin_comm_hook

    @wraps(original)
    def register(self: Any, comm_hook_type: Any) -> None:
        if isinstance(self.process_group, group_type):
            from torch.distributed.algorithms.ddp_comm_hooks import default_hooks

            hook = getattr(default_hooks, _IN_PYTHON[comm_hook_type.name])
            self.register_comm_hook(self.process_group, hook)
        else:
            original(self, comm_hook_type)

    DistributedDataParallel._register_builtin_comm_hook = register  # type: ignore[method-assign]
