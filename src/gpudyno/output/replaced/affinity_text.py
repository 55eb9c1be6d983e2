"""Affinity results in the forms of cudawrapper's cuda_affinity_test. Rates are in MB/s."""

import sys
from collections.abc import Iterator
from pathlib import Path
from typing import TextIO

from gpudyno.errors import UsageError
from gpudyno.results.kinds import Kind
from gpudyno.results.model import Result, Run, Where
from gpudyno.results.text import complain, printable
from gpudyno.topology import affinity_file
from gpudyno.topology.sysfs import list_text, mask_of, parse_list


def present(run: Run, file: Path | None, stream: TextIO, verbosity: int) -> bool:
    """Put the affinity lines in the file, or else print them. False if the file failed."""
    is_stored = bool(file and _update(file, run))  # first, so that a closed pipe cannot cost it
    lines = [
        *(measurement_lines(run) if verbosity > 1 else []),
        *(score_lines(run) if verbosity else []),
        *([] if is_stored else [affinity_file.HEADER, *affinity_file.lines_of(choices(run))]),
    ]
    sys.stderr.writelines(f"{line}\n" for line in remarks(run))
    stream.writelines(f"{line}\n" for line in lines)
    return is_stored or not file


def _update(file: Path, run: Run) -> bool:
    """Store the choices in the file. The GPUs that were not measured keep their lines."""
    if not (chosen := choices(run)):
        return False
    numbers = {gpu.index if gpu.number is None else gpu.number for gpu in run.hosts[0].gpus}
    try:
        affinity_file.update(
            file, chosen, keep={n for n in numbers - chosen.keys() if n is not None}
        )
    except (OSError, UsageError) as error:
        complain(str(error))
        return False
    return True


def choices(run: Run) -> dict[int, frozenset[int]]:
    """Each GPU's CPUs, by its number in the machine."""
    chosen = (result.params for result in _of(run, Kind.NUMA_CHOICE) if result.status != "failed")
    return {int(params["gpu"]): parse_list(str(params["cpus"])) for params in chosen}


def remarks(run: Run) -> Iterator[str]:
    """Why each GPU got its CPUs, or none."""
    names = _names(run)
    for result in _of(run, Kind.NUMA_CHOICE):
        for note in [f"failed: {result.reason}"] if result.reason else result.notes:
            yield printable(f"{names[result.where]}: {note}")


def score_lines(run: Run) -> Iterator[str]:
    """A row for each GPU, and a column for each node."""
    scores = _of(run, Kind.NUMA_SCORE)
    yield "".join(f"\tnode{node}" for node in dict.fromkeys(s.params["node"] for s in scores))
    for where, name in _names(run).items():
        cells = (score.metrics.get("score") for score in scores if score.where == where)
        yield "".join([f"{name}\t", *(f"{c.value / 1e6:f}\t" if c else "-\t" for c in cells)])


def measurement_lines(run: Run) -> Iterator[str]:
    """For each GPU and node: bytes, then us and MB/s to the device, and the same back."""
    names, copies = _names(run), _of(run, Kind.HOST_LINK)
    cpus = {node.id: node.cpus for node in run.hosts[0].numa_nodes}
    for score in _of(run, Kind.NUMA_SCORE):
        node = int(score.params["node"])
        mask = f"CPUs {list_text(cpus[node])}, mask {mask_of(cpus[node]):#x}"
        yield f"{names[score.where]} from node{node} ({mask})"
        yield _row("round", "bytes", "h2d us", "h2d MB/s", "d2h us", "d2h MB/s")
        own = {
            (c.params["round"], c.params["size"], c.params["direction"]): c
            for c in copies
            if (c.where, c.params["node"]) == (score.where, node)
        }
        for round, size in dict.fromkeys(key[:2] for key in own):
            cells = (cell for way in ("h2d", "d2h") for cell in _cells(own.get((round, size, way))))
            yield _row(round, size, *cells)
        for name, value in score.metrics.items():
            yield f"{name}: {value}"
        yield ""


def _cells(copy: Result | None) -> list[str]:
    if not copy or not (rate := copy.metrics.get("bytes_per_second")):
        return ["-", "-"]
    return [f"{copy.metrics['time'].value * 1e6:.2f}", f"{rate.value / 1e6:.2f}"]


def _row(*cells: object) -> str:
    return "\t".join(f"{cell!s:>10}" for cell in cells)


def _names(run: Run) -> dict[Where, str]:
    return {
        result.where: f"gpu{result.params['gpu']}" if result.params else result.where.device
        for result in _of(run, Kind.NUMA_CHOICE)
    }


def _of(run: Run, kind: Kind) -> list[Result]:
    return [result for result in run.results if result.kind is kind]
