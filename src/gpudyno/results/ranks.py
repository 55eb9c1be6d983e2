"""What a reader must know of a group's ranks, in words that stay few at a thousand ranks."""

from collections import defaultdict
from typing import TYPE_CHECKING

from gpudyno.results.metrics import METRICS
from gpudyno.results.text import abridged, quantity

if TYPE_CHECKING:
    from gpudyno.results.model import Result

_MOST_REMARKS = 3


def slowest_rank(group: "Result") -> int | None:
    """The rank whose own median time is the longest, if any has a time."""
    times = _times(group)
    return max(times, key=times.__getitem__, default=None)


def slowest_text(group: "Result") -> str:
    """The slowest rank and where it ran, as `2 (n1 gpu:2)`."""
    if (rank := slowest_rank(group)) is None:
        return ""
    own = group.ranks[rank]
    in_job = own.settings.get("rank", rank)  # which differs in a subgroup
    return f"{in_job} ({own.where.host} {own.where.device})"


def spread_text(group: "Result") -> str:
    """The fastest and the slowest rank's own times, as `1.000 ms to 1.300 ms`."""
    if not (times := _times(group).values()):
        return ""
    return f"{quantity(min(times), 's')} to {quantity(max(times), 's')}"


def rank_remarks(group: "Result") -> list[str]:
    """The first few notes that only some ranks have, and a word on metrics that only ranks have."""
    ranks_by_note: dict[str, list[str]] = defaultdict(list)
    for rank, own in enumerate(group.ranks):
        for note in dict.fromkeys(own.notes):
            if note not in group.notes:
                ranks_by_note[note].append(str(rank))
    remarks = [
        f"{'Ranks' if len(ranks) > 1 else 'Rank'} {abridged(ranks, ', ')}: {note}"
        for note, ranks in list(ranks_by_note.items())[:_MOST_REMARKS]
    ]
    if rest := len(ranks_by_note) - len(remarks):
        remarks.append(f"The ranks have {rest:,} more notes, which CSV and JSON hold.")
    if names := _only_of_ranks(group):
        remarks.append(
            f"The ranks differ in {abridged(names, ', ')}: CSV and JSON hold each one's."
        )
    return remarks


def _times(group: "Result") -> dict[int, float]:
    times = (own.metrics.get("time") for own in group.ranks)
    return {rank: time.value for rank, time in enumerate(times) if time}


def _only_of_ranks(group: "Result") -> list[str]:
    """The metrics that a benchmark added, with other values on other ranks."""
    names = dict.fromkeys(name for own in group.ranks for name in own.metrics)
    of_timing = METRICS if group.sampling else {}
    return [name for name in names if name not in group.metrics and name not in of_timing]
