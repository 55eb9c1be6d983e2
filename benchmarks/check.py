"""The wall time of the whole `gpudyno check` process, each time with an empty cache of kernels.

python benchmarks/check.py [RUNS]

The target is 60 s on a node with one GPU, and 30 s with none. The exit status is 1 if a run misses
it, or fails: this machine is taken to be healthy.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from collections import Counter

TARGETS = {0: 30.0, 1: 60.0}  # by the number of GPUs


def one_run():
    with tempfile.TemporaryDirectory() as cache:
        command = [sys.executable, "-m", "gpudyno", "check", "-q", "--json", "-"]
        began = time.perf_counter()
        done = subprocess.run(
            command, stdout=subprocess.PIPE, env=os.environ | {"XDG_CACHE_HOME": cache}
        )
        seconds = time.perf_counter() - began
    run = json.loads(done.stdout)
    gpus = [gpu["name"] for gpu in run["hosts"][0]["gpus"] if gpu["index"] is not None]
    verdicts = Counter(result["verdict"] for result in run["results"] if result["verdict"])
    target = TARGETS.get(len(gpus))
    met = not done.returncode and (target is None or seconds < target)
    print(
        f"{', '.join(gpus) or 'No GPU'}: {seconds:.1f} s,",
        f"target {target:g} s;" if target else "no target;",
        ", ".join(f"{count} {verdict}" for verdict, count in verdicts.items()),
        " met" if met else " MISSED",
    )
    return met


if __name__ == "__main__":
    outcomes = [one_run() for _ in range(int(sys.argv[1]) if len(sys.argv) > 1 else 3)]
    sys.exit(not all(outcomes))
