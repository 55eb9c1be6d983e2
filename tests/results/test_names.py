"""The name of a user's benchmark means nothing, even if one of ours has it too."""

import pytest

import gpudyno
from gpudyno.output.terminal import to_text

from commands import cli
from compared import by_metric, case

NAMED_AS_OURS = """
import gpudyno

@gpudyno.benchmark(device="cpu", kind=["gpu"])
def energy(state, kind):
    state.measure(lambda: sum(range(1000)), timeout=0.05)

@gpudyno.benchmark(device="cpu")
def affinity(state):
    state.report().metrics["items"] = gpudyno.Metric(3, "count")
"""


def test_a_users_benchmark_may_have_the_name_of_ours(tmp_path):
    (tmp_path / "names.py").write_text(NAMED_AS_OURS)
    done = cli("run", "names.py", "--json", "run.json", cwd=tmp_path, check=True)
    run = gpudyno.load(tmp_path / "run.json")
    assert [result.kind for result in run] == [None, None]
    assert run["energy"].metrics["time"].text() in to_text(run)
    assert "affinity on cpu: ok\n" in done.stderr


@pytest.mark.parametrize("name", ["energy", "check.load", "mpi.x", "transfer.h2d", "affinity"])
def test_such_a_name_gets_no_allowance(name):
    old, new = (case(time, name, is_users=True) for time in (1.0, 1.1))
    assert by_metric(old, new) == {"time": "slower"}
