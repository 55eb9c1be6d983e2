"""`hash_rows` beside a device-to-device copy and CCCL's `cuda::hash`, on 2 GiB of rows.

    python benchmarks/hashing.py [chosen] [random] [every]

The arguments name the widths to measure, and the default is all three parts. `every` compiles about
5,000 kernels, which takes minutes.
Needs an NVIDIA GPU, CuPy 14.2, nvcc and cuda-cccl. Exits 1 if a target is missed.
"""

import random
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from importlib.metadata import distribution
from itertools import product
from pathlib import Path
from statistics import median

import cupy

import gpudyno
from gpudyno.suites.hashing.algorithms import NAMES, Algorithm

TOTAL, LONGEST = 2**31, 4096
TARGETS = dict.fromkeys([8, 16, 32, 64, 128, 256, 1024], 0.90) | dict.fromkeys([12, 37, 100], 0.75)
SIZES = sorted(TARGETS)
TUNED = "xxh64", "xxh32", "murmur3_32", "fnv"
# The launch settings were tuned on these, so the random widths leave them out.
TUNED_ON = {
    *SIZES, 9, 15, 23, 24, 31, 36, 39, 41, 42, 43, 44, 45, 47, 55, 60, 63, 65, 66, 68, 72, 76, 80,
    88, 90, 91, 96, 104, 105, 111, 113, 114, 116, 125, 127, 129, 131, 145, 152, 160, 161, 167, 178,
    190, 192, 200, 201, 208, 235, 237, 244, 255, 300, 315, 320, 364, 384, 407, 417, 511, 512, 565,
    640, 777, 872, 1000, 1023, 1025, 1044, 1052, 1053, 1064, 1080, 1144, 1150, 1156, 1178, 1180,
    1181, 1209, 1229, 1230, 1259, 1262, 1271, 1279, 1282, 1303, 1316, 1337, 1348, 1400, 1452, 1500,
    1536, 1586, 1595, 1700, 1722, 1778, 1930, 2000, 2002, 2048, 2052, 2074, 2079, 2106, 2266, 2300,
    2487, 2530, 2560, 2600, 2726, 2757, 2788, 2799, 2962, 3001, 3027, 3106, 3132, 3285, 3387, 3511,
    3549, 3553, 3555, 3682, 3816, 3831, 3895, 3921, 3978, 4047, 4054, 4090, 4096,
}  # fmt: skip
SEED = 5  # change it after tuning, so that the draw stays blind
LEAST_SHARE, MEDIAN_SHARE = 0.90, 0.97
IN_CCCL = {"xxh64": "xxhash_64", "xxh32": "xxhash_32", "murmur3_32": "murmurhash3_32"}
CCCL_THREADS = 128, 256, 512  # it is held to its best
SAMPLING = {"target_samples": 15, "batch": False}


def compile_cccl(name, size, architecture):
    headers = distribution("cuda-cccl").locate_file("cuda/cccl/headers/include")
    defines = f"SIZE={size}", f"ALGORITHM={IN_CCCL[name]}", f"HASH={Algorithm.of(name).dtype}_t"
    with tempfile.NamedTemporaryFile(suffix=".cubin") as cubin:
        source = Path(__file__).with_name("cccl_hash.cu")
        options = "-cubin", f"-arch={architecture}", f"-I{headers}", *(f"-D{d}" for d in defines)
        subprocess.run(["nvcc", *options, source, "-o", cubin.name], check=True)
        return Path(cubin.name).read_bytes()


