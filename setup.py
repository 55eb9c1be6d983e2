"""Builds the MPI replay loop and CUPTI's callbacks. Everything else is in pyproject.toml."""

from setuptools import Extension, setup

FOLDER = "src/gpudyno/comm/replay"

# ctypes loads it, so it needs neither Python.h nor mpi.h, and one build serves every Python.
replay = Extension(
    "gpudyno.comm.replay._replay",
    sources=[f"{FOLDER}/replay.c", f"{FOLDER}/replay_calls.c"],
    depends=[f"{FOLDER}/replay.h"],
    extra_compile_args=["-O2", "-fno-math-errno", "-pthread"],
    extra_link_args=["-pthread"],
    libraries=["m"],
    py_limited_api=True,
    optional=True,  # without a compiler, all but `gpudyno mpi` still installs
)

cupti_callbacks = Extension(
    "gpudyno.devices.cuda._cupti_callbacks",
    sources=["src/gpudyno/devices/cuda/cupti_callbacks.c"],
    extra_compile_args=["-O2", "-pthread"],
    extra_link_args=["-pthread"],
    py_limited_api=True,
    optional=True,  # without it, events time a GPU
)

setup(ext_modules=[replay, cupti_callbacks], options={"bdist_wheel": {"py_limited_api": "cp311"}})
