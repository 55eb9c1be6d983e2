"""What a check knows of the hardware behind each result, which decides who its siblings are."""

from gpudyno.results.model import Result, Run, Where
from gpudyno.results.text import quantity

_BUSY_FROM, _BUSY_FROM_CPUS = 0.05, 0.5


def reported_peak(result: Result) -> float:
    """The peak of which its `utilization` is a share, or 0."""
    rate, share = result.metrics.get("bytes_per_second"), result.metrics.get("utilization")
    return rate.value / share.value if rate and share and share.value else 0.0


class Hardware:
    def __init__(self, run: Run) -> None:
        self.gpus = run.gpus()
        self.inventories: dict[str, Result] = {}
        self.link_rates: dict[Where, float] = {}
        self.host_peaks: dict[Where, float] = {}  # of the GPU's link at its best
        self.busy: dict[Where, str] = {}  # with what, in words
        self.unshared: set[Where] = set()  # nobody else holds memory there
        for result in run.results:
            if result.benchmark == "check.gpus":
                self.inventories[result.where.host] = result
            elif result.benchmark == "check.pcie" and "link_rate" in result.metrics:
                self.link_rates[result.where] = result.metrics["link_rate"].value
            elif result.benchmark == "transfer.h2d" and result.metrics:
                self.host_peaks[result.where] = reported_peak(result)
            elif result.benchmark == "check.idle":
                self._add_others(result)
        # Each of these is the same for two of one kind.
        self.models = {
            where: f"{gpu.name} {gpu.sm_count} {gpu.peak_bytes_per_second}"
            for where, gpu in self.gpus.items()
        }
        self.machines = {
            host.name: f"{self.setting(host.name, 'processor')} "
            f"{[len(node.cpus) for node in host.numa_nodes]}"
            for host in run.hosts
        }
        self.slices = {where for where, gpu in self.gpus.items() if "MIG" in gpu.name}

    def setting(self, host: str, name: str) -> object:
        return self.inventories[host].settings.get(name) if host in self.inventories else None

    def is_disturbed(self, result: Result) -> bool:
        """Whether other work shared its GPU, its peer or the CPUs."""
        if others := result.metrics.get("other_cpus"):
            return others.value >= _BUSY_FROM_CPUS
        if not self.busy:
            return False
        peer = Where(result.where.host, f"gpu:{result.params.get('peer')}")
        return result.where in self.busy or peer in self.busy

    def _add_others(self, idle: Result) -> None:
        load, memory = idle.metrics.get("other_load"), idle.metrics.get("other_memory")
        if memory and not memory.value:
            self.unshared.add(idle.where)
        if load and load.value >= _BUSY_FROM:
            held = f" and holds {quantity(memory.value, 'B')}" if memory else ""
            self.busy[idle.where] = f"other work runs {load.value:.0%} of the time{held}"
