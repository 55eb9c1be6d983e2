"""The size of a result file, which both reading and writing keep to."""

from pathlib import Path

from msgspec.structs import replace

from gpudyno.results.model import Run

MAX_FILE_BYTES = 2 * 2**30
MOST_SAMPLES = 60_000_000  # at up to 26 bytes each, which leaves 5 kB for each of 100,000 cases

_CHUNK = 2**24
_TOO_LARGE = "a result file is a file of at most 2 GiB"


def read_within_limit(path: Path) -> bytearray:
    """A larger file is refused unread, and a pipe as soon as it has given too much."""
    if path.stat().st_size > MAX_FILE_BYTES or path.is_char_device():
        raise ValueError(_TOO_LARGE)
    data = bytearray()
    with path.open("rb") as file:
        while chunk := file.read(_CHUNK):
            data += chunk
            if len(data) > MAX_FILE_BYTES:
                raise ValueError(_TOO_LARGE)
    return data


def within_limit(run: Run) -> Run:
    """If its file would not open, the longest lists of samples are thinned evenly."""
    lengths = [len(own) for result in run.results for own in result.samples.values()]
    if sum(lengths) <= MOST_SAMPLES:
        return run
    most = max(lengths)
    while most > 1 and sum(min(length, most) for length in lengths) > MOST_SAMPLES:
        most //= 2
    results = [
        replace(result, samples={n: _thinned(own, most) for n, own in result.samples.items()})
        for result in run.results
    ]
    note = (
        f"To stay under 2 GiB, the file keeps at most {most:,} samples of a case, evenly spaced. "
        "The metrics are of all samples."
    )
    return replace(run, results=results, notes=[*run.notes, note])


def _thinned(samples: list[float], most: int) -> list[float]:
    return samples[:: -(-len(samples) // most) or 1]
