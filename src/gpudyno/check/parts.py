"""The table of parts: what a check measures, in which order, and how slow each figure may be."""

from collections.abc import Iterator

from gpudyno.check.judge import (
    collectives,
    conditions,
    drift,
    gpu_count,
    links,
    load,
    peers,
    ports,
    speeds,
    traffic,
    wiring,
    xid,
)
from gpudyno.check.judge.references import Tolerance
from gpudyno.check.measures import affinity, burn, config, fabric, host, inventory
from gpudyno.check.part import (
    CONFIG,
    IDLE,
    INVENTORY,
    NVLINKS,
    PCIE,
    TO_THE_GPU,
    Limits,
    Part,
    Scope,
)
from gpudyno.engine.axes import Case
from gpudyno.results.level import Level

_HASH: Case = {"algorithm": "xxh64", "size": 64, "rows": 2**22, "hash_bits": 64, "chunk_bits": 64}
_PINNED: Case = {"memory": "pinned", "engine": "copy", "size": 2**26}
_LOAD: Case = {"rounds": 128}  # a launch takes an H200 9 ms

_CPU_ADVICE = "Look for other work on the CPUs, and check their governor and the job's binding."
_HOST_LINK = Limits(
    Tolerance(0.7, 0.55),
    "Look at this GPU's check.pcie result, then run gpudyno transfer and gpudyno affinity.",
    of_peak=Tolerance(0.4, 0.2),
    peak_of_link="the link",
)
_ARITHMETIC = Limits(
    Tolerance(0.85, 0.7),
    "Check the GPU's clock, power limit and temperature with "
    "nvidia-smi -q -d CLOCK,POWER,TEMPERATURE.",
    of_peak=Tolerance(0.8, 0.6),
    needs_host=False,
)
_NVLINK = Limits(
    Tolerance(0.85, 0.7),
    "Check both GPUs with nvidia-smi nvlink -s and -e, then run gpudyno transfer -b peer_write.",
    of_peak=Tolerance(0.5, 0.3),
    peak_of_link="NVLink",
    needs_host=False,
)


def _ring(gpus: list[str]) -> Iterator[tuple[str, Case]]:
    """Each GPU with the next as its peer, so that each sends and receives once."""
    for gpu, peer in zip(gpus, [*gpus[1:], *gpus[:1]], strict=True):
        if gpu != peer:
            yield gpu, {"peer": int(peer.removeprefix("gpu:"))}


