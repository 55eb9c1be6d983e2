"""Sweeps in this process: races in them, their axes, and how Python and a notebook show them."""

import os
import pickle
import sys
from pathlib import Path

import numpy as np
import pytest

import gpudyno
from gpudyno import UsageError
from gpudyno.engine.axes import Space
from gpudyno.engine.axis_syntax import AxisOption
from gpudyno.errors import Cause
from gpudyno.output.formats import render

QUICK = {"target_samples": 10, "batch": False}


@gpudyno.benchmark(shape=[(8, 8), (64, 64)], dtype=[np.float32], device="cpu", x_axis="shape")
def total(state, shape, dtype):
    def flawed(x):
        return np.float64(x[:8].sum(dtype=float))

    state.race(
        {"<b>loop": lambda x: np.float64(sum(x.ravel().tolist() * 8) / 8)},
        numpy=lambda x: x.sum(dtype=float),
        flawed=flawed,
        reference=lambda x: x.astype(float).sum(),
        inputs=lambda: np.random.default_rng().random(shape, dtype),
        bytes=4 * shape[0] * shape[1],
    )


@pytest.fixture(scope="module")
def run():
    return total.run(**QUICK)


def test_each_rival_has_a_result_and_a_wrong_one_costs_only_its_own(run):
    assert [(r.benchmark, *r.params.values(), r.cause) for r in run[3:]] == [
        ("total", "(64, 64)", "float32", "<b>loop", None),
        ("total", "(64, 64)", "float32", "numpy", None),
        ("total", "(64, 64)", "float32", "flawed", Cause.WRONG_DATA),
    ]
    assert (run[2].status, run[5].metrics) == ("ok", {})
    gain, ratio = run[4].metrics["speedup"], run[4].metrics["ratio"]
    assert 3 < gain.value == 1 / ratio.value
    assert (gain.low, gain.high) == (1 / ratio.high, 1 / ratio.low)
    assert run[4].metrics["bytes_per_second"].value * run[4].metrics["time"].value == pytest.approx(
        4 * 64**2
    )
    assert run[4].arguments["shape"] == (64, 64)


def test_it_prints_cases_by_rivals(run):
    title, header, _, _, large, note = repr(run).split("\n\n")[0].splitlines()
    assert title == "total on cpu, against <b>loop"
    assert header.split()[:5] == ["shape", "dtype", "<b>loop", "numpy", "flawed"]
    assert repr(run[4].metrics["speedup"]) in large
    assert "failed [1]" in large
    assert note.startswith("[1] wrong output from flawed: output is")


def test_a_case_without_a_race_is_no_rivals_and_a_failed_one_is_all_of_theirs():
    @gpudyno.benchmark(shape=[(1, 2), (3, 4), None], device="cpu")
    def mixed(state, shape):
        if shape == (3, 4):
            state.measure(lambda: sum(range(99)))
        else:
            count = 99 * shape[0]
            state.race(a=lambda: sum(range(count)), b=lambda: sum(range(99)))

    _, _, _, *rows, _ = repr(mixed.run(**QUICK)).split("\n\n")[0].splitlines()
    assert [row.split()[0] for row in rows] == ["(1,", "None"]
    assert rows[1].count("failed [1]") == 2
    assert [result.params for result in mixed.run(shape=(3, 4), **QUICK)] == [{"shape": "(3, 4)"}]


def test_a_speed_up_over_another_rival_names_it():
    @gpudyno.benchmark(names=["abc", "bc"], device="cpu")
    def some(state, names):
        state.race(dict.fromkeys(names, lambda: sum(range(999))))

    title, _, _, whole, part = repr(run := some.run(**QUICK)).split("\n\n")[0].splitlines()
    assert (title, "against" in whole) == ("some on cpu, against a", False)
    assert part.endswith(f"{run[4].metrics['speedup']!r} against b")
    assert part.count("against") == 1


def test_the_report_draws_the_rivals_along_the_chosen_axis(run):
    page = render(run, "html")
    assert "total: speed-up by shape" in page
    assert "could not be drawn" not in page
    assert "<b>loop" not in page


