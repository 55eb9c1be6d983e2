"""The leader's decisions. They follow from the last order and the reports, so any rank can lead."""

from collections import defaultdict
from collections.abc import Iterator
from functools import cached_property

from msgspec.structs import replace

from gpudyno.check import cores, job, judge, links
from gpudyno.check.job_reports import TURNS_OF_REPEATS, Order, Report, Step, checkers
from gpudyno.check.job_run import measured
from gpudyno.check.pairs import Round, rounds
from gpudyno.check.speeds import is_a_link
from gpudyno.comm.placement import Place, is_oversubscribed
from gpudyno.results.model import Result, Run

_ALWAYS = (Step.CORES, Step.END)  # in which the other ranks have something to say too


def next_order(last: Order, reports: dict[int, Report], baseline: Run | None) -> Order | None:
    """`last` has been answered by all ranks but those that it lists as lost. None is the end."""
    steps = list(Step)
    plan = _Plan(reports, last.lost, baseline)
    may_repeat = last.step.repeats and last.turn < TURNS_OF_REPEATS
    if may_repeat and (order := plan.order(last.step)).ranks:
        return replace(order, turn=last.turn + 1)
    orders = (plan.order(step) for step in steps[steps.index(last.step) + 1 :])
    return next((order for order in orders if order.ranks or order.step in _ALWAYS), None)


class _Plan:
    def __init__(self, reports: dict[int, Report], lost: set[int], baseline: Run | None) -> None:
        self._reports, self._lost, self._baseline = reports, lost, baseline
        self._checkers = checkers(reports, lost)
        self._living = reports.keys() - lost
        # MPI starts on all ranks or on none.
        is_whole = not lost and not any(r.trouble or r.refusal for r in reports.values())
        self._in_mpi = self._living if is_whole and len(self._checkers) > 1 else set()

    def order(self, step: Step) -> Order:
        order = Order(step, self._lost)
        match step:
            case Step.CORES:
                order.ranks = set(self._ranks_with_a_core())
            case Step.CORES_AGAIN:
                slow = {cores.rank_of(r) for r in judge.suspects(self._judged) if cores.is_core(r)}
                order.ranks = slow & self._living
            case Step.NODES:
                order.ranks = set(self._checkers.values())
            case Step.NODES_AGAIN:
                order.suspects = self._suspects_by_node()
                order.ranks = {self._checkers[node] for node in order.suspects}
            case Step.LINKS if self._in_mpi:
                order.ranks, order.rounds = self._in_mpi, self._rounds()
            case Step.LINKS_AGAIN if self._in_mpi:
                order.rounds = self._suspect_rounds()
                order.ranks = self._in_mpi if order.rounds else set()
            case Step.LOAD_MPI | Step.END:
                order.ranks = self._in_mpi
        if order.rounds:
            order.nodes = {rank: node for node, rank in self._checkers.items()}
        return order

    @cached_property
    def _judged(self) -> Run:
        return job.judged(measured(self._reports), self._baseline)

    def _ranks_with_a_core(self) -> Iterator[int]:
        machines: dict[str, dict[int, Place]] = defaultdict(dict)
        for rank in self._living:
            machines[self._reports[rank].place.machine][rank] = self._reports[rank].place
        for places in machines.values():
            if not is_oversubscribed(list(places.values())):
                yield from places

    def _suspects_by_node(self) -> dict[str, list[Result]]:
        by_node = defaultdict(list)
        for result in judge.suspects(self._judged):
            if result.where.host in self._checkers and not cores.is_core(result):
                by_node[result.where.host].append(replace(result, samples={}))
        return dict(by_node)

    def _rounds(self) -> list[Round]:
        ranks = list(self._checkers.values())
        return [[(ranks[a], ranks[b]) for a, b in pairs] for pairs in rounds(len(ranks))]

    def _suspect_rounds(self) -> list[Round]:
        """The same rounds without the rest, so that the suspects meet less traffic."""
        repeats = [result for report in self._reports.values() for result in report.again.results]
        slow = self._pairs(links.suspects(self._judged)) - self._pairs(repeats)
        every = ([pair for pair in pairs if pair in slow] for pairs in self._rounds())
        return [pairs for pairs in every if pairs]

    def _pairs(self, results: list[Result]) -> set[tuple[int, int]]:
        ranks = self._checkers
        return {
            (ranks[r.where.host], ranks[str(r.params["peer"])]) for r in results if is_a_link(r)
        }
