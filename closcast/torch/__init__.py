"""The `torch.distributed` backend "closcast", for CPU tensors.

`import torch` loads this file through an entry point, in every program. So it only registers the
name, and the backend is imported when a group is made. Importing it by hand does the same.
"""

from typing import Any

__all__: list[str] = []

_NAME = "closcast"


class _Plugins(dict[str, Any]):
    """torch's table of backends, which has ours but does not list it.

    Once any plugin is listed, torch gives a group such as "cpu:gloo" no default backend. That must
    not happen to a program merely because closcast is installed.
    """

    def keys(self) -> Any:
        return [name for name in self if name != _NAME.upper()]


def register() -> None:
    # Not at the top: when this module is imported first, torch calls back into it.
    import torch.distributed as dist

    if dist.is_available() and _NAME not in dist.Backend.backend_list:
        dist.Backend._plugins = _Plugins(dist.Backend._plugins)
        dist.Backend.register_backend(_NAME, _make_group, devices=["cpu"])


def _make_group(*arguments: Any) -> Any:
    import torch
    from torch._C._dynamo import eval_frame

    if not hasattr(eval_frame, "_FrameExecStrategy"):
        raise RuntimeError(
            f"the closcast backend needs torch 2.13 or later, not {torch.__version__}"
        )

    from closcast.torch.group import ClosCastProcessGroup

    return ClosCastProcessGroup(*arguments)


register()
