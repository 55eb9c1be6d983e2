"""Builds the MPI replay loop. Everything else is in pyproject.toml."""

from setuptools import Extension, setup

FOLDER = "src/gpudyno/cluster"

# ctypes loads it, so it needs neither Python.h nor mpi.h, and one build serves every Python.
replay = Extension(
    "gpudyno.cluster._replay",
    sources=[f"{FOLDER}/replay.c", f"{FOLDER}/replay_calls.c"],
    depends=[f"{FOLDER}/replay.h"],
    extra_compile_args=["-O2", "-fno-math-errno", "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["m"],
    py_limited_api=True,
    optional=True,  # without a compiler, all but `gpudyno mpi` still installs
)

setup(ext_modules=[replay], options={"bdist_wheel": {"py_limited_api": "cp311"}})
