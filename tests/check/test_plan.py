"""What the leader of a job asks of its ranks, and what it says of the things left untested."""

from collections import defaultdict

import pytest

from gpudyno.check.job.gaps import gaps
from gpudyno.check.job.messages import Instruction, MpiFailure, Report, Step
from gpudyno.check.job.plan import next_instruction
from gpudyno.check.judge.verdicts import judged
from gpudyno.check.parts import PARTS
from gpudyno.check.request import Request
from gpudyno.check.site.read import parse_site
from gpudyno.comm.placement import Place
from gpudyno.errors import Cause
from gpudyno.results.merge import merge
from gpudyno.results.model import Metric, Result, Run, Where

from rigs.catalogue.changes import slow
from rigs.catalogue.checking import check, troubles

REQUEST = Request([part for part in PARTS if part.name in ("check.gpus", "nccl.all_reduce")])
BURN = Request([part for part in PARTS if part.name == "check.burn"])


def report(node, *results, gpus=("a", "b"), reachable=("a", "b")):
    inventory = Result(
        benchmark="check.gpus",
        where=Where(node, "cpu"),
        metrics={name: Metric(2, "count") for name in ("gpus", "allotted")},
        settings={"chosen": "gpu:0,gpu:1"},
    )
    place = Place(node, node, frozenset([0]), 1, 2**30)
    return Report(place, list(gpus), Run(results=[inventory, *results]), list(reachable))


def failed(name, node, device, **params):
    place = Where(node, device)
    return Result(benchmark=name, params=params, where=place, status="failed", cause=Cause.HUNG)


def instructions(reports, last):
    while last := next_instruction(last, reports, REQUEST, None):
        yield last


@pytest.mark.parametrize("nodes", [3, 4, 7, 9, 15, 101])
def test_few_rounds_give_each_node_two_partners_on_its_rails(nodes):
    reports = {rank: report(f"n{rank}") for rank in range(nodes)}
    rounds = [i.rounds[0] for i in instructions(reports, Instruction()) if i.step is Step.RAILS]
    partners = defaultdict(set)
    for a, b in (pair for pairs in rounds for pair in pairs):
        partners[a].add(b)
        partners[b].add(a)
    assert len(rounds) <= 4
    assert min(len(partners[rank]) for rank in reports) >= 2


@pytest.mark.parametrize("nodes", [2, 3, 4, 7, 101])
def test_a_burn_has_each_node_in_one_ring_of_two_or_three(nodes):
    reports = {rank: report(f"n{rank // 2}") for rank in range(2 * nodes)}
    burn = next_instruction(Instruction(Step.BEFORE_BURN), reports, BURN, None)
    assert sorted(rank for ring in burn.rings for rank in ring) == list(reports)[::2]
    assert set(map(len, burn.rings)) <= {2, 3}


@pytest.mark.parametrize(
    ("nodes", "lost", "failure", "warned"),
    [
        ("aa", set(), None, ""),
        ("ab", set(), MpiFailure("absent", "there is no MPI"), "ab"),
        ("abc", {1}, None, "ac"),
    ],
)
def test_a_burn_that_could_not_load_the_network_warns(nodes, lost, failure, warned):
    reports = {rank: report(node) for rank, node in enumerate(nodes)}
    for own in reports.values():
        own.mpi_failure = failure
    burn = next_instruction(Instruction(Step.BEFORE_BURN, lost), reports, BURN, None)
    assert (burn.step, burn.rings) == (Step.BURN, [])
    run = judged(Run(results=gaps(reports, lost, BURN)), BURN.parts)
    found = [(r.where.host, r.verdict) for r in run if r.benchmark == "check.burn"]
    assert found == [(node, "warn") for node in warned]


def test_the_rails_go_on_without_a_lost_node_and_a_faulty_gpu():
    reports = {0: report("n0", failed("check.load", "n0", "gpu:0"))}
    reports |= {rank: report(f"n{rank}") for rank in (1, 2, 3)}
    first = next(i for i in instructions(reports, Instruction()) if i.step is Step.RAILS)
    assert (first.gpus[0], first.gpus[1]) == (["gpu:1"], ["gpu:0", "gpu:1"])
    first.lost.add(3)
    later = [pair for i in instructions(reports, first) if i.rounds for pair in i.rounds[0]]
    assert sorted([*first.rounds[0], *later]) == [(0, 1), (0, 2), (0, 3), (1, 2)]


def test_a_node_that_dies_on_a_rail_fails_alone():
    rail = failed("nccl.all_reduce", "n0", "rail:0", peer="n1")
    reports = {0: report("n0", rail), 1: report("n1")}
    run = merge([own.run for own in reports.values()])
    run.results += gaps(reports, {1}, REQUEST)
    found = troubles(judged(run, REQUEST.parts))
    assert found == {"n1 cpu check.node": "fail", "n0 network check.rails": "warn"}


@pytest.mark.parametrize(
    ("reachable", "shown", "warned"), [("ab", {0: ["a", "b"]}, []), ("a", {}, ["check.allotment"])]
)
def test_the_first_rank_takes_the_gpus_that_it_can_reach(reachable, shown, warned):
    reports = {0: report("n0", gpus="a", reachable=reachable), 1: report("n0", gpus="b")}
    first = next(instructions(reports, Instruction()))
    assert (first.step, first.gpus) == (Step.NODES, shown)
    assert [r.benchmark for r in gaps(reports, set(), REQUEST) if r.verdict == "warn"] == warned


@pytest.mark.parametrize("share", [0.5, 0.85])
def test_a_stored_check_keeps_each_culprit_once_even_if_only_the_site_showed_it(share):
    site = parse_site('least."rail.nccl.all_reduce" = "19 GB/s"', PARTS)
    run = check("2 A100", slow(1, share, "rail"), nccl=True, siblings=2, site=site)
    again = judged(run, PARTS, is_stored=True)
    assert [r.where for r in again if r.benchmark == "check.rails"] == [Where("n0", "gpu:1")]
