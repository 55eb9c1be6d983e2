"""What a check knows of the hardware behind each result, which decides who its siblings are."""

from gpudyno.results.model import Result, Run, Where
from gpudyno.results.text import quantity

LOCAL_RANKS = "ranks:0-1"  # the device of MPI's results within a node

_BUSY_FROM, _BUSY_FROM_CPUS = 0.05, 0.5


def count_of(result: Result, name: str) -> int:
    return round(result.metrics[name].value) if name in result.metrics else 0


def chosen_gpus(inventory: Result) -> list[str]:
    """Those that a node's `check.gpus` says are to be tested."""
    return [label for label in str(inventory.settings.get("chosen", "")).split(",") if label]


def peer_of(result: Result) -> Where:
    """Of a copy between two GPUs."""
    return Where(result.where.host, f"gpu:{result.params.get('peer')}")


def _has_busy_cpus(result: Result) -> bool:
    others = result.metrics.get("other_cpus")
    return others is not None and others.value >= _BUSY_FROM_CPUS


class Hardware:
    def __init__(self, run: Run) -> None:
        self.gpus = run.gpus()
        self.inventories: dict[str, Result] = {}
        self.link_rates: dict[Where, float] = {}
        self.host_peaks: dict[Where, float] = {}  # of the GPU's link at its best
        self.busy: dict[Where, str] = {}  # with what, in words
        self.unshared: set[Where] = set()  # nobody else holds memory there
        self._busy_hosts: set[str] = set()
        for result in run.results:
            if _has_busy_cpus(result):
                self._busy_hosts.add(result.where.host)
            if result.status == "partial" and result.sampling and result.where in self.gpus:
                self.busy.setdefault(result.where, "another process took turns on it")
            if result.benchmark == "check.gpus":
                self.inventories[result.where.host] = result
            elif result.benchmark == "check.pcie" and "link_rate" in result.metrics:
                self.link_rates[result.where] = result.metrics["link_rate"].value
            elif result.benchmark == "transfer.h2d" and result.metrics:
                self.host_peaks[result.where] = result.peak_bytes_per_second()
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
        self._partly_ours = {h.name for h in run.hosts if any(g.index is None for g in h.gpus)}

    def setting(self, host: str, name: str) -> object:
        return self.inventories[host].settings.get(name) if host in self.inventories else None

    def slot(self, where: Where) -> object:
        """A GPU's place in its machine. Its index depends on which GPUs the job was given."""
        gpu = self.gpus.get(where)
        return where.device if gpu is None or gpu.number is None else gpu.number

    def is_disturbed(self, result: Result) -> bool:
        """Whether other work shared its GPU, its peer or the CPUs on which it depends."""
        name, host = result.benchmark, result.where.host
        is_exposed = name == "check.launch" or result.where.device == LOCAL_RANKS
        # Another job's GPU may share the uplink.
        is_exposed |= name in ("transfer.h2d", "transfer.d2h") and host in self._partly_ours
        is_slowed = is_exposed and host in self._busy_hosts
        return is_slowed or _has_busy_cpus(result) or self.had_busy_gpu(result)

    def had_busy_gpu(self, result: Result) -> bool:
        return bool(self.busy) and (result.where in self.busy or peer_of(result) in self.busy)

    def _add_others(self, idle: Result) -> None:
        load, memory = idle.metrics.get("other_load"), idle.metrics.get("other_memory")
        if memory and not memory.value:
            self.unshared.add(idle.where)
        if load and load.value >= _BUSY_FROM:
            held = f" and holds {quantity(memory.value, 'B')}" if memory else ""
            self.busy[idle.where] = f"other work runs {load.value:.0%} of the time{held}"
