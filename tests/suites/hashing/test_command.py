import csv
import io
import json
import shlex
import tempfile
from pathlib import Path

import pytest
from hypothesis import given
from hypothesis import strategies as st

from gpudyno import load
from gpudyno.output.replaced.hash_csv import COLUMNS, RunCsv
from gpudyno.results.model import Metric, Result, Sampling, Where
from gpudyno.suites.hashing.algorithms import Algorithm
from gpudyno.suites.hashing.case import Case
from gpudyno.suites.hashing.launch import Launch
from gpudyno.suites.hashing.profile import read_profile

from commands import GPUDYNO, assert_refused, cli, execute

PROFILE = {
    "output": "out/deep",
    "gpus": [1, 2],
    "gpu_modes": 1,
    "max_streams": [1],
    "runs": [3],
    "elements": [100],
    "max_values": [10],
    "skews": [0],
    "distribution": "=uniform",
    "hash_algorithms": ["fnv", "xxh32"],
    "hash_elements_sizes": [8, 12],
    "hash_threads": [256],
    "hashes_p_threads": [4],
    "verify": False,
    "profile": False,
    "of_another_benchmark": 1,
}


def write_profile(folder, **changes):
    lines = (f"{k} = {json.dumps(v)}" for k, v in (PROFILE | changes).items() if v is not None)
    (folder / "c.toml").write_text("\r\n".join(["[p]", *lines]), encoding="utf-8-sig")


def hash_cli(folder, *arguments):
    return cli("hash", "-d", "cpu", *arguments, cwd=folder)


def rows_of(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_axes_on_the_cpu(tmp_path):
    axes = "-a", "algorithm=[xxh32,custom_xor]", "-a", "hash_bits=[32,64]", "-a", "size=12"
    done = hash_cli(tmp_path, *axes, "--timeout", "0.05", "--json", "-")
    results = json.loads(done.stdout)["results"]
    assert [(r["params"]["algorithm"], r["params"]["hash_bits"]) for r in results] == [
        ("xxh32", 32),
        ("custom_xor", 32),
        ("custom_xor", 64),
    ]
    value = {name: metric["value"] for name, metric in results[0]["metrics"].items()}
    assert value["items_per_second"] == pytest.approx(2**14 / value["time"])
    assert value["input_bytes_per_second"] == pytest.approx(12 * value["items_per_second"])
    assert value["bytes_per_second"] == pytest.approx(16 * value["items_per_second"])
    assert 0 < value["copy_share"] < 1
    assert value["avalanche_bias"] < 0.03 < results[1]["metrics"]["avalanche_bias"]["value"]


def test_a_profile_writes_the_originals_columns_and_keeps_earlier_runs(tmp_path):
    write_profile(tmp_path)
    assert hash_cli(tmp_path, "c.toml", "p").returncode == 0
    first = (tmp_path / "out/deep/run.csv").read_text()
    rows = rows_of(first)
    assert list(rows[0]) == COLUMNS
    order = [(r["gpus"], r["hash_elements_size"], r["hash_algorithm"]) for r in rows]
    assert order == [(g, s, a) for g in "12" for s in ("8", "12") for a in ("fnv", "xxh32")]
    assert (rows[0]["runs"], rows[0]["distribution"], rows[1]["hash_bytes"]) == (
        "3",
        "'=uniform",
        "4",
    )
    assert float(rows[0]["gb_p_second"]) == pytest.approx(
        8e-9 * float(rows[0]["hash_p_second"]), 1e-4
    )
    assert (rows[0]["dist_gb_p_second"], rows[-1]["hash_p_second"]) == ("", "")

    samples = rows_of(hash_cli(tmp_path, "c.toml", "p", "-v", "-a", "gpus=1").stdout)
    assert [row["run_id"] for row in samples] == list("012") * 4
    assert (tmp_path / "out/deep/run.csv").read_text() == first
    assert len(rows_of((tmp_path / "out/deep/run-2.csv").read_text())) == 4
    assert load(tmp_path / "out/deep/run-2.json").results[0].where.device == "cpu"


def test_skips_and_a_full_output_leave_the_results(tmp_path):
    axes = ["-a", "algorithm=fnv", "-a", "size=[8,200]", "-a", "threads=100"]
    done = hash_cli(tmp_path, *axes, "--skip-time", "100", "--json", "-")
    fast, ragged = (result["reason"] for result in json.loads(done.stdout)["results"])
    assert "under skip-time" in fast
    assert "multiple of 32" in ragged
    command = shlex.join(
        [*GPUDYNO, "hash", "-d", "cpu", *axes, "-a", "runs=2", "-v", "--json", "r"]
    )
    done = execute("sh", "-c", f"{command} >/dev/full", cwd=tmp_path)
    assert done.returncode
    assert "cannot write standard output: No space" in done.stderr
    assert load(tmp_path / "r").results[0].sampling.count == 2


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"hash_threads": None, "hash_thread": [256]}, "lacks the key hash_threads"),
        ({"verify": "yes"}, "verify of the profile p: Expected `bool`"),
        ({"elements": [1.5]}, "elements of the profile p: Expected `int`"),
        ({"elements": []}, "elements of the profile p"),
        ({"runs": 0}, "runs of the profile p: Expected `int` >= 1"),
        ({"gpu_modes": [2]}, "gpu_modes of the profile p"),
        ({"hash_algorithms": ["fnv", "md5"]}, "unknown algorithm 'md5'"),
        ({"hash_threads": 2000}, "hash_threads of the profile p"),
        ({"output": "c.toml/out"}, "cannot write to c.toml/out"),
        ({"elements": list(range(1, 20_000))}, "the limit is 100,000"),
    ],
)
def test_a_bad_profile_is_refused_before_anything_runs(tmp_path, changes, cause):
    write_profile(tmp_path, **changes)
    assert_refused(hash_cli(tmp_path, "c.toml", "p"), cause)
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["c.toml", "q"], "unknown profile 'q': choose from p"),
        (["c.toml"], "name the profile"),
        (["none.toml", "p"], "cannot read none.toml"),
        (["/dev/zero", "p"], "over 1 MiB"),
        (["-a", "mode=both"], "unknown mode 'both'"),
        (["-a", "size=0"], "size must be from 1"),
        (["-a", "chunk_bits=24", "-a", "algorithm=xxh64"], "chunk_bits"),
        (["-d", "cpu"], "cpu alone"),
    ],
)
def test_bad_usage(tmp_path, arguments, cause):
    write_profile(tmp_path)
    assert_refused(hash_cli(tmp_path, *arguments), cause)


