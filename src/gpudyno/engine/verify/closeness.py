"""Comparing an array with the reference's, to a tolerance that follows its dtype and its values."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from gpudyno.engine.verify import arrays
from gpudyno.engine.verify.trees import Leaves
from gpudyno.errors import UsageError, WrongDataError

# Each passes sums in another order, and fails the same work done in the next narrower type.
_RTOL = {
    "float64": 1e-9,
    "complex128": 1e-9,
    "float128": 1e-9,
    "complex256": 1e-9,
    "float32": 1e-4,
    "complex64": 1e-4,
    "float16": 1e-2,
    "complex32": 1e-2,
    "bfloat16": 3e-2,
}
_RTOL_OF_OTHER_FLOATS = 0.25  # one step of the coarsest float8
# The least normal numbers. A kernel may flush what is smaller to zero.
_TINY = {"float64": 2.3e-308, "complex128": 2.3e-308, "float16": 6e-8}
_TINY_OF_OTHER_FLOATS = 1.2e-38

_VALUES_AT_ONCE = 2**24  # which bounds the memory of the temporaries
_VALUES_FOR_A_SCALE = 4099  # a prime, so that the stride seldom follows one column
# One draw of large values must not let every error in the later ones pass.
_VALUES_THAT_NEVER_ALL_CANCEL, _MOST_OVER_OWN_SCALE = 16, 10


class Tolerance(NamedTuple):
    """A value passes if it is within `atol + rtol * abs(expected)`."""

    rtol: float
    atol: float


class Closeness:
    """Compares arrays with the user's `rtol` and `atol`, or with defaults for those not given."""

    def __init__(self, rtol: float | None, atol: float | None) -> None:
        self._rtol, self._atol = rtol, atol
        self._scales: dict[str, float] = {}

    def largest_error(self, path: str, found: object, wanted: object) -> float:
        """The largest absolute difference. It raises WrongDataError if one is too large."""
        actual, expected = arrays.as_array(found), arrays.as_array(wanted)
        if type(found) is float and arrays.is_float(expected):  # as from .item()
            dtype = arrays.dtype_of(expected)
        elif type(wanted) is float and arrays.dtype_of(actual) == "float32":
            dtype = "float32"  # with a narrower one, the function would choose its own tolerance
        else:
            dtype = _common_dtype(path, actual, expected)
        _require_same_shape(path, actual, expected)
        tolerance, largest = self._tolerance(path, dtype, expected), 0.0
        for start, own, theirs in _pieces(*arrays.side_by_side(actual, expected)):
            error, wrong = _differences(own, theirs, tolerance)
            if wrong is not None:
                place = np.unravel_index(start + wrong, tuple(expected.shape))
                raise WrongDataError(_complaint(path, place, own[wrong], theirs[wrong], tolerance))
            largest = max(largest, error)
        return largest

    def largest_of_all(self, found: Leaves, expected: Leaves) -> float:
        """The same for whole outputs, which must have the same paths."""
        if found.keys() != expected.keys():
            own, theirs = (", ".join(list(one)[:5]) or "nothing" for one in (found, expected))
            raise WrongDataError(f"the function returns {own}, and the reference returns {theirs}")
        for path, leaf in found.items():
            if arrays.is_numeric(expected[path]) and not arrays.is_numeric(leaf):
                raise WrongDataError(f"{path} is a {type(leaf).__name__}, and not an array")
        return max((self.largest_error(p, found[p], expected[p]) for p in found), default=0.0)

    def agree(self, found: Leaves, wanted: Leaves) -> bool:
        """Whether two sets of leaves have the same paths and close values."""
        try:
            self.largest_of_all(found, wanted)
        except WrongDataError:
            return False
        return True

    def _scale(self, path: str, expected: Any) -> float:
        """A few sums may cancel to nearly 0, so the scale is the largest of all calls so far."""
        own = _scale_of(expected)
        self._scales[path] = largest = max(self._scales.get(path, 0.0), own)
        has_many = math.prod(expected.shape) >= _VALUES_THAT_NEVER_ALL_CANCEL
        return min(largest, _MOST_OVER_OWN_SCALE * own) if has_many and own else largest

    def _tolerance(self, path: str, dtype: str, expected: Any) -> Tolerance:
        if not arrays.is_float(expected):
            return Tolerance(self._rtol or 0.0, self._atol or 0.0)
        rtol = _RTOL.get(dtype, _RTOL_OF_OTHER_FLOATS) if self._rtol is None else self._rtol
        if self._atol is not None:
            return Tolerance(rtol, self._atol)
        tiny = _TINY.get(dtype, _TINY_OF_OTHER_FLOATS) if rtol else 0.0
        return Tolerance(rtol, max(rtol * self._scale(path, expected), tiny))


