"""What must be known of the user's framework. None is imported here that the user has not."""

import sys
from collections.abc import Callable
from contextlib import suppress
from typing import Any


def uses_jax() -> bool:
    return "jax" in sys.modules


def jax_arrays(result: object) -> list[Any]:
    """The JAX arrays in a function's result. JAX returns them before it has computed them."""
    if jax := sys.modules.get("jax"):
        with suppress(TypeError, ValueError):  # a dict whose keys do not sort is none of JAX's
            return [one for one in jax.tree_util.tree_leaves(result) if isinstance(one, jax.Array)]
    return []


def wait_for(result: object) -> None:
    """Wait until the JAX arrays in a result are computed."""
    for array in jax_arrays(result):
        array.block_until_ready()


def start_memory_peak() -> Callable[[], int | None] | None:
    """A function that gives the most bytes that PyTorch has allocated beyond those it holds now."""
    torch = sys.modules.get("torch")
    if not torch or not torch.cuda.is_initialized():
        return None
    try:
        torch.cuda.reset_peak_memory_stats()
    except RuntimeError:  # an allocator of the user's own keeps no statistics
        return None

    def allocated(statistic: str) -> int:  # far quicker than memory_allocated()
        return int(torch.cuda.memory_stats_as_nested_dict()["allocated_bytes"]["all"][statistic])

    held = allocated("current")
    # No rise says nothing of a function that another framework serves.
    return lambda: allocated("peak") - held or None
