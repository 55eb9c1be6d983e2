"""The process that imports the users' files and runs their cases, so that a crash ends only it."""

import ast
import gc
import os
import sys
from contextlib import ExitStack, suppress
from dataclasses import replace
from importlib import import_module
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gpudyno import clock
from gpudyno.api.benchmark import Benchmark, describe_error, unmeasured
from gpudyno.api.record import new_run
from gpudyno.devices.protocol import Device
from gpudyno.devices.select import device_label, open_device
from gpudyno.engine.axes import Case
from gpudyno.errors import MeasurementError, UsageError
from gpudyno.orphans import die_with
from gpudyno.runner.worker import Message

_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.1


def serve(parent: Connection) -> None:
    """Load the files, then run each case that the parent sends."""
    sources, label, overrides = parent.recv()
    with ExitStack() as stack:
        try:
            # Before the import, so that what a file allocates at the top lands on this GPU.
            if label.startswith("gpu:"):
                stack.enter_context(open_device(label).selected())
            benchmarks = _load(sources)
        except (UsageError, MeasurementError) as error:
            parent.send((Message.REFUSED, str(error)))
            return
        parent.send((Message.READY, [benchmark.spec for benchmark in benchmarks.values()]))
        while request := parent.recv():
            name, params, label, pool = request
            parent.send(_run(benchmarks[name], params, label, pool, overrides, _Pulse(parent)))


class _Pulse:
    """Tells the parent that samples are still coming."""

    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._last = 0.0

    def __call__(self) -> None:
        if (now := clock.now()) - self._last > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            self._last = now
            self._parent.send((Message.ALIVE, None))


def _run(
    benchmark: Benchmark,
    params: Case,
    label: str,
    pool: list[str],
    overrides: dict[str, Any],
    pulse: _Pulse,
) -> tuple[Message, object]:
    device = open_device(label)
    result = benchmark.run_case(params, device, overrides, pulse, pool)
    devices = [device]
    if benchmark.spec.pooled:
        devices += [open_device(other) for other in dict.fromkeys(pool) if other != device.label]
    message = Message.DONE
    if result.status != "ok":
        gc.collect()  # a traceback's cycles would hold the case's GPU memory
        if ruin := _ruin(devices):
            message = Message.DONE_AND_RUINED
            if result.status == "skipped":
                result = benchmark.spec.identify(unmeasured(device.label, "failed", ruin), params)
    return message, new_run([result], *devices)


def _ruin(devices: list[Device]) -> str | None:
    """The error that has made a device useless to this process, if any."""
    try:
        for device in devices:
            device.synchronize()
    except MeasurementError as error:
        return str(error)
    return None


def _load(sources: list[Path | str]) -> dict[str, Benchmark]:
    benchmarks: dict[str, Benchmark] = {}
    for source in sources:
        names = _import(source) if isinstance(source, Path) else vars(import_module(source))
        path = source if isinstance(source, Path) else Path(str(names["__file__"]))
        found = [value for value in names.values() if type(value) is Benchmark]
        if not found:
            raise UsageError(f"{path} has no @gpudyno.benchmark function at its top level")
        # Python lets a second `def` replace the first, which would drop a benchmark unseen.
        defined = [getattr(node, "name", None) for node in ast.parse(path.read_bytes()).body]
        prefix = f"{suite}." if isinstance(suite := names.get("GPUDYNO_SUITE"), str) else ""
        for benchmark in found:
            name = benchmark.spec.name
            known = benchmarks.setdefault(prefix + name, benchmark)
            if known is not benchmark or defined.count(name) > 1:
                raise UsageError(f"{path}: a second benchmark is named {name}")
    return {name: replace(b, spec=replace(b.spec, name=name)) for name, b in benchmarks.items()}


def _import(path: Path) -> dict[str, object]:
    """The file's top-level names. It can import its neighbours, as a script can."""
    path = path.resolve()
    taken = sys.modules.get(path.stem)
    if taken and getattr(taken, "__file__", None) == str(path):
        return vars(taken)
    name = f"{path.stem}_{len(sys.modules)}" if taken else path.stem
    loader = SourceFileLoader(name, str(path))
    spec = spec_from_loader(name, loader)
    assert spec
    module = sys.modules[name] = module_from_spec(spec)
    sys.path.insert(0, str(path.parent))
    sys.argv = [str(path)]
    try:
        loader.exec_module(module)
    except (Exception, SystemExit) as error:
        raise UsageError(f"cannot import {path}: {describe_error(error)}") from None
    return vars(module)


if __name__ == "__main__":
    is_wrapped = os.getsid(0) != os.getpid()  # a site's `python` may be a script that forks
    die_with(os.getppid() if is_wrapped else int(sys.argv[1]))  # or we could keep the GPU
    connection = Connection(int(sys.argv[2]))
    with suppress(Exception):  # the load reports it, if the parent gets that far
        for module in sys.argv[3:]:
            import_module(module)
            device_label()
    try:
        serve(connection)
    except (EOFError, ConnectionError):
        pass  # the parent has refused its own input
    except KeyboardInterrupt:
        connection.send((Message.INTERRUPTED, None))
