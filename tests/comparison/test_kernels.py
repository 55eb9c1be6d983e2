"""Which kernels changed, and how that is stored and shown."""

import pytest

import gpudyno
from gpudyno.output.html.page import to_html
from gpudyno.output.markdown import to_markdown
from gpudyno.output.terminal import to_text
from gpudyno.results.model import Metric

from compared import US, by_events, compare, joined, kernel, traced


def call_of(*kernels, name="step", **options):
    return traced(sum(k.time.value for k in kernels) / US, name, kernels=list(kernels), **options)


def changed(old, new):
    return [change.name for result in compare(old, new) for change in result.kernel_changes]


OLD = call_of(kernel("gemm", 100), kernel("norm", 20), kernel("add", 8, 4), kernel("cast", 5))
NEW = call_of(kernel("gemm", 100.5), kernel("norm", 50), kernel("add", 4, 2), kernel("fused", 12))


def test_the_largest_change_is_first_in_the_table_and_the_file(tmp_path):
    compare(OLD, NEW).save(tmp_path / "c.json")
    stored = gpudyno.load(tmp_path / "c.json")
    differences = {change.name: change.difference() / US for change in stored[0].kernel_changes}
    assert differences == pytest.approx({"norm": 30, "fused": 12, "cast": -5, "add": -4})
    assert to_text(stored).split("\n\n")[1].splitlines() == [
        "Kernels that changed",
        "Case           Change         Old       New  Difference  Launches  Kernel",
        "-------------  --------  --------  --------  ----------  --------  ------",
        "step on gpu:0  changed   20.00 us  50.00 us   +30.00 us         1  norm",
        "step on gpu:0  appeared            12.00 us   +12.00 us    0 to 1  fused",
        "step on gpu:0  went      5.000 us             -5.000 us    1 to 0  cast",
        "step on gpu:0  changed   8.000 us  4.000 us   -4.000 us    4 to 2  add",
    ]


def test_kernels_change_no_verdict():
    [result] = compare(call_of(kernel("a", 50)), call_of(kernel("b", 50)))
    assert (result.verdict, len(result.kernel_changes)) == ("same", 2)


def test_nothing_is_said_of_noise_or_of_a_side_without_kernels():
    untraced = by_events(100, "step")
    assert changed(untraced, NEW) == changed(NEW, untraced) == []
    old, new = (call_of(kernel("gemm", 900), kernel("tiny", time)) for time in (1, 1.5))
    assert changed(old, new) == []
    old, new = (call_of(kernel("rare", 50, count)) for count in (0.25, 0.3))
    assert changed(old, new) == []
    assert "Kernels" not in to_text(compare(OLD, OLD))


def test_times_beside_another_process_are_not_called_changes():
    shared = call_of(kernel("gemm", 900), kernel("extra", 5))
    shared.status, shared.metrics["time"] = "partial", Metric(905 * US, "s", 0, 910 * US)
    assert changed(call_of(kernel("gemm", 400)), shared) == ["extra"]


@pytest.mark.parametrize("repeats", [2, 6])
def test_repeats_pool_their_kernels(repeats):
    def side(norm, tuned):
        return joined(
            *(
                call_of(kernel("norm", norm + n / 100), kernel(tuned[n % 2], 30))
                for n in range(repeats)
            )
        )

    [change] = compare(side(20, "ab"), side(25, "ba"))[0].kernel_changes
    assert (change.name, change.new.count) == ("norm", 1)
    assert change.difference() == pytest.approx(5 * US, rel=1e-3)


def test_names_stay_text():
    run = compare(OLD, call_of(kernel("f<script>|*x*\x1b[2J", 9)))
    assert "\x1b" not in to_text(run)
    assert r"f\<script\>\|\*x\*" in to_markdown(run)
    assert "f&lt;script&gt;" in to_html(run)


def test_many_long_names_fit_a_pull_request_with_the_worst_case_first():
    def side(age):
        return [
            call_of(
                *(kernel(f"{age}{at}" + "<*>" * 100, 1 + age * n) for at in range(8)),
                name=f"{n}" + "|" * 100,
            )
            for n in range(200)
        ]

    text = to_markdown(compare(side(0), side(1)))
    assert len(text) < 50_000
    _, _, kernels = text.partition("## Kernels that changed")
    assert kernels.splitlines()[4].startswith("| 199")
    assert "more. The output --json has them all." in kernels
