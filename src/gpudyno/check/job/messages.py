"""The instructions that the leader of a check gives, and the reports that the ranks give back."""

import json
from enum import Enum
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from gpudyno.check.part import Scope, Task
from gpudyno.cluster.pairs import Round
from gpudyno.comm.placement import Place
from gpudyno.results.model import Run

T = TypeVar("T")


class Step(Enum):
    """The steps of a check, in their order. One with nothing to do is left out."""

    JOIN = "waiting for all ranks"
    CORES = "measuring each rank's core"
    STEP_WITH_ALL_GPUS = "measuring in a new step, whose ranks have all of their node's GPUs"
    LOAD_MPI = "loading MPI"
    BEFORE_BURN = "measuring each node before the burn"
    BURN = "burning"
    NODES = "measuring each node"
    GPUS = "measuring NCCL within each node"
    RAILS = "measuring the rails"
    READINGS = "reading the error counts again"
    STEP_OF_THE_LIVING = "measuring the links in a new step, without the lost nodes"
    LINKS = "measuring the links"
    LAST_READINGS = "reading the error counts after the links"
    END = "ending"


SCOPES: dict[Step, list[Scope]] = {  # of the parts that each step measures
    Step.CORES: [Scope.CORE],
    Step.STEP_WITH_ALL_GPUS: [scope for scope in Scope if scope is not Scope.CORE],
    Step.LOAD_MPI: [Scope.TRAFFIC, Scope.LINK],
    Step.BEFORE_BURN: [Scope.HOST, Scope.GPU],
    Step.BURN: [Scope.HOST, Scope.GPU, Scope.TRAFFIC],
    Step.NODES: [Scope.HOST, Scope.GPU, Scope.LOCAL_MPI],
    Step.GPUS: [Scope.LOCAL_NCCL],
    Step.RAILS: [Scope.RAIL],
    Step.READINGS: [Scope.HOST, Scope.GPU],
    Step.STEP_OF_THE_LIVING: [Scope.LINK],
    Step.LINKS: [Scope.LINK],
    Step.LAST_READINGS: [Scope.HOST, Scope.GPU],
}


class Instruction(Struct):
    """What to do next. Every rank that is not `lost` answers, and those in `ranks` work first."""

    step: Step = Step.JOIN
    lost: set[int] = set()
    ranks: set[int] = set()
    repeat: int = 0  # above 0, only the step's suspect results are measured again
    suspects: dict[int, list[Task]] = {}  # by the rank that measures them again
    rounds: list[Round] = []  # of pairs of ranks. Of the rails' rounds, only the first is due.
    rings: list[list[int]] = []  # of the ranks that load the network during a burn
    nodes: dict[int, str] = {}  # the names of those ranks' nodes
    gpus: dict[int, list[str]] = {}  # by rank: those to show to its workers, or to give to NCCL

    @property
    def starts_mpi(self) -> bool:
        return self.step is Step.LINKS or bool(self.rings)

    def __str__(self) -> str:
        return "measuring suspect results again" if self.repeat else self.step.value


class MpiFailure(Struct, frozen=True):
    """Why a rank's MPI work ended early. `peer` is the rank with which it was measuring."""

    kind: Literal["absent", "mismatch", "no-space", "crashed", "stuck"]
    text: str
    peer: int | None = None


class Report(Struct):
    """All that one rank has measured or met so far."""

    place: Place
    gpus: list[str]  # those that it may use
    run: Run
    reachable: list[str] = []  # the GPUs that it could use without its mask
    local_rank: int | None = None  # as the launcher counts
    refusal: str | None = None  # why -d does not fit its node
    mpi_failure: MpiFailure | None = None
    new_step: Step | None = None  # in which Slurm's new step has measured all that was left
    interrupted: bool = False


Reports = dict[int, Report]  # by rank


def first_ranks(reports: Reports, lost: set[int] | None = None) -> dict[str, int]:
    """The first living rank of each node, which does the node's measuring, in the ranks' order."""
    found: dict[str, int] = {}
    for rank in sorted(reports.keys() - (lost or set())):
        found.setdefault(reports[rank].place.host, rank)
    return found


def encode(message: Instruction | Report) -> bytes:
    return json.dumps(msgspec.to_builtins(message)).encode()  # json can escape stray bytes


def decode(data: bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(data), kind, str_keys=True)
