"""What the ranks of a check and their leader tell each other."""

import json
from enum import Enum
from typing import Literal, TypeVar

import msgspec
from msgspec import Struct

from gpudyno.check.pairs import Round
from gpudyno.comm.placement import Place
from gpudyno.results.model import Result, Run

T = TypeVar("T")

# A repeat that clears some suspects raises the yardstick, and so may make new ones.
TURNS_OF_REPEATS = 2


class Step(Enum):
    """In their order. One with nothing to do is left out."""

    JOIN = "waiting for all ranks"
    CORES = "measuring each rank's core"
    CORES_AGAIN = "measuring suspect cores again"
    NODES = "measuring each node"
    NODES_AGAIN = "measuring suspect parts again"
    LOAD_MPI = "loading MPI"
    LINKS = "measuring the links"
    LINKS_AGAIN = "measuring suspect links again"
    END = "ending"

    @property
    def repeats(self) -> bool:
        return self in (Step.CORES_AGAIN, Step.NODES_AGAIN, Step.LINKS_AGAIN)

    @property
    def uses_mpi(self) -> bool:
        return self in (Step.LINKS, Step.LINKS_AGAIN)


class Order(Struct):
    """Every rank that is not `lost` answers it, and those in `ranks` do the work first."""

    step: Step = Step.JOIN
    lost: set[int] = set()
    turn: int = 1  # of this step
    ranks: set[int] = set()
    suspects: dict[str, list[Result]] = {}  # by node
    rounds: list[Round] = []  # of ranks
    nodes: dict[int, str] = {}  # of the ranks in those


class Trouble(Struct, frozen=True):
    """Why a rank's MPI work ended early. `peer` is the rank with which it was measuring."""

    kind: Literal["absent", "mismatch", "crashed", "stuck"]
    text: str
    peer: int | None = None


class Report(Struct):
    """All that one rank has to say so far. Nothing in it is judged."""

    place: Place
    gpus: list[str]  # those that it may use
    first: Run
    again: Run
    local_rank: int | None = None  # as the launcher counts
    refusal: str | None = None
    trouble: Trouble | None = None
    interrupted: bool = False

    @property
    def node(self) -> str:
        return self.place.host


def checkers(reports: dict[int, Report], lost: set[int]) -> dict[str, int]:
    """The first rank of each node, which does the node's measuring. In the ranks' order."""
    found: dict[str, int] = {}
    for rank in sorted(reports.keys() - lost):
        found.setdefault(reports[rank].node, rank)
    return found


def encode(message: Order | Report) -> bytes:
    return json.dumps(msgspec.to_builtins(message)).encode()  # json can escape stray bytes


def decode(data: bytes, kind: type[T]) -> T:
    return msgspec.convert(json.loads(data), kind, str_keys=True)
