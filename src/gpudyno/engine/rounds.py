"""Sampling functions in rounds: one call of each rival, so that a drift reaches all alike."""

import random
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from statistics import median_high

from gpudyno.devices.protocol import Sample
from gpudyno.devices.trace import TICK
from gpudyno.engine.bench import Bench, Series
from gpudyno.engine.calls import take_sample, ungated_trace
from gpudyno.engine.instruments import choose_instrument, notice_late_work, sample_others
from gpudyno.engine.pacing import Cooling, keep_loaded, prepare
from gpudyno.engine.rules import Grain
from gpudyno.engine.sampling import Round, sample_until_done
from gpudyno.errors import NoWorkError, TraceError
from gpudyno.stats.intervals import Values, median_by_ranks
from gpudyno.stats.skew import is_skewed

_SAMPLES_TO_SEE_NO_WORK = 5

_RESOLUTION_PER_RECORD = 0.08e-6
_SKEW_BEHIND_THE_GATE = 1.1


def sample_in_rounds(bench: Bench, rivals: Sequence[Series], fewest_traces: int) -> None:
    """Fill the series anew, in step, until their rules agree or a limit is reached."""
    for series in rivals:
        series.drop_first(len(series.samples))
        series.notes.clear()
        make_ready(bench, series)
    # Samples of different methods measure different things, and rivals must stay in step.
    while not _try_to_fill(bench, rivals, fewest_traces):
        for series in rivals:
            series.drop_first(len(series.samples))
    for series in rivals:
        require_work(bench, series)


def make_ready(bench: Bench, series: Series) -> None:
    """Choose the series' instrument, and bring the device into the state for its samples."""
    if bench.timer.traces:
        with _or_events(bench, series):
            choose_instrument(bench, series)
    prepare(bench, series)


def next_sample(bench: Bench, series: Series) -> Sample | None:
    """A sample by the series' instrument. None if the records have failed."""
    if bench.settings.sustained:
        keep_loaded(bench, series)
    if not series.traced:
        return take_sample(bench, series, traced=False)
    with _or_events(bench, series):
        sample = take_sample(bench, series, traced=True)
        notice_late_work(bench, series, sample)
        return sample
    return None


def grain_of(bench: Bench, series: Series, fewest_traces: int) -> Grain:
    """What the series' instrument can show."""
    grain = Grain(bench.timer.resolution)
    if series.gated:  # a pause of the host does not reach such a sample
        grain = grain._replace(skew=_SKEW_BEHIND_THE_GATE)
    if series.traced and not series.includes_host_time:
        finest = min(_RESOLUTION_PER_RECORD * series.launches, grain.resolution)
        grain = grain._replace(resolution=finest, fewest=fewest_traces)
    return grain


def is_uneven(seconds: Values, grain: Grain) -> bool:
    """Whether slow calls raise the mean. One slow call alone may be an accident."""
    return is_skewed(seconds, grain.skew, slack=grain.resolution, without=1)


@contextmanager
def _or_events(bench: Bench, series: Series) -> Iterator[None]:
    """Records that cannot be trusted leave the function to the events."""
    try:
        yield
    except TraceError as error:
        if bench.settings.timer == "cupti":
            raise
        series.traced, series.others, series.trace_fault = False, [], str(error)


class _Rounds:
    """A sampler whose round is one call of each rival."""

    def __init__(self, bench: Bench, rivals: Sequence[Series]) -> None:
        self._bench = bench
        self._rivals = rivals
        self._methods = [series.method for series in rivals]
        self._order, self._shuffler = list(enumerate(rivals)), random.Random(0)
        self.cooling = Cooling(bench)

    def take(self, most: int) -> Round | None:
        self._shuffler.shuffle(self._order)  # a fixed order would favour one of the functions
        taken = {at: one for at, series in self._order if (one := next_sample(self._bench, series))}
        if self.method_changed():
            return None
        # Without the gate the GPU idles, and a low clock is no sign of throttling.
        if self.cooling.rejects(sample for sample in taken.values() if sample.gated):
            for series in self._rivals:
                series.dropped += 1
            return [[] for _ in self._rivals]
        for at, series in enumerate(self._rivals):
            series.add(taken[at])
            if len(series.samples) == _SAMPLES_TO_SEE_NO_WORK:
                require_work(self._bench, series)
        return [[series.samples[-1].seconds] for series in self._rivals]

    def on_any_rank(self, flags: list[bool]) -> Sequence[bool]:
        of_ranks = self._bench.exchange("stop", flags, list[bool])
        return [any(column) for column in zip(*of_ranks, strict=True)]

    def method_changed(self) -> bool:
        return self._methods != [series.method for series in self._rivals]


def _try_to_fill(bench: Bench, rivals: Sequence[Series], fewest_traces: int) -> bool:
    """False if the method of a series changed on the way."""
    grains = [grain_of(bench, series, fewest_traces) for series in rivals]
    rules, rounds = [bench.settings.new_rule(grain) for grain in grains], _Rounds(bench, rivals)
    if not (stop := sample_until_done(rounds, rules, bench.settings, bench.clock)):
        return False
    for series, grain in zip(rivals, grains, strict=True):
        series.uneven = is_uneven(series.seconds()[stop.warm_up :], grain)
        with _or_events(bench, series):
            sample_others(bench, series)
    if rounds.method_changed():
        return False
    for series, notes in zip(rivals, stop.notes, strict=True):
        series.stopped_by = stop.reason
        series.drop_first(stop.warm_up)
        if traces := series.traces():
            series.launches = median_high(trace.launches for trace in traces)
        series.notes += [*notes, *rounds.cooling.notes()]
    return True


def require_work(bench: Bench, series: Series) -> None:
    """Refuse a function that gives the device nothing to do."""
    least_work = TICK if series.traced else bench.timer.overhead(gated=series.gated).least_work
    if median_by_ranks(series.seconds()).value < least_work or _is_only_host_time(bench, series):
        with series.blamed():
            raise NoWorkError(
                f"{series.name} gave this GPU no work. The function must launch its kernels on "
                'each call. For CPU code pass device="cpu" (-d cpu), and for another GPU its index.'
            )


def _is_only_host_time(bench: Bench, series: Series) -> bool:
    """With `gate=False` the events count the host's time too, so only records can show no work."""
    if bench.settings.gate or series.launches or not series.others:
        return False
    with _or_events(bench, series):
        traces = (ungated_trace(bench, series).trace for _ in range(_SAMPLES_TO_SEE_NO_WORK))
        return not any(trace and (trace.launches or trace.uses_other_gpus) for trace in traces)
    return False
