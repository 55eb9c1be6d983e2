"""Sensors over made-up files and libraries."""

import shutil
from types import SimpleNamespace

import pynvml
import pytest

from gpudyno.energy.discovery import discover
from gpudyno.energy.sensors import cray, grace, nvidia, rapl
from gpudyno.errors import SensorError

from commands import execute


def write(root, folder, **files):
    (root / folder).mkdir(parents=True, exist_ok=True)
    for name, text in files.items():
        (root / folder / name).write_text(f"{text}\n")


def zone(root, folder, name, joules=1):
    counts = {"energy_uj": joules * 10**6, "max_energy_range_uj": 262143328850}
    write(root, f"sys/class/powercap/{folder}", name=name, **counts)


def cray_node(root, **files):
    write(root, "sys/cray/pm_counters", startup=1, freshness=7, **files)


def listed(sensors):
    return [(sensor.info.kind, sensor.info.id) for sensor in sensors]


def test_rapl_counts_no_zone_twice(tmp_path):
    zone(tmp_path, "intel-rapl:0", "package-0")
    for index, name in enumerate(["core", "uncore", "dram"]):
        zone(tmp_path, f"intel-rapl:0:{index}", name, joules=7)
    zone(tmp_path, "intel-rapl:1", "psys")
    zone(tmp_path, "intel-rapl-mmio:0", "package-0", joules=999)
    sensors = rapl.find(tmp_path)
    assert listed(sensors) == [("cpu", "package-0"), ("dram", "package-0-dram")]
    assert sensors[1].read().count * sensors[1].info.joules_per_count == pytest.approx(7)


@pytest.mark.parametrize(("second", "count"), [(1001, 1), (90_000, 2)])
def test_dies_that_mirror_one_counter_count_once(tmp_path, second, count):
    zone(tmp_path, "intel-rapl:0", "package-0-die-0", 1000)
    zone(tmp_path, "intel-rapl:1", "package-0-die-1", second)
    assert len(rapl.find(tmp_path)) == count


def test_rapl_without_root_says_so_and_cray_stands_in(tmp_path, monkeypatch):
    zone(tmp_path, "intel-rapl:0", "package-0")
    cray_node(tmp_path, cpu_energy="5 J 9 us")
    read_text = type(tmp_path).read_text

    def guarded(path, **options):
        if path.name == "energy_uj":
            raise PermissionError(13, "Permission denied")
        return read_text(path, **options)

    monkeypatch.setattr(type(tmp_path), "read_text", guarded)
    found = discover(tmp_path)
    assert ("cpu", "cray-cpu_energy") in listed(found.sensors)
    assert "only root may read it" in found.warnings()[0]


def test_cray(tmp_path):
    files = {"energy": "900 J 2000000 us", "accel0_energy": "500 J", "memory_energy": "oops"}
    cray_node(tmp_path, cpu_energy="9 J 1 us", cpu0_energy="9 J 1 us", **files)
    gpu, cpu, dram, node = cray.find(tmp_path)
    assert (cpu.info.id, node.info.kind) == ("cray-cpu_energy", "node")
    assert (node.read().count, node.read().device_seconds) == (900, 2)
    assert (gpu.read().count, gpu.read().device_seconds) == (500, None)
    with pytest.raises(SensorError, match="oops"):
        dram.read()


def test_grace_leaves_out_the_meters_that_others_hold(tmp_path):
    for index, name in enumerate(["Module", "Grace", "CPU", "SysIO"]):
        files = {"power1_oem_info": f"{name} Power Socket 0", "power1_average": 50_000_000}
        write(tmp_path, f"sys/class/hwmon/hwmon{index}/device", **files)
    sensors = grace.find(tmp_path)
    assert listed(sensors) == [("cpu", "grace-0"), ("node", "module-0")]
    assert sensors[0].read().watts == pytest.approx(50)


@pytest.fixture
def nvml(monkeypatch):
    """Three GPUs, whose attributes may be NVML's errors."""
    gpus = [
        SimpleNamespace(
            uuid=f"GPU-{n}{n}", name="H100", energy=1000, slices=[], opens=True, field=1
        )
        for n in "abc"
    ]

    def answer(value):
        if isinstance(value, type):
            raise value
        return value

    def field(gpu, _):
        value = SimpleNamespace(uiVal=300_000)
        return [SimpleNamespace(nvmlReturn=0, valueType=gpu.field, value=value)]

    calls = {
        "Init": lambda: None,
        "DeviceGetCount": lambda: len(gpus),
        "DeviceGetHandleByIndex": lambda index: answer(gpus[index].opens) and gpus[index],
        "DeviceGetUUID": lambda gpu: gpu.uuid,
        "DeviceGetName": lambda gpu: gpu.name,
        "DeviceGetPciInfo": lambda gpu: SimpleNamespace(busId="00000000:C1:00.0"),
        "DeviceGetPowerManagementLimitConstraints": lambda gpu: [200_000, 700_000],
        "DeviceGetMigMode": lambda gpu: [bool(gpu.slices)],
        "DeviceGetMaxMigDeviceCount": lambda gpu: len(gpu.slices),
        "DeviceGetMigDeviceHandleByIndex": lambda gpu, i: SimpleNamespace(uuid=gpu.slices[i]),
        "DeviceGetTotalEnergyConsumption": lambda gpu: answer(gpu.energy),
        "DeviceGetFieldValues": field,
        "DeviceGetPowerUsage": lambda gpu: 250_000,
    }
    for name, call in calls.items():
        monkeypatch.setattr(pynvml, f"nvml{name}", call)
    monkeypatch.delenv("CUDA_DEVICE_ORDER", raising=False)
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    return gpus


