"""The process that imports the users' files and runs their cases, so that a crash ends only it."""

import ast
import ctypes
import gc
import signal
import sys
import time
from contextlib import ExitStack
from importlib.machinery import SourceFileLoader
from importlib.util import module_from_spec, spec_from_loader
from multiprocessing.connection import Connection
from pathlib import Path
from typing import Any

from gpudyno.api.benchmark import Benchmark, describe_error, unmeasured
from gpudyno.api.record import new_run
from gpudyno.api.worker import Message
from gpudyno.devices.protocol import Device
from gpudyno.devices.select import open_device
from gpudyno.engine.axes import Case
from gpudyno.errors import MeasurementError, UsageError

_PR_SET_PDEATHSIG = 1
_SECONDS_BETWEEN_SIGNS_OF_LIFE = 0.1


def serve(parent: Connection) -> None:
    """Load the files, then run each case that the parent sends."""
    files, label, overrides = parent.recv()
    with ExitStack() as stack:
        try:
            # Before the import, so that what a file allocates at the top lands on this GPU.
            if label.startswith("gpu:"):
                stack.enter_context(open_device(label).selected())
            benchmarks = _load(files)
        except (UsageError, MeasurementError) as error:
            parent.send((Message.REFUSED, str(error)))
            return
        parent.send((Message.READY, [benchmark.spec for benchmark in benchmarks.values()]))
        while request := parent.recv():
            name, params, label = request
            parent.send(_run(benchmarks[name], params, label, overrides, _Pulse(parent)))


class _Pulse:
    """Tells the parent that samples are still coming."""

    def __init__(self, parent: Connection) -> None:
        self._parent = parent
        self._last = 0.0

    def __call__(self) -> None:
        if (now := time.monotonic()) - self._last > _SECONDS_BETWEEN_SIGNS_OF_LIFE:
            self._last = now
            self._parent.send((Message.ALIVE, None))


def _run(
    benchmark: Benchmark, params: Case, label: str, overrides: dict[str, Any], pulse: _Pulse
) -> tuple[Message, object]:
    device = open_device(label)
    result = benchmark.run_case(params, device, overrides, pulse)
    message = Message.DONE
    if result.status != "ok":
        gc.collect()  # a traceback's cycles would hold the case's GPU memory
        if ruin := _ruin(device):
            message = Message.DONE_AND_RUINED
            if result.status == "skipped":
                result = benchmark.spec.identify(unmeasured(device.label, "failed", ruin), params)
    return message, new_run([result], device)


def _ruin(device: Device) -> str | None:
    """The error that has made the device useless to this process, if any."""
    try:
        device.synchronize()
    except MeasurementError as error:
        return str(error)
    return None


def _load(files: list[Path]) -> dict[str, Benchmark]:
    benchmarks: dict[str, Benchmark] = {}
    for path in files:
        found = [value for value in _import(path).values() if type(value) is Benchmark]
        if not found:
            raise UsageError(f"{path} has no @gpudyno.benchmark function at its top level")
        # Python lets a second `def` replace the first, which would drop a benchmark unseen.
        defined = [getattr(node, "name", None) for node in ast.parse(path.read_bytes()).body]
        for benchmark in found:
            name = benchmark.spec.name
            if benchmarks.setdefault(name, benchmark) is not benchmark or defined.count(name) > 1:
                raise UsageError(f"{path}: a second benchmark is named {name}")
    return benchmarks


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
    # Even a parent that is killed outright must not leave us holding the GPU.
    ctypes.CDLL(None).prctl(_PR_SET_PDEATHSIG, signal.SIGKILL)
    connection = Connection(int(sys.argv[1]))
    try:
        serve(connection)
    except KeyboardInterrupt:
        connection.send((Message.INTERRUPTED, None))
