"""How kernels, loop times and the roofline are shown."""

import csv
import io
import re

import pytest
from markdown_it import MarkdownIt
from matplotlib.figure import Figure
from msgspec.structs import replace

from gpudyno.output.csv import to_csv
from gpudyno.output.html import breakdown
from gpudyno.output.html.charts import curves, dots, roofline, timeline
from gpudyno.output.html.page import to_html
from gpudyno.output.markdown import to_markdown
from gpudyno.output.tables import tables
from gpudyno.output.terminal import to_text
from gpudyno.results.model import Metric, Sampling

from commands import cli
from made_up import LONG_NAME, case, matmul, run_of, traced

MODEL = [(f"kernel{at % 300}", at % 3, 1 + at % 300) for at in range(1500)]


def columns(*results):
    (table,) = tables(run_of(results))
    return dict(zip(table.header, zip(*table.rows, strict=True), strict=True))


def drawn(chart):
    axes = Figure().add_subplot()
    return axes, [name for _, name in chart.draw(axes)]


def on_the_cpu():
    same = {"host_time": (1e-5, "s"), "batch_time": (9e-6, "s"), "loop_time": (9e-6, "s")}
    return case(device="cpu", metrics=same, sampling=Sampling(count=40, timer="host"))


def test_a_printed_result_names_its_timer_and_its_longest_kernels():
    lines = repr(traced(launches=[(LONG_NAME, 0, 2000), *MODEL])).splitlines()
    assert lines[0] == "step on gpu:0: 40 samples, timed by cupti"
    assert [line.split()[0] for line in lines[1:3]] == ["time", "loop_time"]
    assert lines[-6] == "  kernels, the longest 5 of 301:"
    assert " 1 x vectorized_elementwise_kernel<4, GeluCUDAKernelImpl" in lines[-5]
    assert lines[-4].split() == ["0.66%", "1.500", "ms", "5", "x", "kernel299"]
    assert len(lines) < 15
    assert max(map(len, lines)) <= 120


def test_a_printed_result_gives_its_status_its_mean_and_its_bound():
    shared = traced(uneven=True, status="partial", reason="it is shared")
    assert "gpu:0: partial: it is shared (40 samples, timed by cupti)\n" in repr(shared)
    assert repr(shared).splitlines()[2].split()[:2] == ["time_mean", "246.0"]
    assert "time_mean" not in repr(traced())
    assert re.search(r"roofline +79.88% \[.*\], bound by compute", repr(matmul(8192)))


def test_the_cpu_shows_each_time_once():
    assert list(columns(on_the_cpu())) == ["Samples", "Time", "+/-", "In a loop"]
    assert [line.split()[0] for line in repr(on_the_cpu()).splitlines()[1:]] == [
        "time",
        "loop_time",
    ]


def test_only_an_uneven_case_shows_its_mean():
    assert "Mean" not in columns(traced())
    both = columns(traced(params={"n": 1}), traced(params={"n": 2}, uneven=True))
    assert list(both) == [
        "n",
        "Samples",
        "Time",
        "+/-",
        "Mean",
        "In a loop",
        "In a batch",
        "Launches",
    ]
    assert (both["Mean"], both["In a loop"]) == (("", "246.0 us"), ("164.0 us",) * 2)


def test_a_batch_that_a_loop_matches_gets_no_column():
    assert "In a batch" not in columns(traced(metrics={"loop_time": (75e-6, "s")}))


def test_each_rate_stands_beside_its_share_of_the_peak():
    (table,) = tables(run_of([matmul(256), matmul(8192)]))
    assert " | ".join(table.header[-7:]) == (
        "In a batch | Bandwidth | % of peak | Compute rate | % of peak | % of roofline | "
        "Peak memory"
    )
    assert table.rows[0][-5:-1] == ["4.63%", "15.81 TFLOP/s", "1.58%", "4.63% (memory)"]
    assert table.rows[1][-2:] == ["79.88% (compute)", "134.2 MB"]


