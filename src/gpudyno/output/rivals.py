"""The table of a sweep of races: a row for each case, with each rival's time and speed-up."""

from collections.abc import Sequence

from gpudyno.output.table import Footnotes, Table, tidy_table, time_text
from gpudyno.results.model import RIVAL, Result
from gpudyno.sequences import grouped


def is_sweep_of_races(results: Sequence[Result]) -> bool:
    """A user's own axis may have the same name, but only a race gives speed-ups."""
    return any(RIVAL in result.params and "speedup" in result.metrics for result in results)


def rivals_table(title: str, results: Sequence[Result]) -> Table:
    """A case that failed as a whole has its status under each rival."""
    first, *others = names = dict.fromkeys(r.params[RIVAL] for r in results if RIVAL in r.params)
    raced = [result for result in results if RIVAL in result.params or not result.metrics]
    axes = dict.fromkeys(name for r in raced for name in r.params if name != RIVAL)
    cases = grouped(raced, lambda r: tuple(r.param_text(n) if n in r.params else "" for n in axes))
    footnotes, rows = Footnotes(), []
    for values, case in cases.items():
        own = {name: r for r in case for name in names if r.params.get(RIVAL, name) == name}
        row = list(zip(axes, values, strict=True))
        row += [(str(name), _time(own[name], footnotes) if name in own else "") for name in names]
        baseline = case[0].params.get(RIVAL, first)  # a case may race other rivals
        against = "" if baseline == first else f" against {baseline}"
        for name in others:
            gain = own[name].metrics.get("speedup") if name in own and name != baseline else None
            row.append((f"Speed-up of {name}", f"{gain!r}{against}" if gain else ""))
        rows.append(row)
    return tidy_table(f"{title}, against {first}", rows, footnotes.lines())


def _time(result: Result, footnotes: Footnotes) -> str:
    marks = footnotes.marks([result.reason] if result.reason else [])
    return f"{time_text(result)} {marks}".rstrip()
