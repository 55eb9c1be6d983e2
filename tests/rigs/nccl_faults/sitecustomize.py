"""In a real NCCL, rank 1 corrupts an all_reduce of 1,024 elements, and dies in one of 4,096."""

import os
import signal
import sys

if os.environ.get("GPUDYNO_RANK") == "1" and "-c" in sys.orig_argv:  # the process that measures
    from cuda.bindings import driver
    from nccl.bindings import nccl

    def all_reduce(send, receive, count, dtype, op, comm, stream, real=nccl.all_reduce):
        if count == 4096:
            os.kill(os.getpid(), signal.SIGKILL)
        real(send, receive, count, dtype, op, comm, stream)
        if count == 1024:
            driver.cuMemsetD8Async(receive + 4 * count - 1, 0xFF, 1, stream)

    nccl.all_reduce = all_reduce
