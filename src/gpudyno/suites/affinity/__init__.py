"""The NUMA node from which each GPU is fastest, by measuring."""