def rows_of(size, memory):
    return memory[: TOTAL // size * size].reshape(-1, size)


def race(name, size, memory, spare, cubin):
    """Our share of the copy rate, our rate over CCCL's, and whether all hashes agree."""
    rows = rows_of(size, memory)
    count = len(rows)
    out = cupy.empty(count, Algorithm.of(name).dtype)
    half = (rows.nbytes + out.nbytes) // 512 * 256
    entries = {
        "ours": lambda: gpudyno.hash_rows(rows, name, out=out),
        "copy": lambda: spare.data.copy_from_device_async(memory.data, half),
    }
    if cubin:
        module, theirs = cupy.cuda.Module(), cupy.empty_like(out)
        module.load(cubin)
        kernel, arguments = module.get_function("cccl_hash"), (rows, cupy.uint64(count), theirs)
        for n in CCCL_THREADS:
            entries[f"cccl{n}"] = lambda n=n: kernel((-(-count // n),), (n,), arguments)
    _, copy, *cccl = (r.metrics["ratio"].value for r in gpudyno.race(**entries, **SAMPLING).results)
    expected = gpudyno.hash_rows(rows[::100_003].get(), name)
    is_right = (out[::100_003].get() == expected).all() and (not cubin or (out == theirs).all())
    print(name, size, f"{copy:.3f}", *(f"{ratio:.3f}" for ratio in cccl), file=sys.stderr)
    return copy, min(cccl, default=None), is_right


def print_table(title, names, figure):
    print(f"\n| {title} |", " | ".join(map(str, SIZES)), "|\n|---" + "|--:" * len(SIZES) + "|")
    for name in names:
        print(f"| `{name}` |", " | ".join(f"{figure(name, size):.2f}" for size in SIZES), "|")


def compile_ours(memory, names, sizes):
    """Side by side, since a first call compiles the kernel for its width."""

    def first_call(name, size):
        gpudyno.hash_rows(memory[: 2 * size].reshape(2, size), name)

    with ThreadPoolExecutor() as pool:
        list(pool.map(first_call, *zip(*product(names, sizes), strict=True)))


def race_widths(title, widths_by_name, memory, spare, median_target):
    missed = []
    print(f"\n| {title} | Least share | At | Median share |\n|---|--:|--:|--:|")
    for name, widths in widths_by_name.items():
        figures = {size: race(name, size, memory, spare, None) for size in sorted(widths)}
        least, at = min((share, size) for size, (share, _, _) in figures.items())
        middle = median(share for share, _, _ in figures.values())
        print(f"| `{name}` | {least:.3f} | {at:,} B | {middle:.3f} |")
        missed += [f"{name} at {s}: the hashes differ" for s in figures if not figures[s][2]]
        if least < LEAST_SHARE or middle < median_target:
            missed.append(f"{name} at {title}")
    return missed


def random_widths(memory, spare):
    missed = []
    for count, longest in (40, LONGEST), (20, 256):  # the first draw has few short rows
        untuned = [size for size in range(8, longest + 1) if size not in TUNED_ON]
        widths = random.Random(SEED).sample(untuned, count)
        compile_ours(memory, TUNED, widths)
        title = f"{count} random widths of 8 to {longest:,} B"
        missed += race_widths(title, dict.fromkeys(TUNED, widths), memory, spare, MEDIAN_SHARE)
    return missed


def rough_rate(name, memory, spare, size):
    """Bytes per millisecond in one call, which is enough to find the slow widths."""
    rows = rows_of(size, memory)
    out = spare.view(Algorithm.of(name).dtype)[: len(rows)]
    start, end = cupy.cuda.Event(), cupy.cuda.Event()
    time.sleep(0.002)  # without a rest, the GPU reaches its power limit and lowers its clock
    for event in start, end:  # the first call hides the launch of the second
        gpudyno.hash_rows(rows, name, out=out)
        event.record()
    end.synchronize()
    return (rows.nbytes + out.nbytes) / cupy.cuda.get_elapsed_time(start, end)


def every_width(memory, spare):
    widths = range(8, LONGEST + 1)
    compile_ours(memory, TUNED, widths)
    slowest = {
        name: sorted(widths, key=partial(rough_rate, name, memory, spare))[:20] for name in TUNED
    }
    return race_widths("The 20 slowest of all widths", slowest, memory, spare, LEAST_SHARE)


def chosen_widths(memory, spare):
    architecture = f"sm_{cupy.cuda.Device().compute_capability}"
    with ThreadPoolExecutor() as pool:
        cubins = {
            case: pool.submit(compile_cccl, *case, architecture) for case in product(IN_CCCL, SIZES)
        }
    compile_ours(memory, NAMES, SIZES)
    figures = {
        case: race(*case, memory, spare, case in cubins and cubins[case].result())
        for case in product(NAMES, SIZES)
    }
    print_table("Share of the copy rate", NAMES, lambda *case: figures[case][0])
    print_table("Rate over CCCL's", IN_CCCL, lambda *case: figures[case][1])
    return [
        *(f"{n} at {s}: the hashes differ" for n, s in figures if not figures[n, s][2]),
        *(f"{n} at {s}: copy" for n, s in product(TUNED, SIZES) if figures[n, s][0] < TARGETS[s]),
        *(f"{n} at {s}: CCCL" for n, s in cubins if figures[n, s][1] < 0.98),
    ]


def main():
    memory = cupy.random.default_rng(0).integers(0, 2**32, TOTAL // 4, cupy.uint32).view(cupy.uint8)
    spare = cupy.empty_like(memory)
    copy = gpudyno.measure(
        lambda: spare.data.copy_from_device_async(memory.data, TOTAL), bytes=2 * TOTAL
    )
    print(copy.origin.hosts[0].gpus[0].name, copy.origin.versions, copy.metrics["bytes_per_second"])
    parts = {"chosen": chosen_widths, "random": random_widths, "every": every_width}
    missed = [target for part in sys.argv[1:] or parts for target in parts[part](memory, spare)]
    print(*(f"MISSED {target}" for target in missed), sep="\n")
    return bool(missed)


if __name__ == "__main__":
    sys.exit(main())
