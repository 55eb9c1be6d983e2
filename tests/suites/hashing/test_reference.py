import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno import UsageError, hash_rows
from gpudyno.suites.hashing import quality
from gpudyno.suites.hashing.algorithms import CHUNK_BITS, NAMES, STANDARD, Algorithm

from hash_packages import PACKAGES

# What the original's kernels give for the bytes 200 to 223, with its shifts kept within the hash.
ORIGINAL = {
    "fnv": 0xAFB884E75A61D651,
    "custom_add": 0x0000000502FCF6EC,
    "custom_add_shift": 0x20FA6862FC6CB060,
    "custom_add_hw": 0x917D8F25CE01F5E9,
    "custom_xor": 0x0000000004040404,
    "custom_xor_shift": 0x1F06B8DDF8B75360,
    "custom_xor_hw": 0x23E763A72E3C0E1C,
    "custom_mult": 0xB2B00813C832E2C7,
    "custom_mult_shift": 0x2061A79D88000001,
    "custom_mult_hw": 0xBB51A5A0F787430F,
    "custom_mult_xor_shift": 0x471E74E4E8000001,
    "custom_n_mult_xor_shift": 0x2EDBFBDBBBA00001,
    "custom_mult_xor_hw": 0xA19B8A93794A47ED,
}


def random_rows(count, size):
    return np.random.default_rng(size).integers(0, 256, (count, size), np.uint8)


def by_package(rows, name="xxh64"):
    return [PACKAGES[name](row.tobytes()) for row in rows]


@pytest.mark.parametrize("name", STANDARD)
def test_standard_hashes_are_their_packages(name):
    for size in [*range(131), 255, 256, 257, 1000, 4095, 4096]:
        rows = random_rows(3, size + 3)[:, 3:]
        assert hash_rows(rows, name).tolist() == by_package(rows, name), size


@pytest.mark.parametrize("name", ORIGINAL)
def test_the_originals_values(name):
    assert hash_rows(np.arange(200, 224, dtype=np.uint8)[None], name)[0] == ORIGINAL[name]


@given(
    st.sampled_from(list(ORIGINAL)),
    st.sampled_from([32, 64]),
    st.sampled_from(CHUNK_BITS),
    st.integers(0, 40),
)
def test_a_row_is_padded_with_zeros_and_hashed_alone(name, hash_bits, chunk_bits, size):
    rows, widths = random_rows(4, size), {"hash_bits": hash_bits, "chunk_bits": chunk_bits}
    padded = np.pad(rows, [(0, 0), (0, -size % (chunk_bits // 8))])
    hashes = hash_rows(rows, name, **widths)
    assert hashes.dtype == f"uint{hash_bits}"
    assert hashes.tolist() == [hash_rows(row[None], name, **widths)[0] for row in padded]


@pytest.mark.parametrize("dtype", ["u1", "f2", ">i4", "c16", "S3", "?", "M8[s]"])
@pytest.mark.parametrize(
    "view",
    [
        lambda a: a,
        lambda a: a[::-2],
        lambda a: a[:, ::2],
        lambda a: a[:, 2:3],
        lambda a: a[:, ::-1][:, :1],
        lambda a: a.T,
        lambda a: a[:0],
        lambda a: a[:, :0],
        lambda a: np.broadcast_to(a[0], a.shape),
    ],
)
def test_any_view_gives_the_hashes_of_its_rows_bytes(view, dtype):
    rows = view(random_rows(7, 96).view(dtype))
    assert hash_rows(rows, "xxh64").tolist() == by_package(rows)


def test_more_rows_than_fit_in_one_step():
    rows, out = random_rows(40_000, 5), np.zeros(40_000, np.uint32)
    assert hash_rows(rows, "xxh32", out=out) is out
    assert out.tolist() == by_package(rows, "xxh32")


def test_tensors_on_the_cpu():
    torch = pytest.importorskip("torch")
    rows = torch.rand(5, 6, requires_grad=True).bfloat16()
    for view in rows, rows.T, rows.T[:, :1], rows[:, :0], rows[:0]:
        expected = by_package(view.detach().view(torch.int16).numpy())
        assert hash_rows(view, "xxh64").tolist() == expected
    with pytest.raises(UsageError, match="conjugation"):
        hash_rows(torch.ones(2, 2, dtype=torch.cfloat).conj())
    with pytest.raises(UsageError, match="must be of torch on the CPU"):
        hash_rows(rows, out=np.zeros(5, np.uint64))


ROWS = np.zeros((4, 2), np.uint64)


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        ({"rows": ROWS[0]}, "2 dimensions"),
        ({"rows": [[1]]}, "not a list"),
        ({"rows": np.array([["a"]], object)}, "objects"),
        ({"rows": np.ma.masked_equal(ROWS, 0)}, "masked"),
        ({"algorithm": "md5"}, "unknown algorithm 'md5'"),
        ({"hash_bits": 32}, "hash_bits of xxh64 must be 64"),
        ({"algorithm": "fnv", "chunk_bits": 0}, "chunk_bits of fnv must be 8 or"),
        ({"out": np.zeros(5, np.uint64)}, "shape"),
        ({"out": np.zeros((4, 1), np.uint64)}, "shape"),
        ({"out": np.zeros(4, np.uint32)}, "must be uint64"),
        ({"out": np.zeros(4, ">u8")}, "must be uint64"),
        ({"out": np.zeros(8, np.uint64)[::2]}, "contiguous"),
        ({"out": np.frombuffer(bytes(32), np.uint64)}, "read-only"),
        ({"out": ROWS.ravel()[4:]}, "within the rows"),
        ({"rows": ROWS[::-1], "out": ROWS.ravel()[:4]}, "within the rows"),
    ],
)
def test_bad_arguments(arguments, cause):
    with pytest.raises(UsageError, match=cause):
        hash_rows(**{"rows": ROWS} | arguments)


@pytest.mark.parametrize("size", [1, 3, 8, 100])
def test_quality_tells_good_hashes_from_bad(size):
    good, bad = Algorithm.of("xxh64"), Algorithm.of("custom_xor")
    assert quality.avalanche_bias(good, size) < (0.12 if size == 1 else 0.03)
    assert quality.avalanche_bias(bad, size) == pytest.approx(1)
    assert quality.collisions(good, size) == 0
    assert quality.collisions(bad, size) == (0 if size <= 4 else 1 - 1 / 128)


def test_every_name_is_covered():
    assert {*PACKAGES, *ORIGINAL} == set(NAMES)
