"""Joules a call, against a scripted clock and board."""

from contextlib import contextmanager
from functools import partial

import numpy as np
import pytest

from gpudyno.engine.energy import Status, add_total, measure_energy
from gpudyno.engine.metrics import Throughput, add_rates
from gpudyno.results.model import Result, Where

from scripted import US, Gpu, Work
from threaded_ranks import on_ranks


class Board(Gpu):
    """Idles at 100 W. Under load it draws `watts(seconds since the load began)`."""

    notes = ("It is made up.",)

    def __init__(self, watts):
        super().__init__()
        self._watts = watts
        self._history = None
        self.pace = None

    def loop(self, work, calls):
        if self._history is None:
            return super().loop(work, calls)
        for _ in range(calls):
            work()
        self._loaded = self._loaded or self.time
        end = self.time + calls * self.pace
        while self.time < end - 1e-12:
            self._pass(min(end - self.time, 0.01), self._watts(self.time - self._loaded))
        return calls * self.pace

    def sleep(self, seconds):
        self._pass(seconds, 100) if self._history else super().sleep(seconds)

    def _pass(self, seconds, watts):
        self.time += seconds
        self._history.append((self.time, self._history[-1][1] + seconds * watts))

    @contextmanager
    def watching(self):
        self._history, self._loaded, began = [(self.time, 0.0)], None, self.time

        def curves():
            times = np.arange(began + 0.03, self.time, 0.1)
            joules = np.interp(times, *np.transpose(self._history))
            steps = list(zip(times, joules, strict=True))
            return [[step for i, step in enumerate(steps) if step[1] > (joules[i - 1] if i else 0)]]

        yield curves

    def joules_of(self, seconds, host=5 * US, **options):
        self.work, self.pace = Work(seconds, host=host), max(seconds, host)
        return self.measure(self.work, probe=self, **options)


def noted(result, text):
    return any(text in note for note in result.notes)


@pytest.mark.parametrize(
    ("seconds", "options", "samples"),
    [(0.01, {}, range(10, 26)), (0.05, {}, [10]), (0.01, {"timeout": 2}, range(40, 71))],
)
def test_a_noisy_time_does_not_hold_up_the_energy(seconds, options, samples):
    board = Board(lambda _: 700)
    board.work = Work(lambda call: seconds * (1 + call * 7 % 11 / 30), clock=0.7)
    board.pace = seconds
    result = board.measure(board.work, probe=board, energy=True, **options)
    assert result.sampling.count in samples
    assert result.metrics["power"].value == pytest.approx(700)
    assert seconds > 0.01 or options or board.time < 3


@pytest.mark.parametrize("seconds", [10 * US, 0.01, 3.0])
def test_the_first_overshoot_is_left_out(seconds):
    board = Board(lambda since: 840 if since < 0.3 else 700)
    result = board.joules_of(seconds)
    add_rates(result, Throughput(flops=7e6), None)
    values = {name: metric.value for name, metric in result.metrics.items()}
    assert (values["power"], values["idle_power"]) == pytest.approx((700, 100))
    assert values["energy"] == pytest.approx(700 * seconds)
    assert values["energy_above_idle"] == pytest.approx(600 * seconds)
    assert values["flops_per_joule"] == pytest.approx(1e4 / seconds)
    assert seconds > 1 or board.time < 3
    assert noted(result, "made up")
    assert not noted(result, "waiting")


def test_energy_leaves_the_timing_samples_alone():
    assert (
        Board(lambda _: 700).joules_of(1e-4).samples["time"]
        == Gpu().measure(Work(1e-4)).samples["time"]
    )


def test_power_that_keeps_rising_ends_in_time_with_a_note():
    board = Board(lambda since: 300 + 100 * since)
    result = board.joules_of(0.01)
    assert board.time < 3
    assert noted(result, "had not settled")
    assert result.metrics["power"].high > 500


def test_a_slow_host_is_named():
    result = Board(lambda _: 150).joules_of(2 * US, host=20 * US)
    assert result.metrics["energy"].value == pytest.approx(150 * 20 * US)
    assert noted(result, "kept the GPU waiting")


def test_a_counter_that_freezes_under_load_leaves_a_partial_result():
    result = Board(lambda since: 700 if since < 0.8 else 0).joules_of(1e-3)
    assert (result.status, "energy" in result.metrics) == ("partial", False)
    assert "stopped moving" in result.reason


def test_setup_rules_out_energy():
    result = Board(lambda _: 700).joules_of(1e-3, setup=lambda: None)
    assert "energy" not in result.metrics
    assert noted(result, "no energy, since setup")


def test_check_follows_every_timed_call_and_the_end_of_the_energy_loop():
    board, checked = Board(lambda _: 700), [0]
    result = board.joules_of(1e-3, batch=False, check=lambda: checked.append(board.work.calls))
    *timed, loop = np.diff(checked)
    assert timed == [1] * (1 + result.sampling.count)
    assert (loop > 1000, checked[-1]) == (True, board.work.calls)
    assert result.metrics["energy"].value == pytest.approx(0.7)


def across_ranks(boards, probes):
    """Each rank's energies, and how many calls it made."""

    def measure(group):
        board, work = boards[group.rank], Work(1e-3)
        board.pace, probe = 1e-3, board if probes[group.rank] else None
        exchange = partial(group.exchange, "energy", kind=Status)
        return measure_energy(lambda: board.loop(work, 20), 20, probe, board, exchange), work.calls

    return on_ranks(len(boards), measure)


def test_ranks_repeat_until_all_are_steady_and_each_sensor_counts_once():
    boards = [Board(lambda _: 300), Board(lambda seconds: 200 + 100 * seconds), Board(None)]
    first, *others = across_ranks(boards, [True, True, False])
    assert others == [first] * 2
    steady, rising, without = first[0]
    assert (steady.metrics["energy"].value, without) == (pytest.approx(0.3), None)
    add_total(result := Result(benchmark="", where=Where("node", "ranks:0-2")), first[0])
    assert result.metrics["energy"].value == pytest.approx(0.3 + rising.metrics["energy"].value)
    assert result.metrics["idle_power"].value == pytest.approx(200)
    assert "The power had not settled when the energy was taken." in result.notes


def test_a_sensor_that_fails_on_one_rank_fails_on_all():
    errors = across_ranks([Board(lambda _: 300), Board(lambda _: 0)], [True, True])
    assert list(map(str, errors)) == ["rank 1: the sensor's counter stopped moving"] * 2
