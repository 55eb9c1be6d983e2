import json
import re
import shutil
import subprocess
import sys
from importlib.util import find_spec

import pytest

import gpudyno
from gpudyno.comparison.conclusion import exit_status
from gpudyno.errors import Cause

import compared
from commands import execute
from manual import blocks, section
from rigs import require

pytest_plugins = ["pytester"]

# Without the entry point, so that it makes no difference whether gpudyno is installed.
PLUGIN = ["-p", "gpudyno.pytest_plugin", "-p", "no:cacheprovider", "-p", "no:unraisableexception"]
NO_ENTRY_POINTS = {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
QUICK = ["--dyno-device=cpu", "--dyno-target-samples=10", "--dyno-no-batch"]

# Its cases take the microseconds that times.json gives them, on a made-up GPU.
SCRIPTED = """
    import json, pathlib, pytest, compared

    TIMES = json.loads(pathlib.Path(__file__).with_name("times.json").read_text())

    @pytest.mark.parametrize("name", TIMES)
    def test_step(dyno, name):
        if TIMES[name] is None:
            dyno.skip("no room")
        kernels = [compared.kernel("gemm", TIMES[name] - 10), compared.kernel("relu", 10)]
        made, result = compared.traced(TIMES[name], kernels=kernels), dyno.report()
        for field in "where", "metrics", "sampling", "kernels":
            setattr(result, field, getattr(made, field))
        result.metrics["time"] = compared.about(TIMES[name] * 1e-6, margin=0.004)

    def test_plain():
        pass
"""


@pytest.fixture
def run(pytester, monkeypatch):
    """pytest in this process."""
    monkeypatch.setenv("PYTEST_DISABLE_PLUGIN_AUTOLOAD", "1")
    monkeypatch.delenv("PYTEST_XDIST_WORKER", raising=False)  # it turns pytest-benchmark off
    modules = {}

    class Imports:
        def pytest_unconfigure(self):
            modules.update(sys.modules)

    def run(*arguments, sampling=QUICK, **options):
        done = pytester.runpytest_inprocess(
            *PLUGIN, *sampling, *arguments, plugins=[Imports()], **options
        )
        # pytester forgets the modules of a run, and those written in C cannot be imported twice.
        for name, module in modules.items():
            if not str(vars(module).get("__file__")).startswith(str(pytester.path)):
                sys.modules.setdefault(name, module)
        return done

    return run


@pytest.fixture(scope="module")
def baseline(tmp_path_factory):
    return tmp_path_factory.mktemp("baseline") / "old.json"


@pytest.fixture
def scripted(pytester, run, baseline):
    """Runs tests that take these times, and has stored those of a, b and c in old.json."""

    def scripted(*arguments, **times):
        (pytester.path / "times.json").write_text(json.dumps(times))
        return run(*arguments)

    pytester.makepyfile(test_s=SCRIPTED, test_t="def test_other(dyno): dyno.measure(int)")
    if not baseline.exists():
        scripted(f"--dyno-json={baseline}", "test_s.py", a=100, b=100, c=100)
    shutil.copy(baseline, pytester.path)
    return scripted


def in_a_new_process(folder, *arguments, **env):
    command = sys.executable, "-m", "pytest", *PLUGIN, *arguments
    return execute(*command, cwd=folder, env=NO_ENTRY_POINTS | env)


def cases(path):
    return [(result.benchmark, result.params) for result in gpudyno.load(path)]


def test_a_table_follows_and_every_outcome_is_stored(pytester, run):
    pytester.makepyfile(
        test_a="""
        import os, pytest, gpudyno

        @pytest.fixture
        def untidy():
            yield
            raise OSError("full")

        def test_ok(dyno, tmp_path):
            os.chdir(tmp_path)
            assert isinstance(dyno, gpudyno.State)
            dyno.measure(lambda: sum(range(999)), items=999)

        def test_race(dyno):
            dyno.race(good=lambda: 1.0, bad=lambda: 2.0, reference=lambda: 1.0)

        def test_assert(dyno):
            dyno.measure(int)
            assert 1 == 2

        def test_teardown(dyno, untidy):
            dyno.measure(int)

        def test_idle(dyno):
            pass

        def test_skip(dyno):
            dyno.skip("too big", "out-of-memory")

        @pytest.mark.skip("later")
        def test_mark(dyno):
            pass

        def test_late(request):
            request.getfixturevalue("dyno").measure(int)
        """
    )
    outputs = "--dyno-json=r.json --dyno-csv=r.csv --dyno-md=r.md --pytest-benchmark-json=p.json"
    done = run(*outputs.split(), "--dyno-label=tuned", "-rs")
    done.assert_outcomes(passed=3, failed=3, errors=1, skipped=2)
    done.stdout.fnmatch_lines(["*= gpudyno =*", "test_a.py::test_ok on cpu", "*a.py:*: too big"])
    stored = gpudyno.load(pytester.path / "r.json")
    assert [(r.benchmark.removeprefix("test_a.py::"), r.status, r.cause) for r in stored] == [
        ("test_ok", "ok", None),
        ("test_race", "ok", None),
        ("test_race", "failed", Cause.WRONG_DATA),
        ("test_assert", "failed", Cause.ERROR),
        ("test_teardown", "failed", Cause.ERROR),
        ("test_idle", "failed", Cause.ERROR),
        ("test_skip", "skipped", Cause.OUT_OF_MEMORY),
        ("test_mark", "skipped", None),
        ("test_late", "ok", None),
    ]
    assert stored[3].reason == "AssertionError: assert 1 == 2 (test_a.py, line 18)"
    assert (stored.label, stored.interrupted, stored[0].sampling.count) == ("tuned", False, 10)
    assert "items_per_second" in (pytester.path / "r.csv").read_text()
    assert "too big" in (pytester.path / "r.md").read_text()
    assert '"test_a.py::test_race[good]"' in (pytester.path / "p.json").read_text()


def test_parameters_of_any_kind_become_axes(pytester, run):
    pytester.makepyfile(
        test_a="""
        import numpy as np, pytest

        @pytest.fixture(params=[{"deep": 1}], ids=["a-dict"])
        def config(request):
            return request.param

        @pytest.mark.parametrize("dtype, shape", [(np.float16, (2, 3))])
        @pytest.mark.parametrize("op, n", [(abs, 8), (None, float("inf"))])
        def test_kinds(dyno, config, dtype, shape, op, n):
            dyno.measure(int)

        @pytest.mark.parametrize("n", [1, 1, "1"], ids=["cold", "warm", "text"])
        def test_twins(dyno, n):
            dyno.measure(int)
        """
    )
    run("--dyno-json=r.json", "--pytest-benchmark-json=p.json").assert_outcomes(passed=5)
    common = {"config": "a-dict", "dtype": "float16", "shape": "(2, 3)"}
    assert [params for _, params in cases("r.json")] == [
        {**common, "op": "abs", "n": 8},
        {**common, "op": "None", "n": "inf"},
        {"n": 1, "[id]": "cold"},
        {"n": 1, "[id]": "warm"},
        {"n": "1"},
    ]
    exported = json.loads((pytester.path / "p.json").read_text())["benchmarks"]
    assert exported[0]["fullname"] == "test_a.py::test_kinds[a-dict-abs-8-float16-shape0]"
    run("test_a.py::test_twins[warm]", "--dyno-json=r.json")
    assert cases("r.json") == [("test_a.py::test_twins", {"n": 1, "[id]": "warm"})]


def test_names_differ_and_hold_in_every_working_folder(pytester, run, monkeypatch):
    source = "def test_f(dyno): dyno.measure(int)\nclass TestK:\n def test_f(s, dyno): test_f(dyno)"
    pytester.makepyfile(**{"a/test_x": source, "b/test_x": source})
    arguments = "--import-mode=importlib", f"--dyno-json={pytester.path}/r.json"
    run(*arguments)
    assert len({name for name, _ in cases("r.json")}) == 4
    git = "git", "-c", "user.name=t", "-c", "user.email=t@example.org"
    for command in ["init", "-q"], ["commit", "-qm", "x", "--allow-empty"]:
        subprocess.run([*git, *command], check=True)
    monkeypatch.chdir("b")
    run(*arguments)
    assert cases("../r.json") == [("b/test_x.py::test_f", {}), ("b/test_x.py::TestK::test_f", {})]
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], text=True).strip()
    assert gpudyno.load("../r.json").commit == head


