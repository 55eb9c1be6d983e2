"""Recording a benchmark's MPI calls, and playing them from C."""
