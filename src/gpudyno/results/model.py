"""The result file's records. docs/reference/results.md describes each field."""

import json
import math
import os
from collections.abc import Iterator
from enum import StrEnum
from pathlib import Path
from typing import Any, Literal, get_args

import msgspec
from msgspec import Struct
from msgspec.structs import force_setattr, replace

from gpudyno.errors import Cause, UsageError
from gpudyno.results.hardware import Gpu, Host
from gpudyno.results.kinds import Kind
from gpudyno.results.metrics import METRICS, Role, meaning
from gpudyno.results.summary import summary_of
from gpudyno.results.text import printable, quantity, value_text

FORMAT_VERSION = 1  # a reader refuses a newer one
REVISION = 2  # of the fields within that version, which any reader of it may ignore

RIVAL = "rival"  # the parameter that names a function of `state.race`
PYTEST_TEST = "pytest_test"  # the setting that holds pytest's own name for a test's function
PYTEST_ID = "pytest_id"  # the setting that holds what pytest puts in brackets after a test's name

Param = bool | int | float | str
Health = Literal["pass", "warn", "fail", "skipped"]
Omission = Literal["level", "only", "skip"]  # the flag that left a part out of a check
Change = Literal["faster", "slower", "same", "unsure", "new", "missing", "failed", "fixed"]

_HEALTHS, _CHANGES = frozenset(get_args(Health)), frozenset(get_args(Change))
_OUTCOMES: dict[str, Health] = {
    **dict.fromkeys(["fail", "failed", "slower"], "fail"),
    **dict.fromkeys(["warn", "partial", "unsure", "missing"], "warn"),
    **dict.fromkeys(["pass", "ok", "faster", "same", "new", "fixed"], "pass"),
    "skipped": "skipped",
}


class Flag(StrEnum):
    """A fact about a measurement that logic needs to know. People read it in a note."""

    FAR_MEMORY = "far-memory"  # the host's memory may not be on the NUMA node that was wanted
    UNVERIFIED_PAGES = "unverified-pages"  # the system hides which NUMA node the pages are on
    OFF_CORE = "off-core"  # a rank spent much of the time waiting for its core
    NOT_COMPARED = "not-compared"  # a check had nothing to judge this speed by
    BEST = "best"  # no other candidate of a search was faster, or took less energy
    TIED = "tied"  # a candidate that could not be told from the best
    CUT_SHORT = "cut-short"  # the time limit came before the wanted number of iterations
    IDLE_ADAPTER = "idle-adapter"  # the data went through sockets, beside a fast adapter
    STANDING = "standing"  # a fault of an older check, which no later one has tested as deeply
    NO_GPU = "no-gpu"  # a check found no GPU on this node
    LOST = "lost"  # the old run of a comparison measured this case, and the new one should have
    NOT_SELECTED = "not-selected"  # the user left this case out of a comparison's new run


class Metric(Struct, frozen=True, gc=False):
    """A value in its SI unit. `low` and `high` bound it at 95%, where the samples allow."""

    value: float
    unit: str
    low: float | None = None
    high: float | None = None

    def __post_init__(self) -> None:
        for name, number in ("value", self.value), ("low", self.low), ("high", self.high):
            if number is not None:
                if not math.isfinite(number):
                    raise ValueError("a metric must be finite")
                if type(number) is not float:  # NumPy's numbers are no JSON
                    force_setattr(self, name, float(number))

    def __repr__(self) -> str:
        return f"{self.text()} {self.interval()}".rstrip()

    def text(self) -> str:
        """The value with its unit, such as `5.123 us`."""
        return quantity(self.value, self.unit)

    def scaled(self, factor: float, unit: str) -> "Metric":
        """The metric with its value and bounds multiplied by a factor of 0 or more."""
        low, high = (None if bound is None else bound * factor for bound in (self.low, self.high))
        return Metric(self.value * factor, unit, low, high)

    def interval(self) -> str:
        """The bounds as text, or nothing where there are none."""
        if self.low is None or self.high is None:
            return ""
        return f"[{quantity(self.low, self.unit)}, {quantity(self.high, self.unit)}]"


