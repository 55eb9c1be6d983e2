import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno import UsageError
from gpudyno.sequences import spaced
from gpudyno.suites.mpi.options import Bounds, Options, parse_size

DEFAULT = Bounds(0, 128 * 2**20, 1.4)


def test_the_series_are_madmpis():
    sizes = Options().sizes(DEFAULT)
    assert sizes[:13] == [0, 1, 2, 3, 4, 5, 7, 9, 12, 16, 22, 30, 42]
    assert (len(sizes), sizes[-1]) == (57, 109_931_522)
    compute = Bounds(0, 20_000, 1.4, 1).values()
    assert (compute[:8], len(compute), compute[-1]) == ([0, 1, 2, 3, 5, 8, 12, 17], 28, 15_189)


@pytest.mark.parametrize(
    ("options", "sizes"),
    [
        ({"start": 8, "end": 8}, [8]),
        ({"start": 1, "end": 8, "multiplier": 2}, [1, 2, 4, 8]),
        ({"end": 20, "multiplier": 1, "increment": 10}, [0, 10, 20]),
        ({"start": 2**28}, [2**28]),
        ({"end": 9, "multiplier": 1e308}, [0, 1]),
    ],
)
def test_flags_replace_the_bounds_and_the_end_is_inclusive(options, sizes):
    assert Options(**options).sizes(DEFAULT) == sizes


@given(st.integers(0, 2**40), st.integers(0, 2**40), st.floats(1.01, 100), st.integers(0, 2**20))
def test_a_series_rises_within_its_bounds(first, span, multiplier, increment):
    values = Bounds(first, first + span, multiplier, increment).values()
    assert values[0] == first
    assert values == sorted(set(values))
    assert values[-1] <= first + span


def test_an_endless_series_is_refused():
    with pytest.raises(UsageError, match="raise -M"):
        Options(multiplier=1).sizes(DEFAULT)


def test_volume_limits_the_iterations():
    assert Options().most_samples(0, has_param=False) == 1000
    assert Options().most_samples(8, has_param=True) == 50
    assert Options().most_samples(2**20, has_param=False) == 512
    assert Options(iterations=9000).most_samples(2**30, has_param=False) == 2
    assert Options(iterations=1).most_samples(2**30, has_param=False) == 1


def test_a_rule_lifts_the_limits_on_iterations_except_the_users_own():
    assert Options(sampling={"precision": 0.001}).most_samples(2**30, has_param=True) == 250_000
    assert Options(sampling={"target_samples": 70}).most_samples(2**30, has_param=True) == 70
    assert Options(sampling={"min_r2": 0.5}, iterations=9).most_samples(8, has_param=False) == 9


@pytest.mark.parametrize(
    ("axis", "sizes"),
    [
        ("size[pow2]=[0:20:10]", [1, 1024, 2**20]),
        ("size=[3K:1K:-1K]", [1024, 2048, 3072]),
        (" size = 1e3, 2^3, 0.5MiB, 8 ", [8, 1000, 2**19]),
    ],
)
def test_an_axis_has_the_engines_syntax_and_sizes_with_prefixes(axis, sizes):
    assert Options.parse({}, [axis], {}).sizes(DEFAULT) == sizes


@given(st.integers(0, 10**6), st.sampled_from(list(enumerate(["", "K", "MiB", "g"]))))
def test_sizes_are_binary(number, prefix):
    assert parse_size(f"{number}{prefix[1]}") == number * 1024 ** prefix[0]


@given(st.text("0123456789.KMGiB -e", max_size=8))
def test_any_text_is_a_size_or_refused(text):
    try:
        size = parse_size(text)
    except UsageError:
        return
    assert size >= 0
    assert "e" not in text


@pytest.mark.parametrize("text", ["", "-1", "1.5", "1e3", "K", "0.3K", "9" * 5000])
def test_what_is_no_size(text):
    with pytest.raises(UsageError, match="is no size"):
        parse_size(text)


@given(st.integers(1, 600), st.integers(2, 20))
def test_thinning_keeps_the_ends(count, most):
    kept = spaced(range(count), most)
    assert (kept[0], kept[-1], len(set(kept))) == (0, count - 1, min(count, most))


@pytest.mark.parametrize(
    ("series", "axes", "sampling", "message"),
    [
        ({"start": "9", "end": "8"}, [], {}, "past the last"),
        ({"multiplier": float("nan")}, [], {}, "-M must be"),
        ({"iterations": 0}, [], {}, "-N must be"),
        ({"end": "9"}, ["size=8"], {}, "cannot go with"),
        ({}, ["size=8", "size=9"], {}, "given twice"),
        ({}, ["size=-1"], {}, "negative"),
        ({}, [], {"timeout": 0}, "timeout must be"),
        ({}, [], {"precision": 0.01, "min_r2": 0.5}, "belongs to the stopping criterion"),
    ],
)
def test_bad_options_are_refused(series, axes, sampling, message):
    with pytest.raises(UsageError, match=message):
        Options.parse(series, axes, sampling)
