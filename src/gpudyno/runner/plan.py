"""Which benchmarks and cases the command line selects."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from gpudyno.api.benchmark import Spec
from gpudyno.engine.axes import MAX_CASES, Case
from gpudyno.engine.axis_syntax import AxisOption
from gpudyno.engine.settings import Settings
from gpudyno.errors import UsageError, unknown
from gpudyno.results.model import RIVAL
from gpudyno.results.text import printable, value_text
from gpudyno.runner.request import Request


class Task(NamedTuple):
    """One case, and the device whose worker runs it."""

    spec: Spec
    params: Case
    device: str


def require_valid(sources: Sequence[Path | str], request: Request) -> None:
    """Refuse what can be refused before any file is imported, which may take long."""
    Settings.of(request.sampling)
    for text in request.axes:
        AxisOption.parse(text)
    if request.shared and not request.shared.is_dir():
        raise UsageError(f"--shared-dir {request.shared} is not a folder")
    for path in sources:
        if isinstance(path, Path) and not path.is_file():
            raise UsageError(f"{path} is {'not a file' if path.exists() else 'not there'}")


def select(specs: Sequence[Spec], request: Request) -> list[Spec]:
    """The benchmarks of -b, or all, with the axes of -a. A name may leave out its suite."""
    names, options = request.benchmarks, [AxisOption.parse(text) for text in request.axes]
    known = _by_name(specs)
    for name in names:
        if name not in known:
            raise unknown("benchmark", name, (spec.name for spec in specs))
    chosen = list({known[name].name: known[name] for name in names}.values()) or list(specs)
    axes = dict.fromkeys(name for spec in chosen for name in spec.space.all_axes)
    given = [option.name for option in options]
    for name in [*request.best_over, *filter(None, [request.x_axis])]:
        if name not in axes and name != RIVAL:
            raise unknown("axis", name, axes)
    for name in given:
        if name not in axes:
            raise unknown("axis", name, axes)
        if given.count(name) > 1:
            raise UsageError(
                f"-a {name} is given twice: it applies to every selected benchmark, "
                f"so list its values once, as in {name}=[a,b]"
            )
    chosen = [replace(spec, x_axis=request.x_axis or spec.x_axis) for spec in chosen]
    return [_overridden(spec, options) for spec in chosen]


def known_part(specs: Sequence[Spec], request: Request) -> Request:
    """The request without the benchmarks and axes that these lack, as older code may."""
    names = [name for name in request.benchmarks if name in _by_name(specs)] or request.benchmarks
    plain = replace(request, benchmarks=names, axes=(), x_axis=None)
    axes = {name for spec in select(specs, plain) for name in spec.space.all_axes}
    return replace(
        plain,
        axes=[text for text in request.axes if AxisOption.parse(text).name in axes],
        x_axis=request.x_axis if request.x_axis in axes else None,
    )


def tasks(specs: Sequence[Spec], pool: Sequence[str]) -> list[Task]:
    """The cases in order: device, then benchmark, then axes."""
    work = [
        (spec, device)
        for device in dict.fromkeys(pool)
        for spec in specs
        if device == pool[0] or not (spec.cpu_only or spec.pooled)
    ]
    if (count := sum(spec.space.size for spec, _ in work)) > MAX_CASES:
        raise UsageError(
            f"the sweep has {count:,} cases, and the limit is {MAX_CASES:,}: "
            "narrow it with -a or -b"
        )
    return [Task(spec, params, device) for spec, device in work for params in spec.space.cases()]


def listing(specs: Sequence[Spec]) -> Iterator[str]:
    """The lines of --list."""
    for spec in specs:
        cases = "1 case" if spec.space.size == 1 else f"{spec.space.size:,} cases"
        yield printable(f"{spec.name}: {cases}") + (" on the CPU\n" if spec.cpu_only else "\n")
        for name, axis in spec.space.all_axes.items():
            values = ", ".join(value_text(v, pow2=axis.pow2) for v in dict.fromkeys(axis.values))
            kind = " in explicit cases" if name in spec.space.columns else ""
            what = axis.kind.__name__ if axis.objects is None else "objects"
            yield printable(f"  {name} ({what}{kind}): {values}") + "\n"


def _by_name(specs: Sequence[Spec]) -> dict[str, Spec]:
    """Each benchmark under all that -b may call it."""
    known = {str(index): spec for index, spec in enumerate(specs)}
    return known | {s.name.rpartition(".")[2]: s for s in specs} | {s.name: s for s in specs}


def _overridden(spec: Spec, options: Sequence[AxisOption]) -> Spec:
    space = spec.space
    for option in options:
        if axis := space.all_axes.get(option.name):
            space = space.with_values(option.name, option.axis(axis.kind, axis.values))
    return replace(spec, space=space)