class Where(Struct, frozen=True, gc=False):
    """The host's name, and `cpu` or `gpu:N`."""

    host: str
    device: str


class Sampling(Struct, frozen=True, kw_only=True):
    """How the samples were taken, and why that stopped."""

    count: int
    dropped: int = 0
    stopped_by: str | None = None
    cache: Literal["cold", "warm"] | None = None
    includes_host_time: bool = False
    below_resolution: bool = False
    timer: Literal["cupti", "events", "host", "replay"] | None = None
    uneven: bool = False  # some calls cost so much more than the median that the mean counts too


class Kernel(Struct, frozen=True, kw_only=True):
    """All that one call launches under one name. The shape is that of the longest launch."""

    name: str
    kind: Literal["kernel", "copy", "memset"] = "kernel"
    count: int | float  # a mean, where the calls differ
    time: Metric
    share: float  # of the sum of all kernels' times
    grid: tuple[int, int, int] | None = None
    block: tuple[int, int, int] | None = None
    registers: int | None = None  # for each thread
    shared_memory: int | None = None  # bytes for each block


class KernelChange(Struct, frozen=True):
    """A kernel in the two runs of a comparison. One that appeared or went has only one side."""

    name: str
    old: Kernel | None = None
    new: Kernel | None = None

    def difference(self) -> float:
        """How many seconds more it takes in a call."""
        before, after = (kernel.time.value if kernel else 0.0 for kernel in (self.old, self.new))
        return after - before


class Launch(Struct, frozen=True, array_like=True):
    """A bar of a call's timeline. `kernel` is an index in `kernels`, and times are in seconds."""

    kernel: int
    stream: int
    start: float
    duration: float


class Finding(Struct, frozen=True):
    """What is behind a verdict: the metric judged, what it was compared with, and advice."""

    metric: str | None = None
    against: str = ""
    advice: str = ""
    figure: str = ""  # what a check's metric is, in words: "copy to the GPU"
    place: str = ""  # what tells it from the part's other results on its device: "to gpu:1"
    # What is at fault, unless that is the result's own device. A link has two ends.
    culprits: tuple[Where, ...] = ()


class Subset(Struct, frozen=True, kw_only=True):
    """What the user narrowed a run by. A comparison does not miss the cases that this left out."""

    benchmarks: bool = False
    devices: bool = False
    axes: tuple[str, ...] = ()
    cases: bool = False  # in some other way, which may have left out any case
    selection: str | None = None  # that way, if it can be repeated, such as pytest's `tests -m gpu`

    def is_selected_like(self, other: "Subset") -> bool:
        """Whether both runs asked for the same cases, so that any which one lacks is lost."""
        return self.selection is not None and self.selection == other.selection


