import json
from xml.etree.ElementTree import fromstring

import pytest
from msgspec.structs import replace

import gpudyno
from gpudyno.comparison.compare import compare_runs
from gpudyno.comparison.conclusion import Conclusion, conclusion, exit_status, unsettled
from gpudyno.output.formats import render
from gpudyno.results.command import subset_of
from gpudyno.results.merge import merge
from gpudyno.results.model import Metric, Sampling, Subset
from gpudyno.results.nvbench.write import to_nvbench

from commands import TESTS, cli
from compared import case, compare, failed, joined, run_of, skipped

SWEEP = [case(name=name, params={"n": n}) for name in "ab" for n in (1, 2)]
ON_TWO_GPUS = [case(), case(device="gpu:1")]
ONCE = Metric(1.0, "s")


def on_cpu(time):
    return case(time, device="cpu")


@pytest.mark.parametrize(
    ("old", "new", "expected", "statuses"),
    [
        (case(), case(), Conclusion.NO_REGRESSION, (0, 0)),
        (failed(), case(), Conclusion.NO_REGRESSION, (0, 0)),
        (on_cpu(1.0), on_cpu(1.06), Conclusion.NOT_SETTLED, (0, 1)),
        (on_cpu(1.0), on_cpu(1.55), Conclusion.NOT_SETTLED, (0, 1)),
        ([case(), case(ONCE, "b")], [case(), case(ONCE, "b")], Conclusion.NOT_SETTLED, (0, 1)),
        (case(ONCE), case(Metric(10.0, "s")), Conclusion.NOTHING_COMPARED, (2, 2)),
        ([case(), case(name="b")], [case(), skipped("b")], Conclusion.INCOMPLETE, (1, 1)),
        (case(), skipped(), Conclusion.INCOMPLETE, (1, 1)),
        ([case(), case(name="b")], [case(), case(None, "b")], Conclusion.INCOMPLETE, (1, 1)),
        (SWEEP, SWEEP[:3], Conclusion.INCOMPLETE, (1, 1)),
        (case(), run_of(case(), interrupted=True), Conclusion.INCOMPLETE, (1, 1)),
        (run_of(*SWEEP[:1], interrupted=True), SWEEP, Conclusion.NO_REGRESSION, (0, 0)),
        ([case(), case(name="b")], case(2.0), Conclusion.REGRESSION, (1, 1)),
    ],
)
def test_what_a_comparison_comes_to(old, new, expected, statuses):
    run = compare(old, new)
    assert conclusion(run) is expected
    assert tuple(expected.exit_status(strict=strict) for strict in (False, True)) == statuses
    assert repr(run).startswith(f"{expected}: ")


def test_only_unsure_cases_are_unsettled():
    run = compare([case(), on_cpu(1.0), case(name="b")], [case(2.0), on_cpu(1.0), case(name="b")])
    assert [result.where.device for result in unsettled(run)] == ["cpu"]
    assert repr(run[0]).startswith("scale on gpu:0: slower\n")


@pytest.mark.parametrize(
    ("old", "kept", "subset", "status"),
    [
        (SWEEP, [0, 1], Subset(benchmarks=True), 0),
        (SWEEP, [0], Subset(benchmarks=True), 1),
        (SWEEP, [0, 2], Subset(axes=("n",)), 0),
        (SWEEP, [0], Subset(axes=("n",)), 1),
        (SWEEP, [0], Subset(benchmarks=True, axes=("n",)), 0),
        (SWEEP, [0, 3], Subset(cases=True), 0),
        (ON_TWO_GPUS, [0], Subset(devices=True), 0),
        (ON_TWO_GPUS, [0], Subset(benchmarks=True), 1),
        ([case(host="a"), case(host="b")], [0], Subset(), 0),
        ([case(device="ranks:0-1"), case(device="ranks:2-3")], [0], Subset(), 0),
    ],
)
def test_a_subset_excuses_only_what_it_leaves_out(old, kept, subset, status):
    run = compare(old, run_of(*(old[at] for at in kept), subset=subset))
    assert exit_status(run) == status
    assert ("missing" if status else "not selected") in repr(run).splitlines()[0]