def test_a_race_is_one_table_with_all_its_ratios_and_each_note_once():
    eager, graph = (traced(name, notes=["Mind this."] * 2) for name in ("eager", "graph"))
    eager.metrics |= dict.fromkeys(["ratio", "loop_ratio"], Metric(1, "x", 1, 1))
    graph.metrics |= {"ratio": Metric(0.87, "x", 0.86, 0.9), "loop_ratio": Metric(0.06, "x")}
    race = columns(eager, graph)
    assert race["Function"] == ("eager", "graph")
    assert race["Ratio"] == ("1.000x", "0.870x +/-0.030")
    assert race["Ratio in a loop"] == ("1.000x", "0.06x")
    assert race["Notes"] == ("[1]", "[1]")
    assert to_text(run_of([eager, graph])).count("Mind this.") == 1


def test_timers_that_differ_get_a_column():
    first, second = traced(params={"n": 1}), traced(params={"n": 2})
    assert "Timer" not in columns(first, second)
    second.sampling = replace(second.sampling, timer="events")
    assert columns(first, second)["Timer"] == ("cupti", "events")


def test_csv_names_the_timer_and_what_binds():
    rows = csv.DictReader(io.StringIO(to_csv(run_of([matmul(256), traced(uneven=True), case()]))))
    assert [(row["timer"], row["uneven"], row["roofline_bound"]) for row in rows] == [
        ("cupti", "False", "memory"),
        ("cupti", "True", ""),
        ("", "", ""),
    ]


def test_a_long_name_is_wrapped_whole_within_its_column():
    run = run_of([traced()])
    assert "gemm" not in to_text(run) + to_markdown(run)
    title, header, _, gemm, copy, *long = to_text(run, kernels=True).split("\n\n")[1].splitlines()
    assert title == "Kernels of step on gpu:0, which sum to 100.0 us a call"
    assert " ".join(gemm.split()) == "1 gemm 2 70.00 us 1.400 us 70.00% 132x2 256 32 49,152"
    assert copy.endswith("20.00%")
    assert len(long[0]) == len(gemm) == len(header) < 130
    assert " ".join(line[2 : header.index("Count")].strip() for line in long) == LONG_NAME


def test_a_huge_name_and_a_mean_count_stay_readable():
    result = traced(launches=[("x" * 5000, 0, 1)], uneven=True)
    result.kernels = [replace(result.kernels[0], count=0.05)]
    text = to_text(run_of([result]), kernels=True)
    assert "  0.05  " in text
    assert text.endswith("counts and times are means.\n")
    assert text.count("x") < 310


@pytest.mark.parametrize("name", [LONG_NAME, "a|b *c* `d` <b>", "\x1b[2J"])
def test_a_kernels_name_stays_text(name):
    result = traced(launches=[(name, 0, 1)])
    markdown = to_markdown(run_of([result]), kernels=True)
    tokens = MarkdownIt().enable("table").parse(markdown)
    pieces = [piece for token in tokens for piece in token.children or []]
    assert {piece.type for piece in pieces} == {"text"}
    texts = [piece.content.replace("\N{ZERO WIDTH SPACE}", "") for piece in pieces]
    assert name.replace("\x1b", r"\x1b") in texts
    assert "\x1b" not in repr(result) + markdown + to_text(run_of([result]), kernels=True)


def test_show_adds_the_kernels_to_the_terminal_and_to_markdown(tmp_path):
    run_of([traced()]).save(tmp_path / "run.json")
    for _ in range(2):  # the second time it must know the file as its own
        done = cli("show", "run.json", "--kernels", "--md", "run.md", cwd=tmp_path, check=True)
    assert "copy host to device" in done.stdout
    assert "| copy host to device |" in (tmp_path / "run.md").read_text()


