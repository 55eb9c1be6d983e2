"""One rank of `gpudyno mpi`: it watches its worker, and on rank 0 keeps the results."""

import json
import sys
import time
from functools import partial
from pathlib import Path

import msgspec
from msgspec.structs import replace

from gpudyno.cli import mpi_worker as worker
from gpudyno.cli.mpi_job import Job
from gpudyno.cluster.mpi_launch import end_job, mpi_launcher
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.orphans import ending_descendants
from gpudyno.output.terminal import log_line
from gpudyno.results.model import Result, Run
from gpudyno.results.text import printable
from gpudyno.runner.interrupts import until_interrupted
from gpudyno.runner.messages import Silence
from gpudyno.runner.notice import Notice
from gpudyno.runner.process import Child, ChildError
from gpudyno.runner.sink import Outputs

RUN_FILE = "run.json"
_SECONDS_FOR_ECHOES = 0.2  # ranks that fail alike must still find the notice, and keep quiet
_SECONDS_OF_A_STALL = 2.0  # saving any sooner could disturb a long sample
_FREE_SECONDS_FOR_SAVING, _SHARE_FOR_SAVING = 2.0, 0.05


@ending_descendants()
def run_rank(job: Job) -> int:
    """The exit status."""
    return _Supervisor(job).run()


class _Keeper:
    """Rank 0's results. The files are kept current, as a launcher may kill without warning."""

    def __init__(self, job: Job, header: Run) -> None:
        self._job, self._header = job, replace(header, command=job.command)
        self._files = [Outputs(job.files, job.inputs, table=False)]
        if job.folder:
            self._files.append(Outputs({"json": f"{job.folder}/{RUN_FILE}"}, [], table=False))
        self._writable = self._files
        self._results: list[Result] = []
        self._done = self._total = self._saved = 0
        self._began, self._spent_saving = time.monotonic(), 0.0
        self._said: set[str] = set()

    def add(self, measured: worker.Measured) -> None:
        self._results += measured.results
        self._done, self._total = measured.done, measured.total
        elapsed = time.monotonic() - self._began
        if not self._job.quiet or measured.results[0].status == "failed":
            self._log(measured)
        if self._spent_saving < _FREE_SECONDS_FOR_SAVING + _SHARE_FOR_SAVING * elapsed:
            self.save()

    def save(self) -> None:
        """After a file has failed, only `finish` tries it again."""
        began = time.monotonic()
        if self._saved < len(self._results):
            self._writable = [files for files in self._writable if files.write(self._run())]
            self._saved = len(self._results)
        self._spent_saving += time.monotonic() - began

    def finish(self, failure: str | None = None, case: Result | None = None) -> bool:
        """False if a case failed, or an output could not be written."""
        if failure and case:
            self._results.append(replace(case, status="failed", reason=failure))
        elif failure:
            self._header.notes.append(f"Failed: {failure}")
        written = bool(self._results) and min(files.write(self._run()) for files in self._files)
        if self._results and not self._job.folder:
            written &= Outputs(self._job.streams, []).write(self._run())
        return written and all(r.status in ("ok", "skipped") for r in self._results)

    def _run(self) -> Run:
        unfinished = [f"Interrupted after {self._done} of {self._total} cases."]
        notes = self._header.notes + unfinished * (self._done < self._total)
        return replace(self._header, notes=notes, results=self._results)

    def _log(self, measured: worker.Measured) -> None:
        seconds_left = measured.seconds_left
        left = f"{seconds_left / 60:.0f} min" if seconds_left > 100 else f"{seconds_left:.0f} s"
        for result in measured.results:
            notes = [f"    {printable(note)}" for note in result.notes if note not in self._said]
            line = f"[{self._done}/{self._total}, about {left} left] {log_line(result)}"
            print(line, *notes, sep="\n", file=sys.stderr)
            self._said.update(result.notes)


class _Supervisor:
    def __init__(self, job: Job) -> None:
        self._job, self._launcher, rank = job, mpi_launcher(), Rank.current()
        self._rank, self._notice = rank.number, self._notice_for(rank.launch)
        self._keeper: _Keeper | None = None
        self._case: Result | None = None
        self._starting: worker.Starting | None = None
        self._status: int | None = None  # set when the worker has got to its end

    def run(self) -> int:
        child = Child(partial(worker.work, self._job), self._job.hang_timeout)
        failure = None
        try:
            with until_interrupted() as interruption:
                failure = self._watch(child)
            if interruption.number and self._keeper:  # perhaps for another rank's failure
                failure = self._notice.read()
            if self._keeper:
                self._keeper.finish(failure, self._case)
                time.sleep(_SECONDS_FOR_ECHOES * bool(failure))
            elif self._rank and failure:
                self._notice.wait_for_rank_0()
        finally:
            if failure:
                self._notice.remove()
                end_job(self._launcher)
            child.kill()
        if failure:
            return 2 if self._starting and self._starting.cause else 1
        return 128 + interruption.number if self._status is None else self._status

    def _notice_for(self, key: str | None) -> Notice:
        return Notice(Path(self._job.folder or "", f".gpudyno-mpi-{key}").absolute())

    def _watch(self, child: Child) -> str | None:
        """The job's first failure, if there is one."""
        try:
            for message in child.messages():
                if isinstance(message, worker.Failed):
                    raise ChildError(message.message)
                if not isinstance(message, Silence):
                    self._hear(message)
                elif self._keeper and (failure := self._notice.read()):
                    return failure
                elif self._keeper and message.seconds > _SECONDS_OF_A_STALL:
                    self._keeper.save()
            if self._status is None:
                raise ChildError("exited early")
        except ChildError as error:
            return self._announce(str(error))
        return None

    def _hear(self, message: object) -> None:
        match message:
            case worker.Starting():
                self._starting = message
            case worker.Joined(rank, key):
                self._rank, self._notice, self._starting = rank, self._notice_for(key), None
            case worker.Ready(header) if self._rank == 0:
                self._keeper = _Keeper(self._job, header)
            case worker.Began(case):
                self._case = case
            case worker.Measured() if self._keeper:
                self._case = None
                self._keeper.add(message)
            case worker.Finished():
                self._status = int(bool(self._keeper and not self._keeper.finish()))
                self._keeper = self._case = None
            case worker.Refused(text):
                if text:
                    print(f"gpudyno: {printable(text)}", file=sys.stderr)
                else:
                    time.sleep(1)  # or our exit could end the rank that says why
                self._status, self._starting, self._keeper = 2, None, None

    def _announce(self, what: str) -> str:
        """Only the first rank to fail speaks. The others' failures follow from it."""
        during = f" in {self._case.title()}" if self._case else ""
        text = f"rank {self._rank} on {node_name()} failed{during}: {what}"
        if self._starting:
            hint = f". Most likely {self._starting.cause}" if self._starting.cause else ""
            text = f"MPI did not start on {node_name()}: {what}{hint}"
        if self._notice.post(text):
            print(f"gpudyno: {printable(text)}", file=sys.stderr)
        return self._notice.read() or text


if __name__ == "__main__":
    sys.exit(run_rank(msgspec.convert(json.loads(sys.argv[1]), Job)))
