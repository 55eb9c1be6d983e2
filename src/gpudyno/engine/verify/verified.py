"""A function whose calls get their arguments from a reference, and whose outputs are kept."""

import inspect
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from numbers import Real
from typing import Any

import numpy as np

from gpudyno.devices.frameworks import wait_for
from gpudyno.devices.protocol import Work
from gpudyno.engine.verify.arrays import is_gone
from gpudyno.engine.verify.closeness import Closeness
from gpudyno.engine.verify.drawn import OnDrawnInputs
from gpudyno.engine.verify.own_state import OnOwnState
from gpudyno.engine.verify.references import NO_CALL, NoReference, Reference
from gpudyno.engine.verify.trees import leaves
from gpudyno.errors import UsageError, WrongDataError

Function = Callable[..., object]

_LARGEST_HEAP_BLOCK = 31 * 2**20  # glibc always maps blocks of 32 MiB afresh


@dataclass(frozen=True)
class Proof:
    """The user's ways to tell a right output from a wrong one."""

    check: Function | None = None
    reference: Function | None = None
    inputs: Callable[[], Any] | None = None
    rtol: float | None = None
    atol: float | None = None

    def __post_init__(self) -> None:
        for name, tolerance in ("rtol", self.rtol), ("atol", self.atol):
            if tolerance is None:
                continue
            if not self.reference:
                raise UsageError(f"{name} needs a reference to compare with")
            if not (isinstance(tolerance, Real) and 0 <= float(tolerance) < math.inf):
                raise UsageError(f"{name} must be a number of 0 or more, not {tolerance!r}")

    @property
    def functions(self) -> list[Function]:
        return [one for one in (self.check, self.reference, self.inputs) if one is not None]

    @cached_property
    def check_takes_output(self) -> bool:
        try:
            inspect.signature(self.check or bool).bind()
        except TypeError:
            return True
        except ValueError:  # a function in C may have no signature
            pass
        return False

    def run_check(self, output: object = None) -> None:
        """Raise an error unless the user's `check` is content."""
        if not self.check:
            return
        answer: Any = self.check(output) if self.check_takes_output else self.check()
        if math.prod(shape := getattr(answer, "shape", ())) != 1:
            raise UsageError(
                f"check must return True, False or None, not an array of shape {tuple(shape)}: "
                "reduce it, as with .all() or allclose()"
            )
        answer = answer.item() if hasattr(answer, "item") else answer  # a framework's own bool
        if answer is False:
            raise WrongDataError("wrong output: check returned False")
        if answer is not None and answer is not True:  # a count of errors would read backwards
            raise UsageError(f"check must return True, False or None, not {answer!r:.40}")

    def new_reference(self) -> Reference | None:
        """None if the functions can be called as they are, and their outputs dropped."""
        closeness = Closeness(self.rtol, self.atol)
        if self.reference and self.inputs:
            return OnDrawnInputs(self.reference, self.inputs, closeness)
        if self.reference:
            return OnOwnState(self.reference, closeness)
        return NoReference(self.inputs) if self.inputs or self.check_takes_output else None


class Verified:
    """The work to time. `prepare` comes before a call or a loop of calls, and `verify` after."""

    def __init__(self, name: str, function: Function, reference: Reference, proof: Proof) -> None:
        self._name, self._function, self.reference = name, function, reference
        self._proof, self.is_compared = proof, bool(proof.reference)
        self._arguments: tuple[Any, ...] = ()
        self.output: object = NO_CALL
        self.largest_error: float | None = None
        _keep_freed_memory()

    def __call__(self) -> object:
        self.output = None  # or a loop would hold two
        self.output = output = self._function(*self._arguments)
        return output

    def prepare(self, setup: Work | None, *, rehearse: bool = False) -> None:
        """With `rehearse`, an untimed call on other values may come last."""
        rehearsal = self._rehearse if rehearse else None
        self._arguments = self.reference.prepare(self, self.output, setup, rehearsal)
        self.output = NO_CALL
        wait_for(self._arguments)

    def verify(self) -> None:
        try:
            error = self.reference.largest_error(self.output)
        except WrongDataError as wrong:
            raise WrongDataError(f"wrong output from {self._name}: {wrong}") from None
        if error is not None:
            self.largest_error = max(error, self.largest_error or 0.0)
        self._proof.run_check(self.output)

    def renew_donated_inputs(self) -> None:
        """JAX may have used up the arguments of the last call."""
        if any(map(is_gone, leaves(self._arguments, "").values())):
            self.prepare(None)

    def forget(self) -> None:
        """Let go of the arrays of the last call, where many functions take turns."""
        self._arguments, self.output = (), NO_CALL

    def _rehearse(self, arguments: tuple[Any, ...]) -> object:
        wait_for(output := self._function(*arguments))
        return output


def _keep_freed_memory() -> None:
    """Spare the next call the page faults for memory that the comparison has just freed.

    glibc gives free memory back to the system beyond twice the largest block that was ever freed.
    """
    np.empty(_LARGEST_HEAP_BLOCK, np.uint8)