class Result(Struct, kw_only=True, dict=True):
    """One case of one benchmark on one device."""

    benchmark: str
    kind: Kind | None = None
    params: dict[str, Param] = {}
    where: Where
    started: str | None = None  # of its own run, once that has been joined with others
    status: Literal["ok", "partial", "skipped", "failed"] = "ok"
    reason: str | None = None
    cause: Cause | None = None
    verdict: Health | Change | None = None
    finding: Finding | None = None
    notes: list[str] = []
    flags: dict[Flag, str] = {}  # each with the note that tells it
    metrics: dict[str, Metric] = {}
    pow2_axes: list[str] = []
    settings: dict[str, Param | None] = {}
    sampling: Sampling | None = None
    samples: dict[str, list[float]] = {}
    kernels: list[Kernel] = []
    timeline: list[Launch] = []
    bound: Literal["compute", "memory"] | None = None  # which of them sets the roofline's floor
    kernel_changes: list[KernelChange] = []  # of a comparison
    x_axis: str | None = None  # the parameter along which charts draw its curve
    ranks: "list[Result]" = []  # of a group of ranks: each rank's own result, by rank

    @property
    def origin(self) -> "Run":
        """The first run that held this result, which knows its hardware."""
        return vars(self).get("_origin") or Run()

    @property
    def arguments(self) -> dict[str, object]:
        """Its parameters as the function took them. After a save, dtypes and tuples are labels."""
        return dict(vars(self).get("_arguments", self.params))

    @arguments.setter
    def arguments(self, arguments: dict[str, object]) -> None:
        vars(self)["_arguments"] = arguments

    @property
    def where_to_repeat(self) -> Where:
        """Where a repeat of it must run. A group may get any nodes, so this has no host."""
        is_group = self.where.device.startswith("ranks:") and self.kind in (None, Kind.COLLECTIVE)
        return Where("", self.where.device) if is_group else self.where

    @property
    def places(self) -> list[Where]:
        """Where it ran: for a group, where each rank did."""
        return [own.where for own in self.ranks or [self]]

    @property
    def is_comparison(self) -> bool:
        """Whether it compares two results, and is no measurement itself."""
        return self.verdict in _CHANGES

    @property
    def is_checked(self) -> bool:
        """Whether it has a check's verdict."""
        return self.verdict in _HEALTHS

    @property
    def is_judged(self) -> bool:
        """Whether a check judged it. A link that counts against a node has only a finding."""
        return bool(self.verdict or self.finding) and not self.is_comparison

    @property
    def outcome(self) -> Health:
        """Its verdict or its status, on the scale of a check. A regression is a `fail`."""
        if self.is_comparison and self.settings.get("failed_before"):
            return "warn"
        if Flag.LOST in self.flags:
            return "fail"
        return _OUTCOMES[self.verdict or ("skipped" if self.finding else self.status)]

    @property
    def is_on_gpu(self) -> bool:
        return (self.ranks[0] if self.ranks else self).where.device.startswith("gpu:")

    def as_run(self) -> "Run":
        """A run of this result alone, with the hosts and the date of its origin."""
        return replace(self.origin, results=[replace(self)], subset=Subset(cases=True))

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write this result alone, as `Run.save` does."""
        self.as_run().save(path)

    def to_pandas(self) -> Any:
        """A DataFrame of this result alone."""
        return self.as_run().to_pandas()

    def _repr_html_(self) -> str:
        return self.as_run()._repr_html_()

    def flag(self, flag: Flag, note: str) -> None:
        """Set the flag, and add the note that tells it."""
        # Both are replaced and not changed, since copies of a result share them.
        self.flags = self.flags | {flag: self.flags.get(flag, note)}
        if note not in self.notes:
            self.notes = [*self.notes, note]

    def param_text(self, name: str) -> str:
        """A parameter's value, as `2^20` on an axis of powers of two."""
        return value_text(self.params[name], pow2=name in self.pow2_axes)

    def title(self, *, with_host: bool = False) -> str:
        """The case on one line: `scale n=2^20 on gpu:0`, and then perhaps `of n1`."""
        params = (f"{name}={self.param_text(name)}" for name in self.params)
        host = ["of", self.where.host] if with_host else []
        return printable(" ".join([self.benchmark, *params, "on", self.where.device, *host]))

    def peak_bytes_per_second(self) -> float:
        """The peak of which its `utilization` is a share, or 0."""
        rate, share = self.metrics.get("bytes_per_second"), self.metrics.get("utilization")
        return rate.value / share.value if rate and share and share.value > 0 else 0.0

    def main_metrics(self) -> dict[str, Metric]:
        """The metrics to show, in order, without those of the timer or that repeat another."""
        hidden = {name for name in self.metrics if meaning(name).role is Role.DIAGNOSTIC}
        if not (self.sampling and self.sampling.uneven):
            hidden.add("time_mean")
        if self.sampling and self.sampling.timer == "host":
            hidden.add("host_time")  # on the CPU it is the time itself, and a batch is a loop
            if "loop_time" in self.metrics:
                hidden.add("batch_time")
        names = [*(name for name in METRICS if name in self.metrics), *self.metrics]
        return {name: self.metrics[name] for name in names if name not in hidden}

    def __repr__(self) -> str:
        return summary_of(self)


