"""An H200's counter, as recorded, through the estimator."""

import json

import numpy as np
import pytest

from gpudyno.energy import steps as estimator

from commands import TESTS

TRACE = json.loads((TESTS / "data" / "h200-energy-trace.json").read_text())
IDLE_WATTS = 122.7


def window_energy(steps, start, end):
    return estimator.window_energy(steps, start, end, max_watts=1050)


def steps(part, period=0.1):
    return estimator.steps_of(
        [estimator.Poll(began, ended, mj / 1e3) for began, ended, mj in TRACE[part]], period
    )


def test_steps_on_a_grid_are_known_better_than_each_alone():
    alone, together = steps("idle", period=0.07), steps("idle")
    assert together[0].slack < min(step.slack for step in alone)
    assert [step.at for step in together] == pytest.approx([step.at for step in alone], abs=0.003)


@pytest.mark.parametrize("period", [0.1, 0.07], ids=["on a grid", "without one"])
@pytest.mark.parametrize("span", TRACE["burst_spans"])
def test_a_burst_gets_all_its_joules(span, period):
    recorded, (start, end) = steps("bursts", period), span
    times, joules = np.transpose([step[:2] for step in recorded])
    around = np.interp(end + 0.25, times, joules) - np.interp(start - 0.15, times, joules)
    truth = around - 0.4 * IDLE_WATTS
    interpolated = np.interp(end, times, joules) - np.interp(start, times, joules)
    estimate = window_energy(recorded, start, end)
    assert interpolated < 7 < 15 < truth < 22
    assert estimate.joules == pytest.approx(truth, rel=0.08)
    assert estimate.low < truth < estimate.high < estimate.low + 6


@pytest.mark.parametrize(("seconds", "error"), [(0.01, 0.04), (0.25, 0.02), (1.05, 0.01)])
def test_windows_under_steady_load(seconds, error):
    recorded = [step for step in steps("steady") if 4 < step.at < 11.4]
    watts = (recorded[-1].joules - recorded[0].joules) / (recorded[-1].at - recorded[0].at)
    starts = np.random.default_rng(0).uniform(4.3, 10, 200)
    estimates = [window_energy(recorded, start, start + seconds) for start in starts]
    assert np.median([abs(e.joules / (watts * seconds) - 1) for e in estimates]) < error
    assert sum(e.low <= watts * seconds <= e.high for e in estimates) >= 180


def test_an_idle_window_is_idle_power():
    assert window_energy(steps("idle"), 0.93, 0.95).joules == pytest.approx(
        0.02 * IDLE_WATTS, rel=0.03
    )


def test_too_few_steps_give_no_estimate():
    assert window_energy(steps("idle"), 0.05, 0.5) is None
    assert window_energy(steps("idle"), 1.0, 1.99) is None
