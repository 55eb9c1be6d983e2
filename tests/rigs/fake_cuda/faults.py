"""What may ail a made-up GPU, and the NVML that reports it."""

import os
import signal
import time
from dataclasses import dataclass, field
from pathlib import Path
from types import SimpleNamespace

NOT_SUPPORTED = 3


@dataclass
class Traits:
    """`hangs` and `crashes` name kernels or NVML's queries, or are `all` kernels."""

    name: str = "Fake"
    speed: float = 1.0
    lanes: int | None = None
    free_bytes: int = 2**34
    hangs: list[str] = field(default_factory=list)
    crashes: list[str] = field(default_factory=list)
    once: str | None = None  # a file, which ends the crashes once it is there
    miscounts_at: int | None = None  # a launch of the load
    hashes_wrongly: bool = False
    nvml: dict = field(default_factory=dict)  # answers, or {"error": N}, by query
    _launches: int = 0

    def suffer(self, name):
        if name in self.hangs or ("all" in self.hangs and name.islower()):
            time.sleep(1000)
        if name in self.crashes and not (self.once and Path(self.once).exists()):
            Path(self.once or os.devnull).write_text("")
            os.kill(os.getpid(), signal.SIGKILL)

    def miscounts(self):
        self._launches += 1
        return self._launches == self.miscounts_at


class NVMLError(Exception):
    def __init__(self, value):
        super().__init__(f"error {value}")
        self.value = value


class Nvml(SimpleNamespace):
    """PCIe 4 x16, with GPU 2 trained to x8, and six NVLinks of 25 GB/s to a switch."""

    NVMLError, NVML_NVLINK_MAX_LINKS, NVML_NVLINK_DEVICE_TYPE_SWITCH = NVMLError, 6, 2

    def __init__(self, gpus, traits):
        self._gpus, self._traits = gpus, traits

    def __getattr__(self, name):
        def call(gpu=None, *arguments):
            query = name.removeprefix("nvmlDeviceGet")
            return self._answer(gpu, query, arguments) if hasattr(gpu, "pci") else 0

        return call

    def nvmlDeviceGetHandleByPciBusId(self, pci):
        return next(gpu for gpu in self._gpus if gpu.pci == pci)

    def _answer(self, gpu, query, arguments):
        traits = self._traits[gpu.pci]
        traits.suffer(query)
        speed = SimpleNamespace(nvmlReturn=0, value=SimpleNamespace(uiVal=25_000))
        answer = {
            "CurrPcieLinkGeneration": 4,
            "MaxPcieLinkGeneration": 4,
            "CurrPcieLinkWidth": traits.lanes or (8 if gpu.number == 2 else 16),
            "MaxPcieLinkWidth": 16,
            "NvLinkState": [1] * 6,
            "NvLinkRemoteDeviceType": 2,
            "FieldValues": [speed],
            "MemoryInfo": {"used": 0},
            "UtilizationRates": {"gpu": 0},
            "RemappedRows": [0, 0, 0, 0],
            "PowerUsage": 300_000,
            "EnforcedPowerLimit": 400_000,
            "Temperature": 60,
            **traits.nvml,
        }.get(query, 0)
        if isinstance(answer, dict) and "error" in answer:
            raise NVMLError(answer["error"])
        if query == "NvLinkState":
            return answer[arguments[0]]
        return SimpleNamespace(**answer) if isinstance(answer, dict) else answer
