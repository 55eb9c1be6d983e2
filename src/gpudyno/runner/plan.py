"""Which benchmarks and cases the command line selects."""

from collections.abc import Sequence
from dataclasses import replace

from gpudyno.api.benchmark import Spec
from gpudyno.engine.axis_syntax import AxisOption
from gpudyno.errors import UsageError, unknown


def select(
    specs: Sequence[Spec], names: Sequence[str], options: Sequence[AxisOption]
) -> list[Spec]:
    """The benchmarks of these names or indices, or all, with their axes overridden.

    A name may leave out its suite.
    """
    known = {str(index): spec for index, spec in enumerate(specs)}
    known |= {s.name.rpartition(".")[2]: s for s in specs} | {s.name: s for s in specs}
    for name in names:
        if name not in known:
            raise unknown("benchmark", name, (spec.name for spec in specs))
    chosen = list({known[name].name: known[name] for name in names}.values()) or list(specs)
    axes = dict.fromkeys(name for spec in chosen for name in spec.space.all_axes)
    given = [option.name for option in options]
    for name in given:
        if name not in axes:
            raise unknown("axis", name, axes)
        if given.count(name) > 1:
            raise UsageError(
                f"-a {name} is given twice: it applies to every selected benchmark, "
                f"so list its values once, as in {name}=[a,b]"
            )
    return [_overridden(spec, options) for spec in chosen]


def _overridden(spec: Spec, options: Sequence[AxisOption]) -> Spec:
    space = spec.space
    for option in options:
        if axis := space.all_axes.get(option.name):
            space = space.with_values(option.name, option.axis(axis.kind, axis.values))
    return replace(spec, space=space)
