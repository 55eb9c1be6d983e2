"""Verdicts on the network's share of a burn."""

from collections.abc import Callable, Iterator

from gpudyno.check.judge.facts import Facts, Judgement, value_of
from gpudyno.check.judge.links import ON_TCP
from gpudyno.check.part import Part, Scope
from gpudyno.errors import Cause
from gpudyno.results.model import Flag, Result, Where
from gpudyno.results.text import quantity

_CORRUPTS = (
    "Data changed on its way between these nodes. Take them out of service, and check their "
    "memory, adapters, cables and switch ports."
)
_BROKEN = "Read MPI's own messages, and look at the nodes' check.fabric results."
_UNLOADED = "Remove the cause, and burn again."


def judge(part: Part, facts: Facts) -> Iterator[Judgement]:
    """The rate is not judged, since the burn's other loads take the CPUs and memory from it."""
    for result in facts.measured(part):
        seconds = value_of(result, "duration")
        rate = quantity(value_of(result, part.metric) / seconds, "B/s")
        said = f"{quantity(seconds, 's')} of burn at {rate} each way"
        if Flag.IDLE_ADAPTER in result.flags:
            yield Judgement("warn", part.metric, f"{said}, but not on the fast adapter", ON_TCP)
        else:
            yield Judgement("pass", part.metric, f"{said}; all data was right")


def unmeasured(part: Part, facts: Facts) -> Callable[[Result], Judgement]:
    """Wrong data may come from any node of the ring. A network that was not loaded warns."""

    def judge_one(result: Result) -> Judgement:
        reason = result.reason or ""
        if result.cause is Cause.WRONG_DATA:
            ring = sorted([result.where.host, *str(result.params["peers"]).split(",")])
            culprits = tuple(Where(node, Scope.LINK.value) for node in ring)
            return Judgement("fail", None, reason, _CORRUPTS, culprits=culprits)
        if result.status == "failed":
            return Judgement("fail", None, reason, _BROKEN)
        return Judgement("warn", None, reason, _UNLOADED)

    return judge_one
