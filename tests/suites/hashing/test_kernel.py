"""The kernel without a GPU: it compiles, and its logic gives the reference's hashes on the CPU."""

import ctypes
from pathlib import Path

import numpy as np
import pytest

from gpudyno import hash_rows
from gpudyno.suites import hashing
from gpudyno.suites.hashing.algorithms import CHUNK_BITS, NAMES, STANDARD, Algorithm
from gpudyno.suites.hashing.launch import Launch, Limits

from commands import execute
from rigs import require_programs

FOLDER = Path(hashing.__file__).parent
A100, H100, H200 = Limits(163 * 1024, 2e12), Limits(227 * 1024, 3.35e12), Limits(227 * 1024, 4.8e12)


def varied(name):
    """Each algorithm gets other widths, and together they cover all."""
    number = NAMES.index(name)
    widths = () if name in STANDARD else (64 >> number % 2, CHUNK_BITS[number % 5])
    return Algorithm.of(name, *widths)


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("size", [0, 37, 128, 131, 2001])
def test_every_form_compiles(compiler, size, architecture):
    options = Launch.tuned(Algorithm.of("xxh64"), size).options
    assert compiler.compile_cubin(FOLDER / "rows.cu", architecture, options)[:4] == b"\x7fELF"


def check_on_host(folder, algorithm, sizes, offset, padding, limits=H200):
    require_programs("g++")
    launch = Launch.tuned(
        algorithm,
        sizes[0],
        address=offset,
        stride=sizes[0] + padding,
        threads=64,
        rows_per_thread=3,
        limits=limits,
    )
    defines = [option for option in launch.options if option.startswith("-D")]
    flags = "-std=c++20", "-shared", "-fPIC", "-fsanitize=undefined", "-fno-sanitize-recover"
    source = Path(__file__).with_name("kernel_on_host.cpp")
    built = execute("g++", *flags, f"-I{FOLDER}", *defines, source, "-o", folder / "kernel.so")
    assert built.returncode == 0, built.stderr
    kernel = ctypes.CDLL(folder / "kernel.so").launch
    for size in sizes:
        count, stride = 231, size + padding
        memory = np.random.default_rng(size).integers(0, 256, count * stride + 64, np.uint8)
        start = -memory.ctypes.data % 16 + offset
        rows = memory[start : start + count * stride].reshape(count, stride)[:, :size]
        if padding:
            rows, stride = rows[::-1], -stride
        out = np.zeros(count + 1, algorithm.dtype)
        arguments = launch.blocks(count), rows.ctypes.data, stride, count, size, out.ctypes.data
        kernel(*map(ctypes.c_int64, arguments))
        expected = hash_rows(rows, algorithm.name, hash_bits=algorithm[1], chunk_bits=algorithm[2])
        assert out.tolist() == [*expected.tolist(), 0], size


@pytest.mark.parametrize("name", NAMES)
def test_long_rows(tmp_path, name):
    sizes = range(257, 290) if name.startswith(("xxh", "murmur")) else [129, 270, 384]
    check_on_host(tmp_path, varied(name), sizes, offset=1, padding=2)


@pytest.mark.parametrize(
    ("name", "sizes", "offset", "padding"),
    [
        ("xxh32", [1153, *range(1526, 1546), 1919, 1920], 3, 0),
        ("xxh64", [2049, 2433, 2559, 2560, 2561], 3, 0),
        ("murmur3_32", [1200, 1280, 1344], 16, 0),
        ("fnv", [641, 1023, 1024], 1, 2),
    ],
)
def test_long_segments_borrow_a_last_line_only_from_a_row_that_follows_at_once(
    tmp_path, name, sizes, offset, padding
):
    check_on_host(tmp_path, Algorithm.of(name), sizes, offset, padding)


def test_the_longest_segments_need_a_slower_memory_and_room_for_six_warps():
    xxh64 = Algorithm.of("xxh64")
    segments = [Launch.tuned(xxh64, 2901, limits=gpu).segment for gpu in (A100, H100, H200)]
    assert segments == [640, 1024, 640]


@pytest.mark.parametrize(
    ("size", "segment"), [(1921, 1024), (2048, 1024), (2074, 768), (4050, 896)]
)
def test_the_longest_segments_share_a_row_evenly(tmp_path, size, segment):
    xxh64 = Algorithm.of("xxh64")
    assert Launch.tuned(xxh64, size, limits=H100).segment == segment
    check_on_host(tmp_path, xxh64, [size, 1501, 2047, 2049], 3, 0, H100)


@pytest.mark.parametrize(
    ("name", "size", "offset", "padding"),
    [
        ("xxh32", 0, 0, 0),
        ("xxh32", 3, 2, 0),
        ("xxh64", 8, 0, 0),
        ("murmur3_32", 37, 0, 0),
        ("xxh64", 64, 0, 16),
        ("custom_n_mult_xor_shift", 100, 4, 0),
        ("xxh64", 43, 0, 0),
        ("xxh32", 44, 4, 0),
        ("xxh64", 51, 0, 0),
        ("xxh32", 72, 8, 0),
        ("xxh64", 2048, 0, 0),
        ("xxh64", 128, 0, 0),
        ("xxh32", 128, 4, 0),
        ("murmur3_32", 255, 3, 0),
        ("xxh64", 1501, 0, 0),
        ("xxh32", 299, 0, 5),
        ("fnv", 302, 4, 2),
    ],
)
def test_each_way_to_load(tmp_path, name, size, offset, padding):
    check_on_host(tmp_path, Algorithm.of(name), [size], offset, padding)