def are_equal(first: Leaves, second: Leaves) -> bool:
    return Closeness(0, 0).agree(first, second)


def require_finite_values(expected: Leaves) -> None:
    """NaN agrees with NaN, so a reference that overflows everywhere would pass anything."""
    for path, leaf in expected.items():
        array = arrays.as_array(leaf)
        if not arrays.is_float(array) or not math.prod(array.shape):
            continue
        values = arrays.widened(array)
        is_masked = values == -math.inf
        if not bool((arrays.module_of(array).isfinite(values) | is_masked).any()):
            raise UsageError(f"the reference's {path} has no finite value: use other inputs")


def _require_same_shape(path: str, actual: Any, expected: Any) -> None:
    if tuple(actual.shape) != tuple(expected.shape):
        raise WrongDataError(
            f"{path} has the shape {tuple(actual.shape)}, "
            f"and the reference's has {tuple(expected.shape)}"
        )


def _common_dtype(path: str, actual: Any, expected: Any) -> str:
    own, theirs = arrays.dtype_of(actual), arrays.dtype_of(expected)
    if own != theirs:
        raise WrongDataError(
            f"{path} is {own}, and the reference's is {theirs}. "
            "If that is meant, convert the reference's result"
        )
    return own


def _pieces(actual: Any, expected: Any) -> Iterator[tuple[int, Any, Any]]:
    own, theirs = actual.reshape(-1), expected.reshape(-1)
    for start in range(0, own.shape[0], _VALUES_AT_ONCE):
        yield start, own[start : start + _VALUES_AT_ONCE], theirs[start : start + _VALUES_AT_ONCE]


def _differences(actual: Any, expected: Any, tolerance: Tolerance) -> tuple[float, int | None]:
    """The largest error, and the index of the worst value beyond the tolerance, if there is one."""
    xp = arrays.module_of(actual)
    if arrays.is_float(expected):
        actual, expected = arrays.widened(actual), arrays.widened(expected)
    differs = (actual != expected) & ((actual == actual) | (expected == expected))
    if not bool(differs.any()):
        return 0.0, None
    if not any(tolerance):
        return math.inf, int(xp.argmax(xp.where(differs, 1, 0)))
    with np.errstate(all="ignore"):
        error = xp.where(differs, xp.abs(arrays.widened(actual) - arrays.widened(expected)), 0)
        excess = error - (tolerance.atol + tolerance.rtol * xp.abs(arrays.widened(expected)))
        excess = xp.where(differs, xp.where(xp.isnan(excess), math.inf, excess), 0)
    if float(excess.max()) > 0:
        return math.inf, int(xp.argmax(excess))
    return float(error.max()), None


def _scale_of(array: Any) -> float:
    """The size of the terms from which the values may have been summed.

    That is a quarter of the largest value, but 1 to 5 times a typical one. So a few huge values,
    or a mask such as -1e9, do not make every error pass.
    """
    flat, xp = array.reshape(-1), arrays.module_of(array)
    sizes = np.abs(arrays.on_host(flat[:: max(flat.shape[0] // _VALUES_FOR_A_SCALE, 1) | 1]))
    sizes = np.sort(sizes[np.isfinite(sizes) & (sizes > 0)])
    if not len(sizes):
        return 0.0
    typical = min(float(sizes[len(sizes) // 2]), 5 * float(sizes[len(sizes) // 10]))
    first = xp.abs(arrays.widened(flat[:_VALUES_AT_ONCE]))
    largest = float(xp.where(xp.isfinite(first), first, 0).max())
    return min(max(largest / 4, typical), 5 * typical)


def _complaint(
    path: str, place: tuple[Any, ...], actual: Any, expected: Any, tolerance: Tolerance
) -> str:
    own, theirs = (_plain(value) for value in (actual, expected))
    where = f"{path}[{', '.join(map(str, place))}]" if place else path
    text = f"{where} is {_text(own)}, and the reference's is {_text(theirs)}"
    if not any(tolerance) or not math.isfinite(abs(own - theirs)):
        return text
    allowed = tolerance.atol + tolerance.rtol * abs(theirs)
    return (
        f"{text}. They differ by {abs(own - theirs):.3g}, and rtol={tolerance.rtol:.3g} "
        f"with atol={tolerance.atol:.3g} allows {allowed:.3g}"
    )


def _plain(value: Any) -> Any:
    return value.item() if hasattr(value, "item") else value


def _text(value: object) -> str:
    return f"{value:.8g}" if isinstance(value, float | complex) else f"{value!r:.60}"
