"""torch's collectives on lists of arrays, made of a communicator's. Each one blocks."""

from __future__ import annotations

from collections.abc import Sequence
from itertools import accumulate, groupby

import numpy as np
import torch
from torch import Tensor

from closcast.agent import Communicator
from closcast.agent.arrays import Array, bytes_of, combiner, divide, type_name
from closcast.errors import InputError
from closcast.torch.tensors import source, target

Arrays = Sequence[Array]


def broadcast(comm: Communicator, arrays: Arrays, root: int, index: int) -> None:
    """One array of the root goes to all the arrays of all ranks."""
    if not 0 <= index < len(arrays):
        raise InputError(f"there is no root tensor {index} in a list of {len(arrays)}")
    _check_alike(arrays, arrays[0])
    comm.broadcast(arrays[index], root)
    for other in (*arrays[:index], *arrays[index + 1 :]):
        _split(arrays[index], [other])


def allreduce(comm: Communicator, arrays: Arrays, op: str) -> None:
    """All the arrays of all ranks are combined, and each gets the result."""
    first, *others = arrays
    if not others:
        comm.allreduce(first, op)
        return
    _check_alike(others, first)
    total, combine = first.flatten(), combiner(op, first.dtype)
    for other in others:
        combine(bytes_of(total), bytes_of(other.ravel()), False)
    comm.allreduce(total, op)
    if op == "average":
        divide(total, len(arrays))
    for array in arrays:
        _split(total, [array])


def allreduce_each(comm: Communicator, arrays: Arrays, op: str) -> None:
    """Each array is reduced apart from the others, but neighbours of one type travel together."""
    for _, run in groupby(arrays, lambda array: array.dtype):
        comm.allreduce(whole := _join(alike := list(run)), op)
        _split(whole, alike)


def allgather(comm: Communicator, outputs: Arrays, parts: Arrays) -> None:
    """`outputs` holds each rank's `parts` in turn. Their sizes may differ between the ranks."""
    blocks = _by_rank(comm, outputs, len(parts))
    for output, part in zip(blocks[comm.rank], parts, strict=True):
        _check_alike([output], part)
    sizes = [sum(array.size for array in block) for block in blocks]
    whole, mine = np.empty(sum(sizes), _type_of(outputs)), _join(parts)
    if len(set(sizes)) == 1:
        comm.allgather(mine, whole)
    else:
        pieces = _cut(whole, sizes)
        pieces[comm.rank][:] = mine
        for root, piece in enumerate(pieces):
            comm.broadcast(piece, root)
    _split(whole, outputs)


def gather(comm: Communicator, outputs: Arrays, part: Array, root: int) -> None:
    if comm.rank != root:
        comm.gather(part, None, root)
        return
    _by_rank(comm, outputs)
    _check_alike(outputs, part)
    comm.gather(part, whole := np.empty(comm.size * part.size, part.dtype), root)
    _split(whole, outputs)


def scatter(comm: Communicator, part: Array, inputs: Arrays, root: int) -> None:
    if comm.rank == root:
        _by_rank(comm, inputs)
        _check_alike(inputs, part)
    comm.scatter(_join(inputs) if comm.rank == root else None, part, root)


def reduce_scatter(comm: Communicator, part: Array, inputs: Arrays, op: str) -> None:
    _check_alike(_by_rank(comm, inputs)[comm.rank], part)
    whole, sizes = _join(inputs), [array.size for array in inputs]
    if len(set(sizes)) == 1:
        comm.reduce_scatter(whole, part, op)
        return
    pieces = _cut(whole, sizes)
    for root, piece in enumerate(pieces):
        comm.reduce(piece, root, op)
    _split(pieces[comm.rank], [part])


def alltoall(comm: Communicator, outputs: Arrays, inputs: Arrays) -> None:
    _by_rank(comm, outputs)
    _by_rank(comm, inputs)
    gives, takes = ([array.size for array in arrays] for arrays in (inputs, outputs))
    comm.alltoallv(_join(inputs), gives, whole := np.empty(sum(takes), _type_of(outputs)), takes)
    _split(whole, outputs)


@torch.no_grad()
def allreduce_sparse(comm: Communicator, tensors: Sequence[Tensor]) -> None:
    """Every rank gathers all entries, and adds them up in the order of the ranks."""
    mine = sum(tensors[1:], tensors[0]).coalesce()
    indices, values = mine.indices().T, mine.values()
    header = np.array([len(values), hash((*mine.shape, mine.sparse_dim()))])
    comm.allgather(header, headers := np.empty((comm.size, 2), header.dtype))
    if len(set(headers[:, 1])) > 1:
        raise InputError("the ranks' sparse tensors differ in shape or in sparse dimensions")
    counts = headers[:, 0].tolist()

    def gathered(rows: Tensor) -> Tensor:
        whole = rows.new_empty((sum(counts), *rows.shape[1:]))
        allgather(comm, _cut(target(whole), counts), [source(rows)])
        return whole

    entries = gathered(indices).T, gathered(values)
    total = torch.sparse_coo_tensor(*entries, mine.shape, check_invariants=True).coalesce()
    for tensor in tensors:
        tensor.copy_(total)


def _by_rank(comm: Communicator, arrays: Arrays, each: int = 1) -> list[Arrays]:
    if len(arrays) != comm.size * each:
        raise InputError(
            f"the list must have {each} tensor{'s' * (each > 1)} for each of {comm.size} ranks, "
            f"but has {len(arrays)}"
        )
    return [arrays[start : start + each] for start in range(0, len(arrays), each)]


def _check_alike(arrays: Arrays, model: Array) -> None:
    for array in arrays:
        if (array.size, array.dtype) != (model.size, model.dtype):
            raise InputError(
                f"a tensor of {array.size} {type_name(array.dtype)} stands where one of "
                f"{model.size} {type_name(model.dtype)} must"
            )


def _type_of(arrays: Arrays) -> np.dtype[np.generic]:
    if len(types := {array.dtype for array in arrays}) > 1:
        names = " and ".join(sorted(map(type_name, types)))
        raise InputError(f"the tensors of a list must have one type, not {names}")
    return types.pop()


def _join(arrays: Arrays) -> Array:
    return np.concatenate(arrays, axis=None, dtype=_type_of(arrays))


def _cut(whole: Array, sizes: Sequence[int]) -> list[Array]:
    return np.split(whole, list(accumulate(sizes[:-1])))


def _split(whole: Array, arrays: Arrays) -> None:
    for array, piece in zip(arrays, _cut(whole.ravel(), [a.size for a in arrays]), strict=True):
        array[...] = piece.reshape(array.shape)
