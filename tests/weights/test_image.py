"""Tensors of every kind come back bit for bit, and a write that cannot be whole is not begun."""

import numpy as np
import pytest
import torch

from closcast.errors import InputError
from closcast.weights import image

TORCH = "bool uint8 int16 uint32 int64 float8_e4m3fn bfloat16 float16 float32 float64 complex64"
NUMPY = ["?", "i1", ">u2", "f2", "f8", "c16", "S3", "U2", "M8[s]", [("a", "u1"), ("b", "f4")]]


def noise(size, dtype):
    return np.random.default_rng(size).integers(
        2 if dtype == "bool" else 256, size=size, dtype="u1"
    )


def bits(tensor):
    return tensor.detach().contiguous().reshape(-1).view(torch.uint8).tolist()


def test_torch_tensors_of_any_dtype_and_layout_in_memory():
    source, target = {}, {}
    for name in TORCH.split():
        dtype = getattr(torch, name)
        square = torch.from_numpy(noise(25 * dtype.itemsize, name)).view(dtype).view(5, 5)
        source |= {name: square.t(), f"{name} one": square[1, 1], f"{name} none": square[:0]}
        blank = [torch.zeros(shape, dtype=dtype) for shape in ((5, 10), (), (0, 5))]
        target |= {name: blank[0][:, ::2], f"{name} one": blank[1], f"{name} none": blank[2]}
    source["leaf"], target["leaf"] = torch.ones(3, requires_grad=True), torch.zeros(3)
    source["parameter"], target["parameter"] = torch.ones(3), torch.nn.Parameter(torch.zeros(3))
    with torch.inference_mode():
        source["inference"], target["inference"] = torch.ones(3), torch.zeros(3)
    image.write(image.take(source), dict(reversed(target.items())))
    assert {n: bits(t) for n, t in target.items()} == {n: bits(t) for n, t in source.items()}


def test_numpy_arrays_of_any_dtype():
    dtypes = {str(dtype): dtype for dtype in map(np.dtype, NUMPY)}
    source = {n: noise(12 * t.itemsize, n).view(t).reshape(3, 4).T for n, t in dtypes.items()}
    target = {name: np.zeros((4, 3), dtype) for name, dtype in dtypes.items()}
    image.write(image.take(source), target)
    assert [each.tobytes() for each in target.values()] == [a.tobytes() for a in source.values()]


def test_numpy_and_torch_mix():
    target = {"a": torch.zeros(3), "b": np.zeros(2, np.int64)}
    image.write(image.take({"a": np.arange(3, dtype="f4"), "b": torch.tensor([4, 5])}), target)
    assert [each.tolist() for each in target.values()] == [[0, 1, 2], [4, 5]]


def test_tied_weights_are_held_once_and_cannot_take_two_values():
    tied, apart = torch.rand(10_000), {"in": torch.zeros(10_000), "out": torch.zeros(10_000)}
    taken = image.take({"in": tied, "out": tied.detach()})
    assert len(taken) < 1.01 * tied.nbytes
    image.write(taken, apart)
    assert apart["in"].equal(tied) and apart["out"].equal(tied)
    image.write(image.take(apart), {"in": tied, "out": tied})
    apart["out"] += 1
    with pytest.raises(InputError, match="'in' and 'out' are tied here"):
        image.write(image.take(apart), {"in": tied, "out": tied})


@pytest.mark.parametrize(
    "odd, message",
    [
        ({}, "the publisher has tensors that are missing here: 'z'"),
        ({"z": torch.zeros(2, 2), "y": torch.zeros(1)}, "unknown to the publisher: 'y'"),
        ({"z": torch.zeros(4)}, r"'z' is float32 \[4\] here, but the publisher has .* \[2, 2\]"),
        ({"z": torch.zeros(2, 2, dtype=torch.int32)}, "'z' is int32"),
        ({"z": torch.zeros(2).expand(2, 2)}, "'z' is an expanded view"),
        ({"z": np.frombuffer(bytes(16), "f4").reshape(2, 2)}, "'z' is read-only"),
        ({"z": torch.zeros(2, 2, device="meta")}, "'z' has no memory"),
        ({"z": torch.zeros(2, 2).to_sparse()}, "'z' is sparse"),
        ({"z": np.zeros((2, 2), object)}, "'z' holds Python objects"),
        ({"z": [[0, 0], [0, 0]]}, "'z' is a list"),
        ({0: torch.zeros(2, 2)}, "expected names"),
    ],
)
def test_unfit_tensors_are_named_and_nothing_is_written(odd, message):
    first = torch.zeros(2)
    with pytest.raises(InputError, match=message):
        image.write(image.take({"a": torch.ones(2), "z": torch.ones(2, 2)}), {"a": first, **odd})
    assert not first.any()


def test_an_interrupt_leaves_no_mix_of_versions():
    interrupts = [KeyboardInterrupt]

    class Interrupted(torch.Tensor):
        def copy_(self, source):
            if interrupts:
                raise interrupts.pop()
            return super().copy_(source)

    target = {"a": torch.zeros(2), "b": torch.zeros(2).as_subclass(Interrupted)}
    with pytest.raises(KeyboardInterrupt):
        image.write(image.take({"a": torch.ones(2), "b": torch.ones(2)}), target)
    assert target["a"].all() and target["b"].all()
