import pytest

from gpudyno import MeasurementError

from commands import ROOT

compiler = pytest.importorskip("gpudyno.devices.cuda.compile", reason="needs a CUDA extra")
FOLDERS = ("src", "examples", "benchmarks", "tests")
NEED_OPTIONS = {"rows.cu", "cccl_hash.cu"}  # the hashing tests and benchmark compile them
KERNELS = [
    path
    for folder in FOLDERS
    for path in sorted((ROOT / folder).rglob("*.cu"))
    if path.name not in NEED_OPTIONS
]


@pytest.mark.parametrize("architecture", ["sm_75", "sm_90", "sm_120"])
@pytest.mark.parametrize("source", KERNELS, ids=lambda path: path.name)
def test_every_kernel_compiles(source, architecture):
    assert compiler.compile_cubin(source, architecture).startswith(b"\x7fELF")


def test_the_cache_follows_the_source_and_errors_name_the_line(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = tmp_path / "k.cu"
    source.write_text('extern "C" __global__ void first() {}')
    cubin = compiler.cached_cubin(source, "sm_90")
    (cached,) = (tmp_path / "gpudyno").iterdir()
    assert cached.read_bytes() == cubin
    source.write_text("\nnonsense")
    with pytest.raises(MeasurementError, match=r"k\.cu\(2\)"):
        compiler.cached_cubin(source, "sm_90")


def test_an_unwritable_cache_is_no_obstacle(monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert compiler.cached_cubin(KERNELS[0], "sm_90").startswith(b"\x7fELF")
