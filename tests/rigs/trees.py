"""Small made-up machines, as the `sys` and `proc` that `--root` reads."""

from gpudyno.topology.sysfs import list_text

GIB = 1 << 30


class Tree:
    def __init__(self, root):
        self.root, self._nodes, self._cpus, self._gpus = root, [], set(), 0

    def write(self, path, text):
        (self.root / path).parent.mkdir(parents=True, exist_ok=True)
        (self.root / path).write_text(f"{text}\n")
        return self

    def node(self, id, cores=(), memory=GIB, distances=None):
        """A core is a CPU, or a tuple of its hardware threads."""
        cores = [core if isinstance(core, tuple) else (core,) for core in cores]
        own, folder = {cpu for core in cores for cpu in core}, f"sys/devices/system/node/node{id}"
        self._cpus |= own
        self.write(f"{folder}/cpulist", list_text(own))
        self.write(f"{folder}/meminfo", meminfo(id, memory))
        self.write("sys/devices/system/cpu/online", list_text(self._cpus))
        if distances:
            self.write(f"{folder}/distance", distances)
        for core in (core for core in cores if len(core) > 1):
            for cpu in core:
                path = f"sys/devices/system/cpu/cpu{cpu}/topology/thread_siblings_list"
                self.write(path, list_text(core))
        return self

    def pci(self, address, **files):
        for name, text in files.items():
            self.write(f"sys/bus/pci/devices/{address}/{name.rstrip('_')}", text)
        return self

    def nvidia(self, bus, node, name="NVIDIA H100", minor=None, **files):
        address, number = f"0000:{bus:02x}:00.0", self._gpus
        self._gpus += 1
        minor = number if minor is None else minor
        self.write(
            f"proc/driver/nvidia/gpus/{address}/information",
            f"Model: \t\t {name}\nGPU UUID: \t GPU-{bus:02x}aa\nDevice Minor: \t {minor}",
        )
        return self.pci(address, class_="0x030200", vendor="0x10de", numa_node=node, **files)

    def amd(self, bus, node):
        self._gpus += 1
        kfd = "sys/class/kfd/kfd/topology/nodes"
        self.write(f"{kfd}/0/properties", "cpu_cores_count 16\nsimd_count 0")
        self.write(
            f"{kfd}/{self._gpus}/properties",
            f"simd_count 440\nlocation_id {bus << 8}\ndomain 0\nunique_id {bus}",
        )
        return self.pci(f"0000:{bus:02x}:00.0", class_="0x038000", vendor="0x1002", numa_node=node)

    def cpuset(self, cpus, nodes):
        self.write("proc/mounts", "cgroup2 /sys/fs/cgroup cgroup2 rw 0 0")
        self.write("proc/self/cgroup", "0::/job/step/task")
        self.write("sys/fs/cgroup/job/step/cpuset.cpus.effective", cpus)
        return self.write("sys/fs/cgroup/job/step/cpuset.mems.effective", nodes)


def meminfo(node, size):
    return "\n".join(f"Node {node} {name}: {size >> 10} kB" for name in ("MemTotal", "MemFree"))


def two_sockets(root):
    """Eight cores of two threads on each, and two GPUs."""
    tree = Tree(root)
    for node, distances in enumerate(["10 21", "21 10"]):
        tree.node(node, [(c, c + 16) for c in range(8 * node, 8 * node + 8)], distances=distances)
    for bus, node in (0x17, 0), (0x2A, 0), (0x9B, 1), (0xBC, 1):
        tree.nvidia(bus, node)
    return tree


def frontier(root, *, threads=2):
    """Like Frontier and LUMI: 64 cores on 4 nodes, 8 dies, and every eighth core kept back."""
    tree = Tree(root)
    cores = [tuple(range(core, 64 * threads, 64)) for core in range(64)]
    for node in range(4):
        distances = " ".join("10" if other == node else "12" for other in range(4))
        tree.node(node, cores[16 * node : 16 * node + 16], distances=distances)
    buses = 0xC1, 0xC6, 0xC9, 0xCE, 0xD1, 0xD6, 0xD9, 0xDE
    for bus, node in zip(buses, (3, 3, 1, 1, 0, 0, 2, 2), strict=True):
        tree.amd(bus, node)
    return tree.cpuset(list_text(cpu for cpu in range(64 * threads) if cpu % 8), "0-3")


def grace_hopper(root):
    """CPUs on node 0 alone. Node 1 is the GPU's memory, 2 a MIG slice's, and 3 an empty slot."""
    tree = Tree(root).node(0, range(72), distances="10 80 80 80")
    tree.node(1).node(2).node(3, memory=0).nvidia(1, 0, "NVIDIA GH200")
    tree.write("sys/devices/system/node/has_normal_memory", "0")
    return tree.write("proc/driver/nvidia/gpus/0000:01:00.0/numa_status", "Node:      1")
