import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from closcast.errors import InputError
from closcast.fabric import units


@pytest.mark.parametrize(
    "text", ["100Mbit", "100Mbps", "100 Mbit/s", "100mbps", "100M", "0.1G", "12.5MB/s", "1e8", 1e8]
)
def test_rates(text):
    assert units.parse_rate(text) == 100e6


@pytest.mark.parametrize(
    ("text", "size"),
    [("2M", 2**21), ("2MiB", 2**21), ("2 mib", 2**21), ("2MB", 2_000_000), ("1.5k", 1536), (0, 0)],
)
def test_sizes(text, size):
    assert units.parse_size(text) == size


@pytest.mark.parametrize("text", ["1.5ms", "1500us", "1500 µs", "1500μs", "0.0015", "1.5e6ns"])
def test_times(text):
    assert units.parse_time(text) == 0.0015


@pytest.mark.parametrize(
    ("parse", "texts"),
    [
        (units.parse_rate, ["100", "0Mbit", "-1G", "fast", "1,5G", "inf", "1e999G", ""]),
        (units.parse_size, ["1.5", "2Mbit", "-1", "2X", "nan", "2i", ""]),
        (units.parse_time, ["5 parsecs", "-1ms", ""]),
    ],
)
def test_wrong_or_doubtful_quantities_are_refused(parse, texts):
    for text in texts:
        with pytest.raises(InputError, match="write it like"):
            parse(text)


@settings(derandomize=True, deadline=None)
@given(st.floats(1, 1e15))
def test_a_printed_rate_reads_back_exactly(rate):
    assert units.parse_rate(units.format_rate(rate)) == rate


def test_printing():
    assert units.format_rate(20e6) == "20Mbit"
    assert [units.format_size(n) for n in (0, 1023, 1536)] == ["0 B", "1023 B", "1.5 KiB"]
    assert [units.format_time(t) for t in (0, 0.0015, 12345.6)] == ["0s", "1.5ms", "12350s"]
