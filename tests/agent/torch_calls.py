"""A rank that makes each torch.distributed call on the closcast backend, and checks the result."""

import pytest
import torch
import torch.distributed as dist
from torch import tensor
from torch.distributed.algorithms.ddp_comm_hooks.default_hooks import allreduce_hook

import closcast.torch  # noqa: F401
from closcast.errors import ClosCastError, InputError

dist.init_process_group("closcast")
rank, size = dist.get_rank(), dist.get_world_size()
assert (size, dist.get_backend()) == (2, "closcast")

for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8):
    for op, wanted in {"SUM": 6, "PRODUCT": 8, "MIN": 2, "MAX": 4, "AVG": 3}.items():
        mine = torch.full((3, 2), 2 * rank + 2, dtype=dtype).T
        dist.all_reduce(mine, getattr(dist.ReduceOp, op))
        assert mine.tolist() == [[wanted] * 3] * 2, (dtype, op)

dist.broadcast(mine := tensor([rank + 5.0], requires_grad=True), src=1)
assert mine.item() == 6
dist.reduce(mine := tensor(rank + 1), dst=1)
assert mine.item() == [1, 3][rank]

dist.all_gather(parts := [tensor([0]), tensor([0])], tensor([rank + 1]))
assert parts == [1, 2]
dist.all_gather_single(whole := tensor([0, 0]), tensor([rank + 1]))
assert whole.tolist() == [1, 2]
dist.gather(tensor([rank + 3]), None if rank else parts)
assert parts == [[3, 4], [1, 2]][rank]
dist.scatter(mine := tensor([0]), None if rank else parts)
assert mine.item() == rank + 3
dist.reduce_scatter(mine, [tensor([1]), tensor([10])])
assert mine.item() == [2, 20][rank]
dist.reduce_scatter_single(mine, tensor([2, 20]))
assert mine.item() == [4, 40][rank]

dist.all_to_all_single(whole, tensor([0, 1]) + 10 * rank)
assert whole.tolist() == [rank, 10 + rank]
uneven = torch.zeros(2 + 2 * rank, dtype=torch.int64)
dist.all_to_all_single(uneven, tensor([0, 1, 2]) + 10 * rank, [rank + 1] * 2, [1, 2])
assert uneven.tolist() == [[0, 10], [1, 2, 11, 12]][rank]
dist.all_to_all(parts, [tensor([rank]), tensor([rank + 2])])
assert parts == [2 * rank, 2 * rank + 1]

swap = [dist.P2POp(dist.isend, tensor([rank]), 1 - rank), dist.P2POp(dist.irecv, mine, 1 - rank)]
assert all(work.wait() for work in dist.batch_isend_irecv(swap))
assert mine.item() == 1 - rank
dist.all_gather_object(objects := [None, None], {"rank": rank})
assert objects == [{"rank": 0}, {"rank": 1}]
assert dist.all_reduce(tensor([1]), async_op=True).get_future().wait() == [2]

alone = dist.new_group([1])
if rank == 1:
    dist.barrier(alone)
with pytest.raises(InputError, match="has no BXOR"):
    dist.all_reduce(tensor([1]), dist.ReduceOp.BXOR)


def hook_that_waits(group, bucket):
    def wait_for_another(future):
        dist.barrier()
        return future.value()

    return allreduce_hook(group, bucket).then(wait_for_another)


model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1, bias=False))
model.register_comm_hook(None, hook_that_waits)
model(tensor([2.0 * rank])).backward()
assert model.module.weight.grad.item() == 1

model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
with pytest.raises((ClosCastError, RuntimeError), match="the ranks disagree"):
    dist.barrier() if rank else model(tensor([1.0])).backward()
dist.destroy_process_group()
print("all right")
