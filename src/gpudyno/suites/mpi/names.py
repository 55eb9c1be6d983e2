"""The names that MadMPI's, OSU's and Intel's suites give to our benchmarks."""

import re
from collections.abc import Collection
from difflib import get_close_matches

from gpudyno.suites.mpi.families.collectives import COLL, COLLOVERLAP

_PREFIX = re.compile(r"^(mpi\.)?(mpi_bench_|osu_)?")
# These are ours under another name, so they are accepted.
_SYNONYMS = {
    "latency": "sendrecv",
    "PingPong": "sendrecv",
    **{kind.name.removeprefix("coll_"): kind.name for kind in [*COLL, *COLLOVERLAP]},
}
# These differ from ours in their calls or their pairs, so ours is only suggested.
_RELATIVES = {
    "multi_lat": "sendrecv",
    "latency_mt": "thread_NtoN",
    "pingping": "bidir",
    "uniband": "bw",
    "biband": "bibw",
    "broadcast": "coll_bcast",
    "put_latency": "rma_put_passive",
    "get_latency": "rma_get_passive",
    "acc_latency": "rma_accumulate_passive",
    "get_acc_latency": "rma_get_accumulate_passive",
}


def own_name(name: str) -> str:
    """Our name for a benchmark, which may be given as another suite spells it."""
    bare = _PREFIX.sub("", name)
    return _SYNONYMS.get(bare, bare)


def nearest_name(name: str, known: Collection[str]) -> str | None:
    """The one of the known names that was most likely meant, if any."""
    spellings = _SYNONYMS | _RELATIVES | {own: own for own in known}
    meanings = {spelling.lower(): own for spelling, own in spellings.items() if own in known}
    bare = _PREFIX.sub("", name.lower()).removeprefix("mpi_")
    matches = get_close_matches(bare, meanings, n=1, cutoff=0.7)
    return meanings[matches[0]] if matches else None
