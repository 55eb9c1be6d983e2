"""Benchmarks with axes, and running one case of one."""

import contextlib
import inspect
import json
import traceback
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any, Literal, NoReturn, overload

import msgspec

from gpudyno.api.measure import time_functions
from gpudyno.api.record import where
from gpudyno.devices.protocol import Device, Work
from gpudyno.devices.select import open_device
from gpudyno.engine.axes import Case, Space
from gpudyno.engine.lazy import require_plain_function
from gpudyno.engine.metrics import Throughput, add_rates
from gpudyno.engine.roofline import add_roofline
from gpudyno.engine.settings import Settings
from gpudyno.errors import Cause, MeasurementError, UsageError, cause_of
from gpudyno.results.kinds import builtin_kind
from gpudyno.results.model import Gpu, Result, Run

_PACKAGE = Path(__file__).parents[1]

SHARED_LANES = "Several lanes ran on one GPU, so this is no figure for several GPUs."


@dataclass(frozen=True)
class Spec:
    """All that a sweep needs to know of a benchmark, without its code."""

    name: str
    space: Space
    cpu_only: bool = False
    pooled: bool = False  # it runs once, for all the devices together
    is_builtin: bool = False

    def identify(self, result: Result, params: Case) -> Result:
        """Mark the result as one of this benchmark's cases."""
        result.benchmark, result.params = self.name, params
        result.kind = builtin_kind(self.name) if self.is_builtin else None
        result.pow2_axes = [name for name, axis in self.space.axes.items() if axis.pow2]
        return result


class _Skip(BaseException):
    """Not an Exception, which the benchmark's own handlers might swallow."""

    def __init__(self, reason: str, cause: Cause | None) -> None:
        super().__init__(reason)
        self.cause = cause


class State:
    """A benchmark's handle on its case."""

    def __init__(
        self,
        name: str,
        device: Device,
        overrides: Mapping[str, Any],
        on_progress: Callable[[], None],
        pool: Sequence[str] = (),
    ) -> None:
        self._name = name
        self._pool = list(pool) or [device.label]
        self._lanes: list[str] = []
        self._peak: float | None = None
        self._device = device
        self._overrides = overrides
        self._on_progress = on_progress
        self._throughput = Throughput()
        self._result: Result | None = None

    @property
    def device(self) -> str:
        """`cpu` or `gpu:N`. A GPU is already the current one of every framework."""
        return self._device.label

    @property
    def devices(self) -> list[str]:
        """The pool: every device of `-d`, in order. One that is given twice is two lanes."""
        return list(self._pool)

    def spans(self, devices: Sequence[str]) -> None:
        """Say which lanes of the pool this case uses, if not all. Their peaks add up."""
        self._lanes = list(devices)

    def throughput(
        self,
        *,
        items: float | None = None,
        bytes: float | None = None,
        flops: float | None = None,
        dtype: object = None,
        peak: float | None = None,
    ) -> None:
        """Say what one call does, to get rates. `bytes` counts those read plus those written.

        `dtype` is that of the FLOPs, and gives the roofline.
        `peak` is the most bytes a second, where the GPU's memory is not the limit. 0 is unknown.
        """
        if peak is not None:
            self._peak = Throughput(bytes=peak).bytes
        given: dict[str, Any] = {"items": items, "bytes": bytes, "flops": flops, "dtype": dtype}
        amounts = {name: amount for name, amount in given.items() if amount is not None}
        self._throughput = replace(self._throughput, **amounts)

    def measure(
        self,
        fn: Work,
        /,
        *,
        device: object = None,
        stream: object = None,
        setup: Work | None = None,
        check: Work | None = None,
        items: float | None = None,
        bytes: float | None = None,
        flops: float | None = None,
        dtype: object = None,
        **options: Any,
    ) -> Result:
        """Time `fn()`, as `gpudyno.measure` does. Flags of the command line override options."""
        if self._result:
            raise UsageError("a case measures once: make the variants an axis")
        self.throughput(items=items, bytes=bytes, flops=flops, dtype=dtype)
        if device is not None:
            self._device = open_device(device)
        (self._result,) = time_functions(
            {self._name: fn},
            self._device,
            Settings.of(options, self._overrides),
            stream=stream,
            setup=setup,
            check=check,
            on_progress=self._on_progress,
            peers=[open_device(label) for label in set(self._lanes)],
        ).results
        return self._result

    def report(self) -> Result:
        """The case's result, for figures that are read and not timed. It need not measure."""
        self._result = self._result or Result(benchmark=self._name, where=where(self.device))
        return self._result

    def skip(self, reason: str, cause: Cause | None = None) -> NoReturn:
        """End this case, and store it as skipped."""
        raise _Skip(str(reason), cause and Cause(cause))

    def _finish(self) -> Result:
        self._device.synchronize()
        if not self._result:
            raise UsageError("the benchmark called neither state.measure nor state.skip")
        if len(set(self._lanes)) < len(self._lanes) and self._device.gpu:
            self._result.notes.append(SHARED_LANES)
        add_rates(self._result, self._throughput, Gpu(name="", peak_bytes_per_second=self._limit()))
        add_roofline(self._result, self._throughput.dtype, self._gpus())
        # The benchmark may have added to it, and what cannot be stored must fail this case alone.
        return msgspec.convert(json.loads(Run(results=[self._result]).to_json()), Run).results[0]

    def _limit(self) -> int:
        if self._peak is not None:
            return round(self._peak)
        return sum(gpu.peak_bytes_per_second or 0 for gpu in self._gpus())

    def _gpus(self) -> list[Gpu]:
        devices = [open_device(label) for label in set(self._lanes)] or [self._device]
        return [device.gpu for device in devices if device.gpu]


