"""The worker process of one device, and the little that a check keeps of each result."""

from collections.abc import Sequence

from gpudyno.api.benchmark import unmeasured
from gpudyno.api.record import new_run, where
from gpudyno.engine.axes import Case
from gpudyno.results.model import Metric, Result, Run
from gpudyno.runner.worker import MOST_HANGS, Worker
from gpudyno.suites.hashing import plan as hashing
from gpudyno.suites.transfer import plan as transfer

_OWN = "gpudyno.check.benchmarks"
_GPU_MODULES = [_OWN, transfer.MODULE, hashing.MODULE, "gpudyno.suites.affinity.benchmarks"]
_STAND_INS_ON_THE_CPU = {"transfer.host": "check.host_memory", "hash": "check.cpu_hash"}
_WITHOUT_A_CONTEXT = ("check.idle", "check.ecc", "check.nvlink")

_TIMERS_OWN = {
    *("time_mean", "noise", "host_time", "host_time_mean", "host_noise", "event_time"),
    *("timer_overhead", "items_per_second", "input_bytes_per_second", "copy_share"),
    *("avalanche_bias", "collisions"),
}
_ON_CPU: dict[str, object] = {"timeout": 0.5}
_ON_GPU: dict[str, object] = {"timer": "events"}  # CUPTI would slow the launches that it judges
_KEPT_NOTES = ("Host memory is on",)


class Lane:
    """Runs a device's cases. It gives up on one that keeps hanging, which bounds the wait."""

    def __init__(self, label: str, hang_timeout: float) -> None:
        self.label = label
        self._is_killed = False
        modules, sampling = ([_OWN], _ON_CPU) if label == "cpu" else (_GPU_MODULES, _ON_GPU)
        self._worker = Worker(modules, "default", sampling, hang_timeout)

    @property
    def hangs(self) -> int:
        return self._worker.hangs

    def run(self, name: str, params: Case, device: str | None = None) -> Run:
        """A run of the case's result, whatever befalls it. It runs on `device`, if one is given."""
        label = device or self.label
        if self.hangs >= MOST_HANGS or self._is_killed:
            reason = f"not run, after {self.hangs} parts were stuck"
            run = new_run([unmeasured(label, "skipped", reason)])
        else:
            run = self._attempt(name, params, label)
        result = run.results[0]
        result.benchmark, result.where = name, where(label)
        result.params = {} if name == "check.gpus" else dict(params)
        result.pow2_axes = [axis for axis in ("size", "rows") if axis in params]
        _trim(result)
        return run

    def close(self) -> None:
        self._worker.close()

    def kill(self) -> None:
        """For good, and from any thread."""
        self._is_killed = True
        self._worker.kill()

    def _attempt(self, name: str, params: Case, label: str) -> Run:
        pool: Sequence[str] = [label, *([f"gpu:{params['peer']}"] if "peer" in params else [])]
        call = _STAND_INS_ON_THE_CPU.get(name, name) if label == "cpu" else name
        device = "cpu" if name in _WITHOUT_A_CONTEXT else label
        return self._worker.run_case(call, params, device, pool)


def _trim(result: Result) -> None:
    """A check of a thousand nodes has a hundred thousand results."""
    is_load = result.benchmark == "check.load"
    result.metrics = {
        name: _rounded(metric)
        for name, metric in result.metrics.items()
        if name not in _TIMERS_OWN and (is_load or name != "clock")
    }
    result.samples = {n: own for n, own in result.samples.items() if n in ("elapsed", "power")}
    result.notes = [note for note in result.notes if note.startswith(_KEPT_NOTES)]
    if result.sampling:
        result.settings = {}


def _rounded(metric: Metric) -> Metric:
    if metric.unit == "count":
        return metric
    low, high = (bound and float(f"{bound:.5g}") for bound in (metric.low, metric.high))
    return Metric(float(f"{metric.value:.5g}"), metric.unit, low, high)
