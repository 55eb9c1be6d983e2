"""A profile of the original hash benchmark's TOML file."""

import tomllib
from pathlib import Path
from typing import Annotated, Any, Literal, NamedTuple

import msgspec
from msgspec import Meta

from gpudyno.errors import UsageError, unknown
from gpudyno.suites.hashing.case import MODES
from gpudyno.suites.hashing.plan import LIMITS

_MAX_BYTES = 2**20


def _count(axis: str) -> tuple[str, Any]:
    return axis, Annotated[int, Meta(ge=1, le=LIMITS[axis])]


# Each key's axis and the type of its values. The first varies fastest.
_LISTS: dict[str, tuple[str, Any]] = {
    "hash_algorithms": ("algorithm", str),
    "hash_elements_sizes": _count("size"),
    "hashes_p_threads": _count("rows_per_thread"),
    "hash_threads": _count("threads"),
    "distribution": ("distribution", str),
    "skews": ("skew", float),
    "max_values": ("max_value", int),
    "elements": _count("rows"),
    "gpu_modes": ("mode", Literal[0, 1]),
    "gpus": _count("gpus"),
    "max_streams": _count("streams"),
    "runs": _count("runs"),
}


class Profile(NamedTuple):
    axes: dict[str, Any]
    output: Path


def read_profile(path: Path, name: str) -> Profile:
    """Keys that the hash benchmark does not know are ignored: the file serves others too."""
    tables = {key: table for key, table in _read(path).items() if isinstance(table, dict)}
    if name not in tables:
        raise unknown("profile", name, tables)
    table = tables[name]

    def value(key: str, kind: Any, *, listed: bool = False) -> Any:
        if key not in table:
            raise UsageError(f"{path}: the profile {name} lacks the key {key}")
        given = [table[key]] if listed and not isinstance(table[key], list) else table[key]
        try:
            return msgspec.convert(
                given, Annotated[list[kind], Meta(min_length=1)] if listed else kind
            )
        except msgspec.ValidationError as error:
            raise UsageError(f"{path}: {key} of the profile {name}: {error}") from None

    axes = {axis: value(key, kind, listed=True) for key, (axis, kind) in _LISTS.items()}
    axes["mode"] = [MODES[number] for number in axes["mode"]]
    for key in "verify", "profile":  # required, though they change nothing
        value(key, bool)
    output = Path(value("output", Annotated[str, Meta(pattern="^[^\0]+$")])).expanduser()
    return Profile(axes | {"hash_bits": 64, "chunk_bits": 64}, output)


def _read(path: Path) -> dict[str, Any]:
    try:
        with path.open("rb") as file:
            data = file.read(_MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise ValueError("it is over 1 MiB")
        return tomllib.loads(data.decode("utf-8-sig"))
    except OSError as error:
        raise UsageError(f"cannot read {path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise UsageError(f"cannot read {path}: TOML must be saved as UTF-8") from None
    except (ValueError, RecursionError) as error:
        raise UsageError(f"cannot read {path}: {error}") from None