@dataclass(frozen=True)
class Benchmark:
    """A function and its axes."""

    spec: Spec
    function: Callable[..., object]

    def run_case(
        self,
        params: Case,
        device: Device,
        overrides: Mapping[str, Any],
        on_progress: Callable[[], None] = lambda: None,
        pool: Sequence[str] = (),
    ) -> Result:
        """The case's result, whatever the function raises short of an interrupt."""
        state = State(self.spec.name, device, overrides, on_progress, pool)
        state.spans(pool if self.spec.pooled else [])
        try:
            with device.selected():
                self.function(state, **params)
            result = state._finish()
        except _Skip as skip:
            result = unmeasured(state.device, "skipped", str(skip), skip.cause)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            result = unmeasured(state.device, "failed", describe_error(error), cause_of(error))
        return self.spec.identify(result, params)


@overload
def benchmark(function: Callable[..., object], /) -> Benchmark: ...
@overload
def benchmark(
    *,
    cases: Iterable[Mapping[str, object]] | None = None,
    device: Literal["cpu", "pool"] | None = None,
    **axes: object,
) -> Callable[[Callable[..., object]], Benchmark]: ...
def benchmark(
    function: Callable[..., object] | None = None,
    /,
    *,
    cases: Iterable[Mapping[str, object]] | None = None,
    device: Literal["cpu", "pool"] | None = None,
    **axes: object,
) -> Benchmark | Callable[[Callable[..., object]], Benchmark]:
    """Make `function(state, **params)` a benchmark for `gpudyno run`. Keywords are its axes.

    `cases` lists parameters that go together. `device="cpu"` keeps it off the GPUs, and
    `device="pool"` runs it once, on the first device, with all of them in `state.devices`.
    """
    if device not in (None, "cpu", "pool"):
        raise UsageError('a benchmark\'s device can only be "cpu" or "pool": choose GPUs with -d')
    space = Space.of(axes, cases)

    def decorate(function: Callable[..., object]) -> Benchmark:
        require_plain_function(function)
        try:
            inspect.signature(function).bind("state", **space.all_axes)
        except TypeError as error:
            raise UsageError(f"{function.__name__} must take state and its axes: {error}") from None
        spec = Spec(
            function.__name__,
            space,
            cpu_only=device == "cpu",
            pooled=device == "pool",
            is_builtin=str(function.__module__).startswith("gpudyno."),
        )
        return Benchmark(spec, function)

    return decorate if function is None else decorate(function)


def unmeasured(
    device: str, status: Literal["skipped", "failed"], reason: str, cause: Cause | None = None
) -> Result:
    """A result without metrics, for `Spec.identify` to name."""
    return Result(benchmark="", where=where(device), status=status, reason=reason, cause=cause)


def describe_error(error: BaseException) -> str:
    """One line: what went wrong, and the user's line from which it came."""
    ours = isinstance(error, UsageError | MeasurementError)
    text = " ".join((str(error) if ours else f"{type(error).__name__}: {error}").split())
    frames = traceback.extract_tb(error.__traceback__)
    line = users_line([(frame.filename, frame.lineno) for frame in frames])
    return f"{text} ({line})" if line else text


def users_line(stack: Sequence[tuple[str, object]]) -> str:
    """The last line that ran in the user's file, from files and line numbers, outermost first."""
    ours = ("<", f"{_PACKAGE}/", contextlib.__file__)
    frames = [(file, line) for file, line in stack if not file.startswith(ours)]
    # The first frame is in the user's file. Later ones may be deep in a library.
    lines = [line for file, line in frames if file == frames[0][0]]
    return f"{Path(frames[0][0]).name}, line {lines[-1]}" if lines else ""
