"""What a row in the table of parts consists of."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import KW_ONLY, dataclass, field
from enum import StrEnum
from functools import cache
from typing import TYPE_CHECKING, NamedTuple

from gpudyno.check.judge.references import Tolerance
from gpudyno.engine.axes import Case
from gpudyno.results.level import Level
from gpudyno.results.model import Result, Run

if TYPE_CHECKING:
    from gpudyno.check.judge.facts import Facts, Judgement

# The parts whose results other parts' judges read.
INVENTORY, IDLE, CONFIG = "check.gpus", "check.idle", "check.config"
NVLINKS, PCIE, TO_THE_GPU = "check.nvlink", "check.pcie", "transfer.h2d"
NODE = "check.node"  # no part: it is the result of a node that could not be measured


class Scope(StrEnum):
    """Where a part runs. The value is its results' device, without the numbers."""

    CORE = "rank"  # in every rank of a job, on the core that the launcher gave it
    HOST = "cpu"
    GPU = "gpu"
    LOCAL_MPI = "ranks"  # between two MPI ranks that the check starts on the node
    LOCAL_NCCL = "gpus"  # among all of the node's GPUs
    RAIL = "rail"  # between the GPUs of one index on pairs of nodes
    LINK = "network"  # between pairs of nodes
    TRAFFIC = "traffic"  # around rings of two or three nodes, while they burn


ON_ONE_NODE = (Scope.HOST, Scope.GPU, Scope.LOCAL_MPI, Scope.LOCAL_NCCL)  # they need no job


class Task(NamedTuple):
    """One case of a part, on one device. It gives one result."""

    name: str
    device: str
    params: Case


RunCase = Callable[[Task], Run]


class Limits(NamedTuple):
    """How much slower than its siblings or the baseline a result may be, and what to do then."""

    tolerance: Tolerance = Tolerance(0, 0)
    advice: str = ""
    of_peak: Tolerance | None = None  # as shares of the hardware's peak
    peak_of_link: str = ""  # names the link, where the peak is not that of the GPU's memory
    needs_host: bool = True  # the speed depends on the machine, and not on the GPU alone


@dataclass(frozen=True)
class Part:
    """One thing that a check measures and judges. Its results have its name."""

    name: str
    scope: Scope
    judge: "Callable[[Part, Facts], Iterable[Judgement]]"  # one for each of facts.measured(part)
    _: KW_ONLY
    level: Level = Level.QUICK  # the lowest at which it runs
    benchmark: str = ""  # the one that it runs, if that has another name
    case: Case = field(default_factory=dict)
    # Given the GPUs to test: the devices on which it runs, and what each adds to the case.
    places: Callable[[list[str]], Iterable[tuple[str, Case]]] | None = None
    measure: Callable[[Task, RunCase], Run] = lambda task, run_case: run_case(task)
    metric: str = "bytes_per_second"  # the figure that is judged
    figure: str = ""  # that figure in words, for reports: "copy to the GPU"
    place: str = ""  # tells its results on one device apart, by their parameters: "to gpu:{peer}"
    limits: Limits = field(default_factory=Limits)
    limits_if: "tuple[Callable[[Result, Facts], bool], Limits] | None" = None
    # It makes a judge of the results without a figure, which gives None for the usual verdict.
    judge_unmeasured: "Callable[[Part, Facts], Callable[[Result], Judgement | None]] | None" = None
    needs: tuple[str, ...] = ()  # the parts that come along with it, as its verdict depends on them
    is_reading: bool = False  # it needs no CUDA context, and would read the same a second time
    is_watched: bool = False  # a reading that is taken before all loads and after them: watch.py
    is_essential: bool = False  # a GPU without its result counts as untested
    takes_memory: bool = False  # nearly all, so it leaves a GPU alone on which others hold some
    in_turn: bool = False  # one GPU at a time, since they share the host's CPUs, memory or uplinks
    needs_idle_cpus: bool = False  # other work on the CPUs slows it
    uses_uplink: bool = False  # which another job's GPU may share
    whole_gpu: bool = False  # a MIG slice shares what it measures with other slices

    def limits_for(self, result: Result, facts: "Facts") -> Limits:
        applies, limits = self.limits_if or (None, self.limits)
        return limits if applies and applies(result, facts) else self.limits

    def has_figure(self, result: Result) -> bool:
        is_measured = result.status in ("ok", "partial")
        return is_measured and (self.is_reading or self.metric in result.metrics)

    def place_of(self, result: Result) -> str:
        """The result's `place`. One that failed early may lack the parameters, and has none."""
        try:
            return self.place.format_map(result.params)
        except KeyError:
            return ""

    def tasks(self, gpus: list[str]) -> list[Task]:
        """The cases of a part of the host or of a GPU, on a node with these GPUs to test."""
        devices = gpus if self.scope is Scope.GPU else ["cpu"]
        places = self.places(gpus) if self.places else [(device, {}) for device in devices]
        return [Task(self.name, device, own | self.case) for device, own in places]


@cache
def scope_of(device: str) -> str:
    """The scope of the parts whose results are on this device."""
    return device.partition(":")[0]


def find_part(parts: Sequence[Part], name: str, device: str) -> Part | None:
    """The row that a task or a result belongs to."""
    return next((p for p in parts if p.name == name and p.scope == scope_of(device)), None)
