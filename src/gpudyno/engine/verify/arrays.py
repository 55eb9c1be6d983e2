"""The arrays of NumPy, PyTorch, CuPy and JAX behind the few operations that verifying needs."""

import copy
import random
import sys
from contextlib import suppress
from numbers import Number
from typing import Any

import numpy as np

from gpudyno.engine.verify.trees import Leaves

# Each framework's module of functions, and its class of arrays.
_FRAMEWORKS = {"numpy": "ndarray", "torch": "Tensor", "cupy": "ndarray", "jax.numpy": "ndarray"}


def module_of(value: object) -> Any:
    """The module whose functions take this array, or None for anything else."""
    for name, kind in _FRAMEWORKS.items():
        if (module := sys.modules.get(name)) and isinstance(value, getattr(module, kind)):
            return module
    return None


def is_subclass(array: Any) -> bool:
    """Whether it is of a user's class, which could put off its work until it is read."""
    module = module_of(array)
    if module is None or _is_jax(array):  # JAX's own class is abstract
        return False
    return type(array) is not getattr(module, _FRAMEWORKS[module.__name__])


def is_numeric(leaf: object) -> bool:
    return bool(module_of(leaf)) or isinstance(leaf, Number | np.generic | list | bytearray)


def is_sparse(leaf: Any) -> bool:
    return _is_torch(leaf) and str(leaf.layout) != "torch.strided"


def is_gone(array: Any) -> bool:
    """Whether JAX has donated it to a function."""
    return _is_jax(array) and array.is_deleted()


def gradient_of(leaf: Any) -> Any:
    """What PyTorch's `backward` has left in it, or None."""
    return leaf.grad if _is_torch(leaf) and leaf.is_leaf else None


def copies(found: Leaves) -> Leaves:
    return {path: copied(leaf) for path, leaf in found.items()}


def copied(leaf: Any) -> Any:
    """A copy of an array, a list or a generator of random numbers. Other objects are shared."""
    if _is_torch(leaf):
        twin = leaf.detach().clone().requires_grad_(leaf.requires_grad)
        if gradient_of(leaf) is not None:
            twin.grad = leaf.grad.detach().clone()
        return twin
    if _is_generator(leaf):
        return copy.deepcopy(leaf)
    return copy.copy(leaf) if module_of(leaf) or isinstance(leaf, list | bytearray) else leaf


def can_take_other_values(array: Any) -> bool:
    """Whether any values of its shape can be written into it, and leave nothing stale."""
    if _is_torch(array):
        if is_sparse(array) or array.grad_fn:
            return False
        if array.is_inference() and not module_of(array).is_inference_mode_enabled():
            return False
        strides = array.stride()
    elif _is_jax(array):
        return False
    else:
        # A crash would leave the values in a mapped file.
        if isinstance(array, np.memmap) or not getattr(array.flags, "writeable", True):
            return False
        strides = array.strides
    is_broadcast = any(n > 1 and not step for n, step in zip(array.shape, strides, strict=True))
    return 0 in array.shape or not is_broadcast


def overwrite(array: Any, values: object) -> bool:
    """Write into the array's own memory. False if it is read-only, as all of JAX's are."""
    with suppress(TypeError, ValueError, RuntimeError):
        _bare(array)[...] = _bare(values)
        return True
    return False


def restore(leaf: Any, saved: Any) -> bool:
    """Make the leaf as it was when it was copied. False if that cannot be done in place."""
    if isinstance(leaf, list | bytearray):
        leaf[:] = saved
        return True
    if not module_of(leaf) or _is_jax(leaf) or is_sparse(leaf) or leaf.shape != saved.shape:
        return False
    if _is_torch(leaf) and leaf.is_leaf:
        leaf.grad = copied(saved.grad)
    # Autograd refuses a graph whose tensors were written, even with the same values.
    return bool((_bare(leaf) == _bare(saved)).all()) or overwrite(leaf, saved)


def share_memory(first: Any, second: Any) -> bool:
    """Whether two arrays may be views of one buffer."""
    module = module_of(first)
    if not module or module is not module_of(second):
        return False
    if _is_jax(first) or is_sparse(first) or is_sparse(second):
        return first is second
    if _is_torch(first):
        own, theirs = (one.untyped_storage().data_ptr() for one in (first, second))
        return bool(own) and own == theirs
    return bool(module.may_share_memory(first, second))


def dtype_of(array: Any) -> str:
    return str(array.dtype).removeprefix("torch.")


def is_float(array: Any) -> bool:
    return dtype_of(array).startswith(("float", "bfloat", "complex"))


def as_array(leaf: Any) -> Any:
    """An array of the leaf's values, on which its framework can compute."""
    if not module_of(leaf):
        return np.asarray(leaf, dtype=None if is_numeric(leaf) else object)
    if dtype_of(leaf).startswith("key<"):
        return sys.modules["jax"].random.key_data(leaf)
    return _bare(leaf.to_dense() if is_sparse(leaf) else leaf)


def widened(array: Any) -> Any:
    """In a floating type of 32 bits or more, in which every framework can subtract."""
    if dtype_of(array) in ("float32", "float64", "complex64", "complex128"):
        return array
    if dtype_of(array) == "complex32":
        return array.cfloat()
    if _is_torch(array):
        return array.float() if is_float(array) else array.double()
    if is_float(array) and array.dtype.itemsize > 8:  # NumPy's long doubles
        return array
    return array.astype("float32" if is_float(array) else float)


def side_by_side(first: Any, second: Any) -> tuple[Any, Any]:
    """Both in one framework and on one device: where they are, or else in NumPy."""
    places = [(module_of(one), str(getattr(one, "device", ""))) for one in (first, second)]
    return (first, second) if places[0] == places[1] else (on_host(first), on_host(second))


def on_host(array: Any) -> Any:
    """As a NumPy array, in a type that NumPy has."""
    array = widened(array) if is_float(array) else array
    if _is_torch(array):
        return array.numpy(force=True)
    return array.get() if hasattr(array, "get") else np.asarray(array)


def _bare(value: Any) -> Any:
    """Outside autograd, and as bytes where PyTorch packs two values into each."""
    if not _is_torch(value):
        return value
    is_packed = dtype_of(value).endswith("_x2")
    return value.detach().view(sys.modules["torch"].uint8) if is_packed else value.detach()


def _is_torch(value: object) -> bool:
    return "torch" in sys.modules and isinstance(value, sys.modules["torch"].Tensor)


def _is_jax(value: object) -> bool:
    return "jax" in sys.modules and isinstance(value, sys.modules["jax"].Array)


def _is_generator(value: object) -> bool:
    if "torch" in sys.modules and isinstance(value, sys.modules["torch"].Generator):
        return True
    return isinstance(value, np.random.Generator | np.random.RandomState | random.Random)