def test_a_selection_that_both_runs_made_excuses_nothing():
    def selected(selection, results):
        return run_of(*results, subset=Subset(cases=True, selection=selection))

    new = selected("tests", SWEEP[:2])
    assert exit_status(compare(selected("tests", SWEEP), new)) == 1
    assert exit_status(compare(selected(".", SWEEP), new)) == 0
    assert exit_status(compare(merge([new, selected("more", SWEEP[2:])]), new)) == 0


def test_a_subset_excuses_no_skip_and_no_interruption():
    new = run_of(case(), skipped("b"), subset=Subset(cases=True))
    assert exit_status(compare([case(), case(name="b")], new)) == 1
    new = run_of(SWEEP[0], subset=Subset(cases=True), interrupted=True)
    assert "was interrupted" in repr(compare(SWEEP, new)).splitlines()[0]


def test_a_run_stores_what_chose_its_cases(tmp_path):
    example = TESTS.parent / "examples" / "cpu_functions.py"
    flags = "-b", "sort", "-a", "n[pow2]=3", "-d", "cpu", "--run-once", "--json", "r.json"
    cli("run", example, *flags, cwd=tmp_path)
    run = gpudyno.load(tmp_path / "r.json")
    assert (
        run.subset == subset_of(run.command) == Subset(benchmarks=True, devices=True, axes=("n",))
    )


@pytest.mark.parametrize(
    ("line", "notes", "status"),
    [
        ("run a-b.py -d all --batch-target-time 1", [], 1),
        ("run b.py --benchmark=a -an=1", [], 0),
        ("run b.py -b a --axis n=1", [], 0),
        ("run b.py -b a -a n=1", ["Interrupted after 1 of 2 cases."], 1),
        ("mpi sendrecv", [], 0),
    ],
)
def test_a_file_of_the_first_release_tells_by_its_command(tmp_path, line, notes, status):
    document = json.loads(
        run_of(SWEEP[0], command=["gpudyno", *line.split()], notes=notes).to_json()
    )
    for field in "revision", "subset", "interrupted":
        del document[field]
    (tmp_path / "new").write_text(json.dumps(document))
    assert exit_status(gpudyno.compare(run_of(*SWEEP), tmp_path / "new")) == status


@pytest.mark.parametrize(("strict", "tag"), [(False, "skipped"), (True, "failure")])
def test_the_test_report_opens_with_the_conclusion(strict, tag):
    run = compare_runs(on_cpu(1.0), on_cpu(1.0), threshold=0.02, spread=None, strict=strict)
    (first,) = fromstring(render(run, "junit")).find(".//testcase")
    assert (first.tag, first.get("message")) == (tag, repr(run).splitlines()[0])
    assert "--against" in first.get("message")


def test_the_advice_for_a_test_names_no_flag_that_pytest_lacks():
    def timed(time):
        return case(time, device="cpu", settings={"pytest_test": "test_a.py::test_f"})

    assert "join its files" in compare(timed(1.0), timed(1.0))[0].finding.advice
    repeats = joined(*map(timed, (1.0, 1.1, 1.2, 1.3, 1.4)))
    assert "join more runs" in compare(repeats, repeats)[0].finding.advice


def test_nvbenchs_format_keeps_a_failure_and_a_time_of_0_bounds_nothing(tmp_path):
    def exported(name, result):
        (tmp_path / name).write_text(to_nvbench(run_of(result)))
        return tmp_path / name

    def sampled(time):
        return case(time, samples={"time": [time] * 9}, sampling=Sampling(count=9))

    old = exported("old", sampled(1.0))
    for broken in failed(), replace(sampled(1.0), status="failed", reason="wrong data"):
        assert gpudyno.compare(old, exported("new", broken))[0].verdict == "failed"
    zero = exported("zero", sampled(0.0))
    for pair in (old, zero), (zero, old):
        assert conclusion(gpudyno.compare(*pair)) is Conclusion.NOTHING_COMPARED
