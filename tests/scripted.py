"""A device and a clock that follow a script."""

from gpudyno.devices.protocol import Overhead, Sample, at_once
from gpudyno.devices.trace import Activity, Shape, trace_of
from gpudyno.engine.bench import Bench
from gpudyno.engine.measurement import measure_all
from gpudyno.engine.settings import Settings
from gpudyno.errors import TraceError
from gpudyno.results.model import Where

US = 1e-6
OVERHEAD = Overhead(value=2 * US, error=0.25 * US, idle=1.25 * US, least_work=1.5 * US)
SHAPE = Shape((8, 1, 1), (128, 1, 1), 32, 1024)


class Work:
    """A function. Its first four arguments are values, or functions of the number of the call.

    Its launches share its time equally, and take their names from `kernels` in turn. The events
    wait for `tail` more, on another stream if it `strays`. A thread launches `late` seconds more
    of work, `delay` after the call's return.
    """

    spent = 0.0  # by all calls, so that the clock follows those inside other functions

    def __init__(
        self,
        seconds,
        *,
        host=5 * US,
        clock=1.0,
        synchronizes=False,
        launches=1,
        kernels=("kernel",),
        tail=0.0,
        strays=False,
        late=0.0,
        delay=0.0,
        leaves_thread=False,
    ):
        self._script = seconds, host, clock, synchronizes
        self.launches, self.kernels, self.tail, self.strays = launches, kernels, tail, strays
        self.late, self.delay, self.leaves_thread = late, delay, leaves_thread
        self.calls = 0

    def __call__(self):
        number, self.calls = self.calls, self.calls + 1
        reply = [part(number) if callable(part) else part for part in self._script]
        Work.spent += reply[0] + reply[1]
        return reply


class Gpu:
    """Both the timer and the clock. Time passes only as the script says."""

    queues_work = flushes = True
    tick = 0.032 * US
    resolution = 0.5 * US
    nominal_clock = 2e9
    idle_clock = 1.0
    trace_obstacle = None

    def __init__(self, *, traces=False):
        self.traces = traces
        self.time = self.capped_until = 0.0
        self.sleeps, self.rests, self.log = [], [], []
        self.shared_from = self.drops_records_from = float("inf")

    def now(self):
        return self.time

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.time += seconds

    def rest(self, seconds):
        self.rests.append(seconds)
        self.time += seconds

    def recover(self):
        self.time = max(self.time, self.capped_until)

    def is_shared(self):
        return self.time >= self.shared_from

    def run(self, work):
        self.log.append(("run", work))
        Work.spent = 0.0
        reply = work()
        self.time += Work.spent
        return reply

    def once(self, work):
        self.log.append(("once", work))
        work()
        return Sample(9 * US, 5 * US)

    def sample(self, work, gate_timeout, *, traced=False, grace=0.0, start=at_once):
        self.log.append(("traced" if traced else "gated" if gate_timeout else "ungated", work))
        seconds, host, clock, synchronizes = work()
        start()
        overfills = work.launches > (500 if traced else 1000)
        if gate_timeout and (synchronizes or host > gate_timeout or overfills):
            self.time += gate_timeout + seconds
            return None
        self.time += seconds + host + grace + 80 * US
        is_in_time = work.delay <= grace
        if traced:
            seconds, host = seconds + 0.2 * US * (work.launches - 1), host + 8 * US
        elapsed = seconds + work.late * is_in_time + work.tail + OVERHEAD.value
        return Sample(
            elapsed + (0 if gate_timeout else host + grace),
            host,
            clock,
            strayed=work.strays and bool(gate_timeout or traced),
            gated=bool(gate_timeout),
            trace=self._trace(work, seconds, is_in_time, bool(gate_timeout)) if traced else None,
            left_thread=work.leaves_thread and not is_in_time,
        )

    def _trace(self, work, seconds, is_in_time, gated):
        if self.time >= self.drops_records_from:
            raise TraceError("records were dropped")
        each = seconds / max(work.launches, 1)
        spans = [
            (at * each, (at + 1) * each, work.kernels[at % len(work.kernels)])
            for at in range(work.launches if seconds else 0)
        ]
        if work.late:
            start = -1 if not is_in_time else seconds if gated else work.delay
            spans.append((start, start + work.late, "late"))
        stream = int(work.strays)
        activities = [Activity(*span, "kernel", 0, stream, SHAPE) for span in spans]
        gate = Activity(-US, 0.0, "gpudyno_gate", "kernel", 0, 0)
        return trace_of([gate, *activities, Activity(99, 99, "gpudyno_stamp", "kernel", 0, 0)])

    def batch(self, work, calls, gate_timeout, start=at_once):
        self.log.append(("batch", calls))
        start()
        if calls * work.launches > 1000:
            self.time += gate_timeout
            return None
        replies = [work() for _ in range(calls)]
        self.time += sum(seconds + host for seconds, host, _, _ in replies)
        return OVERHEAD.idle + sum(reply[0] for reply in replies)

    def loop(self, work, calls, start=at_once):
        self.log.append(("loop", calls))
        start()
        replies = [work() for _ in range(calls)]
        wall = sum(
            seconds + host if synchronizes else max(seconds, host)
            for seconds, host, _, synchronizes in replies
        )
        self.time += wall
        return wall

    def batch_limit(self, probe):
        return 512

    def overhead(self, *, gated):
        return OVERHEAD._replace(idle_clock_share=self.idle_clock)

    def race(self, works, *, setup=None, check=None, probe=None, group=None, **options):
        options |= {"energy": True} if probe else {}
        bench = Bench(self, Settings.of(options), setup, check, probe=probe, clock=self)
        return measure_all(bench.on_ranks(group) if group else bench, works, Where("node", "gpu:0"))

    def measure(self, work, **options):
        return self.race({"work": work}, **options)[0]
