"""A device and a clock that follow a script."""

from itertools import count

from gpudyno.devices.protocol import Overhead, Sample
from gpudyno.engine.measurement import measure_all
from gpudyno.engine.sampling import Bench
from gpudyno.engine.settings import Settings
from gpudyno.results.model import Where

US = 1e-6
OVERHEAD = Overhead(value=2 * US, error=0.25 * US, idle=1.25 * US, least_work=1.5 * US)


class Work:
    """A function. Each argument is a value, or a function of the number of the call."""

    def __init__(self, seconds, *, host=5 * US, clock=1.0, synchronizes=False, launches=1):
        self._script = seconds, host, clock, synchronizes
        self.launches = launches
        self._numbers = count()
        self.calls = 0

    def __call__(self):
        number, self.calls = self.calls, self.calls + 1
        return [part(number) if callable(part) else part for part in self._script]


class Gpu:
    """Both the timer and the clock. Time passes only as the script says."""

    queues_work = flushes = True
    tick = 0.032 * US
    resolution = 0.5 * US
    nominal_clock = 2e9
    idle_clock = 1.0

    def __init__(self):
        self.now = 0.0
        self.sleeps = []
        self.log = []

    def perf_counter(self):
        return self.now

    def sleep(self, seconds):
        self.sleeps.append(seconds)
        self.now += seconds

    def run(self, work):
        self.log.append(("run", work))
        if reply := work():
            self.now += reply[0] + reply[1]

    def once(self, work):
        self.log.append(("once", work))
        seconds, host, _, _ = work()
        return Sample(seconds + host + OVERHEAD.value, host)

    def sample(self, work, patience):
        self.log.append(("gated" if patience else "ungated", work))
        seconds, host, clock, synchronizes = work()
        if patience and (synchronizes or host > patience):
            self.now += patience + seconds
            return None
        self.now += seconds + host + 80 * US
        return Sample(seconds + OVERHEAD.value + (0 if patience else host), host, clock)

    def batch(self, work, calls, patience):
        self.log.append(("batch", calls))
        if calls * work.launches > 1000:
            self.now += patience
            return None
        replies = [work() for _ in range(calls)]
        self.now += sum(seconds + host for seconds, host, _, _ in replies)
        return OVERHEAD.idle + sum(reply[0] for reply in replies)

    def batch_limit(self, probe):
        return 512

    def overhead(self, *, gated):
        return OVERHEAD._replace(idle_clock_share=self.idle_clock)

    def race(self, works, *, setup=None, check=None, probe=None, **options):
        bench = Bench(self, Settings.of(options), setup, check, probe=probe, clock=self)
        return measure_all(bench, works, Where("node", "gpu:0"))

    def measure(self, work, **options):
        return self.race({"work": work}, **options)[0]
