"""One rank of a sweep that all ranks of a launch go through together.

Each rank supervises a child, which does all the measuring and all talk with other ranks' children.
Rank 0 also logs and writes. The parents never touch MPI, so they can end a job whose children are
dead or stuck.
"""

import os
import sys
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Protocol

from gpudyno import clock
from gpudyno.api.record import new_run
from gpudyno.cluster.mpi_launch import end_hung_ranks, mpi_launcher
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.comm.connect import remove_folder
from gpudyno.comm.group import Group, GroupLostError, name_ranks
from gpudyno.errors import Cause, UsageError, cause_of
from gpudyno.orphans import ending_descendants
from gpudyno.results.merge import merge
from gpudyno.results.model import Result, Run
from gpudyno.results.text import printable
from gpudyno.runner.failures import Failure, Kind, Reports
from gpudyno.runner.interrupts import interrupted, until_interrupted
from gpudyno.runner.messages import Doing, Joined, Leaving, Measured, Planned, Refused, Silence
from gpudyno.runner.process import Child, ChildError, Parent
from gpudyno.runner.progress import Progress, sink_for
from gpudyno.runner.request import Request
from gpudyno.runner.sink import Sink

_SPARE_SECONDS = 5.0  # so that a stuck rank speaks before those that wait for it
_SECONDS_TO_MEET_AND_REFUSE = 15.0
_SECONDS_OF_A_STALL = 2.0  # saving any sooner could disturb a long sample
_SECONDS_BEFORE_A_WORD_OF_WAITING = 5.0
_SECONDS_FOR_A_SIGNAL = 0.05  # one that is sent to the whole job may reach the child first
_SECONDS_FOR_RANK_0_TO_END_THE_JOB = 1.0  # with its own status, and not that of a kill
_KINDS = {Cause.CRASHED: Kind.DEATH, Cause.HUNG: Kind.HANG}


class Program(Protocol):
    """What the ranks run. Each rank's child calls these methods, in this order."""

    needs_fresh_process: bool

    def load(self) -> None:
        """Import the users' files. This and `plan` raise UsageError for bad input."""

    def connect(self, parent: Parent, timeout: float) -> Group:
        """Meet the other ranks. It is called after a refusal too, so that all refuse together."""

    def plan(self, group: Group, pulse: Callable[[], None]) -> Planned:
        """Agree on the cases."""

    def run(self) -> Iterator[Measured]:
        """Measure each planned case. Only rank 0's results count, and an error ends the job."""

    def close(self) -> None:
        """End the library through which the ranks talk."""


@ending_descendants()
def run_rank(program: Program, request: Request, new_sink: Callable[[], Sink] | None = None) -> int:
    """Take part in the sweep, and give the exit status. Rank 0's is that of the whole sweep."""
    return _Supervisor(program, request, new_sink or partial(sink_for, request)).run()


@ending_descendants()
def in_child(function: Callable[[], str], sources: Sequence[str], hang_timeout: float) -> str:
    """Call a function that imports these sources, which may hang or crash."""
    child = Child(lambda parent: parent.tell(function()), hang_timeout)
    try:
        return str(child.next_message())
    except ChildError as error:
        raise UsageError(f"cannot import {', '.join(sources)}: {error}") from None
    finally:
        child.kill()


def _work(program: Program, request: Request, parent: Parent) -> None:
    parent.tell(Doing("importing the benchmarks"))
    timeout = request.hang_timeout + _SPARE_SECONDS
    refusal = _refusal_of(program.load)
    try:
        parent.tell(Doing("meeting the other ranks"))
        group = program.connect(parent, _SECONDS_TO_MEET_AND_REFUSE if refusal else timeout)
        group.timeout = timeout
        group.on_leaving = lambda departure: parent.tell(Leaving(departure.reason))
        _join(group, parent)
        if group.rank == 0:
            refusal = refusal or _refusal_of(partial(sink_for, request))
        refusal = _agreed(group, refusal) or _refusal_of(partial(_plan, program, group, parent))
        if not (refusal := _agreed(group, refusal)):
            for measured in program.run():
                parent.tell(measured if group.rank == 0 else Measured(Run()))
    except GroupLostError as error:
        if refusal:
            raise UsageError(refusal) from None
        if error.departure:  # this rank left the case, and the others are stuck in it
            raise ChildError(error.departure.reason, error.departure.cause) from None
        raise ChildError(str(error), Cause.NOT_RUN) from None
    parent.tell(Refused(refusal) if refusal else Doing("ending"))
    group.close()
    program.close()


def _join(group: Group, parent: Parent) -> None:
    """The group knows the ranks even under a launcher that we do not know."""
    launch = group.exchange("launch", os.urandom(6).hex(), str)[0]
    parent.tell(Joined(Rank(group.rank, group.size, launch)))


def _plan(program: Program, group: Group, parent: Parent) -> None:
    planned = program.plan(group, parent.pulse)
    if group.rank == 0:
        parent.tell(planned)


def _refusal_of(step: Callable[[], object]) -> str:
    try:
        step()
    except UsageError as error:
        return str(error)
    return ""