def test_run_says_why_it_has_no_kernels(tmp_path):
    source = "import gpudyno\n@gpudyno.benchmark\ndef f(state): state.measure(lambda: sum([1]))"
    (tmp_path / "bench.py").write_text(source)
    flags = "-d", "cpu", "--timeout", "0.05", "--kernels"
    done = cli("run", "bench.py", *flags, cwd=tmp_path, check=True)
    assert "No kernels were recorded for 1 case\nThat needs a GPU" in done.stdout


def test_a_timeline_puts_each_launch_on_its_stream():
    axes, keys = drawn(timeline.chart(traced()))
    bars = [
        [
            (round(1e6 * start), round(1e6 * end), round(y))
            for (start, y), (end, _), *_ in patch.get_path().vertices.reshape(-1, 5, 2)
        ]
        for patch in axes.patches
    ]
    assert bars == [[(0, 30, 0), (42, 82, 0)], [(0, 20, 1)], [(31, 41, 0)]]
    assert keys[:2] == ["#1 gemm", "#2 copy host to device"]


def test_a_timeline_says_where_it_was_cut():
    chart = timeline.chart(traced(launches=MODEL))
    assert "after 1,000 launches, of about 1,500" in chart.caption
    assert drawn(chart)[1][-1] == "the others"
    assert "It ends" not in timeline.chart(traced()).caption


def test_a_timeline_says_when_it_outlasts_the_time():
    stretched = traced(metrics={"time": (41e-6, "s")})
    assert "spans 82.00 us, though the case's time is 41.00 us" in timeline.chart(stretched).caption
    assert "spans" not in timeline.chart(traced()).caption


def test_a_roofline_has_each_case_under_the_roof_of_its_dtype():
    results = [
        matmul(8192, dtype="half"),
        matmul(4096, peak=0.9e15, dtype="half"),
        matmul(768, peak=6e13, dtype="single"),
        case("matmul", {"n": 8, "dtype": "unknown"}),
    ]
    (chart,) = roofline.charts(results)
    axes, keys = drawn(chart)
    slope, half, single = (line.get_xydata() for line in axes.lines[:3])
    assert [*slope[-1], *half[0], *single[0]] == pytest.approx([250, 1e15, 250, 1e15, 15, 6e13])
    assert "900 TFLOP/s to 1 PFLOP/s" in [text.get_text() for text in axes.texts]
    rate = results[2].metrics["flops_per_second"].value
    assert axes.lines[-1].get_xydata()[0] == pytest.approx([256, rate])
    assert keys[0] == "n=8192: 79.9% of its roof"
    assert chart.caption.endswith("1 case.")


@pytest.mark.parametrize("absent", ["compute_utilization", "bytes_per_second"])
def test_no_roofline_is_drawn_without_its_figures(absent):
    result = matmul(256)
    del result.metrics[absent]
    assert list(roofline.charts([result])) == []


def test_the_mean_and_the_loop_are_drawn_where_they_can_differ():
    titles = [chart.title for chart in dots.charts([traced("a"), traced("b", uneven=True)])]
    assert titles == [f"{t} of each benchmark" for t in ("Time", "Mean time", "Time in a loop")]
    sweep = [replace(on_the_cpu(), params={"n": n}) for n in (1, 2)]
    assert [chart.title for chart in curves.charts(sweep)] == ["k: time by n"]


def test_a_sweep_of_thousands_of_models_gives_a_small_page(monkeypatch):
    monkeypatch.setattr(breakdown, "_MOST_TIMELINES", 2)
    model = traced(launches=MODEL, samples={})
    source = to_html(run_of([*(replace(model, params={"n": n}) for n in range(3000)), traced("b")]))
    kernels = source.partition("<h2>Kernels")[2].partition("<h2>")[0]
    assert (kernels.count("<details"), kernels.count("<img")) == (100, 2)
    assert all(f"Kernels of {one} on" in kernels for one in ("step n=0", "step n=2999", "b"))
    assert "2,901 more cases are left out" in kernels
    assert "The other 280 take 87.13% together." in kernels
    assert len(source) < 2_000_000
