"""Hashing results in the columns of the original benchmark's run.csv."""

import csv
from collections.abc import Iterator
from typing import Any, TextIO

from gpudyno.output.csv import inert
from gpudyno.results.model import Result

# fmt: off
COLUMNS = [
    "run_id", "blocks", "threads", "runs", "gpus", "gpu_mode", "elements", "max_value",
    "max_column_value", "skew", "distribution", "max_streams_p_gpu", "hash_bytes",
    "hash_elements_size", "hash_algorithm", "hash_threads", "hashes_p_thread", "chunk_size",
    "hash_p_second", "gb_p_second", "dist_gb_p_second", "merge_gb_p_second",
]
# fmt: on


class RunCsv:
    """Writes each result as it comes: a row for its mean, or with `each_sample` one for each."""

    def __init__(self, stream: TextIO, *, each_sample: bool) -> None:
        self._stream = stream
        self._each_sample = each_sample
        self._writer = csv.DictWriter(stream, COLUMNS, lineterminator="\n")
        self._has_header = False

    def add(self, result: Result) -> None:
        """Write the result's rows. Raises OSError."""
        if not self._has_header:
            self._has_header = True
            self._writer.writeheader()
        for row in _sample_rows(result) if self._each_sample else [_mean_row(result)]:
            self._writer.writerow(
                {k: f"{v:.6g}" if isinstance(v, float) else inert(v) for k, v in row.items()}
            )
        self._stream.flush()


def _mean_row(result: Result) -> dict[str, object]:
    mean = result.metrics.get("time_mean")
    row = _case(result) | {"run_id": -1} | _rates(result, mean.value if mean else 0.0)
    for column, phase in ("dist", "scatter"), ("merge", "gather"):
        if rate := result.metrics.get(f"{phase}_bytes_per_second"):
            row[f"{column}_gb_p_second"] = rate.value / (int(result.params["gpus"]) - 1) / 1e9
    return row


def _sample_rows(result: Result) -> Iterator[dict[str, object]]:
    for number, seconds in enumerate(result.samples.get("time", [])):
        yield _case(result) | {"run_id": number} | _rates(result, seconds)


def _case(result: Result) -> dict[str, object]:
    given: dict[str, Any] = {**result.params, **result.settings}
    return {
        "blocks": given.get("blocks"),
        "threads": result.settings.get("threads"),
        "runs": result.sampling.count if result.sampling else given.get("runs"),
        "gpus": given["gpus"],
        "gpu_mode": int(given["mode"] == "shared"),
        "elements": given["rows"],
        "max_value": given.get("max_value"),
        "max_column_value": given.get("max_value"),
        "skew": given.get("skew"),
        "distribution": given.get("distribution"),
        "max_streams_p_gpu": given.get("streams", 1),
        "hash_bytes": given["hash_bits"] // 8,
        "hash_elements_size": given["size"],
        "hash_algorithm": given["algorithm"],
        "hash_threads": given.get("threads"),
        "hashes_p_thread": given.get("rows_per_thread"),
        "chunk_size": given["chunk_bits"] // 8,
    }


def _rates(result: Result, seconds: float) -> dict[str, object]:
    if not seconds or "items_per_second" not in result.metrics:
        return {}
    params: dict[str, Any] = result.params
    hashes = params["rows"] * (1 if params["mode"] == "shared" else params["gpus"])
    return {
        "hash_p_second": hashes / seconds,
        "gb_p_second": hashes * params["size"] / seconds / 1e9,
    }
