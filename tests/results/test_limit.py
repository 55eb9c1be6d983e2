"""Runs with more kernels and launches than a file can hold."""

import pytest
from msgspec.structs import replace

from gpudyno.results import limit

from made_up import run_of, traced

LAUNCHES = [(f"kernel 速{at % 50} " * 20, at % 3, 1 + at / 7) for at in range(1000)]


@pytest.mark.parametrize(
    ("room", "samples", "kept", "notes"),
    [
        (2_000_000, 40, (1000, 50, 40), []),
        (400_000, 40, (985, 50, 40), ["first 985 launches"]),
        (100_000, 40, (0, 35, 40), ["no timeline", "35 longest kernels"]),
        (600_000, 20_000, (622, 50, 2858), ["first 622 launches", "2,886 samples"]),
    ],
)
def test_lists_are_shortened_until_they_fit(monkeypatch, room, samples, kept, notes):
    monkeypatch.setattr(limit, "LIST_BYTES", room)
    result = traced(launches=LAUNCHES, samples={"time": [1e-5 / 3] * samples})
    run = limit.within_limit(run_of(replace(result) for _ in range(4)))
    stored = run[0]
    assert (len(stored.timeline), len(stored.kernels), len(stored.samples["time"])) == kept
    assert (stored.kernels[0], stored.metrics) == (result.kernels[0], result.metrics)
    assert all(text in note for text, note in zip(notes, run.notes, strict=True))
    bare = [replace(one, kernels=[], timeline=[], samples={}) for one in run]
    assert len(run.to_json()) - len(replace(run, results=bare).to_json()) <= room
    assert len(result.timeline) == 1000
