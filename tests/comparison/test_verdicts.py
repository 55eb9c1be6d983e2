import numpy as np
import pytest
from hypothesis import given
from msgspec.structs import replace

import gpudyno
from gpudyno.errors import Cause
from gpudyno.output.markdown import to_markdown
from gpudyno.results.hardware import Gpu
from gpudyno.results.kinds import Kind
from gpudyno.results.model import Finding, Metric, Sampling
from gpudyno.stats.intervals import median

import made_up
from compared import about, by_metric, case, compare, failed, run_of, skipped, verdicts
from scripted import US


@pytest.mark.parametrize(
    ("new", "verdict"),
    [
        (about(1.05), "slower"),
        (about(0.95), "faster"),
        (about(1.01), "same"),
        (about(1.019), "unsure"),
        (about(1.021), "unsure"),
        (about(1.0, margin=0.03), "unsure"),
        (about(3.0, margin=0.3), "slower"),
        (Metric(1.0, "s"), "unsure"),
        (Metric(9.0, "s"), "unsure"),
        (Metric(9.0, "s", 8.0, None), "slower"),
        (Metric(1.0, "s", 1.0, None), "unsure"),
        (Metric(9.0, "s", 10.0, 8.0), "unsure"),
        (Metric(0.5, "s", -1.0, 0.6), "faster"),
        (Metric(-1.0, "s", -1.1, -0.9), "unsure"),
    ],
)
def test_the_whole_interval_decides(new, verdict):
    assert verdicts(case(1.0), case(new)) == [verdict]


def test_a_result_has_both_values_and_their_ratio():
    (result,) = compare(case(2.0), case(3.0, params={})).results
    assert (result.benchmark, result.finding.metric) == ("scale", "time")
    assert [result.metrics[name].value for name in ("old", "new", "ratio")] == [2, 3, 1.5]
    assert 1.49 < result.metrics["ratio"].low < 1.5 < result.metrics["ratio"].high < 1.51


def test_the_threshold_is_a_share():
    assert verdicts(case(1.0), case(1.05), threshold=0.1) == ["same"]
    assert verdicts(case(1.0), case(1.01), threshold=0) == ["slower"]


@pytest.mark.parametrize("threshold", [-0.01, float("nan"), float("inf"), "2"])
def test_a_bad_threshold_is_refused(threshold):
    with pytest.raises(gpudyno.UsageError, match="threshold"):
        compare(case(), case(), threshold=threshold)


@pytest.mark.parametrize(
    ("name", "unit", "verdict"),
    [
        ("energy", "J", "slower"),
        ("latency", "s", "slower"),
        ("bytes_per_second", "B/s", "faster"),
        ("score", "B/s", "faster"),
        ("items_per_joule", "1/J", "faster"),
    ],
)
def test_more_of_a_cost_is_worse_and_more_of_a_rate_better(name, unit, verdict):
    old, new = (case(None, metrics={name: about(value, unit)}) for value in (1, 2))
    assert by_metric(old, new) == {name: verdict}


def moving(amount, time):
    rest = {"latency": about(time / 8), "wall_time": about(9 * time), "power": about(time, "W")}
    return case(time, metrics={"bytes_per_second": about(amount / time, "B/s"), **rest})


def test_what_restates_the_time_is_no_second_comparison():
    assert by_metric(moving(8, 1.0), moving(8, 2.0)) == {"time": "slower"}


@pytest.mark.parametrize(
    ("amount", "time", "of_time", "of_rate"),
    [
        (4, 1.0, "same", "slower"),
        (16, 2.0, "slower", "same"),
        (4, 0.8, "faster", "unsure"),
        (16, 1.5, "unsure", "faster"),
    ],
)
def test_a_rate_is_judged_when_its_amount_changed(amount, time, of_time, of_rate):
    old, new = moving(8, 1.0), moving(amount, time)
    assert by_metric(old, new) == {"time": of_time, "bytes_per_second": of_rate}
    assert f"amount is {amount / 8:g} times" in compare(old, new).results[1].notes[0]


def test_a_checks_load_is_judged_by_its_rate_and_its_link_exactly():
    old, new = (replace(moving(8 * time, time), kind=Kind.LOAD) for time in (1.0, 1.1))
    assert by_metric(old, new)["bytes_per_second"] == "same"
    assert "time" not in by_metric(old, new)
    wide, narrow = (case(None, metrics={"link_rate": Metric(rate, "B/s")}) for rate in (64, 32))
    assert verdicts([wide, wide], [wide, narrow]) == ["same", "slower"]


def test_a_time_below_the_resolution_has_only_its_ceiling():
    def tiny(value):
        sampling = Sampling(count=64, below_resolution=True)
        return case(Metric(value, "s", 0.0, 0.5 * US), sampling=sampling)

    (result,) = compare(tiny(0.01 * US), tiny(0.4 * US)).results
    assert (result.verdict, "resolution" in result.finding.advice) == ("unsure", True)
    assert verdicts(tiny(0.0), tiny(0.0)) == ["unsure"]
    assert verdicts(tiny(0.0), case(5 * US)) == ["slower"]
    assert verdicts(case(5 * US), tiny(0.0)) == ["faster"]


