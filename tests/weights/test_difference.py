"""Differences are exact, small where little changed, and harmless when damaged."""

import numpy as np
import pytest
import zstandard
from hypothesis import given, settings
from hypothesis import strategies as st

from closcast.difference import PIECE, DifferenceError, apply, encode


def stepped(old, share, dtype, random):
    """A copy in which this share of the elements has other bits."""
    new = old.copy().view(dtype)
    places = random.random(len(new)) < share
    new[places] = np.frombuffer(random.bytes(places.sum() * new.itemsize), dtype)
    return new.view(np.uint8)


@settings(max_examples=60, deadline=None, derandomize=True, database=None)
@given(
    st.sampled_from([0, 8, 64, 4096, 70_000, PIECE]),
    st.sampled_from([0, 1e-5, 0.005, 0.2, 0.49, 1]),
    st.sampled_from(["u1", "u2", "u4", "u8"]),
    st.integers(0, 99),
)
def test_a_difference_is_exact_and_shorter_than_a_copy(size, share, dtype, seed):
    random = np.random.default_rng(seed)
    old = random.integers(256, size=size, dtype=np.uint8)
    new = stepped(old, share, dtype, random)
    difference = encode(old, new)
    if difference is None:
        assert share > 0.2 or size <= 64
    else:
        assert len(difference) < size or not difference
        apply(difference, old)
        assert np.array_equal(old, new)


@pytest.mark.parametrize("place", [0, 255, 256, 65536, PIECE - 1])
def test_one_change_anywhere(place):
    old, new = bytearray(PIECE), bytearray(PIECE)
    new[place] = 200
    apply(encode(old, new), old)
    assert old == new


@pytest.mark.parametrize("dtype", ["u1", "u2", "u4"])
def test_it_need_not_know_the_elements_size(dtype):
    random = np.random.default_rng(0)
    old = random.integers(256, size=PIECE, dtype=np.uint8)
    assert len(encode(old, stepped(old, 0.005, dtype, random))) < 0.0125 * PIECE


def test_a_copy_is_better_for_another_length_or_other_bytes():
    assert encode(bytes(100), bytes(101)) is None
    assert encode(bytes(100), b"x" * 100) is None


def test_a_damaged_difference_is_refused_or_stays_within_the_piece():
    random = np.random.default_rng(1)
    old = random.integers(256, size=4096, dtype=np.uint8)
    good = encode(old, stepped(old, 0.02, "u2", random))
    certain = [good[:cut] for cut in range(1, len(good))] + [good + b"x", good + good]
    certain += [zstandard.compress(bytes(size)) for size in (0, 5, 1 << 24)]
    certain.append(zstandard.compress(b"\0\x10\0\1"))
    for bad in certain:
        with pytest.raises(DifferenceError):
            apply(bad, piece := old.copy())
        assert np.array_equal(piece, old)
    for place in range(len(good)):
        bad = bytearray(good)
        bad[place] ^= 1 << place % 8
        try:
            apply(bad, piece := old.copy())
        except DifferenceError:
            assert np.array_equal(piece, old)