def test_a_case_too_large_for_memory_is_skipped_with_its_size(tmp_path):
    done = hash_cli(tmp_path, "-a", "algorithm=fnv", "-a", "size=8", "-a", f"rows={2**40}")
    assert done.returncode == 0
    assert "it needs 17.59 TB on the host" in done.stdout


@given(st.lists(st.integers(1, 2**40), min_size=1, max_size=4), st.booleans())
def test_a_single_value_is_a_list_of_one(elements, bare):
    with tempfile.TemporaryDirectory() as folder:
        write_profile(Path(folder), elements=elements[0] if bare else elements)
        axes = read_profile(Path(folder, "c.toml"), "p").axes
    assert axes["rows"] == (elements[:1] if bare else elements)


@given(st.integers(1, 8), st.integers(0, 2**36), st.integers(1, 9))
def test_shared_shards_cover_each_row_once(gpus, more, streams):
    devices, rows = [f"gpu:{n}" for n in range(gpus)], gpus + more
    shards = list(
        Case(Launch.tuned(Algorithm.of("fnv"), 8), rows, 8, devices, True, streams).shards()
    )
    assert [s.first for s in shards] + [rows] == [0] + [s.first + s.rows for s in shards]
    assert min(shard.rows for shard in shards) > 0
    for device in devices[:-1]:
        assert sum(shard.rows for shard in shards if shard.device == device) == rows // gpus


def test_the_columns_of_three_gpus():
    params = {"algorithm": "fnv", "rows": 10**9, "size": 16, "hash_bits": 64, "chunk_bits": 64}
    metrics = {
        "time_mean": Metric(0.5, "s"),
        "items_per_second": Metric(2e9, "1/s"),
        "scatter_bytes_per_second": Metric(50e9, "B/s"),
        "gather_bytes_per_second": Metric(40e9, "B/s"),
    }
    writer = RunCsv(text := io.StringIO(), each_sample=False)
    for mode in "shared", "independent":
        case = params | {"gpus": 3, "mode": mode}
        where, sampling = Where("n", "gpu:0"), Sampling(count=5)
        writer.add(
            Result(benchmark="hash", params=case, where=where, metrics=metrics, sampling=sampling)
        )
    shared, independent = rows_of(text.getvalue())
    assert list(shared.values())[-4:] == ["2e+09", "32", "25", "20"]
    assert (independent["hash_p_second"], independent["gpu_mode"]) == ("6e+09", "0")
