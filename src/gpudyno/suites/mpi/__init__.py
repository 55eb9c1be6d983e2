"""MPI benchmarks: classes in Python, replayed by C."""