class Run(Struct, kw_only=True):
    """Everything in one result file.

    The writers are built on these records, so the methods that use them import them when called.
    """

    format: str = "gpudyno"
    version: int = FORMAT_VERSION
    revision: int = REVISION
    command: list[str] = []
    started: str | None = None
    versions: dict[str, str] = {}
    label: str | None = None  # the user's name for it
    commit: str | None = None  # of the benchmarks' git repository
    dirty: bool = False  # whether tracked files differed from that commit
    interrupted: bool = False  # it ended before its last case
    subset: Subset = Subset()
    level: str | None = None  # of a check
    left_out: dict[str, Omission] = {}  # the parts that a check did not run
    fail_on: Literal["fail", "warn", "unsure"] | None = None  # the mildest verdict that fails
    notes: list[str] = []
    hosts: list[Host] = []
    results: list[Result] = []
    earlier: "list[Run]" = []  # of joined checks: the results that later ones have replaced

    def __post_init__(self) -> None:
        for result in self.results:
            for one in result, *result.ranks:
                vars(one).setdefault("_origin", self)

    def __len__(self) -> int:
        return len(self.results)

    def __bool__(self) -> bool:
        """True even without results, since it still has hosts and notes."""
        return True

    def __iter__(self) -> Iterator[Result]:
        return iter(self.results)

    def __contains__(self, wanted: object) -> bool:
        """Whether it holds this result, or one of this name."""
        return any(wanted in (result.benchmark, result) for result in self.results)

    def __getitem__(self, key: str | int) -> Result:
        """The one result of this name, as a race gives them, or the one at this index."""
        if not isinstance(key, str):
            return self.results[key]
        found = [result for result in self.results if result.benchmark == key]
        if len(found) != 1:
            raise KeyError(f"{len(found)} results are named {key!r}; pick from .results")
        return found[0]

    def __repr__(self) -> str:
        from gpudyno.output.terminal import to_brief_text

        return to_brief_text(self)

    def _repr_html_(self) -> str:
        from gpudyno.output.html.notebook import to_notebook

        return to_notebook(self)

    @property
    def best(self) -> Result:
        """The winner of a search."""
        found = [result for result in self.results if Flag.BEST in result.flags]
        if len(found) != 1:
            raise UsageError(f"the run has {len(found)} best results, which have the flag best")
        return found[0]

    @property
    def tied(self) -> list[Result]:
        """The candidates of a search that could not be told from the best."""
        return [result for result in self.results if Flag.TIED in result.flags]

    def to_pandas(self) -> Any:
        """A DataFrame with a row for each result, and its numbers in SI units."""
        from gpudyno.output.pandas import to_pandas

        return to_pandas(self)

    @property
    def is_check(self) -> bool:
        return any(result.is_checked for result in self.results)

    def gpus(self) -> dict[Where, Gpu]:
        """The GPUs, by the `where` of the results taken on them."""
        return {
            Where(host.name, f"gpu:{gpu.index}"): gpu
            for host in self.hosts
            for gpu in host.gpus
            if gpu.index is not None
        }

    def to_json(self) -> str:
        """The text of the result file."""
        # Unlike msgspec, json can escape the stray bytes of a file name or an error message.
        # It asks for one result at a time, so that a large run is never held twice.
        fields = msgspec.structs.asdict(self)
        return json.dumps(fields, default=msgspec.to_builtins, allow_nan=False) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write a .html, .csv, .md, .prom or .xml file in that form, and else the result file."""
        from gpudyno.output.formats import save

        save(self, Path(path))
