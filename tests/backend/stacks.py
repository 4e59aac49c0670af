"""One of three ranks, which trains with the libraries that are built on torch.distributed."""

import copy
import sys
from unittest import mock

import pytest
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as checkpoint
from calls import rank, run_checks
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.distributed.checkpoint.state_dict import StateDictOptions, set_model_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FullyShardedDataParallel, fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor.parallel import ColwiseParallel, RowwiseParallel, parallelize_module
from torch.nn.parallel import DistributedDataParallel

from closcast.torch import devices


def new_model(seed=0):
    torch.manual_seed(seed)
    return nn.Sequential(nn.Linear(6, 12), nn.Tanh(), nn.Linear(12, 3))


def assert_trains_alike(wrap, model=None, inputs=None, *, optimizer=torch.optim.SGD, shared=False):
    """As one process would on all the ranks' data."""
    alone = model or new_model()
    inputs = torch.randn(3, 4, 6) if inputs is None else inputs
    wrapped = wrap(copy.deepcopy(alone))
    for each, data, kind in (
        (alone, inputs, torch.optim.SGD),
        (wrapped, inputs if shared else inputs[rank], optimizer),
    ):
        steps = kind(each.parameters(), lr=0.5)
        for _ in range(3):
            steps.zero_grad()
            each(data).square().mean().backward()
            steps.step()
    torch.testing.assert_close(wrapped(inputs) + 0, alone(inputs), atol=2e-3, rtol=0)


def with_hook(hook):
    def wrap(model):
        (wrapped := DistributedDataParallel(model)).register_comm_hook(None, hook)
        return wrapped

    return wrap


def check_ddp_with_hooks():
    def hook_that_waits(group, bucket):
        allreduce = default_hooks.allreduce_hook(group, bucket)
        return allreduce.then(lambda future: dist.barrier() or future.value())

    assert_trains_alike(with_hook(default_hooks.fp16_compress_hook))
    assert_trains_alike(with_hook(hook_that_waits))


def check_ddp_with_its_builtin_hooks():
    for kind in (dist.BuiltinCommHookType.ALLREDUCE, dist.BuiltinCommHookType.FP16_COMPRESS):

        def wrap(model, kind=kind):
            (wrapped := DistributedDataParallel(model))._register_builtin_comm_hook(kind)
            return wrapped

        assert_trains_alike(wrap)


def check_another_device_goes_to_its_own_backend():
    """Gloo stands in for NCCL, and tensors of float64 for those on a GPU."""
    cpu, cuda, device_of = torch.device("cpu"), torch.device("cuda"), devices.device_of

    def pretend(arguments):
        first = arguments[0][0] if arguments and isinstance(arguments[0], list) else None
        return cuda if getattr(first, "dtype", None) == torch.float64 else device_of(arguments)

    for string in ("cpu:closcast,cuda:gloo", "cuda:gloo,cpu:closcast"):
        group = dist.new_group(backend=string)
        gloo = group._get_backend(cuda)
        assert isinstance(gloo, dist.ProcessGroupGloo) and group._device_types == [cpu, cuda]
        group._others._register_backend(cpu, dist.ProcessGroup.BackendType.GLOO, gloo)
        with mock.patch.object(devices, "device_of", pretend):
            for dtype in (torch.float64, torch.float32, torch.float64):
                dist.all_reduce(total := torch.ones(1, dtype=dtype), group=group)
                assert total == 3
        assert [each._get_sequence_number_for_group() for each in (group, gloo)] == [1, 2]
        dist.destroy_process_group(group)
    with pytest.raises(RuntimeError, match="serves the device cpu only"):
        dist.new_group(backend="cuda:closcast")
    with pytest.raises(RuntimeError, match="name xpu:xccl before cpu:closcast"):
        dist.new_group(backend="cpu:closcast,xpu:xccl")


def check_ddp_with_sparse_gradients():
    torch.manual_seed(0)
    model = nn.Embedding(10, 4, sparse=True)
    assert_trains_alike(DistributedDataParallel, model, torch.randint(10, (3, 5)))


def check_ddp_joins_with_unused_parameters():
    model = DistributedDataParallel(new_model(), find_unused_parameters=True)
    with model.join():
        for _ in range(1 + rank):
            model(torch.ones(2, 6)).sum().backward()
    assert model.module[2].bias.grad is not None


def check_compiled_ddp():
    assert_trains_alike(lambda m: torch.compile(DistributedDataParallel(m), backend="aot_eager"))


def check_sharding():
    def zero(parameters, lr):
        return ZeroRedundancyOptimizer(parameters, torch.optim.SGD, lr=lr)

    mesh, plan = init_device_mesh("cpu", (3,)), {"0": ColwiseParallel(), "2": RowwiseParallel()}
    assert_trains_alike(DistributedDataParallel, optimizer=zero)
    assert_trains_alike(lambda m: FullyShardedDataParallel(m, device_id=torch.device("cpu")))
    assert_trains_alike(lambda m: fully_shard(m, mesh=mesh))
    assert_trains_alike(lambda m: parallelize_module(m, mesh, plan), shared=True)


def check_checkpoints():
    mesh, wanted = init_device_mesh("cpu", (3,)), new_model().state_dict()
    first, second = (fully_shard(new_model(seed), mesh=mesh) for seed in (1, 2))
    options = StateDictOptions(full_state_dict=True, broadcast_from_rank0=True)
    set_model_state_dict(first, {} if rank else dict(wanted), options=options)
    checkpoint.async_save(first.state_dict(), checkpoint_id=f"{sys.argv[1]}/saved").result()
    checkpoint.load(state := second.state_dict(), checkpoint_id=f"{sys.argv[1]}/saved")
    torch.testing.assert_close({name: part.full_tensor() for name, part in state.items()}, wanted)


def check_the_profiler():
    with torch.profiler.profile() as profile:
        assert_trains_alike(DistributedDataParallel)
    assert [event.name for event in profile.events()].count("closcast:all_reduce") == 3


def check_a_failure_reaches_ddp_as_an_error():
    model = DistributedDataParallel(new_model())
    with pytest.raises(RuntimeError, match="the ranks disagree"):
        dist.barrier() if rank else model(torch.ones(6)).sum().backward()


run_checks(globals())