def in_job(root):
    return [sensor.info for sensor in nvidia.find(root) if sensor.in_job]


def test_a_mig_slice_gives_its_parent_marked_as_shared(nvml, tmp_path, monkeypatch):
    nvml[1].slices = ["MIG-11", "MIG-22"]
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-22")
    (info,) = in_job(tmp_path)
    assert (info.id, info.gpu.pci) == ("GPU-bb", "0000:c1:00.0")
    assert "MIG" in info.notes[0]


def test_indices_skip_the_gpus_of_other_jobs(nvml, tmp_path, monkeypatch):
    nvml[0].opens = pynvml.NVMLError_NoPermission
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    assert [info.id for info in in_job(tmp_path)] == ["GPU-bb"]


def test_among_unlike_gpus_cuda_says_what_an_index_means(nvml, tmp_path, monkeypatch):
    nvml[0].name = "T4"
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    monkeypatch.setattr(nvidia, "cuda_uuids", lambda: ["GPU-bb"])
    assert [info.id for info in in_job(tmp_path)] == ["GPU-bb"]
    monkeypatch.setenv("CUDA_DEVICE_ORDER", "PCI_BUS_ID")
    assert [info.id for info in in_job(tmp_path)] == ["GPU-aa"]


def test_nvml_without_a_counter_gives_power_of_the_right_type(nvml, tmp_path):
    nvml[0].energy = nvml[1].energy = pynvml.NVMLError_NotSupported
    nvml[1].field = 0
    nvml[2].opens = pynvml.NVMLError_GpuIsLost
    instant, mean, lost = nvidia.find(tmp_path)
    assert (instant.info.joules_per_count, instant.read().watts, mean.read().watts) == (
        None,
        300,
        250,
    )
    with pytest.raises(SensorError, match="lost"):
        lost.read()


def test_crays_gpu_counters_do_not_repeat_nvmls(nvml, tmp_path):
    cray_node(tmp_path, energy="9 J", accel0_energy="5 J")
    assert [kind for kind, _ in listed(discover(tmp_path).sensors)] == ["gpu"] * 3 + ["node"]


def test_a_gh200_is_named_as_a_module_which_no_other_sensor_repeats_unmarked(nvml, tmp_path):
    for index, name in enumerate(["Module", "Grace"]):
        files = {"power1_oem_info": f"{name} Power Socket 0", "power1_average": 50_000_000}
        write(tmp_path, f"sys/class/hwmon/hwmon{index}/device", **files)
    del nvml[1:]

    def scopes(model):
        nvml[0].name = model
        return [(sensor.info.kind, sensor.info.scope) for sensor in discover(tmp_path).sensors]

    assert scopes("NVIDIA GH200 480GB") == [("gpu", "module"), ("cpu", "part of module")]
    assert scopes("NVIDIA H200") == [("gpu", None), ("cpu", None), ("node", None)]


AMD_SMI = """
#include <stdint.h>
static char sockets[2][2];  /* with two partitions each */
#define INDEX(handle) ((handle) - sockets[0])
int amdsmi_init(uint64_t flags) { return flags != 2; }
int amdsmi_get_socket_handles(uint32_t* n, char** out) {
    if (out) out[0] = sockets[0], out[1] = sockets[1];
    return *n = 2, 0;
}
int amdsmi_get_processor_handles(char* socket, uint32_t* n, char** out) {
    if (out) out[0] = socket, out[1] = socket + 1;
    return *n = 2, 0;
}
int amdsmi_get_gpu_bdf_id(char* gpu, uint64_t* id) {
    return *id = INDEX(gpu) % 2 << 28 | (0xc1 + INDEX(gpu) / 2) << 8, 0;
}
int amdsmi_get_energy_count(char* gpu, uint64_t* count, float* unit, uint64_t* ns) {
    return *count = 235294118ull * (10 + INDEX(gpu) / 2), *unit = 15.3f, *ns = 1, 0;
}
"""


@pytest.mark.skipif(not shutil.which("cc"), reason="needs a C compiler")
def test_amd_smi_under_rocm_path_comes_first_and_partitions_count_once(rig):
    (rig.folder / "lib").mkdir()
    library = rig.folder / "lib" / "libamd_smi.so.26"
    execute("cc", "-shared", "-fPIC", "-o", library, "-xc", "-", input=AMD_SMI, check=True)
    lines = rig.run(f"ROCM_PATH={rig.folder} gpu-energy").stdout.splitlines()
    assert lines == ["GPU 0: 10.00 Wh", "GPU 1: 11.00 Wh", "TOTAL: 21.00 Wh"]
