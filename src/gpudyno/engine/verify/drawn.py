"""Verifying calls whose arguments are drawn anew each time."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from gpudyno.devices.protocol import Work
from gpudyno.engine.verify import arrays
from gpudyno.engine.verify.closeness import Closeness, are_equal, require_finite_values
from gpudyno.engine.verify.inputs import Arguments, Inputs, Rehearse
from gpudyno.engine.verify.references import plain_copy
from gpudyno.engine.verify.trees import Leaves, leaves
from gpudyno.errors import UsageError, WrongDataError

_EQUAL_DRAWS = 3  # two draws of a few bits may be equal by chance
_MUST_WRITE_TOO = "If the function may write to that argument, the reference must do so too"


class _Answer(NamedTuple):
    """What a call of the reference has returned, and its inputs afterwards."""

    outputs: Leaves
    inputs: Leaves
    is_in_arguments: bool  # it writes to its inputs, and returns no other numbers


class _Variety:
    """Refuses values that are the same in each of the first draws."""

    def __init__(self) -> None:
        self._first: Leaves = {}  # until another draw has differed from it
        self._draws = 0

    def require(self, found: Leaves) -> None:
        self._draws += 1
        if self._draws > 1 and not self._first:
            return
        values = {path: leaf for path, leaf in found.items() if _has_values(leaf)}
        if self._draws == 1:
            self._first = arrays.copies(values)
        elif not are_equal(values, self._first):
            self._first = {}
        elif self._draws >= _EQUAL_DRAWS:
            raise UsageError(
                "inputs returns the same values each time, so a cached output would pass: "
                "draw new random values in it, and set any seed outside it"
            )


class OnDrawnInputs:
    """Runs the reference after each call, once that call's inputs have their values back.

    So no memory holds the right output beforehand. The call must also leave its inputs as the
    reference leaves them, which covers work in place and arguments such as `out`.
    """

    def __init__(
        self, function: Callable[..., object], make: Callable[[], Any], closeness: Closeness
    ) -> None:
        self._function, self._inputs, self._closeness = function, Inputs(make), closeness
        self._draws, self._answers = _Variety(), _Variety()
        self._written: set[str] | None = None  # the inputs that the reference has changed
        self.is_repeatable = False

    def prepare(
        self, caller: object, last_output: object, setup: Work | None, rehearse: Rehearse | None
    ) -> Arguments:
        self._inputs.draw(caller, setup, rehearse if self.is_repeatable else None)
        self._draws.require(self._inputs.values)
        return self._inputs.arguments

    def largest_error(self, output: object) -> float | None:
        found, after = plain_copy(output), arrays.copies(_state_of(self._inputs.arguments))
        arguments = self._inputs.rewound()
        answer = self._first_answer if self._written is None else self._answer
        expected, wanted, is_in_arguments = answer(arguments)
        if any(arrays.module_of(wanted[p]) for p in wanted.keys() - (self._written or ())):
            self._answers.require(wanted | expected)  # the draws may differ only in an empty `out`
        self.is_repeatable &= after.keys() == wanted.keys()
        if is_in_arguments and not (expected and any(map(arrays.is_numeric, found.values()))):
            found = expected = {}  # a launch returns None or a handle
        for path in sorted((self._written or set()) - after.keys()):
            if path in wanted and not any(
                _is_equal(one, wanted[path]) for one in expected.values()
            ):
                raise WrongDataError(f"the reference sets {path}, and the function does not")
        errors = [self._error_of_input(p, after[p], wanted[p]) for p in after if p in wanted]
        errors.append(self._closeness.largest_of_all(found, expected))
        return max(errors) if expected or self._written else None

    def release(self) -> None:
        self._inputs.release()

    def _error_of_input(self, path: str, found: object, wanted: object) -> float:
        """A tolerance is for rounding, so it holds only where both have written."""
        try:
            error = self._closeness.largest_error(path, found, wanted)
            drawn = self._inputs.values.get(path)
            if error and (_is_equal(found, drawn) or _is_equal(wanted, drawn)):
                Closeness(0, 0).largest_error(path, found, wanted)
        except WrongDataError as wrong:
            hint = "" if path in (self._written or ()) else f". {_MUST_WRITE_TOO}"
            raise WrongDataError(f"after the call, {wrong}{hint}") from None
        return error

    def _answer(self, arguments: Arguments) -> _Answer:
        outputs, inputs = leaves(self._function(*arguments), "output"), _state_of(arguments)
        is_in_arguments = bool(self._written) and all(
            any(arrays.share_memory(output, one) for one in inputs.values())
            for output in outputs.values()
            if arrays.is_numeric(output)
        )
        return _Answer(outputs, inputs, is_in_arguments)

    def _first_answer(self, arguments: Arguments) -> _Answer:
        """The same, while it learns what the reference does to its inputs."""
        before = arrays.copies(_state_of(arguments))
        outputs, inputs = map(arrays.copies, self._answer(arguments)[:2])
        written = {p for p in inputs if not _is_equal(inputs[p], before.get(p))}
        require_finite_values(outputs or {path: inputs[path] for path in written})
        self._written = written
        if inputs.keys() < before.keys():  # it has used some up, so it cannot run again
            return _Answer(outputs, inputs, bool(written) and not outputs)
        again = self._answer(arguments)
        agree = self._closeness.agree
        self.is_repeatable = agree(again.outputs | again.inputs, outputs | inputs)
        for path in written:  # steps within the tolerance, as an optimizer's are, add up in a loop
            if agree({path: before.get(path)}, {path: inputs[path]}):
                self.is_repeatable &= _is_equal(again.inputs.get(path), inputs[path])
        return _Answer(outputs, inputs, again.is_in_arguments)


def _is_equal(first: object, second: object) -> bool:
    return are_equal({"": first}, {"": second})


def _state_of(arguments: Arguments) -> Leaves:
    """What a call can change: the values of its arguments, and their gradients."""
    found = leaves(arguments, "inputs")
    found |= {f"{path}.grad": arrays.gradient_of(leaf) for path, leaf in found.items()}
    return {path: leaf for path, leaf in found.items() if _has_values(leaf)}


def _has_values(leaf: Any) -> bool:
    if arrays.is_gone(leaf) or arrays.is_sparse(leaf):  # which may not fit in memory as dense
        return False
    return arrays.is_numeric(leaf) and math.prod(getattr(leaf, "shape", ())) > 0
