"""Running gpudyno on the made-up GPUs of sitecustomize.py."""

import json
import os
from pathlib import Path

from gpudyno.topology.machine import machine_at

from commands import cli
from rigs import require
from rigs.trees import Tree


def two_cpus():
    cpus = sorted(os.sched_getaffinity(0))[:2]
    require(len(cpus) == 2, "two CPUs")
    return cpus


def small_machine(root, gpu_nodes):
    """Two real CPUs as two nodes, whose memory is all on the first."""
    first, second = two_cpus()
    tree = Tree(root).node(0, [first], memory=1 << 36).node(1, [second], memory=0)
    for bus, node in enumerate(gpu_nodes, 0xA0):
        tree.nvidia(bus, node)
    return root


def fake_environment(root, mask=None, **setup):
    path = os.pathsep.join(filter(None, [str(Path(__file__).parent), os.environ.get("PYTHONPATH")]))
    return {
        "PYTHONPATH": path,
        "FAKE_CUDA": json.dumps({"root": str(root), **setup}),
        "CUDA_VISIBLE_DEVICES": mask or ",".join(str(gpu.number) for gpu in machine_at(root).gpus),
    }


def fake_cli(root, *arguments, cwd=None, **setup):
    return cli(*arguments, env=fake_environment(root, **setup), cwd=cwd)
