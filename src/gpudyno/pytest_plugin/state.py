"""The value of the `dyno` fixture, and the results that its test leaves."""

import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, NoReturn

import pytest

from gpudyno.api.benchmark import Spec, unmeasured
from gpudyno.api.failure import describe_error
from gpudyno.api.record import new_run
from gpudyno.api.state import State
from gpudyno.api.timing import Keywords
from gpudyno.devices.protocol import Device
from gpudyno.engine.axes import Space
from gpudyno.engine.verify.verified import Function
from gpudyno.errors import Cause, UsageError, cause_of
from gpudyno.pytest_plugin.names import Name
from gpudyno.results.model import PYTEST_ID, PYTEST_TEST, RIVAL, Result, Run
from gpudyno.results.text import clipped

_LONGEST_REASON = 400  # pytest explains a failed assert at any length


class Dyno(State):
    """A State whose `skip` is pytest's, so that it works in fixtures too."""

    def __init__(self, name: Name, device: Device, overrides: Mapping[str, Any]) -> None:
        super().__init__(name.benchmark, device, overrides, on_progress=lambda: None)
        self._case = name

    def skip(self, reason: str, cause: Cause | None = None) -> NoReturn:
        __tracebackhide__ = True
        skipped = pytest.skip.Exception(str(reason))
        vars(skipped)["dyno_cause"] = cause and Cause(cause)
        raise skipped

    def _time(self, functions: Mapping[str, Function], keywords: Keywords) -> Run:
        """Pause the tracer of a coverage tool, under which Python is several times slower."""
        tracer = sys.gettrace()
        if not tracer or self._overrides.get("run_once"):
            return super()._time(functions, keywords)
        sys.settrace(None)
        try:
            return super()._time(functions, keywords)
        finally:
            sys.settrace(tracer)

    def _as_run(self) -> Run:
        """What the test has measured, once it has returned."""
        if not self._results:
            raise UsageError("the test called neither dyno.measure nor dyno.skip")
        results = self._finish()
        if RIVAL in self._case.params and RIVAL in results[0].params:
            raise UsageError(f"dyno.race adds the parameter {RIVAL}: rename the test's own")
        return new_run([_named(result, self._case) for result in results], self._device)


def skipped_by(error: BaseException, report: pytest.TestReport, name: Name, device: str) -> Run:
    """The run of a test that this error skipped, or that was expected to fail and did."""
    reason = str(error)
    if hasattr(report, "wasxfail"):
        reason = f"expected to fail: {report.wasxfail or type(error).__name__}"
    cause = vars(error).get("dyno_cause")
    return new_run([_named(unmeasured(device, "skipped", reason, cause), name)])


def failed_by(error: BaseException, file: Path, name: Name, device: str) -> Run:
    """The run of a test in this file that this error failed."""
    frames = error.__traceback__
    while frames and frames.tb_frame.f_code.co_filename != str(file):  # the first are pytest's
        frames = frames.tb_next
    reason = clipped(describe_error(error.with_traceback(frames)), _LONGEST_REASON)
    return new_run([_named(unmeasured(device, "failed", reason, cause_of(error)), name)])


def _named(result: Result, name: Name) -> Result:
    result.settings = result.settings | {PYTEST_TEST: name.pytest_test}
    if name.pytest_id:
        result.settings[PYTEST_ID] = name.pytest_id
    return Spec(name.benchmark, Space()).identify(result, name.params)
