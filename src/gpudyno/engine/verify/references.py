"""What the timed calls are held to. drawn.py and own_state.py have the two ways to know it."""

from collections.abc import Callable, Mapping
from inspect import isfunction
from typing import Any, Protocol

from gpudyno.devices.protocol import Work
from gpudyno.engine.verify import arrays
from gpudyno.engine.verify.inputs import Arguments, Inputs, Rehearse
from gpudyno.engine.verify.trees import Leaves, leaves
from gpudyno.errors import WrongDataError

# In place of the last output, which may itself be None, of a function that has not been called.
NO_CALL = object()


class Reference(Protocol):
    """What the functions of one measurement are held to.

    The user's reference may hold collectives, so every rank must call it equally often.
    """

    @property
    def is_repeatable(self) -> bool:
        """Whether calls may follow each other on the same inputs."""

    def prepare(
        self, caller: object, last_output: object, setup: Work | None, rehearse: Rehearse | None
    ) -> Arguments:
        """Run `setup`, and give the arguments of the caller's next call. It may `rehearse`."""

    def largest_error(self, output: object) -> float | None:
        """Of the last call, or None if nothing was compared. It raises WrongDataError."""

    def release(self) -> None:
        """Leave the user's inputs as they were."""


class NoReference:
    """Nothing is compared. With `inputs`, each call still gets new ones."""

    def __init__(self, make: Callable[[], Any] | None) -> None:
        self._inputs = Inputs(make) if make else None
        self.is_repeatable = make is None  # nothing tells whether a call changes its inputs

    def prepare(
        self, caller: object, last_output: object, setup: Work | None, rehearse: Rehearse | None
    ) -> Arguments:
        if self._inputs:
            self._inputs.draw(caller, setup)
            return self._inputs.arguments
        if setup:
            setup()
        return ()

    def largest_error(self, output: object) -> None:
        return None

    def release(self) -> None:
        if self._inputs:
            self._inputs.release()


def plain_copy(output: object) -> Leaves:
    """The output as it is now, before a thread can finish it."""
    found = leaves(output, "output", _may_be_lazy)
    for path, leaf in found.items():
        if _may_be_lazy(leaf):
            raise WrongDataError(
                f"{path} is a {type(leaf).__name__}, a subclass that could do its work only when "
                "it is read. Return a plain array, tuple or dict"
            )
    return arrays.copies(found)


def _may_be_lazy(value: object) -> bool:
    """Whether reading it would run code of the user's."""
    if isinstance(value, Mapping | tuple | list):
        readers = "items", "__iter__", "__array__"
        return any(isfunction(getattr(type(value), name, None)) for name in readers)
    return arrays.is_subclass(value)