def test_a_slower_test_fails_with_its_verdict_and_kernels(pytester, scripted):
    outputs = "--dyno-json=new.json", "--dyno-md=new.md"
    done = scripted("--dyno-compare=old.json", *outputs, a=100, b=150, c=50, d=100)
    done.assert_outcomes(passed=5, failed=1)
    failure = ["*_ test_step[[]b[]] _*", "Regression*", "slower *name=b*1.500x*", "*changed*gemm*"]
    done.stdout.fnmatch_lines([*failure, "*= gpudyno =*", "Regression*1 slower*"])
    assert {result.status for result in gpudyno.load("new.json")} == {"ok"}
    assert (pytester.path / "new.md").read_text().startswith("## Regression")


def test_a_tests_interval_allows_for_all_selected_cases(pytester, scripted):
    def interval(text):
        return set(re.findall(r"slower .*name=b.* (\S+x to \S+x)", text))

    alone = scripted("--dyno-compare=old.json", "-k", "step and b]", a=100, b=150, c=100)
    among = scripted("--dyno-compare=old.json", "--dyno-json=new.json", a=100, b=150, c=100)
    whole = interval(repr(gpudyno.compare("old.json", "new.json")))
    assert len(whole) == 1
    assert interval(among.stdout.str()) == whole != interval(alone.stdout.str())


