import pytest

from gpudyno import MeasurementError

from commands import ROOT, execute, python
from rigs import require_programs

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
def test_every_kernel_compiles(compiler, source, architecture):
    assert compiler.compile_cubin(source, architecture).startswith(b"\x7fELF")


def test_the_cache_follows_the_source_and_errors_name_the_line(compiler, tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    source = tmp_path / "k.cu"
    source.write_text('extern "C" __global__ void first() {}')
    cubin = compiler.cached_cubin(source, "sm_90")
    (cached,) = (tmp_path / "gpudyno").iterdir()
    assert cached.read_bytes() == cubin
    source.write_text("\nnonsense")
    with pytest.raises(MeasurementError, match=r"k\.cu\(2\)"):
        compiler.cached_cubin(source, "sm_90")


def test_an_unwritable_cache_is_no_obstacle(compiler, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", "/dev/null")
    assert compiler.cached_cubin(KERNELS[0], "sm_90").startswith(b"\x7fELF")


# An NVRTC whose cubin is its own version.
NVRTC = """
#include <dlfcn.h>
#include <stdio.h>
int nvrtcVersion(int* major, int* minor) { *major = MAJOR; *minor = MINOR; return 0; }
int nvrtcCreateProgram() { return 0; }
int nvrtcCompileProgram() { return !dlopen(BUILTINS, RTLD_LAZY); }
int nvrtcDestroyProgram() { return 0; }
int nvrtcGetCUBINSize(void* program, size_t* size) { *size = 5; return 0; }
int nvrtcGetCUBIN(void* program, char* cubin) { return !sprintf(cubin, "%d.%d", MAJOR, MINOR); }
"""


def test_nvrtc_is_of_the_bindings_release_and_the_cache_follows_its_version(tmp_path):
    def install(wheel, major, minor):
        """As in the wheel of CUDA 13.0, the library has no path to the builtins beside it."""
        folder = tmp_path / "nvidia" / wheel / "lib"
        folder.mkdir(parents=True, exist_ok=True)
        builtins = f"libnvrtc-builtins.so.{major}.{minor}"
        defines = f"-DMAJOR={major}", f"-DMINOR={minor}", f'-DBUILTINS="{builtins}"'
        for soname, source in (f"libnvrtc.so.{major}", NVRTC), (builtins, ""):
            flags = "-shared", "-fPIC", *defines, f"-Wl,-soname,{soname}"
            execute("cc", *flags, "-o", folder / soname, "-xc", "-", input=source, check=True)

    def compile_with(release):
        source = f"""
            import pathlib, cuda.bindings
            cuda.bindings.__version__ = "{release}.0"
            from gpudyno.devices.cuda.compile import cached_cubin
            print(cached_cubin(pathlib.Path({str(KERNELS[0])!r}), "sm_90")[:4].decode(), end="")
        """
        return python(source, cwd=tmp_path, env={"XDG_CACHE_HOME": str(tmp_path)})

    require_programs("cc")
    install("cu13", 13, 0)
    install("cuda_nvrtc", 12, 4)
    assert [compile_with(release).stdout for release in (13, 12)] == ["13.0", "12.4"]
    install("cuda_nvrtc", 12, 9)
    assert compile_with(12).stdout == "12.9"
    assert 'pip install ".[cuda99]"' in compile_with(99).stderr
