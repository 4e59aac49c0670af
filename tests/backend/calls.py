"""One of three ranks, which checks what PyTorch's suite does not. Each check has a new group."""

import os
import sys
import time
from datetime import timedelta

import pytest
import torch
import torch.distributed as dist
from torch import tensor

from closcast.errors import InputError

rank = int(os.environ["RANK"])
after, before = (rank + 1) % 3, (rank - 1) % 3


def check_reductions_of_each_type_on_a_strided_tensor():
    for dtype in (torch.float32, torch.bfloat16, torch.float16, torch.int64, torch.uint8):
        ops = {"SUM": 12, "PRODUCT": 48, "MIN": 2, "MAX": 6, "AVG": 4}
        ops |= {} if dtype.is_floating_point else {"BAND": 0, "BOR": 6, "BXOR": 0}
        for op, wanted in ops.items():
            mine = torch.full((3, 2), 2 * rank + 2, dtype=dtype).T
            dist.all_reduce(mine, getattr(dist.ReduceOp, op))
            assert mine.tolist() == [[wanted] * 3] * 2, (dtype, op)


def check_any_type_moves_and_its_storage_can_still_be_resized():
    for dtype in (torch.float8_e4m3fn, torch.float8_e5m2, torch.uint16, torch.bool, torch.cdouble):
        dist.broadcast(mine := torch.full((5,), rank).to(dtype), src=1)
        assert mine.tolist() == [1] * 5
        mine.untyped_storage().resize_(0)
        with pytest.raises(RuntimeError, match="storage was freed"):
            dist.broadcast(mine, src=1)
    dist.broadcast(mine := tensor(rank + 5.0, requires_grad=True), src=1)
    assert mine.item() == 6


def check_a_list_is_reduced_together_and_a_bare_tensor_whole():
    group = dist.group.WORLD
    group.allreduce(both := [tensor([rank, 1]), tensor([10, 1])]).wait()
    assert [each.tolist() for each in both] == [[33, 6]] * 2
    group.allreduce(mine := tensor([rank, 5]), dist.ReduceOp.MAX).wait()
    assert mine.tolist() == [2, 5]
    group.broadcast(mine := tensor([rank, rank]), 2).wait()
    group.allgather(parts := [tensor(0) for _ in range(3)], tensor(rank)).wait()
    assert (mine.tolist(), parts) == ([2, 2], [0, 1, 2])


def check_uneven_calls():
    dist.all_gather(parts := [torch.zeros(n) for n in range(3)], torch.full((rank,), 1.0 + rank))
    assert [part.tolist() for part in parts] == [[], [2], [3, 3]]
    dist.reduce_scatter(mine := torch.zeros(rank), parts)
    assert mine.tolist() == [[], [6], [9, 9]][rank]
    splits = [[2] * 3] * 2 if rank else []
    dist.all_to_all_single(got := torch.zeros(6), torch.full((6,), 1.0 * rank), *splits)
    assert got.tolist() == [0, 0, 1, 1, 2, 2]


def check_a_barrier_waits_for_the_calls_before_it():
    counts = [200_000 * (1 + (rank + peer) % 2) for peer in range(3)]
    got = torch.zeros(sum(counts))
    dist.all_to_all_single(got, torch.ones_like(got), counts, counts, async_op=True)
    dist.barrier()
    assert got.all()


def check_coalesced_calls():
    for device in (None, torch.device("cpu")):
        mine = [tensor([1, rank]), tensor(0.5)]
        with dist._coalescing_manager(device=device):
            for each in mine:
                dist.all_reduce(each)
        assert [each.tolist() for each in mine] == [[3, 3], 1.5]


def check_new_tags_use_no_descriptors():
    for tag in range(300):
        sending = dist.isend(tensor([tag]), after, tag=tag)
        assert dist.recv(got := tensor([0]), tag=tag) == before
        assert sending.wait() and got.item() == tag
    assert len(os.listdir("/proc/self/fd")) < 100


def check_wrong_arguments_are_runtime_errors_that_spoil_nothing():
    wrong = {
        "float32 has no xor": lambda: dist.all_reduce(tensor([1.0]), dist.ReduceOp.BXOR),
        "CPU tensors only": lambda: dist.broadcast(torch.empty(1, device="meta"), 0),
        "for each of 3 ranks": lambda: dist.all_gather([tensor([0])], tensor([0])),
        "no equal block": lambda: dist.all_to_all_single(torch.zeros(4), torch.zeros(4)),
    }
    for message, call in wrong.items():
        with pytest.raises(RuntimeError, match=message) as caught:
            call()
        assert isinstance(caught.value, InputError)
    assert dist.all_reduce(tensor([1]), async_op=True).get_future().wait() == [3]


def check_timeouts_that_are_set_later_or_on_one_call():
    short, store = timedelta(seconds=0.3), dist.group.WORLD.get_group_store()
    later, once = dist.new_group(), dist.new_group()
    later.set_timeout(short)
    if rank == 0:
        for call in (lambda: dist.barrier(later), lambda: dist.barrier(once, timeout=short)):
            with pytest.raises(RuntimeError, match=r"waited 0\.3 s|stopped answering"):
                call()
        with pytest.raises(RuntimeError, match="timed out"):
            dist.barrier(async_op=True).wait(short)
        store.set("done", "")
    else:
        store.wait(["done"])
        dist.barrier()


def check_destroying_a_group_finishes_its_work():
    group, mine, got = dist.new_group(), torch.ones(500_000), tensor([0])
    time.sleep(0.1 * rank)
    dist.all_reduce(mine, group=group, async_op=True)
    dist.isend(tensor([7]), after, group)
    dist.irecv(got, before, group)
    dist.destroy_process_group(group)
    assert (mine == 3).all() and got.item() == 7


def run_checks(names):
    for name, check in list(names.items()):
        if name.startswith("check_"):
            store = f"file://{sys.argv[1]}/{name}"
            dist.init_process_group("closcast", store, timedelta(seconds=90), 3, rank)
            check()
            dist.destroy_process_group()
            print(f"case {name} passed\n", end="", flush=True)


if __name__ == "__main__":
    assert "closcast.torch.group" not in sys.modules
    run_checks(globals())
