"""What `OtherNodes` runs on each node, and the lines in which it reports."""

import sys
from base64 import b64decode, b64encode
from collections import defaultdict
from collections.abc import Iterable, Iterator
from contextlib import suppress

import msgspec
from msgspec.structs import replace

from gpudyno.cluster.slurm import lacks_gpus
from gpudyno.energy.accumulator import Accumulator, Trace
from gpudyno.energy.counters import new_report
from gpudyno.energy.discovery import discover
from gpudyno.energy.recorder import Recorder
from gpudyno.energy.report import Report
from gpudyno.jobs.command import block_signals
from gpudyno.threads import in_background

_MARK, _END = "gpudyno-report", "."
_PIECE = 700  # srun mixes up the tasks' lines if they are longer than 1,024 bytes


def main(interval: float, *, whole_node: bool) -> None:
    block_signals()  # Slurm sends a job's signals to all its steps
    found = discover(whole_node=whole_node)
    sensors = found.counted()
    problem = None if sensors else found.why_none()
    report = new_report([Accumulator(sensor.info) for sensor in sensors], problem=problem)
    _send(report)
    if not sys.stdin.readline():
        return
    recorder = Recorder(sensors)
    reader = in_background(sys.stdin.read)
    unfinished = f"{report.node} was not metered to the end"
    while True:  # in case Slurm kills this step, as at the job's time limit
        so_far = [replace(t, by_counter=Trace(), by_power=Trace()) for t in recorder.so_far()]
        _send(replace(report, entries=so_far, gap=unfinished))
        reader.join(interval)
        if not reader.is_alive():
            break
    gap = f"Slurm gave the meter of {report.node} too few GPUs" if lacks_gpus() else found.gap
    _send(replace(report, entries=recorder.stop(), gap=gap))


def _send(report: Report) -> None:
    text = b64encode(msgspec.msgpack.encode(report)).decode()
    pieces = [text[at : at + _PIECE] for at in range(0, len(text), _PIECE)]
    print(*(f"{_MARK} {report.node} {piece}" for piece in [*pieces, _END]), sep="\n", flush=True)


def received(lines: Iterable[str]) -> Iterator[Report | str]:
    """The reports in srun's output, and its other lines."""
    pieces: dict[str, list[str]] = defaultdict(list)
    for line in lines:
        match line.split():
            case [mark, node, piece] if mark == _MARK and piece != _END:
                pieces[node].append(piece)
            case [mark, node, _] if mark == _MARK:
                with suppress(ValueError, msgspec.DecodeError):  # a warning cut into it
                    data = b64decode("".join(pieces.pop(node, [])))
                    yield msgspec.msgpack.decode(data, type=Report)
            case _:
                yield line.strip()


if __name__ == "__main__":
    main(float(sys.argv[1]), whole_node=sys.argv[2] == "all")