@pytest.mark.parametrize(
    ("arguments", "times", "status"),
    [
        ("", {"a": 100, "b": 100}, 1),
        ("test_s.py", {"a": 100, "b": 100}, 1),
        ("", {"a": 100, "b": 100, "c": None}, 1),
        ("-k a]", {"a": 100, "b": 100}, 0),
        ("test_s.py::test_step[a]", {"a": 100, "b": 900, "c": 100}, 0),
        ("test_t.py", {}, 0),
        ("test_t.py --dyno-strict", {}, 1),
        ("--dyno-only", {"a": 100, "b": 100, "c": 102}, 0),
        ("--dyno-strict", {"a": 100, "b": 100, "c": 102}, 1),
        ("--dyno-threshold=60", {"a": 100, "b": 100, "c": 150}, 0),
    ],
)
def test_a_lost_case_fails_and_a_chosen_subset_does_not(scripted, arguments, times, status):
    assert scripted("--dyno-compare=old.json", *arguments.split(), **times).ret == status


def test_a_case_is_lost_under_the_filter_that_found_it_before(pytester, scripted):
    chosen = "-k", "step"
    scripted(*chosen, "--dyno-json=old.json", a=100, b=100)
    done = scripted(*chosen, "--dyno-compare=old.json", "--dyno-json=new.json", a=100)
    assert (done.ret, exit_status(gpudyno.compare("old.json", "new.json"))) == (1, 1)
    pytester.makeconftest("def pytest_collection_modifyitems(items): del items[1]")  # a shard
    assert scripted(*chosen, "--dyno-compare=old.json", a=100, b=100).ret == 0


def test_an_expected_failure_is_a_skip_and_a_subtests_skip_is_none(pytester, run):
    pytester.makepyfile(
        test_a="""
        import pytest

        @pytest.mark.xfail(reason="known")
        def test_raises(dyno):
            dyno.measure(lambda: 1 / 0)

        @pytest.mark.xfail
        def test_wrong_rival(dyno):
            dyno.race(good=lambda: 1.0, bad=lambda: 2.0, reference=lambda: 1.0)

        @pytest.mark.parametrize("is_right", [True, False])
        def test_parts(dyno, subtests, is_right):
            dyno.measure(int)
            with subtests.test():
                assert is_right
            with subtests.test():
                pytest.skip()
        """
    )
    run("--dyno-json=r.json")
    stored = gpudyno.load("r.json")
    assert [result.status for result in stored] == ["skipped", "skipped", "ok", "failed"]
    assert stored[0].reason == "expected to fail: known"


def test_a_run_that_leaves_an_older_one_in_its_output_fails(scripted):
    assert scripted("test_s.py", "--dyno-json=old.json", a=None).ret == 1
    assert len(cases("old.json")) == 3