# Tolerances are wide where healthy machines differ much, as a virtual machine's CPUs do.
# fmt: off
PARTS = [
    # A core's other hardware thread may take nearly half of its speed.
    Part("check.core", Scope.CORE, speeds.core, measure=host.measure_core, metric="cpu_share",
         figure="share of a core",
         limits=Limits(Tolerance(0.45, 0.25),
                       "This rank's core is slow. Check its clock, governor and temperature.")),

    Part(INVENTORY, Scope.HOST, gpu_count.judge, figure="GPUs found", is_reading=True,
         level=Level.PASSIVE, measure=inventory.measure),
    Part("transfer.host", Scope.HOST, speeds.judge, benchmark="check.host_memory",
         places=host.numa_nodes, figure="copy in host memory", place="NUMA node {cpu_node}",
         limits=Limits(Tolerance(0.75, 0.55), "Look for other work on these CPUs, then check "
                       "the memory modules with dmidecode -t memory."),
         # A few cores' share of the memory's rate varies twofold with where they happen to lie.
         limits_if=(speeds.is_on_shared_machine, Limits(Tolerance(0.45, 0.35), _CPU_ADVICE))),
    Part("hash", Scope.HOST, speeds.judge, benchmark="check.cpu_hash", case=host.CPU_HASH,
         places=lambda gpus: [] if gpus else [("cpu", {})], figure="bytes hashed",
         limits=Limits(Tolerance(0.55, 0.4), _CPU_ADVICE)),

    Part(IDLE, Scope.GPU, conditions.idle, figure="others' use of the GPU", is_reading=True),
    Part("transfer.local", Scope.GPU, speeds.judge, case={"engine": "kernel", "size": 2**29},
         figure="copy in GPU memory", is_essential=True,
         limits=Limits(Tolerance(0.9, 0.8), "Check the memory's clock and temperature with "
                       "nvidia-smi -q -d CLOCK,TEMPERATURE,ECC.",
                       of_peak=Tolerance(0.6, 0.5), needs_host=False)),
    Part("hash", Scope.GPU, speeds.judge, case=_HASH | {"gpus": 1, "mode": "independent"},
         figure="bytes hashed", is_essential=True,
         limits=Limits(Tolerance(0.85, 0.7), "Check the GPU's clocks with nvidia-smi -q -d CLOCK.",
                       needs_host=False)),
    Part("check.launch", Scope.GPU, speeds.judge, metric="latency", in_turn=True,
         figure="wait for a kernel", needs_idle_cpus=True,
         limits=Limits(Tolerance(0.5, 0.25),
                       "Check the CPU's load and governor, and the driver's version.")),
    Part(PCIE, Scope.GPU, wiring.pcie, metric="link_rate", in_turn=True,
         figure="the link's peak"),
    Part(TO_THE_GPU, Scope.GPU, speeds.judge, case=_PINNED, in_turn=True, whole_gpu=True,
         figure="copy to the GPU", limits=_HOST_LINK, needs=(PCIE,), uses_uplink=True),
    Part("transfer.d2h", Scope.GPU, speeds.judge, case=_PINNED, in_turn=True, whole_gpu=True,
         figure="copy to the host", limits=_HOST_LINK, needs=(PCIE,), uses_uplink=True),
    Part("affinity", Scope.GPU, conditions.affinity, benchmark="affinity.copy",
         measure=affinity.measure, in_turn=True, figure="copy from the best node",
         limits=Limits(Tolerance(0.85, 0), "The firmware names a slow NUMA node for this GPU. "
                       "Run gpudyno affinity -o FILE, and give that file to gpudyno bind.")),
    Part("check.load", Scope.GPU, load.judge, case=_LOAD, metric="flops_per_second",
         figure="arithmetic", is_essential=True, whole_gpu=True, limits=_ARITHMETIC),
    # The three burns run together.
    Part("check.burn", Scope.HOST, load.cpus, benchmark="check.cpu_burn", measure=burn.measure,
         metric="hashed", figure="bytes hashed", level=Level.BURN, needs=("check.fabric", CONFIG)),
    Part("check.burn", Scope.GPU, load.judge, benchmark="check.gpu_burn", measure=burn.measure,
         case=_LOAD, metric="flops_per_second", figure="arithmetic at its slowest",
         level=Level.BURN, takes_memory=True, whole_gpu=True, limits=_ARITHMETIC,
         needs=("check.xid", "check.ecc")),
    Part("check.burn", Scope.TRAFFIC, traffic.judge, metric="copied", figure="bytes sent",
         place="with {peers}", level=Level.BURN, judge_unmeasured=traffic.unmeasured),
    # These follow the load, to find what it has brought out.
    Part("check.temperature", Scope.GPU, conditions.temperature, figure="temperature",
         is_reading=True, level=Level.PASSIVE),
    Part("check.memory", Scope.GPU, conditions.memory, metric="tested_share", takes_memory=True,
         figure="free memory tested",
         limits=Limits(Tolerance(0.9, 0), "Some of the free memory could not be had, and went "
                       "untested. Look for other work with nvidia-smi, and check again.")),
    Part("check.xid", Scope.GPU, xid.judge, figure="the driver's errors", is_reading=True,
         level=Level.PASSIVE, is_watched=True),
    Part("check.ecc", Scope.GPU, conditions.ecc, figure="uncorrected errors since the reset",
         is_reading=True, level=Level.PASSIVE, is_watched=True),
    Part(NVLINKS, Scope.GPU, wiring.nvlink, figure="NVLinks up", is_reading=True,
         level=Level.PASSIVE),
    Part("transfer.peer_write", Scope.GPU, speeds.judge, places=_ring,
         figure="copy to another GPU", place="to gpu:{peer}", needs=(NVLINKS,),
         case={"ways": 1, "engine": "copy", "size": 2**28},
         limits=Limits(Tolerance(0.7, 0.5), "Check the route with nvidia-smi topo -m, and the "
                       "IOMMU and ACS settings.",
                       # Between sockets, a healthy copy may reach only a sixth of the peak.
                       of_peak=Tolerance(0.1, 0.05), peak_of_link="the link"),
         limits_if=(peers.is_over_nvlink, _NVLINK), judge_unmeasured=peers.without_access),

    Part("check.fabric", Scope.HOST, ports.judge, benchmark="check.adapter_port",
         places=fabric.places, metric="port_rate", figure="the port's rate", place="{port}",
         needs=(CONFIG,), is_reading=True, is_watched=True, level=Level.PASSIVE),
    Part("check.fabric", Scope.GPU, wiring.fabric, metric="pcie_replays", figure="PCIe replays",
         is_reading=True, is_watched=True, level=Level.PASSIVE),
    Part(CONFIG, Scope.HOST, drift.host, benchmark="check.host_config",
         measure=config.with_adapters, metric="adapters", figure="network adapters",
         is_reading=True, level=Level.PASSIVE),
    Part(CONFIG, Scope.GPU, drift.gpu, metric="power_limit", figure="power limit",
         is_reading=True, level=Level.PASSIVE),

    # Between the cores of a virtual machine, a message's time varies fourfold from run to run.
    Part("mpi.sendrecv", Scope.LOCAL_MPI, speeds.judge, case={"size": 8}, metric="time",
         figure="latency of 8 B", needs_idle_cpus=True,
         limits=Limits(Tolerance(0.2, 0.1), _CPU_ADVICE)),
    Part("mpi.bibw", Scope.LOCAL_MPI, speeds.judge, case={"size": 2**18},
         figure="two-way bandwidth of 256 KiB", needs_idle_cpus=True,
         limits=Limits(Tolerance(0.4, 0.2), _CPU_ADVICE)),

    # Healthy GPUs reach 60 to 75% of NVLink's peak at this size, but through the host's memory
    # as little as a tenth of PCIe's.
    Part("nccl.all_reduce", Scope.LOCAL_NCCL, collectives.judge, case={"size": 2**28},
         metric="bus_bytes_per_second", figure="bus bandwidth of all GPUs",
         judge_unmeasured=collectives.untested,
         limits=Limits(Tolerance(0.7, 0.5), "Check the routes with nvidia-smi topo -m, and the "
                       "IOMMU and ACS settings. Then run gpudyno nccl --groups pairs.",
                       of_peak=Tolerance(0.05, 0)),
         limits_if=(collectives.is_over_nvlink,
                    Limits(Tolerance(0.8, 0.65), "Check the NVLinks with nvidia-smi nvlink -s and "
                           "-e. Then run gpudyno nccl --groups pairs.",
                           of_peak=Tolerance(0.3, 0.15)))),
    # A healthy network may be oversubscribed or lack GPUDirect, so a port's peak fails nothing.
    Part("nccl.all_reduce", Scope.RAIL, collectives.judge, case={"size": 2**26},
         metric="bus_bytes_per_second", figure="bus bandwidth of a rail", place="to {peer}",
         judge_unmeasured=collectives.untested,
         limits=Limits(Tolerance(0.75, 0.6), "No rail is good. Check the fabric's load and "
                       "GPUDirect RDMA, then run gpudyno nccl --groups rail.",
                       of_peak=Tolerance(0.2, 0))),

    # Both load the two directions alike. A healthy far link may take twice as long as a near one,
    # and a port at half its width or speed must fail. The advice depends on who is to blame.
    Part("mpi.sendrecv", Scope.LINK, links.judge, case={"size": 8}, metric="time",
         figure="latency of 8 B", place="to {peer}", limits=Limits(Tolerance(0.4, 0.25))),
    Part("mpi.bibw", Scope.LINK, links.judge, case={"size": 2**18},
         figure="two-way bandwidth of 256 KiB", place="to {peer}",
         limits=Limits(Tolerance(0.75, 0.6))),
]
# fmt: on