def test_a_dataframe_has_a_row_for_each_result(run):
    frame = run.to_pandas()
    times = frame.pivot(index="shape", columns="rival", values="time")
    assert times.loc["(64, 64)", "numpy"] == run[4].metrics["time"].value
    assert np.isnan(times.loc["(64, 64)", "flawed"])
    assert frame.attrs["units"]["time"] == "s"
    assert run[4].to_pandas().speedup_low[0] == run[4].metrics["speedup"].low


def test_without_its_first_rival_a_race_gives_no_ratio():
    @gpudyno.benchmark(device="cpu")
    def broken(state):
        state.race(old=lambda: 1 / 0, new=list, newer=dict)

    results = broken.run(**QUICK)
    assert [(r.status, "ratio" in r.metrics) for r in results] == [
        ("failed", False),
        *[("ok", False)] * 2,
    ]


def test_a_race_takes_a_dict_and_amounts_and_prints_a_row_for_each():
    work = np.ones(10_000).sum
    race = gpudyno.race({"a b": work, "timeout": work}, c=work, flops=8, device="cpu", **QUICK)
    assert all("flops_per_second" in result.metrics for result in race)
    assert [line.split()[0] for line in repr(race).splitlines()[3:6]] == ["a", "timeout", "c"]
    with pytest.raises(UsageError, match="The reference is not timed"):
        gpudyno.race(reference=list, mine=list)


def test_run_takes_new_values_prints_briefly_and_survives_ctrl_c():
    seen = []

    @gpudyno.benchmark(n=[1], block=[None, 4], device="cpu")
    def noted(state, n, block):
        if n == 30:
            raise KeyboardInterrupt
        seen.append(block)
        state.skip(f"number {n}")

    run = noted.run(n=range(40), block=[8])
    assert seen == [8] * 30
    assert [result.cause for result in run] == [None] * 30 + [Cause.NOT_RUN] * 10
    assert repr(run).splitlines()[-2:] == [
        "[16] number 15",
        "Rows left out: 24. save() and to_pandas() have all.",
    ]
    with pytest.raises(UsageError, match="unknown axis or option 'm'"):
        noted.run(m=[1])


def test_an_axis_of_objects_takes_flags_and_travels_without_them():
    space = Space.of({"t": [np.dtype("int8"), np.float16, None, ("a", 1)]})
    travelled = pickle.loads(pickle.dumps(space))
    assert travelled.axes["t"].values == ("int8", "float16", "None", "('a', 1)")
    axis = AxisOption.parse("t=[float16,(2,3),None,7]").axis(str, travelled.axes["t"].values)
    cases = travelled.with_values("t", axis).cases()
    assert [space.arguments(case)["t"] for case in cases] == [np.float16, (2, 3), None, 7]
    with pytest.raises(UsageError, match=r"takes its declared values \(int8, "):
        travelled.with_values("t", AxisOption.parse("t=float64").axis(str))
    with pytest.raises(UsageError, match="two different values that read None"):
        Space.of({"t": [None, "None"]})


CELL = """
import gpudyno

@gpudyno.benchmark(n=[10, 1000], device="cpu")
def total(state, n):
    state.measure(lambda: sum(range(n)), target_samples=10)

total.run()
"""


def test_a_real_notebook_shows_a_bar_a_table_and_a_chart(tmp_path, monkeypatch):
    from jupyter_client import KernelManager

    monkeypatch.setenv("IPYTHONDIR", str(tmp_path))
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    manager, messages = KernelManager(transport="ipc", ip=str(tmp_path / "kernel")), []
    manager.start_kernel()
    client = manager.client()
    try:
        client.wait_for_ready(60)
        client.execute_interactive(CELL, output_hook=messages.append, timeout=60)
    finally:
        client.stop_channels()
        manager.shutdown_kernel(now=True)
    (shown,) = (one["content"]["data"] for one in messages if one["msg_type"] == "execute_result")
    assert "1/2 total" in "".join(one["content"].get("text", "") for one in messages)
    assert shown["text/plain"].startswith("total on cpu")
    assert "<table" in shown["text/html"]
    assert 'alt="Chart of total: time by n"' in shown["text/html"]
