"""The hooks that time, judge and store the tests of a session."""

from collections.abc import Generator
from contextlib import ExitStack, suppress
from functools import cached_property

import pytest

from gpudyno import pytest_plugin
from gpudyno.api.git import record_commit
from gpudyno.api.record import new_run, utc_now
from gpudyno.devices.select import device_label, open_device
from gpudyno.engine.settings import Settings
from gpudyno.errors import UsageError
from gpudyno.output.terminal import to_text
from gpudyno.pytest_plugin import options
from gpudyno.pytest_plugin.report import Report
from gpudyno.pytest_plugin.selection import Selection
from gpudyno.pytest_plugin.state import Dyno, failed_by, skipped_by
from gpudyno.results.merge import merge
from gpudyno.results.model import Run
from gpudyno.runner.cases import select_gpu

_ONCE = {"run_once": True, "energy": False}
# Under these options of pytest, no test runs.
_LISTINGS = ("collectonly", "setuponly", "showfixtures", "show_fixtures_per_test", "cacheshow")
_UNDER_XDIST = (
    "The benchmarks were called once and not timed, since xdist's workers disturb each other. "
    "To time them, pass -n 0."
)


class Benchmarks:
    """The tests that use the `dyno` fixture. Making one checks the flags."""

    def __init__(self, session: pytest.Session) -> None:
        self._session, config = session, session.config
        self._flags = options.given(config, options.OWN)
        self._sampling = options.given(config, options.SAMPLING)
        Settings.of(self._sampling)
        self._untimed_by = _untimed_by(config, self._flags)
        self._report = Report(config, self._untimed_by)
        self._states: dict[pytest.Item, Dyno] = {}
        self._runs: dict[pytest.Item, Run] = {}
        self._started, self._ended = utc_now(), set[pytest.Item]()
        self._verdict: BaseException | None = None  # the last one that we raised to end a test
        self.were_called_by_workers = False
        if "device" in self._flags:  # from the start, so that all fixtures allocate there
            stack = ExitStack()
            config.add_cleanup(stack.close)
            select_gpu(device_label(self._flags["device"]), stack)

    def begin(self, test: pytest.Function) -> Dyno:
        """The fixture's value for this test."""
        getattr(test.config, "workeroutput", {})[pytest_plugin.__name__] = True
        overrides = self._sampling | (_ONCE if self._untimed_by else {})
        device = open_device(self._flags.get("device"))
        self._states[test] = Dyno(self._selection.name_of(test), device, overrides)
        return self._states[test]

    def pytest_collection_modifyitems(self, items: list[pytest.Item]) -> None:
        found = pytest_plugin.collected(self._session).values()
        ours = {test for tests in found for test in tests}
        if "only" in self._flags:
            self._session.config.hook.pytest_deselected(items=[i for i in items if i not in ours])
            items[:] = [item for item in items if item in ours]
        elif "skip" in self._flags:
            for test in ours:
                test.add_marker(pytest.mark.skip("--dyno-skip skips the benchmarks"))

    def pytest_collection_finish(self) -> None:
        if baseline := self._report.baseline:
            baseline.expect(self._selection.name_of(test).key for test in self._selection.tests)

    @pytest.hookimpl(tryfirst=True)
    def pytest_runtest_setup(self, item: pytest.Item) -> None:
        self._runs.pop(item, None)  # a plug-in may run a failed test again

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_call(self, item: pytest.Item) -> Generator[None, None, None]:
        yield
        if item in self._states and not self._has_failed(item):
            run = self._runs[item] = self._states[item]._as_run()
            self._verdict = self._judged(run)
            if self._verdict:
                raise self._verdict

    @pytest.hookimpl(wrapper=True)
    def pytest_runtest_makereport(
        self, item: pytest.Item, call: pytest.CallInfo[None]
    ) -> Generator[None, pytest.TestReport, pytest.TestReport]:
        report = yield
        if call.excinfo and item in self._selection:
            assert isinstance(item, pytest.Function)
            self._store_error(item, call.excinfo.value, report)
        if call.when == "teardown":
            self._ended.add(item)
            self._states.pop(item, None)
            if item in self._runs:
                self._report.checkpoint(self._runs[item], self._so_far)
        return report

    def pytest_sessionfinish(self, session: pytest.Session) -> None:
        if self._untimed_by or any(session.config.getoption(name, None) for name in _LISTINGS):
            return
        has_passed = self._report.finish(self._so_far(), self._selection)
        if not (has_passed or session.exitstatus):
            session.exitstatus = pytest.ExitCode.TESTS_FAILED

    def pytest_terminal_summary(self, terminalreporter: "pytest.TerminalReporter") -> None:
        if lines := [_UNDER_XDIST] if self.were_called_by_workers else self._report.lines:
            terminalreporter.section("gpudyno")
            terminalreporter.write_line("\n\n".join(lines))

    @cached_property
    def _selection(self) -> Selection:
        return Selection(self._session)

    @cached_property
    def _header(self) -> Run:
        """A run without results, which says what was asked for and of which commit."""
        run = new_run([])
        run.started, run.label = self._started, self._flags.get("label")
        run.subset = self._selection.subset
        for test in self._selection.tests[:1]:
            record_commit(run, test.path)
        return run

    def _so_far(self) -> Run:
        run = merge([self._header, *self._runs.values()])
        tests = self._selection.tests
        done, total = len(self._ended.intersection(tests)), len(tests)
        if done < total:
            run.interrupted = True
            run.notes.append(f"Interrupted after {done} of {total} cases.")
        return run

    def _store_error(
        self, test: pytest.Function, error: BaseException, report: pytest.TestReport
    ) -> None:
        """Let an error replace the test's results, unless it is our own verdict on them."""
        name, device = self._selection.name_of(test), self._device_of(test)
        is_ours = error is self._verdict
        if report.failed and not is_ours:
            self._runs[test] = failed_by(error, test.path, name, device)
        elif hasattr(report, "wasxfail") or not (is_ours or self._has_failed(test)):
            self._runs[test] = skipped_by(error, report, name, device)

    def _has_failed(self, test: pytest.Item) -> bool:
        """Whether a failure is stored already. A test goes on after that of a subtest."""
        return any(result.status == "failed" for result in self._runs.get(test, ()))

    def _device_of(self, item: pytest.Item) -> str:
        if item in self._states:
            return self._states[item].device
        with suppress(UsageError):  # which the fixture reports, unless the test is skipped
            return device_label(self._flags.get("device"))
        return "cpu"

    def _judged(self, run: Run) -> BaseException | None:
        """What ends a test that has returned, if its results fail or skip it."""
        if faults := [result for result in run if result.status in ("failed", "partial")]:
            lines = (f"{result.title()}: {result.status}: {result.reason}" for result in faults)
            return pytest.fail.Exception("\n".join(lines), pytrace=False)
        if all(result.status == "skipped" for result in run):
            return pytest.skip.Exception(run[0].reason)
        if self._report.baseline and (comparison := self._report.baseline.objection_to(run)):
            return pytest.fail.Exception(to_text(comparison).rstrip(), pytrace=False)
        return None


def _untimed_by(config: pytest.Config, flags: dict[str, object]) -> str | None:
    """The flag under which no benchmark is timed, if there is one."""
    if "skip" in flags and "only" not in flags:
        return "--dyno-skip"
    if "once" in flags:
        return "--dyno-once"
    is_spread = hasattr(config, "workerinput") or config.pluginmanager.hasplugin("dsession")
    return "xdist's -n" if is_spread else None