def test_samples_give_the_interval_that_is_not_stored():
    def sampled(*samples):
        return case(Metric(samples[0], "s"), samples={"time": list(samples)})

    assert verdicts(sampled(*[1.0, 1.001] * 5), sampled(*[1.1, 1.101] * 5)) == ["slower"]
    assert verdicts(sampled(1.0), sampled(2.0)) == ["unsure"]


def test_the_error_in_the_timers_cost_is_shared_on_one_model_of_gpu():
    def short(microseconds):
        time, cost = (
            Metric(v * US, "s", (v - 0.4) * US, (v + 0.4) * US) for v in (microseconds, 2)
        )
        return case(time, metrics={"timer_overhead": cost})

    assert verdicts(short(10), short(10.5)) == ["slower"]
    assert verdicts(short(10), run_of(short(10.5), gpu=Gpu(name="A100", index=0))) == ["unsure"]


def test_partial_energy_is_a_least_value():
    def joules(value, **fields):
        return case(None, "energy.total", metrics={"energy": about(value, "J")}, **fields)

    part = joules(50, status="partial", reason="n2 is silent")
    (result,) = compare(joules(100), part).results
    assert (result.verdict, result.notes) == (
        "unsure",
        ["In the new run it is partial: n2 is silent"],
    )
    assert verdicts(part, joules(100)) == ["unsure"]
    assert verdicts(joules(20), part) == ["slower"]


def test_a_metric_of_one_run_alone_is_listed():
    metered = case(metrics={"energy": about(1, "J"), "items_per_joule": about(5, "1/J")})
    assert by_metric(metered, case()) == {"time": "same", "energy": "missing"}
    assert by_metric(case(), metered) == {"time": "same", "energy": "new"}


UNHEALTHY = case(verdict="fail", finding=Finding("time", "its siblings"))
THROWN = replace(skipped(), reason="Unexpected error: out of memory", cause=Cause.ERROR)


@pytest.mark.parametrize(
    ("old", "new", "verdict", "gates"),
    [
        (case(), failed(), "failed", True),
        (None, failed(), "failed", True),
        (skipped(), failed(), "failed", True),
        (case(verdict="pass"), UNHEALTHY, "failed", True),
        (case(), THROWN, "failed", True),
        (failed(), failed(), "failed", False),
        (failed(), case(), "fixed", False),
        (UNHEALTHY, case(verdict="pass"), "fixed", False),
        (case(), None, "missing", True),
        (case(), skipped(), "missing", True),
        (failed(), skipped(), "missing", False),
        (None, case(), "new", False),
        (skipped(), case(), "new", False),
        (case(2.0), case(), "faster", False),
    ],
)
def test_what_became_of_a_case(old, new, verdict, gates):
    run = compare(*([case(name="other"), *filter(None, [side])] for side in (old, new)))
    assert (run["scale"].verdict, run["scale"].outcome == "fail") == (verdict, gates)


def test_what_only_the_new_check_warns_of_is_said():
    busy = {"verdict": "warn", "finding": Finding("time", "its siblings", "The GPU is busy.")}
    old = [case(verdict="pass"), case(None, "check.ecc", verdict="pass")]
    run = compare(old, [case(2.0, **busy), case(None, "check.ecc", verdict="warn")])
    assert run["scale"].notes == ["In the new run the check warns. The GPU is busy."]
    assert "Only the new check warns of scale on n1 gpu:0, check.ecc on n1 gpu:0." in run.notes


def test_a_comparison_of_nothing_is_refused():
    with pytest.raises(gpudyno.UsageError, match="no case has a time"):
        compare(skipped(), skipped())
    run = compare([case(), skipped("big")], [case(), skipped("big")])
    assert (len(run.results), "leaves out 1 case" in run.notes[0]) == (1, True)


def test_a_lower_clock_is_named():
    old, new = (case(time, metrics={"clock": about(2e9 / time, "Hz")}) for time in (1.0, 1.2))
    assert "clock was lower" in compare(old, new).results[0].finding.advice


def sweep(random, times, noise):
    def measured(number, time):
        value, low, high = median(time * np.exp(random.normal(0, noise, 64)))
        return case(Metric(value, "s", low, high), params={"n": number})

    return [measured(*entry) for entry in enumerate(times)]


def test_noise_in_many_cases_makes_few_false_regressions():
    """With a threshold of 0, only the allowance for the 50 cases holds them back."""
    random = np.random.default_rng(0)
    runs = ([sweep(random, [1.0] * 50, 0.1) for _ in range(2)] for _ in range(60))
    assert sum("slower" in verdicts(*pair, threshold=0) for pair in runs) <= 3


def test_one_case_of_50_that_is_5_percent_slower_is_caught():
    random = np.random.default_rng(0)
    for _ in range(20):
        old, new = (sweep(random, [first] + [1.0] * 49, 0.015) for first in (1.0, 1.05))
        first, *rest = verdicts(old, new)
        assert first == "slower"
        assert set(rest) <= {"same", "unsure"}


@given(made_up.runs, made_up.runs)
def test_any_runs_give_a_comparison_or_one_message(first, second):
    """The second one's numbers, under the first one's names."""
    results = [
        replace(a, metrics=b.metrics, samples=b.samples)
        for a, b in zip(first.results, second.results, strict=False)
    ]
    runs = (run_of(case(), *side) for side in (first.results, results))
    run = compare(*runs)
    assert all(result.verdict for result in run.results)
    assert len(to_markdown(run)) < len(run.to_json()) * 10
