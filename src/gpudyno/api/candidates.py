"""The candidates of one tuning, and the latest result of each."""

import math
from collections.abc import Callable, Collection, Iterable

from gpudyno.api.failure import failed
from gpudyno.api.record import new_run, where
from gpudyno.comparison.best import mark
from gpudyno.devices.protocol import Device
from gpudyno.engine.axes import Case, Space
from gpudyno.engine.verify.verified import Function
from gpudyno.errors import Cause
from gpudyno.results.model import Result, Run
from gpudyno.results.text import counted

Make = Callable[..., Function | None]


class Candidates:
    """Each goes by a name such as `block=64 warps=4`."""

    def __init__(self, make: Make, space: Space, device: Device) -> None:
        self._make, self._space, self._device = make, space, device
        self._cases = {_name_of(case): case for case in space.cases()}
        title = getattr(make, "__name__", "")
        self._title = title if title.isidentifier() else "tune"
        self.where = where(device.label)
        self.names = list(self._cases)
        self.results: dict[str, Result] = {}

    def function(self, name: str) -> Function | None:
        return self._make(**self._space.arguments(self._cases[name]))

    def fail(self, name: str, error: Exception) -> None:
        """Keep only the error's text, since its traceback holds the candidate's arrays."""
        self.results[name] = failed(name, self.where, error)

    def skip(self, name: str, reason: str, cause: Cause) -> None:
        self.results[name] = Result(
            benchmark=name, where=self.where, status="skipped", reason=reason, cause=cause
        )

    def has(self, name: str, metric: str) -> bool:
        return metric in self.results[name].metrics

    def still_open(self, names: Iterable[str]) -> list[str]:
        """Those that work, or have had no turn."""
        return [name for name in names if name not in self.results or self.has(name, "time")]

    def figure(self, name: str, metric: str) -> float:
        """The metric's value, or infinity where there is none."""
        found = self.results[name].metrics.get(metric)
        return found.value if found else math.inf

    def first_obstacle(self, names: Iterable[str]) -> str:
        """Why one of them has no figure, and one that failed if there is any."""
        name = min(names, key=lambda name: self.results[name].status != "failed")
        result = self.results[name]
        return f"for {name}, {result.reason or ' '.join(result.notes)}"

    def as_run(self, best: str, ties: Collection[str], objective: str, ending: str) -> Run:
        """The best, its ties, the others from good to bad, and then those without a figure.

        `ending` says why some had no turn, as in "the budget ended".
        """
        untried = [name for name in self.names if name not in self.results]
        for name in untried:
            self.skip(name, f"{ending} before its turn", Cause.NOT_RUN)
        tied = {name for name in ties if name != best and self.has(name, objective)}
        mark(self.results[best], [self.results[name] for name in tied], objective)
        order = sorted(
            self.names,
            key=lambda name: (
                name != best,
                name not in tied,
                self.figure(name, objective),
                self.results[name].status == "skipped",
            ),
        )
        run = new_run([self._identified(name) for name in order], self._device)
        run.notes.append(_summary(run, objective))
        if untried:
            count = f"{len(untried):,} of the {len(order):,} candidates"
            run.notes.append(f"{ending.capitalize()} before {count} were tried.")
        return run

    def _identified(self, name: str) -> Result:
        result, case = self.results[name], self._cases[name]
        result.benchmark = self._title
        result.params, result.arguments = case, self._space.arguments(case)
        result.pow2_axes = [key for key, axis in self._space.axes.items() if axis.pow2]
        vars(result).pop("_origin", None)
        return result


def _summary(run: Run, objective: str) -> str:
    best, failures = run.best, sum(result.status == "failed" for result in run)
    settings = " ".join(f"{name}={best.param_text(name)}" for name in best.params)
    sentences = [f"The best is {settings}, with {best.metrics[objective].text()} a call."]
    if run.tied:
        sentences.append(f"{counted(len(run.tied), 'other')} cannot be told from it.")
    if failures:
        sentences.append(f"{counted(failures, 'candidate')} failed.")
    return " ".join(sentences)


def _name_of(case: Case) -> str:
    return " ".join(f"{name}={value!r}" for name, value in case.items())
