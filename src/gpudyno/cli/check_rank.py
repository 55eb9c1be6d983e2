"""One rank of `gpudyno check`. It obeys the orders on the board, and gives them if it leads."""

import sys
import time
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

from gpudyno.check import job_run
from gpudyno.check.job_plan import next_order
from gpudyno.check.job_rank import Member
from gpudyno.check.job_reports import Order, Report, Step, checkers, decode, encode
from gpudyno.cli.check_call import Call
from gpudyno.cluster.board import Board
from gpudyno.cluster.mpi_launch import end_hung_ranks, mpi_launcher
from gpudyno.cluster.rank import Rank, node_name
from gpudyno.errors import UsageError
from gpudyno.results.model import Run
from gpudyno.results.text import printable
from gpudyno.runner.interrupts import until_interrupted

SECONDS_FOR_RANK_0_TO_SPEAK = 1.0

_SECONDS_IN_A_TICK = 0.1
_LOOKS_IN_A_SECOND = 1000  # of all ranks together, to spare the file server


def check_job(call: Call, rank: Rank, shared: Path, wait: float) -> int:
    """The exit status. The leader's is the job's, and the others leave with 0."""
    member = Member(rank.number, call.node)
    try:
        board = Board(shared, rank, wait, encode(member.report))
    except OSError as error:
        if rank.number:  # rank 0 says the same, or else names this node
            time.sleep(SECONDS_FOR_RANK_0_TO_SPEAK)
            return 0
        raise UsageError(
            f"the ranks cannot meet in {shared} ({error.strerror}): "
            "pass a --shared-dir that every node can write"
        ) from None
    with closing(member):
        return _Rank(call, rank, member, board, shared, wait).run()


class _Rank:
    def __init__(
        self, call: Call, rank: Rank, member: Member, board: Board, shared: Path, wait: float
    ) -> None:
        self._call, self._rank, self._member = call, rank, member
        self._board, self._shared = board, shared
        self._pause = min(rank.size / _LOOKS_IN_A_SECOND, wait / 10)
        self._order = Order()
        self._work: Iterator[Run | None] | None = None
        self._reports: dict[int, Report] = {}

    def run(self) -> int:
        is_done = False
        try:
            with until_interrupted() as interruption:
                is_done = self._serve()
        except UsageError:
            self._dismiss()
            raise
        except OSError as error:
            return self._without_the_board(error)
        if is_done:
            try:
                return self._call.conclude(self._run())
            finally:
                self._dismiss()
        if interruption.number and self._board.is_open():
            return self._leave_early(interruption.number)
        self._board.let_it_close()
        return int(bool(interruption.number) or self._board.leads)

    def _serve(self) -> bool:
        """True if this rank has led the check to its end."""
        next_look = 0.0
        while self._rank.number not in self._order.lost:
            if time.monotonic() >= next_look:
                if not self._board.attend():
                    break
                if (order := self._board.new_order()) is not None:
                    self._order = decode(order, Order)
                    self._work = self._member.obey(self._order)
                elif self._board.leads and not self._lead():
                    return True
                next_look = time.monotonic() + self._pause
            self._work_a_little()
        return False

    def _work_a_little(self) -> None:
        if not self._work:
            time.sleep(_SECONDS_IN_A_TICK)
            return
        try:
            run = next(self._work)
        except StopIteration:
            self._work, report = None, self._member.report
            self._board.report(encode(report))
            self._board.finish_order(gave_up=bool(report.trouble))
            return
        if run:
            self._board.report(encode(self._member.report))
        if run and self._board.leads:  # its child waits meanwhile, so this disturbs no sample
            self._call.log(run)
            self._call.outputs.checkpoint(self._so_far)

    def _lead(self) -> bool:
        """Give the next order if the last is done. False at the end."""
        order, call = self._order, self._call
        progress = self._board.progress(set(range(self._rank.size)) - order.lost)
        order.lost |= progress.silent
        # In MPI the rest would wait for those ranks. The next order shows who still answers.
        is_in_vain = order.step.uses_mpi and (order.lost or progress.gave_up)
        if progress.working and not is_in_vain:
            return True
        call.refuse_bad_input()  # only now, when all ranks are there to be sent away
        reports = self._read_reports()
        refusals = [reports[rank].refusal for rank in checkers(reports, order.lost).values()]
        if all(refusals):
            raise UsageError(refusals[0])
        if not (following := next_order(order, reports, call.baseline)):
            return False
        if following.step.uses_mpi:
            call.save(self._run(unfinished=following.step))
        if following.step is not Step.END:
            call.say(following.step.value)
        self._board.give_order(encode(following))
        return True

    def _leave_early(self, signal: int) -> int:
        """If others carry on, they name this rank. Otherwise one rank saves what all have."""
        self._member.report.interrupted = True
        with suppress(OSError):
            self._board.report(encode(self._member.report))
        if not self._board.is_last_to_leave():
            self._board.let_it_close()
            return 128 + signal
        try:
            reports = self._read_reports()
            interrupted = {rank for rank, report in reports.items() if report.interrupted}
            self._order.lost |= set(range(self._rank.size)) - interrupted
            return self._call.conclude(self._run(unfinished=self._order.step), signal)
        finally:
            self._board.close()

    def _without_the_board(self, error: OSError) -> int:
        if not self._board.is_open():  # it was closed at that very moment
            self._board.let_it_close()
            return int(self._board.leads)
        text = f"gpudyno: {node_name()} cannot use {self._shared}: {error.strerror}"
        print(printable(text), file=sys.stderr)
        if self._board.leads:
            with suppress(OSError):
                self._read_reports()
            self._reports[self._rank.number] = self._member.report
            self._call.conclude(self._run(unfinished=self._order.step))
            self._dismiss()
        return 1

    def _dismiss(self) -> None:
        self._board.close()
        if self._order.lost:
            end_hung_ranks(mpi_launcher())

    def _read_reports(self) -> dict[int, Report]:
        self._reports = {n: decode(data, Report) for n, data in self._board.reports().items()}
        return self._reports

    def _so_far(self) -> Run:
        self._read_reports()
        return self._run(unfinished=self._order.step)

    def _run(self, *, unfinished: Step | None = None) -> Run:
        reports = self._reports
        gaps = job_run.gaps(reports, self._order, self._rank, self._shared)
        gaps += job_run.unseen_gpus(reports, self._call.node.devices)
        if unfinished:
            nodes, interrupted = checkers(reports, set()), self._member.report.interrupted
            gaps += job_run.unfinished(unfinished, nodes, interrupted=interrupted)
        return self._call.judged(job_run.measured(reports), gaps)
