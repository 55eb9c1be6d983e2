import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno.results.text import printable, quantity


@pytest.mark.parametrize(
    ("value", "unit", "text"),
    [
        (5.1234e-6, "s", "5.123 us"),
        (999.97e-6, "s", "1.000 ms"),
        (3600, "s", "3600 s"),
        (0, "s", "0.000 s"),
        (4.23e12, "B/s", "4.230 TB/s"),
        (12e9, "1/s", "12.00 G/s"),
        (0.0052, "1", "0.52%"),
        (1.04, "x", "1.040x"),
        (0.03238, "1/J", "0.03238 /J"),
    ],
)
def test_quantity(value, unit, text):
    assert quantity(value, unit) == text


@given(st.floats(1e-9, 1e3))
def test_a_printed_time_keeps_four_digits(seconds):
    number, unit = quantity(seconds, "s").split()
    scale = {"ns": 1e-9, "us": 1e-6, "ms": 1e-3, "s": 1}[unit]
    assert float(number) * scale == pytest.approx(seconds, rel=5.1e-4, abs=0)


def test_control_characters_are_spelled_out():
    assert printable("é\x1b[2J\n\udcff") == r"é\x1b[2J\n\udcff"