@pytest.mark.parametrize(("flags", "is_traced"), [((), False), (("--dyno-once",), True)])
def test_a_coverage_tool_sees_only_calls_that_are_not_timed(pytester, run, flags, is_traced):
    pytester.makepyfile(
        test_a=f"""
        import sys

        def test_f(dyno):
            seen, before = set(), sys.gettrace()
            sys.settrace(lambda *_: None)
            dyno.measure(lambda: seen.add(bool(sys.gettrace())))
            after = sys.gettrace()
            sys.settrace(before)
            assert after and seen == {{{is_traced}}}
        """
    )
    run(*flags).assert_outcomes(passed=1)


def test_a_project_within_a_repository_keeps_pytests_names_in_the_export(pytester, run):
    source = "def test_f(dyno): dyno.measure(lambda: sum(range(999)))"
    pytester.mkdir(".git")
    pytester.makepyfile(**{"python/test_a": source})
    pytester.makefile(".ini", **{"python/pytest": "[pytest]"})
    run("python", "--dyno-json=r.json", "--pytest-benchmark-json=p.json")
    (exported,) = json.loads((pytester.path / "p.json").read_text())["benchmarks"]
    assert exported["fullname"] == "test_a.py::test_f"
    assert cases("r.json") == [("python/test_a.py::test_f", {})]


def test_a_deleted_file_is_lost_and_a_foreign_baseline_never_passes(pytester, scripted, run):
    (pytester.path / "test_s.py").unlink()
    assert run("--dyno-compare=old.json").ret == 1
    compared.run_of(compared.case()).save("other.json")
    done = run("--dyno-compare=other.json", "test_t.py")
    assert (done.ret, "no case matches" in done.stdout.str()) == (1, True)


def test_the_baseline_is_replaced_only_by_a_whole_run_that_passed(pytester, scripted):
    def times(name):
        return [round(r.metrics["time"].value * 1e6) for r in gpudyno.load(name)]

    both = "test_s.py", "--dyno-compare=base.json", "--dyno-json=./base.json"
    assert scripted(*both, a=100, b=100).ret == 0
    assert scripted(*both, a=100, b=200).ret == 1
    assert (times("base.json"), times("base.json.new")) == ([100, 100], [100, 200])
    assert scripted(*both, "-k", "a]", a=50, b=100).ret == 0
    assert times("base.json") == [100, 100]
    assert gpudyno.load("base.json.new").subset.cases
    assert scripted(*both, a=50, b=100).ret == 0
    assert times("base.json") == [50, 100]


def test_an_interrupted_run_keeps_its_results_and_says_so(pytester, run):
    pytester.makepyfile(
        test_a="""
        import gpudyno

        def test_first(dyno):
            dyno.measure(int)

        def test_second(dyno):
            assert gpudyno.load("r.json").interrupted  # which a crash would leave
            raise KeyboardInterrupt
        """
    )
    assert run("--dyno-json=r.json", no_reraise_ctrlc=True).ret == pytest.ExitCode.INTERRUPTED
    assert (len(cases("r.json")), gpudyno.load("r.json").interrupted) == (1, True)


VERIFIED = """
    def test_right(dyno):
        calls = []
        dyno.measure(lambda: calls.append(1), energy=True)
        assert calls == [1]

    def test_reference(dyno):
        dyno.measure(lambda: 1.0, reference=lambda: 2.0)

    def test_check(dyno):
        dyno.measure(int, check=lambda: False)

    def test_plain():
        pass
"""


@pytest.mark.parametrize(
    ("arguments", "outcomes"),
    [
        ("--dyno-skip", {"passed": 1, "skipped": 3}),
        ("--dyno-once", {"passed": 2, "failed": 2}),
        ("--dyno-once --dyno-skip --dyno-only", {"passed": 1, "failed": 2, "deselected": 1}),
    ],
)
def test_benchmarks_can_be_skipped_alone_or_plain_tests(pytester, run, arguments, outcomes):
    pytester.makepyfile(test_a=VERIFIED)
    done = run(*arguments.split())
    assert done.parseoutcomes() == outcomes
    done.stdout.no_fnmatch_line("*= gpudyno =*")


