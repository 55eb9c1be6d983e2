"""The child's side of a rank: it takes a program through its steps, together with the others."""

import os
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from typing import Protocol

from gpudyno.cluster.rank import Rank
from gpudyno.comm.group import Group, GroupLostError
from gpudyno.errors import Cause, UsageError
from gpudyno.results.model import Run
from gpudyno.runner.messages import Doing, Joined, Leaving, Measured, Planned, Refused
from gpudyno.runner.process import ChildError, Parent
from gpudyno.runner.progress import sink_for
from gpudyno.runner.request import Request

_SPARE_SECONDS = 5.0  # so that a stuck rank speaks before those that wait for it
_SECONDS_TO_MEET_AND_REFUSE = 15.0

CONNECTING = Doing("connecting to the other ranks")


class Program(Protocol):
    """What the ranks run. Each rank's child calls these methods, in this order."""

    needs_fresh_process: bool

    def load(self) -> None:
        """Import the users' files. This and `plan` raise UsageError for bad input."""

    def connect(self, parent: Parent, timeout: float, shared: Path | None) -> Group:
        """Meet the other ranks. It is called after a refusal too, so that all refuse together."""

    def plan(self, group: Group, pulse: Callable[[], None]) -> Planned:
        """Agree on the cases."""

    def run(self) -> Iterator[Measured]:
        """Measure each planned case. Only rank 0's results count, and an error ends the job."""

    def close(self) -> None:
        """End the library through which the ranks talk."""


def work(program: Program, request: Request, parent: Parent) -> None:
    """It raises a ChildError of cause NOT_RUN if another rank gives no answer."""
    parent.tell(Doing("importing the benchmarks"))
    timeout = request.hang_timeout + _SPARE_SECONDS
    refusal = _refusal_of(program.load)
    try:
        parent.tell(CONNECTING)
        to_meet = _SECONDS_TO_MEET_AND_REFUSE if refusal else timeout
        group = program.connect(parent, to_meet, request.shared)
        group.timeout = timeout
        group.on_leaving = lambda departure: parent.tell(Leaving(departure.reason, departure.cause))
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
            text = f"{error.departure.reason}, after which the other ranks gave no answer"
            raise ChildError(text, error.departure.cause) from None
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
