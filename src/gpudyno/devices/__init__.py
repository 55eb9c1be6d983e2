"""CUDA and the CPU behind one protocol."""