def _agreed(group: Group, refusal: str) -> str:
    """The first of all ranks' refusals, with the name of those who make it unless rank 0 does."""
    refusals = group.exchange("refusal", refusal, str)
    first = next(filter(None, refusals), "")
    ranks = [rank for rank, theirs in enumerate(refusals) if theirs == first]
    return first if ranks[0] == 0 else f"{group.name(ranks)}: {first}"


class _Supervisor:
    def __init__(self, program: Program, request: Request, new_sink: Callable[[], Sink]) -> None:
        self._new_sink, self._shared = new_sink, request.shared
        self._reports = Reports(Rank.current(), self._shared)
        work, fresh = partial(_work, program, request), program.needs_fresh_process
        self._child = Child(work, request.hang_timeout, fresh=fresh)
        self._progress: Progress | None = None  # which only rank 0 has
        self._cases: list[Result] = []
        self._refusal = ""
        self._leaving: Leaving | None = None
        self._until_word: clock.Countdown | None = None

    @property
    def _is_first(self) -> bool:
        return self._reports.rank.number == 0

    def run(self) -> int:
        is_done = False
        try:
            with until_interrupted() as interruption:
                is_done = self._watch()
                while not is_done and self._is_first and not self._reports.are_gathered():
                    clock.sleep(0.02)
            if self._is_first and not is_done:
                remove_folder(self._shared)
            # After a signal too, which a launcher may have sent because of another rank's failure.
            if not is_done and self._reports.take():
                return self._end_job()
            if self._reports.known:
                clock.sleep(_SECONDS_FOR_RANK_0_TO_END_THE_JOB)
                return self._reports.summary().status
        finally:
            self._child.kill()
        return self._finish(interruption.number)

    def _finish(self, signal: int) -> int:
        if self._refusal:
            raise UsageError(self._refusal)
        if self._progress:
            return self._progress.finish(self._progress.so_far(), signal)
        if not signal:
            return 0
        return interrupted(signal) if self._is_first else 1  # srun exits with the highest status

    def _watch(self) -> bool:
        """True if the child got to its end, and False after a failure of any rank."""
        try:
            for message in self._child.messages():
                if not isinstance(message, Silence):
                    self._hear(message)
                elif self._must_stop(message.seconds):
                    return False
        except (ChildError, UsageError) as error:
            clock.sleep(_SECONDS_FOR_A_SIGNAL)
            self._reports.report(_failure_of(error, self._child.doing))
            return False
        if self._progress:
            self._progress.checkpoint(now=True)
        self._child.close()
        return True

    def _hear(self, message: object) -> None:
        self._leaving = self._until_word = None
        match message:
            case Joined(rank):
                self._reports = Reports(rank, self._shared)
            case Refused(reason):
                self._refusal = reason
            case Planned(header, cases):
                header = merge([new_run([]), header])
                self._progress, self._cases = Progress(self._new_sink(), header, len(cases)), cases
            case Measured() if self._progress:
                self._progress.add(message)
            case Leaving():
                self._leaving = message
                self._until_word = clock.Countdown(_SECONDS_BEFORE_A_WORD_OF_WAITING)

    def _must_stop(self, silence: float) -> bool:
        if self._progress and silence > _SECONDS_OF_A_STALL:
            self._progress.checkpoint(now=True)
        if self._leaving and self._reports.exist():  # the others may only be waiting for this rank
            self._reports.report(Failure(Kind.ERROR, self._leaving.reason, Cause.ERROR))
            return True
        if self._leaving and self._until_word and self._until_word.is_over():
            who, self._until_word = name_ranks([self._reports.rank.number], [node_name()]), None
            _say(f"{who} waits for the other ranks to leave this case: {self._leaving.reason}")
        return self._is_first and self._reports.are_gathered()

    def _end_job(self) -> int:
        failure, progress = self._reports.summary(), self._progress
        left = self._cases[progress.done :] if progress else []
        during = f"{left[0].title()} failed, and no more cases can run: " if left else ""
        _say(during + failure.text)
        if progress:
            run = progress.so_far()
            run.results += _unmeasured(left, failure)
            run.notes += [] if left else [f"Failed: {failure.text}"]
            progress.finish(run)
        self._reports.close()
        end_hung_ranks(mpi_launcher(), failure.status)
        return failure.status


def _failure_of(error: ChildError | UsageError, doing: Doing | None) -> Failure:
    cause = cause_of(error)
    if isinstance(error, UsageError):
        return Failure(Kind.USAGE, str(error), cause)
    if cause is Cause.NOT_RUN:
        return Failure(Kind.NO_ANSWER, str(error), Cause.HUNG)
    text = f"while {doing.what}: {error}" if doing else str(error)
    if doing and doing.hint:
        return Failure(Kind.USAGE, f"{text}. Most likely {doing.hint}", cause)
    return Failure(_KINDS.get(cause, Kind.ERROR), text, cause)


def _unmeasured(cases: list[Result], failure: Failure) -> list[Result]:
    """The case in which the job ended, and those after it."""
    for case in cases:
        case.status, case.cause = "skipped", Cause.NOT_RUN
        case.reason = "not run, since the job ended in an earlier case"
    for case in cases[:1]:
        case.status, case.cause, case.reason = "failed", failure.cause, failure.text
    return cases


def _say(text: str) -> None:
    print(printable(f"gpudyno: {text}"), file=sys.stderr)
