"""Reading result files, ours and nvbench's."""

import json
import os
from pathlib import Path

import msgspec

from gpudyno.errors import UsageError
from gpudyno.results.model import FORMAT_VERSION, Run
from gpudyno.results.nvbench.read import from_nvbench
from gpudyno.results.text import finite

MAX_FILE_BYTES = 2 * 2**30


def load(path: str | os.PathLike[str]) -> Run:
    """Read a result file of gpudyno or nvbench."""
    try:
        return _convert(_parse(Path(path)))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except json.JSONDecodeError as error:
        raise UsageError(f"{path}: not JSON, or cut short: {error}") from None
    except (ValueError, RecursionError, msgspec.ValidationError) as error:
        raise UsageError(f"{path}: {error}") from None


def _parse(path: Path) -> object:
    if path.stat().st_size > MAX_FILE_BYTES or path.is_char_device():
        raise ValueError("a result file is a file of at most 2 GiB")
    return json.loads(path.read_bytes(), parse_float=finite, parse_constant=finite)


def _convert(document: object) -> Run:
    match document:
        case {"format": "gpudyno", "version": int(version)} if version > FORMAT_VERSION:
            raise ValueError(
                f"its format version {version} is newer than this gpudyno reads "
                f"({FORMAT_VERSION}): upgrade gpudyno"
            )
        case {"format": "gpudyno", "version": 1, "results": _}:
            return msgspec.convert(document, Run)
        case {"format": "gpudyno"}:
            raise ValueError('a result file needs "version": 1 and a list of "results"')
        case {"meta": _, "benchmarks": _}:
            return from_nvbench(document)
    raise ValueError("not a result file of gpudyno or nvbench")
