import csv
import os
import subprocess
import time
from functools import partial

import pytest

import gpudyno

from commands import GPUDYNO, assert_refused, cli
from compared import case, failed, run_of
from rigs.fake_cuda import fake_cli, small_machine

NOT_SETTLED = (
    "Not settled: 1 unsure (threshold 2%). Single runs of such work can differ by 100%: "
    "use gpudyno run --against, or measure each side with --repeats 20."
)


@pytest.fixture
def files(tmp_path):
    cases = {"old": case(1.0), "slow": case(1.05), "broken": failed(), "other": case(name="sum")}
    for name, result in cases.items():
        run_of(result).save(tmp_path / name)
    for name, seconds in ("cpu", 1.0), ("slow-cpu", 1.3):
        run_of(case(seconds, device="cpu")).save(tmp_path / name)
    run_of().save(tmp_path / "topo")
    gpudyno.compare(tmp_path / "old", tmp_path / "slow").save(tmp_path / "compared")
    return tmp_path


@pytest.mark.parametrize(
    ("line", "status", "summary"),
    [
        ("old old", 0, "No regression found: 1 same (threshold 2%)"),
        ("old slow", 1, "Regression: 1 slower (threshold 2%)"),
        ("slow old", 0, "No regression found: 1 faster (threshold 2%)"),
        ("old slow --threshold 7.5", 0, "No regression found: 1 same (threshold 7.5%)"),
        ("cpu slow-cpu", 0, NOT_SETTLED),
        ("cpu slow-cpu --strict", 1, NOT_SETTLED),
        ("old old --strict", 0, "No regression found: 1 same (threshold 2%)"),
        ("cpu slow-cpu --spread 20", 1, "Regression: 1 slower (threshold 2%)"),
        ("old broken", 1, "Regression: 1 failed (threshold 2%)"),
        ("broken broken", 2, "Nothing could be compared: 1 still failed (threshold 2%)"),
    ],
)
def test_the_status_is_that_of_the_summary(files, line, status, summary):
    done = cli("compare", *line.split(), cwd=files)
    assert (done.returncode, done.stdout.splitlines()[0], done.stderr) == (status, summary, "")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("old other", "no case matches"),
        ("old absent", "cannot read absent"),
        ("topo old", "the old run has no results"),
        ("old compared", "the new run is itself a comparison"),
        ("old slow --threshold nan", "threshold"),
        ("old slow --spread -1", "spread"),
        ("old slow --json old", "it is an input"),
    ],
)
def test_bad_input_is_refused(files, line, cause):
    assert_refused(cli("compare", *line.split(), cwd=files), cause)


@pytest.mark.parametrize(("new", "closed", "full"), [("old", 0, 2), ("slow", 1, 1)])
def test_a_failed_output_is_no_regression(files, new, closed, full):
    reader, writer = os.pipe()
    os.close(reader)
    command = [*GPUDYNO, "compare", "old", new]
    done = subprocess.run(command, cwd=files, stdout=writer, stderr=subprocess.PIPE, timeout=60)
    os.close(writer)
    assert (done.returncode, done.stderr) == (closed, b"")
    assert cli("compare", "old", new, "--md", "/dev/full", cwd=files).returncode == full


def test_two_races_compare_by_their_times(tmp_path):
    for name, pause in ("old", 0.001), ("new", 0.02):
        works = {"fixed": partial(time.sleep, 0.001), "changed": partial(time.sleep, pause)}
        run = gpudyno.race(**works, device="cpu", target_samples=20, batch=False)
        run.save(tmp_path / name)
    compared = gpudyno.compare(tmp_path / "old", tmp_path / "new")
    # A late wake-up makes the calls uneven, which adds a row for their mean.
    rows = [row for row in compared if row.finding.metric != "time_mean"]
    assert [row.finding.metric for row in rows] == ["time", "time"]
    (changed,) = (row for row in rows if row.benchmark == "changed")
    assert changed.metrics["new"] == run["changed"].metrics["time"]


def test_every_output_is_written_on_a_regression_and_show_repeats_it(files):
    outputs = "--json", "out.json", "--csv", "out.csv", "--md", "out.md"
    done = cli("compare", "old", "slow", *outputs, cwd=files)
    assert cli("show", "out.json", cwd=files).stdout == done.stdout
    (row,) = csv.DictReader((files / "out.csv").read_text().splitlines())
    assert (row["verdict"], float(row["ratio (x)"])) == ("slower", 1.05)
    assert (files / "out.md").read_text().startswith("## Regression: 1 slower")


@pytest.mark.parametrize(
    ("line", "metrics"),
    [
        ("transfer -b h2d -b all_h2d -b read_latency -a size=[2^20] -d all", {"time"}),
        ("affinity", {"time", "score", "sustained"}),
        ("hash -a algorithm=xxh64 -a rows=64 -a size=8", {"time"}),
    ],
)
def test_a_suites_run_is_the_same_as_itself(tmp_path, line, metrics):
    path = tmp_path / "run.json"
    done = fake_cli(small_machine(tmp_path / "root", [0]), *line.split(), "--json", path)
    assert done.returncode == 0, done.stderr
    results = gpudyno.compare(path, path, spread=0).results
    assert {result.finding.metric for result in results} == metrics
    assert {result.verdict for result in results} == {"same"}


def test_a_jobs_energy_compares(rig):
    rig.run(
        "gpu-energy --json a.json -- dies 101 11 12; gpu-energy --json b.json -- dies 201 31 22"
    )
    run = gpudyno.compare(rig.folder / "a.json", rig.folder / "b.json", spread=0)
    found = [(r.benchmark, r.verdict, round(r.metrics["ratio"].value, 2)) for r in run.results]
    assert found == [
        ("energy", "slower", 2),
        ("energy", "same", 1),
        ("energy.total", "slower", 1.5),
    ]
    assert run["energy.total"].outcome == "fail"
