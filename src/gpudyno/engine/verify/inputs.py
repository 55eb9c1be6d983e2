"""The arguments of each call, with new values every time and new addresses every other time."""

from collections import Counter
from collections.abc import Callable
from typing import Any

from gpudyno.devices.protocol import Work
from gpudyno.engine.verify import arrays
from gpudyno.engine.verify.trees import Leaves, leaves, rebuilt
from gpudyno.errors import UsageError

Arguments = tuple[Any, ...]
# An untimed call of the function with these arguments.
Rehearse = Callable[[Arguments], object]

# A second call at the same addresses shows an output that is cached by address.
_CALLS_AT_ONE_ADDRESS = 2


class Inputs:
    """Draws from the user's `make`. Whatever is written into those arrays, it later undoes."""

    def __init__(self, make: Callable[[], Any]) -> None:
        self._make = make
        self._in_use: Leaves = {}
        self._first_values: Leaves = {}  # those that they came with
        self._calls: Counter[object] = Counter()  # of each function, on these arrays
        self._drawn: Arguments = ()
        self.values: Leaves = {}  # a copy of those for the next call
        self.arguments: Arguments = ()

    def draw(self, caller: object, setup: Work | None, rehearse: Rehearse | None = None) -> None:
        """Set the arguments for the next call of that function.

        `rehearse` gets the old arguments, as late as can be before the new ones take their place.
        """
        self._undo()  # first, as `setup` and `make` may use the same memory
        if setup:
            setup()
        self._drawn = _as_arguments(self._make())
        old, new = self._in_use, leaves(self._drawn, "inputs")
        self.values = arrays.copies(new)
        fits = old.keys() == new.keys() and all(_fits(old[path], new[path]) for path in old)
        if rehearse and fits and any(old[path] is not new[path] for path in old):
            rehearse(self.arguments)
        if not (fits and self._calls[caller] < _CALLS_AT_ONE_ADDRESS and self._refill()):
            self._in_use, self._first_values, self._calls = new, self.values, Counter()
        self._calls[caller] += 1
        self.arguments = rebuilt(self._drawn, "inputs", self._in_use.__getitem__)

    def rewound(self) -> Arguments:
        """The arguments as the last call got them, with their strides and their shared memory."""

        def leaf_at(path: str) -> object:
            leaf, values = self._in_use[path], self.values[path]
            return leaf if arrays.restore(leaf, values) else arrays.copied(values)

        arguments: Arguments = rebuilt(self._drawn, "inputs", leaf_at)
        return arguments

    def release(self) -> None:
        """Give the arrays their first values back, and let them go."""
        self._undo()
        self._in_use, self._first_values, self._calls = {}, {}, Counter()
        self._drawn = self.arguments = ()

    def _refill(self) -> bool:
        """Write the new values into the arrays in use, if all can take them."""
        in_use = {path: leaf for path, leaf in self._in_use.items() if arrays.module_of(leaf)}
        if not in_use or not all(map(arrays.can_take_other_values, in_use.values())):
            return False
        for path, array in in_use.items():
            arrays.overwrite(array, self.values[path])
        return True

    def _undo(self) -> None:
        self.values = {}
        for path, leaf in self._in_use.items():
            arrays.restore(leaf, self._first_values[path])


def _as_arguments(drawn: Any) -> Arguments:
    if drawn is None:
        raise UsageError("inputs returned None: it must return the arguments, as a tuple")
    is_list_of_arrays = isinstance(drawn, list) and any(map(arrays.module_of, drawn))
    return tuple(drawn) if isinstance(drawn, tuple) or is_list_of_arrays else (drawn,)


def _fits(old: Any, new: Any) -> bool:
    if type(old) is not type(new):
        return False
    if arrays.module_of(old):
        return bool(old.shape == new.shape and old.dtype == new.dtype)
    return old is new or (isinstance(old, int | float | str) and old == new)
