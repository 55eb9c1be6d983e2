import pytest

from commands import ROOT, TESTS, execute
from rigs import require_programs


@pytest.fixture(scope="session")
def host_kernels(tmp_path_factory):
    """The library in which the real kernels run on the CPU."""
    require_programs("c++")
    library = tmp_path_factory.mktemp("nccl") / "kernels.so"
    source, folder = TESTS / "rigs/fake_cuda/nccl_kernels.cpp", ROOT / "src/gpudyno/suites/nccl"
    execute("c++", "-O1", "-shared", "-fPIC", f"-I{folder}", source, "-o", library, check=True)
    return library
