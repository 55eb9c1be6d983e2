"""`hash_rows`, for the arrays of NumPy, CuPy and PyTorch."""

import sys
from typing import Any, Literal, NamedTuple

import numpy as np

from gpudyno.devices.select import device_label
from gpudyno.errors import UsageError
from gpudyno.suites.hashing.algorithms import Algorithm
from gpudyno.suites.hashing.launch import Launch
from gpudyno.suites.hashing.reference import hash_on_cpu


def hash_rows(
    rows: Any,
    algorithm: str = "xxh64",
    *,
    out: Any = None,
    hash_bits: int | None = None,
    chunk_bits: int | None = None,
) -> Any:
    """The hash of the bytes of each row of a 2-D array, as an array of its kind on its device.

    On a GPU the work is queued on the framework's current stream. `out` takes the hashes.
    `hash_bits` and `chunk_bits` are for `fnv` and the `custom_*` algorithms, and are 64 by default.
    """
    chosen = Algorithm.of(algorithm, hash_bits, chunk_bits)
    source = _Array.of(rows, "rows")
    if len(source.shape) != 2:
        raise UsageError(f"rows must have 2 dimensions, not the shape {source.shape}")
    if out is None:
        out = source.empty(chosen.dtype)
    target = _Array.of(out, "out")
    _check_out(source, target, chosen)
    if not source.shape[0]:
        return out
    if source.gpu is None:
        hash_on_cpu(source.host_bytes(), chosen, target.on_host())
    else:
        _hash_on_gpu(source, target, chosen)
    return out


class _Array(NamedTuple):
    """What we need of any framework's array. Strides are in bytes."""

    native: Any
    framework: Literal["numpy", "cupy", "torch"]
    gpu: int | None
    address: int
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    itemsize: int

    @classmethod
    def of(cls, array: Any, name: str) -> "_Array":
        cupy, torch = sys.modules.get("cupy"), sys.modules.get("torch")
        if isinstance(array, np.ndarray):
            if array.dtype.hasobject or np.ma.is_masked(array):
                raise UsageError(f"{name} holds objects or masked values, which have no bytes")
            layout = array.ctypes.data, array.shape, array.strides, array.itemsize
            return cls(array, "numpy", None, *layout)
        if cupy and isinstance(array, cupy.ndarray):
            layout = array.data.ptr, array.shape, array.strides, array.itemsize
            return cls(array, "cupy", array.device.id, *layout)
        if torch and isinstance(array, torch.Tensor):
            is_odd = array.is_nested or array.is_quantized or array.is_conj() or array.is_neg()
            if is_odd or array.layout != torch.strided or not (array.is_cuda or array.is_cpu):
                raise UsageError(
                    f"{name} must be a plain, dense tensor on the CPU or a CUDA GPU, "
                    "with no conjugation or negation pending"
                )
            itemsize = array.element_size()
            strides = tuple(stride * itemsize for stride in array.stride())
            layout = array.data_ptr(), tuple(array.shape), strides, itemsize
            return cls(array, "torch", array.device.index if array.is_cuda else None, *layout)
        raise UsageError(
            f"{name} must be an array of NumPy, CuPy or PyTorch, not a {type(array).__name__}: "
            "numpy.asarray or cupy.from_dlpack makes one"
        )

    @property
    def place(self) -> str:
        return f"{self.framework} on {'the CPU' if self.gpu is None else f'gpu:{self.gpu}'}"

    @property
    def is_dense_along_last_axis(self) -> bool:
        return self.shape[-1] <= 1 or self.strides[-1] == self.itemsize

    def empty(self, dtype: str) -> Any:
        module = sys.modules[self.framework]
        if self.framework == "cupy":
            with self.native.device:
                return module.empty(self.shape[0], dtype)
        place = {"device": self.native.device} if self.framework == "torch" else {}
        return module.empty(self.shape[0], dtype=getattr(module, dtype), **place)

    def stream(self) -> int:
        cuda = sys.modules[self.framework].cuda
        if self.framework == "torch":
            return int(cuda.current_stream(self.gpu).cuda_stream)
        return int(cuda.get_current_stream(self.gpu).ptr)

    def on_host(self) -> Any:
        return self.native.numpy() if self.framework == "torch" else self.native

    def host_bytes(self) -> Any:
        """The rows as bytes, copied only if a row has gaps."""
        array = self.native
        if not self.shape[1] * self.itemsize:
            return np.empty((self.shape[0], 0), np.uint8)
        if self.framework == "torch":  # NumPy lacks some of its types
            torch = sys.modules["torch"]
            if array.stride(1) != 1:
                array = array.new_empty(self.shape).copy_(array)
            return array.detach().view(torch.uint8).numpy()
        items = np.asarray(array).view(f"V{self.itemsize}")  # a copy of fields would skip padding
        return (items if self.is_dense_along_last_axis else items.copy()).view(np.uint8)

    def span(self) -> range:
        """The range from the array's lowest address to its highest."""
        if 0 in self.shape:
            return range(0)
        reaches = [(n - 1) * stride for n, stride in zip(self.shape, self.strides, strict=True)]
        low, high = (sum(pick(reach, 0) for reach in reaches) for pick in (min, max))
        return range(self.address + low, self.address + high + self.itemsize)


def _check_out(rows: _Array, out: _Array, algorithm: Algorithm) -> None:
    if out.place != rows.place:
        raise UsageError(f"out is of {out.place}, and must be of {rows.place}, as the rows are")
    if out.shape != rows.shape[:1]:
        raise UsageError(f"out must have the shape {rows.shape[:1]}, not {out.shape}")
    if (dtype := str(out.native.dtype).removeprefix("torch.")) != algorithm.dtype:
        raise UsageError(f"out must be {algorithm.dtype} for {algorithm.name}, not {dtype}")
    if not out.is_dense_along_last_axis or (out.gpu is not None and out.address % out.itemsize):
        raise UsageError("out must be contiguous and aligned")
    if out.framework == "numpy" and not out.native.flags.writeable:
        raise UsageError("out is read-only")
    reads, writes = rows.span(), out.span()
    if max(reads.start, writes.start) < min(reads.stop, writes.stop):
        raise UsageError("out lies within the rows, which would be overwritten as they are read")


def _hash_on_gpu(source: _Array, out: _Array, algorithm: Algorithm) -> None:
    if not source.is_dense_along_last_axis:
        raise UsageError(
            "the items of a row must lie next to each other on a GPU: "
            "pass rows.contiguous() or cupy.ascontiguousarray(rows)"
        )
    label = device_label(source.gpu)  # names the extra, if that is missing
    from gpudyno.devices.cuda.memory import gpu_of
    from gpudyno.suites.hashing.kernel import Rows, hasher, limits_of

    length, items = source.shape
    rows = Rows(source.address, source.strides[0], length, items * source.itemsize)
    device, layout = gpu_of(label), {"address": rows.address, "stride": rows.stride}
    launch = Launch.tuned(algorithm, rows.size, **layout, limits=limits_of(device))
    hasher(device, launch, rows, out.address)(source.stream())
