import pytest

from rigs.mpis import Mpi


@pytest.fixture(params=["openmpi", "mpich"])
def mpi(request, tmp_path):
    return Mpi(request.param, tmp_path)


@pytest.fixture
def openmpi(tmp_path):
    return Mpi("openmpi", tmp_path)


@pytest.fixture
def mpich(tmp_path):
    """Also for tests that need any MPI, as it starts soonest."""
    return Mpi("mpich", tmp_path)


@pytest.fixture(scope="module", params=["openmpi", "mpich"])
def shared_mpi(request, tmp_path_factory):
    """For a launch whose results several tests read."""
    return Mpi(request.param, tmp_path_factory.mktemp(request.param))
