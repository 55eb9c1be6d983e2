"""Arrays within tuples, lists, dicts and dataclasses, by paths such as `output[0]['lse']`."""

import copy
import dataclasses
from collections.abc import Callable, Mapping
from numbers import Number
from types import SimpleNamespace
from typing import Any

Leaves = dict[str, Any]


def leaves(value: Any, path: str, is_leaf: Callable[[Any], bool] | None = None) -> Leaves:
    """All that the containers hold, but for None. A list of numbers is one leaf."""
    if is_leaf and is_leaf(value):
        return {path: value}
    if isinstance(value, Mapping):
        items = {f"{path}[{key!r}]": item for key, item in value.items()}
    elif _is_sequence(value):
        items = {f"{path}[{at}]": item for at, item in enumerate(value)}
    elif attributes := _attributes(value):
        items = {f"{path}.{name}": item for name, item in attributes.items()}
    else:
        return {} if value is None else {path: value}
    branches = (leaves(item, at, is_leaf) for at, item in items.items())
    return {own: leaf for branch in branches for own, leaf in branch.items()}


def rebuilt(value: Any, path: str, leaf_at: Callable[[str], object]) -> Any:
    """New containers of the same types, around other leaves."""
    if isinstance(value, dict):
        new = copy.copy(value)
        for key, item in value.items():
            new[key] = rebuilt(item, f"{path}[{key!r}]", leaf_at)
        return new
    if _is_sequence(value):
        items = [rebuilt(item, f"{path}[{at}]", leaf_at) for at, item in enumerate(value)]
        return getattr(value, "_make", type(value))(items)
    if isinstance(value, Mapping) or value is None:  # another mapping may be read-only
        return value
    if attributes := _attributes(value):
        new = copy.copy(value)
        for name, item in attributes.items():  # the class may be frozen
            object.__setattr__(new, name, rebuilt(item, f"{path}.{name}", leaf_at))
        return new
    return leaf_at(path)


def _is_sequence(value: object) -> bool:
    if isinstance(value, list):
        return not (value and all(isinstance(item, Number) for item in value))
    return isinstance(value, tuple)


def _attributes(value: object) -> dict[str, object]:
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        names = (field.name for field in dataclasses.fields(value) if field.compare)
        return {name: getattr(value, name) for name in names if hasattr(value, name)}
    return vars(value) if isinstance(value, SimpleNamespace) else {}