def test_xdists_workers_verify_and_report_no_time(pytester, run):
    require(find_spec("xdist"), "pytest-xdist")
    pytester.makepyfile(test_a=VERIFIED)
    workers = "-p", "xdist.plugin", "-n1"
    done = run(*workers)
    done.assert_outcomes(passed=2, failed=2)
    done.stdout.fnmatch_lines(["*= gpudyno =*", "*called once and not timed*", "*= short test*"])
    done.stdout.no_fnmatch_line("*Samples*")
    run(*workers, "--dyno-json=r.json").stderr.fnmatch_lines(["*xdist's -n times nothing*"])


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("--dyno-compare=none.json", "cannot read *none.json"),
        ("--dyno-compare=test_a.py", "*not JSON"),
        ("--dyno-json=test_a.py", "cannot write *Python source"),
        ("--dyno-json=r --dyno-csv=r", "cannot write *two outputs"),
        ("--dyno-once --dyno-json=r.json", "--dyno-once times nothing"),
        ("--dyno-strict", "--dyno-strict needs --dyno-compare"),
        ("--dyno-timeout=-1", "timeout must be above 0"),
        ("--dyno-device=tpu", "unknown device"),
    ],
)
def test_bad_flags_are_refused_before_any_test(pytester, run, arguments, message):
    pytester.makepyfile(test_a="def test_f(dyno): dyno.measure(int)")
    done = run(*arguments.split())
    assert done.ret == pytest.ExitCode.USAGE_ERROR
    done.stderr.fnmatch_lines([f"ERROR: gpudyno: {message}*"])


def test_it_lives_beside_pytest_benchmark(pytester, run):
    require(find_spec("pytest_benchmark"), "pytest-benchmark")
    pytester.makepyfile(test_a="def test_f(dyno, benchmark): dyno.measure(int); benchmark(int)")
    theirs = "-p pytest_benchmark.plugin --benchmark-max-time=0.001 --benchmark-min-rounds=1"
    done = run(*theirs.split(), "-Wignore")
    done.assert_outcomes(passed=1)
    assert all(title in done.stdout.str() for title in ("= gpudyno =", "benchmark: 1 tests"))


def test_a_project_that_never_uses_it_imports_and_sees_next_to_nothing(tmp_path):
    source = """
import sys, pytest

@pytest.fixture
def dyno():
    return "its own"

def test_f(dyno):
    assert dyno == "its own"
    assert not {"numpy", "msgspec", "gpudyno.pytest_plugin.session"} & sys.modules.keys()
    assert "@pytest_ar" not in vars(sys.modules["gpudyno.cli.flags"])
"""
    (tmp_path / "test_a.py").write_text(source)
    done = in_a_new_process(tmp_path, "-Werror", "--no-header")
    assert (done.returncode, "gpudyno" in done.stdout + done.stderr) == (0, False), done.stdout


def test_the_reference(pytester, run):
    pytester.makepyfile(test_sort=blocks("reference/pytest.md", "python")[0])
    run().assert_outcomes(passed=2)
    named = set(re.findall(r"--[a-z][a-z-]+[a-z]", section("reference/pytest.md")))
    assert named <= set(re.findall(r"--[a-z-]+", run("--help").stdout.str()))


@pytest.mark.gpu
def test_a_slower_kernel_is_named_on_a_gpu(tmp_path):
    source = """
import os, pytest
from gpu_kernels import Kernels

@pytest.fixture(scope="module")
def kernels():
    return Kernels()

def test_step(dyno, kernels):
    seconds = float(os.environ["SPIN_SECONDS"])
    dyno.measure(lambda: (kernels.chase(), kernels.spin(seconds)))

def test_steady(dyno, kernels):
    dyno.measure(lambda: kernels.spin(200e-6))
"""
    (tmp_path / "test_a.py").write_text(source)
    old = in_a_new_process(tmp_path, "--dyno-json=old.json", SPIN_SECONDS=100e-6)
    assert "test_a.py::test_step on gpu:0" in old.stdout, old.stdout
    new = in_a_new_process(
        tmp_path, "--dyno-compare=old.json", "--dyno-device=0", SPIN_SECONDS=300e-6
    )
    assert "1 failed, 1 passed" in new.stdout, new.stdout
    failure = new.stdout.partition("= gpudyno =")[0]
    assert re.search(r"test_step on gpu:0 +changed .* spin$", failure, re.MULTILINE), failure
