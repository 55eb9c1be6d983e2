"""What NVML says of a GPU's condition. A GPU that lacks a feature is skipped; a lost one fails."""

import time
from collections.abc import Callable
from functools import cache
from statistics import mean
from typing import Any

import pynvml as nvml

from gpudyno.errors import MeasurementError
from gpudyno.results.model import Gpu, Metric, Result

_FAULTS = (10, 11, 15, 16)  # NVML's errors: timeout, interrupts, GPU lost, reset required
_CORRECTED, _UNCORRECTED = 0, 1
_SINCE_RESET, _LIFETIME = 0, 1
_LESS_THAN_A_CONTEXT = 64 << 20
_LOOKS, _LOOKS_AT_THE_PAST, _SECONDS_A_LOOK = 10, 4, 0.15


def ask(gpu: Gpu, query: str, *arguments: object) -> Any:
    """The answer to `nvmlDeviceGet<query>`, or None where this GPU or driver gives none."""
    function: Callable[..., Any] = getattr(nvml, f"nvmlDeviceGet{query}")
    try:
        return function(_handle(gpu.pci), *arguments)
    except nvml.NVMLError as error:
        if error.value in _FAULTS:
            raise MeasurementError(f"NVML: {error}") from None
    return None


def other_work(result: Result, gpu: Gpu) -> None:
    """Before we have a context. NVML's list of processes is empty or wrong in a container."""
    memory = ask(gpu, "MemoryInfo", nvml.nvmlMemory_v2)
    if memory is None or ask(gpu, "UtilizationRates") is None:
        _skip(result, "NVML gives no utilization here, as under MIG")
        return
    held = memory.used if memory.used > _LESS_THAN_A_CONTEXT else 0
    looks = []
    for _ in range(_LOOKS if held else 0):  # work needs a context, and that holds memory
        time.sleep(_SECONDS_A_LOOK)
        looks.append(getattr(ask(gpu, "UtilizationRates"), "gpu", 0) / 100)
    result.metrics["other_load"] = Metric(mean(looks[_LOOKS_AT_THE_PAST:] or [0]), "1")
    result.metrics["other_memory"] = Metric(held, "B")


def memory_errors(result: Result, gpu: Gpu) -> None:
    """ECC's counts, and the repairs: remapped rows from Ampere on, and retired pages before."""
    counts = {
        "uncorrected": ask(gpu, "TotalEccErrors", _UNCORRECTED, _SINCE_RESET),
        "corrected": ask(gpu, "TotalEccErrors", _CORRECTED, _SINCE_RESET),
        "lifetime_uncorrected": ask(gpu, "TotalEccErrors", _UNCORRECTED, _LIFETIME),
    }
    if rows := ask(gpu, "RemappedRows"):
        after_corrected, after_uncorrected, is_pending, has_failed = rows
        counts["remapped_rows"] = after_corrected + after_uncorrected
        result.settings = {"repair_pending": bool(is_pending), "repair_failed": bool(has_failed)}
    elif (is_pending := ask(gpu, "RetiredPagesPendingStatus")) is not None:
        result.settings = {"repair_pending": bool(is_pending)}
    result.metrics = {name: Metric(n, "count") for name, n in counts.items() if n is not None}
    if not result.metrics and not result.settings:
        _skip(result, "NVML gives no ECC counts, as where ECC is absent or off")


def nvlinks(result: Result, gpu: Gpu) -> None:
    states = [ask(gpu, "NvLinkState", link) for link in range(nvml.NVML_NVLINK_MAX_LINKS)]
    known = [bool(state) for state in states if state is not None]
    result.metrics["links_up"] = Metric(sum(known), "count")
    result.metrics["links"] = Metric(len(known), "count")


def _skip(result: Result, reason: str) -> None:
    result.status, result.reason = "skipped", reason


@cache
def _handle(pci: str) -> Any:
    nvml.nvmlInit()
    return nvml.nvmlDeviceGetHandleByPciBusId(pci)
